//! BundleDeployments that need each other.

use crate::lab::*;

const REQUIRED: &str = "RequiredByOthers";

fn depending_on(other: &BundleDeployment) -> Value {
    json!({"dependsOn": [{"name": other.name}]})
}

#[test]
fn a_new_revision_waits_for_a_dependency_to_be_ready_but_repair_does_not() {
    let lab = Lab::shared();
    let database = deployment("database", "broken:1");
    let base = lab.deploy(&lab.push([&database]));
    let bd = lab.deploy_with(&lab.push([&settings("1")]), depending_on(&base));
    assert_mentions(&bd.held("RequirementsNotMet"), &[&base.name]);
    assert!(!lab.exists(&settings("")));
    lab.set_pods_ready(&database, true);
    bd.ready();

    lab.set_pods_ready(&database, false);
    base.wait("Ready", false, "Unhealthy");
    lab.assert_repaired(&settings(""));
    assert!(bd.is("Ready"));
    bd.change_to([&settings("2")]);
    bd.held("RequirementsNotMet");
    lab.set_pods_ready(&database, true);
    bd.ready();
}

#[test]
fn a_cycle_is_named_and_ends_when_one_link_goes() {
    let lab = Lab::shared();
    let absent = lab.unique("absent");
    let waiting = |name| lab.deploy_with(&lab.push([&marker(name)]), json!({"dependsOn": [{"name": absent}]}));
    let ring = ["a", "b", "c"].map(waiting);
    assert_mentions(&ring[0].held("RequirementsNotMet"), &[&absent]);
    for (index, bd) in ring.iter().enumerate() {
        bd.edit(depending_on(&ring[(index + 1) % 3]));
    }

    for bd in &ring {
        let held = bd.wait_for_message("Held", "cycle");
        assert_mentions(&held["message"].to_string(), &ring.each_ref().map(|bd| bd.name.as_str()));
    }
    ring[2].edit(json!({"dependsOn": null}));
    ring.iter().for_each(BundleDeployment::ready);
}

#[test]
fn an_upgrade_may_not_remove_an_api_that_another_uses() {
    let lab = Lab::shared();
    let provider = lab.install([&lab.widgets_in(&["v1", "v1alpha1"]), &settings("1")]);
    let user = lab.install([&lab.widget_in("v1alpha1", "needy")]);

    for objects in [vec![settings("2")], vec![settings("2"), lab.widgets()]] {
        provider.change_to(&objects);
        assert_mentions(&provider.held(REQUIRED), &[&user.name]);
        assert_eq!(lab.version(), "1");
    }
    user.upgrade([&lab.widget("needy")]);
    provider.ready();
}

#[test]
fn one_without_rights_holds_no_upgrade_by_naming_an_api() {
    let lab = Lab::shared();
    let provider = lab.install([&lab.widgets(), &settings("1")]);
    lab.apply(&account("nobody"));
    lab.deploy_with(&lab.push([&lab.widget("needy")]), json!({"serviceAccountName": "nobody"})).held("Forbidden");
    provider.upgrade([&settings("2")]);
    assert!(!lab.exists(&lab.widgets()));
}

#[test]
fn an_uninstall_waits_for_those_that_use_its_api_or_depend_on_it() {
    let lab = Lab::shared();
    let provider = lab.install([&lab.widgets(), &settings("1")]);
    let user = lab.install([&lab.widget("needy")]);
    let dependent = lab.install_with([&marker("dependent")], depending_on(&provider));

    lab.delete(&provider.manifest);
    assert_mentions(&provider.wait("Held", true, REQUIRED), &[&user.name]);
    provider.wait_for_message("Held", &dependent.name);
    user.uninstall();
    eventually("only one still requires it", || !provider.condition("Held").to_string().contains(&user.name));
    lab.assert_repaired(&settings(""));

    dependent.edit(json!({"dependsOn": null}));
    lab.wait_gone(&provider.manifest);
    assert!(!lab.exists(&settings("")));
}

#[test]
fn a_held_uninstall_can_be_waived() {
    let lab = Lab::shared();
    let base = lab.install([&settings("1")]);
    lab.install_with([&marker("dependent")], depending_on(&base));
    lab.delete(&base.manifest);
    base.wait("Held", true, REQUIRED);

    base.set_upgrade(json!({"waive": [{"reason": REQUIRED, "revision": base.status()["current"]["revision"]}]}));
    lab.wait_gone(&base.manifest);
    assert!(!lab.exists(&settings("")) && lab.exists(&marker("dependent")));
}

#[test]
fn deleting_both_at_once_removes_the_user_first() {
    let lab = Lab::shared();
    let (operator, widget) = (deployment("operator", "app:1"), lab.widget("slow"));
    let provider = lab.install([&lab.widgets(), &operator]);
    let user = lab.install([&widget]);
    lab.patch(&widget, json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    let uid = lab.uid(&operator);

    lab.delete(&provider.manifest);
    lab.delete(&user.manifest);
    user.wait_for_message("Ready", "slow");
    provider.wait("Held", true, REQUIRED);
    assert_eq!(lab.uid(&operator), uid);

    lab.patch(&widget, json!({"metadata": {"finalizers": null}}));
    lab.wait_gone(&user.manifest);
    lab.wait_gone(&provider.manifest);
    assert!(!lab.exists(&operator) && !lab.exists(&lab.widgets()));
}

#[test]
fn two_that_depend_on_each_other_can_be_deleted_together() {
    let lab = Lab::shared();
    let first = lab.install([&marker("first")]);
    let second = lab.install_with([&marker("second")], depending_on(&first));
    first.edit(depending_on(&second));

    lab.delete(&first.manifest);
    second.uninstall();
    lab.wait_gone(&first.manifest);
    assert!(!lab.exists(&marker("first")) && !lab.exists(&marker("second")));
}
