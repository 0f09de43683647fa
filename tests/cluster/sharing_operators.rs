//! One operator in several namespaces.

use crate::lab::*;

/// With a webhook, and a shipped role that a shipped binding gives to its account.
fn operator(lab: &Lab, version: &str) -> String {
    let operator = lab.operator("op", version).owning(&lab.widgets());
    let rules =
        json!([{"apiGroups": [lab.group()], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["DELETE"]}]);
    let webhook = json!({"type": "ValidatingAdmissionWebhook", "generateName": format!("v.{}", lab.group()), "deploymentName": operator.package, "rules": rules});
    let permissions = json!([{"serviceAccountName": operator.package, "rules": read_rules("nodes")}]);
    let subjects = json!({"subjects": [{"kind": "ServiceAccount", "name": operator.package}]});
    let operator = operator.ship(&lab.cluster_role("shipped")).ship(&lab.cluster_binding("shipped").with(subjects));
    let spec = json!({"webhookdefinitions": [webhook], "install": {"spec": {"clusterPermissions": permissions}}});
    lab.push_operator(&operator.spec(spec))
}

fn team(namespace: &str) -> Value {
    json!({"installNamespace": namespace, "createNamespace": true, "config": {"watchNamespaces": [namespace]}})
}

fn may_read_nodes(lab: &Lab, namespace: &str) -> bool {
    let account = format!("--as=system:serviceaccount:{namespace}:{}", lab.unique("op"));
    lab.kubectl(&["auth", "can-i", "get", "nodes", &account]).succeeded
}

fn configuration(name: &str) -> Value {
    object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name)
}

fn webhook_names(lab: &Lab, bd: &BundleDeployment) -> Vec<String> {
    let own = lab.list(&configuration(""), &format!("{OWNER_NAME}={}", bd.name));
    own.iter().map(|webhook| webhook.name().to_owned()).collect()
}

#[test]
fn each_team_installs_upgrades_and_removes_its_own() {
    let lab = Lab::shared();
    let (namespaces, plain) = (["red", "blue"].map(|name| lab.unique(name)), format!("v.{}", lab.group()));
    let [old, new] = ["1.0.0", "1.1.0"].map(|version| operator(&lab, version));
    let mut teams = namespaces.each_ref().map(|name| (lab.deploy_with(&old, team(name)), name));
    teams.iter().for_each(|(bd, _)| bd.ready());
    teams.sort_by_key(|(bd, _)| webhook_names(&lab, bd));
    let [(first, first_home), (further, home)] = &teams;
    let names = || [webhook_names(&lab, first), webhook_names(&lab, further)].concat();
    let expected = [plain.clone(), format!("{plain}.{home}")];
    assert_eq!(names(), expected);
    assert!(lab.field(&configuration(&expected[1]), "/webhooks/0/clientConfig/caBundle").is_string());

    for bd in [further, first] {
        bd.pin(&new);
        bd.ready();
        assert!(names() == expected && may_read_nodes(&lab, first_home) && may_read_nodes(&lab, home));
    }
    lab.falls_silent();
    let uid = lab.uid(&lab.widgets());
    first.uninstall();
    further.pin(&old);
    further.ready();
    assert_eq!((names(), lab.uid(&lab.widgets())), (expected[1..].to_vec(), uid));
    assert!(
        may_read_nodes(&lab, home) && !may_read_nodes(&lab, first_home) && lab.exists(&lab.cluster_role("shipped"))
    );
    further.uninstall();
    assert!(!lab.exists(&lab.widgets()) && !lab.exists(&lab.cluster_role("shipped")));
}

#[test]
fn two_installs_never_watch_one_namespace_for_one_api() {
    let lab = Lab::shared();
    let (image, [red, blue]) = (operator(&lab, "1.0.0"), ["red", "blue"].map(|name| lab.unique(name)));
    let first = lab.deploy_with(&image, team(&red));
    first.ready();
    let second = lab.deploy_with(&image, team(&blue).with(json!({"config": null})));
    assert_mentions(&second.held("OwnershipConflict"), &[&first.name, lab.widgets().name(), &red]);
    second.edit(team(&blue));
    second.ready();

    first.edit(json!({"config": {"watchNamespaces": [red, blue]}}));
    assert_mentions(&first.held("OwnershipConflict"), &[&second.name, &blue]);
    second.uninstall();
    first.ready();
}

