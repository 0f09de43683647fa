//! How many requests the everyday work takes, and in which order they go. The benchmark has the times.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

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

#[test]
fn install_upgrade_and_repair_stay_within_their_budgets() {
    let lab = Lab::private();
    // The first app also starts the watches.
    lab.install(&small_app("first", 1));
    let mut bd = None;
    let install = caused(&lab, || bd = Some(lab.install(&small_app("app", 1))));
    assert!(install.len() <= 16, "{install:#?}");
    let upgrade = caused(&lab, || bd.unwrap().upgrade(&small_app("app", 2)));
    assert!(upgrade.len() <= 11, "{upgrade:#?}");
    let repair = caused(&lab, || lab.assert_repaired(&account("app")));
    // The object, its new UID in the state, and the Event.
    assert!(repair.len() <= 3, "{repair:#?}");

    let restart = caused(&lab, || lab.start_controller(&[]));
    let is_per_object = |request: &&String| !request.starts_with("list") && request.contains("/namespaces/");
    assert_eq!(restart.iter().find(is_per_object), None);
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
fn repairs_overtake_the_requests_of_other_bundles() {
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    let (victim, login) = (account("victim"), secret("login", json!({"key": "right"})));
    lab.install([&victim, &login]);
    let right = lab.field(&login, "/data");

    let calls = Arc::new(AtomicUsize::new(0));
    let counter = calls.clone();
    let silent = Listener::serve(move |connection| {
        counter.fetch_add(1, Ordering::Relaxed);
        async move {
            let _open = connection;
            std::future::pending().await
        }
    });
    let mut webhook = lab.webhook();
    webhook["webhooks"][0]["clientConfig"] = json!({"url": format!("https://{}", silent.address)});
    webhook["webhooks"][0]["rules"][0]["resources"] = json!(["configmaps"]);
    lab.apply(&webhook);
    lab.patch(&namespace(&lab.namespace), json!({"metadata": {"labels": {"guarded-by": lab.namespace}}}));
    for bundle in 0..32 {
        let objects: Vec<_> = (0..16).map(|index| marker(&format!("stuck-{bundle}-{index}"))).collect();
        lab.deploy(&lab.push(&objects));
    }
    eventually("the checks queue up", || calls.load(Ordering::Relaxed) > 100);

    let before = calls.load(Ordering::Relaxed);
    lab.assert_repaired(&victim);
    // This edit is settled by a dry run before it is repaired.
    lab.apply_as("editor", &secret("login", json!({"key": "wrong"})));
    eventually_eq(|| lab.field(&login, "/data"), right);
    let went_first = calls.load(Ordering::Relaxed) - before;
    assert!(went_first < 300, "{went_first} of the 512 checks went first");
}
