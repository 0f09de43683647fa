//! How many requests the everyday work takes, and in which order they go. The benchmark has the times.

use std::time::{Duration, Instant};

use crate::lab::*;

/// The requests that `work` causes, watches aside.
fn caused(lab: &Lab, work: impl FnOnce()) -> Vec<String> {
    let all = || {
        lab.falls_silent();
        let requests = lab.requests().into_iter().filter(|request| request.verb != "watch");
        requests.map(|request| format!("{} {}", request.verb, request.uri)).collect::<Vec<_>>()
    };
    let before = all().len();
    work();
    all().split_off(before)
}

/// A slow machine adds reports of progress, so only the rest has an exact budget.
fn apart_from_reports(requests: &[String]) -> usize {
    requests.iter().filter(|request| !request.contains("/status") && !request.contains("/events")).count()
}

#[test]
fn install_upgrade_and_repair_stay_within_their_budgets() {
    let lab = Lab::private();
    // The first app also starts the watches.
    lab.install(&small_app("first", 1));
    let mut bd = None;
    let install = caused(&lab, || bd = Some(lab.install(&small_app("app", 1))));
    assert!(apart_from_reports(&install) <= 12 && install.len() <= 16, "{install:#?}");
    let upgrade = caused(&lab, || bd.unwrap().upgrade(&small_app("app", 2)));
    assert!(apart_from_reports(&upgrade) <= 5 && upgrade.len() <= 11, "{upgrade:#?}");
    let repair = caused(&lab, || lab.assert_repaired(&account("app")));
    // The object, its new UID in the state, and the Event.
    assert!(repair.len() <= 3, "{repair:#?}");

    let restart = caused(&lab, || lab.start_controller(&[]));
    let is_per_object = |request: &&String| !request.starts_with("list") && request.contains("/namespaces/");
    assert!(restart.len() <= 30 && !restart.iter().any(|request| is_per_object(&request)), "{restart:#?}");
}

#[test]
fn an_operators_install_and_upgrade_stay_within_their_budgets() {
    let lab = Lab::private();
    let release = |name: &str, version: &str| {
        let group = format!("{name}.{}", lab.group());
        let crd = lab
            .widgets_with(json!({}))
            .with(json!({"metadata": {"name": format!("widgets.{group}")}, "spec": {"group": group}}));
        let rights = json!([{"serviceAccountName": lab.unique(name), "rules": read_rules("nodes")}]);
        let operator = lab.operator(name, version).spec(json!({"install": {"spec": {"clusterPermissions": rights}}}));
        lab.push_operator(&operator.owning(&crd))
    };
    let first = lab.deploy(&release("first", "1.0.0"));
    first.ready();
    first.pin(&release("first", "2.0.0"));
    first.ready();
    let mut bd = None;
    let install = caused(&lab, || bd.insert(lab.deploy(&release("second", "1.0.0"))).ready());
    let upgrade = caused(&lab, || {
        let bd = bd.unwrap();
        bd.pin(&release("second", "2.0.0"));
        bd.ready();
    });
    assert!(apart_from_reports(&install) <= 33 && apart_from_reports(&upgrade) <= 34, "{install:#?} {upgrade:#?}");
    assert!(install.len() <= 38 && upgrade.len() <= 46, "{install:#?} {upgrade:#?}");
}

#[test]
fn a_distant_server_gets_more_requests_at_once() {
    let lab = Lab::private_at(Duration::from_millis(300));
    lab.discard_cluster_afterwards();
    lab.deploy(&lab.push(&Vec::from_iter((0..400).map(|index| marker(&format!("small-{index}"))))));
    eventually("the window widens", || lab.controller().metric("davit_request_window") > 16.0);
}

#[test]
fn a_diff_of_many_bundle_deployments_reads_the_fleet_once() {
    let (lab, scratch) = (Lab::private(), Scratch::new());
    let fleet: Vec<_> = (0..12).map(|index| lab.install([&marker(&format!("app-{index}"))])).collect();
    let text: String = fleet.iter().map(|bd| format!("---\n{}\n", bd.manifest)).collect();
    let file = scratch.write("fleet.yaml", text);
    let diff = caused(&lab, || drop(lab.audited_davit(&["diff", "-f", &file]).output()));
    assert!((fleet.len()..10 * fleet.len()).contains(&diff.len()), "{diff:#?}");
    assert_eq!(diff.iter().filter(|request| request.starts_with("list /api/v1/configmaps")).count(), 1, "{diff:#?}");
}

#[test]
fn repairs_overtake_the_requests_of_other_bundles_and_a_cap_holds() {
    let lab = Lab::private_behind_gateway(&["--max-requests=8"]);
    lab.discard_cluster_afterwards();
    let (victim, login) = (account("victim"), secret("login", json!({"key": "right"})));
    lab.install([&victim, &login]);
    let right = lab.field(&login, "/data");

    let began = Instant::now();
    lab.gateway().delay(|_, path| path.contains("/stuck-"));
    for bundle in 0..8 {
        let objects: Vec<_> = (0..16).map(|index| marker(&format!("stuck-{bundle}-{index}"))).collect();
        lab.deploy(&lab.push(&objects));
    }
    let stuck = || lab.gateway().disturbed("/stuck-");
    eventually("the checks queue up", || stuck() >= 4);

    lab.assert_repaired(&victim);
    // This edit is settled by a dry run before it is repaired.
    lab.apply_as("editor", &secret("login", json!({"key": "wrong"})));
    eventually_eq(|| lab.field(&login, "/data"), right);
    // Half of the cap is for checks, and a request that hangs is given up after 35 s.
    let most = 4 * (1 + began.elapsed().as_secs() as usize / 35);
    assert!(stuck() <= most, "{} checks were sent", stuck());
}

#[test]
fn one_hanging_bundle_leaves_room_under_a_cap_and_many_do_not_cost_the_lease() {
    let lab = Lab::private_behind_gateway(&["--max-requests=8", "--leader-elect"]);
    lab.discard_cluster_afterwards();
    lab.gateway().delay(|_, path| path.contains("/stuck-"));
    let hang = |bundle: u32| {
        lab.deploy(&lab.push(&Vec::from_iter((0..16).map(|index| marker(&format!("stuck-{bundle}-{index}"))))));
    };
    hang(0);
    eventually("its checks hang", || lab.gateway().disturbed("/stuck-") >= 2);
    lab.install([&marker("healthy")]);

    (1..4).for_each(hang);
    eventually("the cap is used up", || lab.gateway().disturbed("/stuck-") >= 4);
    let lease = object("coordination.k8s.io/v1", "Lease", "davit").in_namespace(&lab.system_namespace);
    for _ in 0..3 {
        let renewed = lab.field(&lease, "/spec/renewTime");
        eventually("the Lease is renewed", || lab.field(&lease, "/spec/renewTime") != renewed);
    }
    assert_eq!(lab.controller().metric("davit_leader"), 1.0);
}
