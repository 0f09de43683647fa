//! With `serviceAccountName`, a bundle can do what that account may, and no more.

use crate::lab::*;

const RBAC: &str = "rbac.authorization.k8s.io";
const MANAGE: [&str; 7] = ["get", "list", "watch", "create", "update", "patch", "delete"];

fn as_installer() -> Value {
    json!({"serviceAccountName": "installer"})
}

fn rule(group: &str, resources: &[&str], verbs: &[&str]) -> Value {
    json!({"apiGroups": [group], "resources": resources, "verbs": verbs})
}

/// Makes these the account's only rights, in the lab's namespace. Returns what makes up the account.
fn grant(lab: &Lab, rules: &[Value]) -> [Value; 3] {
    let rights = role("installer", json!(rules));
    let parts = [account("installer"), binding("installer", &rights, "installer"), rights];
    parts.iter().for_each(|part| drop(lab.apply(part)));
    parts
}

fn grant_configs(lab: &Lab, verbs: &[&str]) -> [Value; 3] {
    grant(lab, &[rule("", &["configmaps"], verbs)])
}

#[track_caller]
fn wait_until_forbidden(lab: &Lab, verb: &str) {
    let user = format!("--as=system:serviceaccount:{}:installer", lab.namespace);
    eventually("the right is gone", || !lab.kubectl(&["auth", "can-i", verb, "configmaps", &user]).succeeded);
}

#[test]
fn every_missing_right_is_listed_at_once_and_granting_them_lifts_the_hold() {
    let lab = Lab::shared();
    grant_configs(&lab, &MANAGE);
    let objects = [settings("1"), secret("login", json!({"a": "b"})), service("front"), deployment("app", "app:1")];
    let bd = lab.deploy_with(&lab.push(&objects), as_installer());

    let message = bd.held("Forbidden");
    assert_mentions(&message, &["installer", "secrets", "services", "deployments", "create", "patch"]);
    assert!(!message.contains("configmaps"), "{message}");
    assert!(!lab.exists(&objects[0]));

    grant(&lab, &[rule("", &["configmaps", "secrets", "services"], &MANAGE), rule("apps", &["deployments"], &MANAGE)]);
    bd.ready();
}

#[test]
fn granting_more_than_the_account_has_needs_escalate_and_bind() {
    let lab = Lab::shared();
    let manage = rule(RBAC, &["roles", "rolebindings"], &MANAGE);
    grant(&lab, std::slice::from_ref(&manage));
    let (reader, admin) = (role("reader", read_rules("secrets")), object("", "ClusterRole", "cluster-admin"));
    let objects = [binding("reader", &reader, "app"), binding("root", &admin, "app"), reader];
    let bd = lab.deploy_with(&lab.push(&objects), as_installer());

    assert_mentions(&bd.held("Forbidden"), &["escalate", "reader", "bind", "cluster-admin"]);
    assert!(objects.iter().all(|object| !lab.exists(object)));
    grant(&lab, &[manage, rule(RBAC, &["roles", "clusterroles"], &["escalate", "bind"])]);
    bd.ready();
}

#[test]
fn an_account_may_pass_on_rights_that_it_has_through_a_role_of_the_same_bundle() {
    let lab = Lab::shared();
    grant(&lab, &[rule(RBAC, &["roles", "rolebindings"], &MANAGE), rule("", &["secrets"], &["get"])]);
    let reader = role("reader", read_rules("secrets"));
    let bound = binding("reader", &reader, "app");
    lab.install_with([&bound, &reader], as_installer());
    assert_eq!(lab.field(&bound, "/roleRef/name"), "reader");
}

#[test]
fn an_account_that_does_not_exist_installs_nothing_though_its_name_has_rights() {
    let lab = Lab::shared();
    let [installer, ..] = grant_configs(&lab, &MANAGE);
    lab.delete(&installer);
    let bd = lab.deploy_with(&lab.push([&settings("1")]), as_installer());
    assert_mentions(&bd.held("Forbidden"), &["installer"]);
    assert!(!lab.exists(&settings("")));

    lab.apply(&installer);
    bd.ready();
}

#[test]
fn apply_adoption_repair_prune_release_and_uninstall_all_act_as_the_account() {
    let lab = Lab::shared();
    grant_configs(&lab, &MANAGE);
    let (adopted, kept) = (marker("adopted"), marker("kept").annotated("davit.dev/keep", "true"));
    lab.create_all("kubectl-create", std::slice::from_ref(&adopted));
    let bd = lab.install_with([&adopted, &kept, &settings("1")], as_installer().with(json!({"adoption": "Unowned"})));
    lab.assert_repaired(&settings(""));
    bd.upgrade([&settings("2")]);
    bd.uninstall();

    lab.deletion_of(&lab.path(&adopted));
    lab.deletion_of(&lab.path(&settings("")));
    let user = format!("system:serviceaccount:{}:installer", lab.namespace);
    let one_config = lab.path(&marker(""));
    for request in lab.requests().iter().filter(|one| one.uri.starts_with(&one_config) && one.verb != "get") {
        assert_eq!(request.impersonated, user, "{request:?}");
    }
}