/// Two teams' installs of an operator without a webhook, each with a resource in its namespace.
fn two_teams<'a>(lab: &'a Lab, policies: [&str; 2]) -> [(BundleDeployment<'a>, Value, Value); 2] {
    let image = lab.push_operator(&lab.operator("op", "1.0.0").owning(&lab.widgets()));
    [("red", policies[0]), ("blue", policies[1])].map(|(name, policy)| {
        let home = lab.unique(name);
        let bd = lab.deploy_with(&image, team(&home).with(json!({"deletionPolicy": policy})));
        bd.ready();
        let widget = lab.widget("data").in_namespace(&home);
        lab.apply(&widget);
        (bd, namespace(&home), widget)
    })
}

#[test]
fn the_last_team_purges_only_the_namespaces_that_it_watches() {
    let lab = Lab::shared();
    let [(red, _, kept), (blue, home, purged)] = two_teams(&lab, ["Delete", "Purge"]);
    red.uninstall();
    blue.uninstall();
    assert!(lab.exists(&kept) && !lab.exists(&purged) && !lab.exists(&home));
    assert_eq!(lab.holder(&lab.widgets()), "");
}

#[test]
fn a_purge_releases_a_namespace_with_resources_of_a_crd_that_is_still_shared() {
    let lab = Lab::shared();
    let [(red, home, widget), _] = two_teams(&lab, ["Purge", "Delete"]);
    lab.patch(&widget, json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    assert_mentions(&lab.davit(&["uninstall", &red.name, "--dry-run"]).output(), &["it holds resources of"]);
    red.uninstall();
    assert_eq!(lab.holder(&home), "");
    assert!([&home, &widget].iter().all(|it| lab.exists(it) && lab.field(it, "/metadata/deletionTimestamp").is_null()));
}

#[test]
fn an_install_never_watches_what_one_of_olms_does() {
    let lab = Lab::shared();
    let (operator, home) = (lab.operator("op", "1.0.0").owning(&lab.widgets()), lab.unique("red"));
    let csv = lab.cluster_service_version("olms").with(json!({"spec": operator.csv["spec"]}));
    lab.apply(&csv.annotated("olm.targetNamespaces", ""));
    let bd = lab.deploy_with(&lab.push_operator(&operator), team(&home));
    assert_mentions(&bd.held("OwnershipConflict"), &["olms", lab.widgets().name(), &home]);
    lab.apply(&csv.annotated("olm.targetNamespaces", &lab.namespace));
    bd.ready();
}

#[test]
fn two_operators_in_one_namespace_share_an_account() {
    let lab = Lab::shared();
    let shared = account("controller-manager");
    let [first, second] = ["a", "b"].map(|name| lab.install_operator(&lab.operator(name, "1.0.0").ship(&shared)));
    first.uninstall();
    assert_eq!(lab.holder(&shared), second.name);
}

#[test]
fn the_printed_rights_carry_a_further_install_through_its_life() {
    let (lab, scratch) = (Lab::shared(), Scratch::new());
    let (image, home) = (operator(&lab, "1.0.0"), &lab.namespace);
    lab.deploy_with(&image, team(&lab.unique("red"))).ready();
    let rights = Run::of(&mut davit(&["rbac", &image, "-n", home, "--watch-namespace", home])).output();
    lab.shell(&format!("kubectl apply -f {}", scratch.write("rights.yaml", rights))).output();
    let further = lab.deploy_with(&image, team(home).with(json!({"serviceAccountName": "installer"})));
    further.ready();
    further.uninstall();
    assert!(lab.exists(&lab.widgets()) && !may_read_nodes(&lab, home));
}

#[test]
fn a_further_install_keeps_its_names_and_its_crd_when_its_store_is_lost() {
    let lab = Lab::private();
    let image = operator(&lab, "1.0.0");
    let [first, further] = ["red", "blue"].map(|name| {
        let bd = lab.deploy_with(&image, team(&lab.unique(name)));
        bd.ready();
        bd
    });
    let before = (webhook_names(&lab, &further), lab.uid(&lab.widgets()));
    lab.kill_controller();
    further.stored("davit.").iter().for_each(|secret| lab.delete(secret));
    lab.delete(&first.manifest);
    lab.start_controller(&[]);
    lab.wait_gone(&first.manifest);
    eventually("it is stored again", || !further.stored("davit.revision").is_empty());
    lab.falls_silent();
    further.ready();
    assert_eq!((webhook_names(&lab, &further), lab.uid(&lab.widgets())), before);
}
