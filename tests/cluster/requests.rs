//! How many requests the everyday work takes. The benchmark has the times.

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
    assert!(repair.len() <= 2, "{repair:#?}");

    let restart = caused(&lab, || lab.start_controller(&[]));
    let is_per_object = |request: &&String| !request.starts_with("list") && request.contains("/namespaces/");
    assert_eq!(restart.iter().find(is_per_object), None);
}