#[test]
fn an_upgrade_that_could_not_prune_does_not_start() {
    let lab = Lab::shared();
    grant_configs(&lab, &MANAGE);
    let bd = lab.install_with([&settings("1"), &marker("leaving")], as_installer());
    grant_configs(&lab, &MANAGE[..6]);
    wait_until_forbidden(&lab, "delete");

    bd.change_to([&settings("2")]);
    assert_mentions(&bd.held("Forbidden"), &["delete", "configmaps"]);
    assert_eq!(lab.version(), "1");
}

#[test]
fn a_repair_never_falls_back_on_the_controllers_rights() {
    let lab = Lab::shared();
    grant_configs(&lab, &MANAGE);
    let bd = lab.install_with([&settings("1")], as_installer());
    grant_configs(&lab, &MANAGE[..3]);
    wait_until_forbidden(&lab, "patch");

    lab.delete(&settings(""));
    assert_mentions(&bd.wait("Drifted", true, "RepairFailed"), &["settings", "installer"]);
    assert!(!lab.exists(&settings("")));
    grant_configs(&lab, &MANAGE);
    lab.wait_for(&settings(""));
}

#[test]
fn an_uninstall_whose_account_went_first_says_so_until_it_returns_or_the_policy_is_orphan() {
    for orphan in [false, true] {
        let lab = Lab::shared();
        let parts = grant_configs(&lab, &MANAGE);
        let bd = lab.install_with([&settings("1")], as_installer());
        parts.iter().for_each(|part| lab.delete(part));
        wait_until_forbidden(&lab, "delete");

        lab.delete(&bd.manifest);
        assert_eq!(bd.wait_for_message("Ready", "installer")["status"], "False");
        assert_eq!(lab.version(), "1");
        if orphan {
            bd.edit(json!({"deletionPolicy": "Orphan"}));
        } else {
            grant_configs(&lab, &MANAGE);
        }
        lab.wait_gone(&bd.manifest);
        assert_eq!(lab.exists(&settings("")), orphan);
    }
}

#[test]
fn a_binding_is_not_deleted_for_a_replacement_that_the_account_may_not_create() {
    let lab = Lab::shared();
    grant(&lab, &[rule(RBAC, &["rolebindings"], &MANAGE), rule("", &["pods"], &["get"])]);
    let [modest, mighty] =
        [("modest", "pods"), ("mighty", "secrets")].map(|(name, what)| lab.apply(&role(name, read_rules(what))));
    let bound = binding("app", &modest, "app");
    let bd = lab.install_with([&bound], as_installer());
    let uid = lab.uid(&bound);

    bd.change_to([&binding("app", &mighty, "app")]);
    assert_mentions(&bd.held("Forbidden"), &["mighty"]);
    assert_eq!(lab.uid(&bound), uid);
}

#[test]
fn a_flag_makes_the_account_mandatory() {
    let lab = Lab::private_with(&["--require-service-account"]);
    let bd = lab.deploy(&lab.push([&settings("1")]));
    assert_mentions(&bd.wait("Held", true, "Forbidden"), &["serviceAccountName"]);
    assert!(!lab.exists(&settings("")));

    grant_configs(&lab, &MANAGE);
    bd.edit(as_installer());
    bd.ready();
}

#[test]
fn an_upgrade_that_could_not_recreate_does_not_start() {
    let lab = Lab::shared();
    grant_configs(&lab, &["get", "create", "patch"]);
    let frozen = |value: &str| config("frozen", json!({"value": value})).with(json!({"immutable": true}));
    let bd = lab.install_with([&settings("1"), &frozen("a")], as_installer());
    bd.upgrade([&settings("2"), &frozen("a")]);

    bd.change_to([&settings("3"), &frozen("b")]);
    assert_mentions(&bd.held("Forbidden"), &["delete configmaps"]);
    assert_eq!(lab.version(), "2");
    grant_configs(&lab, &MANAGE);
    bd.ready();
}

#[test]
fn a_namespace_that_exists_needs_no_rights_to_be_created() {
    let lab = Lab::shared();
    grant_configs(&lab, &MANAGE);
    lab.install_with([&settings("1")], as_installer().with(json!({"createNamespace": true}))).uninstall();
}
