//! Objects go only to a BundleDeployment that could take them.

use crate::lab::*;

#[test]
fn one_without_rights_cannot_keep_a_binding_from_being_revoked() {
    let lab = Lab::shared();
    let binding = lab.cluster_binding("admin");
    let owner = lab.install([&binding, &settings("1")]);
    lab.apply(&account("nobody"));
    lab.deploy_with(&lab.push([&binding]), json!({"serviceAccountName": "nobody"})).held("Forbidden");
    owner.upgrade([&settings("1")]);
    assert!(!lab.exists(&binding));
}

#[test]
fn an_object_that_is_never_taken_is_pruned_after_all() {
    let lab = Lab::shared();
    let binding = lab.cluster_binding("admin");
    let owner = lab.install([&binding, &settings("1")]);
    let taker =
        lab.deploy_with(&lab.push([&binding.annotated("team", "other")]), json!({"upgrade": {"approval": "Manual"}}));
    taker.held("OwnershipConflict");

    owner.change_to([&settings("1")]);
    eventually_eq(|| lab.field(&binding, "/metadata/annotations")["davit.dev/offered-to"].clone(), json!(taker.name));
    taker.uninstall();
    lab.wait_gone(&binding);
    owner.ready();
}

#[test]
fn two_can_swap_objects() {
    let lab = Lab::shared();
    let objects = [marker("left"), marker("right")];
    let [first, second] = objects.each_ref().map(|object| lab.install([object]));
    let uids = || objects.each_ref().map(|object| lab.uid(object));
    let before = uids();

    first.change_to([&objects[1]]);
    first.held("OwnershipConflict");
    second.upgrade([&objects[0]]);
    first.ready();
    assert_eq!((first.config_names(), second.config_names()), (vec!["right".into()], vec!["left".into()]));
    assert_eq!(uids(), before);
}

#[test]
fn among_tenants_a_dependency_holds_a_deletion_only_from_an_account_that_may_edit_it() {
    let lab = Lab::private_with(&["--require-service-account"]);
    let rights = role("rights", json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": ["*"]}]));
    lab.apply(&rights);
    let install = |name: &str, user: &str, needs: Value| {
        lab.apply(&account(user));
        lab.apply(&binding(user, &rights, user));
        lab.install_with([&marker(name)], json!({"serviceAccountName": user, "dependsOn": needs}))
    };
    let base = install("base", "ann", Value::Null);
    let [own, _foreign] = ["ann", "bob"].map(|user| install(user, user, json!([{"name": base.name}])));

    lab.delete(&base.manifest);
    base.wait_for_message("Held", &own.name);
    own.uninstall();
    lab.wait_gone(&base.manifest);
}
