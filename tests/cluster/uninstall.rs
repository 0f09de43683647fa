//! Deletion policies, cascade modes and the data rule.

use crate::lab::*;

const POLICIES: [&str; 3] = ["Delete", "Orphan", "Purge"];
const CASCADES: [&str; 3] = ["background", "foreground", "orphan"];

/// An installation with an ordinary object, data and an object marked to keep.
struct Case<'lab> {
    bd: BundleDeployment<'lab>,
    objects: [Value; 3],
    policy: &'static str,
    cascade: &'static str,
}

fn install_every_case(lab: &Lab) -> Vec<Case<'_>> {
    let deploy = |policy: &'static str, cascade| {
        let name = format!("{}-{cascade}", policy.to_lowercase());
        let objects = [
            account(&name),
            claim(&name).annotated("davit.dev/ignore-health", "true"),
            marker(&name).annotated("davit.dev/keep", "true"),
        ];
        Case { bd: lab.deploy_with(&lab.push(&objects), json!({"deletionPolicy": policy})), objects, policy, cascade }
    };
    let cases: Vec<_> =
        POLICIES.into_iter().flat_map(|policy| CASCADES.map(|cascade| deploy(policy, cascade))).collect();
    cases.iter().for_each(|case| case.bd.ready());
    cases
}

impl Case<'_> {
    fn delete(&self, lab: &Lab) {
        lab.kubectl(&["delete", "bd", &self.bd.name, "--wait=false", &format!("--cascade={}", self.cascade)]).output();
    }

    fn assert_outcome(&self, lab: &Lab) {
        let expected = match (self.policy, self.cascade) {
            ("Orphan", _) | (_, "orphan") => [true, true, true],
            ("Delete", _) => [false, true, true],
            _ => [false, false, true],
        };
        lab.wait_gone(&self.bd.manifest);
        eventually_eq(|| self.bd.stored("davit.").len(), 0);
        let is_intact = |object| lab.exists(object) && lab.field(object, "/metadata/deletionTimestamp").is_null();
        assert_eq!(self.objects.each_ref().map(is_intact), expected, "{} with --cascade={}", self.policy, self.cascade);
    }
}

#[test]
fn every_policy_and_cascade_mode_does_what_it_says() {
    let lab = Lab::shared();
    let cases = install_every_case(&lab);
    cases.iter().for_each(|case| case.delete(&lab));
    cases.iter().for_each(|case| case.assert_outcome(&lab));
}

#[test]
fn every_policy_and_cascade_mode_does_what_it_says_though_the_controller_was_down() {
    let lab = Lab::private();
    let cases = install_every_case(&lab);
    lab.kill_controller();
    cases.iter().for_each(|case| case.delete(&lab));
    // The garbage collector removes its own finalizer, and with it the plainest sign of the mode.
    for case in &cases {
        eventually_eq(|| lab.field(&case.bd.manifest, "/metadata/finalizers"), json!(["davit.dev/uninstall"]));
    }
    lab.start_controller(&[]);
    cases.iter().for_each(|case| case.assert_outcome(&lab));
}

#[test]
fn users_resources_and_their_namespace_survive_and_a_reinstall_finds_them() {
    let lab = Lab::shared();
    let shipped = namespace(&lab.unique("shipped"));
    let objects = [lab.widgets(), shipped.clone(), lab.widget("shipped"), deployment("operator", "app:1")];
    let bd = lab.install(&objects);
    let users = [lab.widget("users"), marker("users").in_namespace(shipped.name())].map(|object| lab.apply(&object));
    let uids = || [&objects[0], &shipped, &users[0], &users[1]].map(|object| lab.uid(object));
    let before = uids();

    bd.uninstall();
    assert!(!lab.exists(&objects[2]) && !lab.exists(&objects[3]));
    assert_eq!(uids(), before);
    lab.install(&objects);
    assert_eq!(uids(), before);
}

#[test]
fn an_operator_outlives_the_resources_that_it_must_finalize() {
    let lab = Lab::shared();
    let (widget, operator, role) = (lab.widget("slow"), deployment("operator", "app:1"), lab.cluster_role("operator"));
    let objects = [&lab.widgets(), &widget, &operator, &role];
    let bd = lab.install(objects);
    lab.patch(&widget, json!({"metadata": {"finalizers": ["example.com/cleanup"]}}));
    let uids = (lab.uid(&operator), lab.uid(&role));

    lab.delete(&bd.manifest);
    assert_mentions(&bd.wait_for_message("Ready", "example.com/cleanup").to_string(), &["slow"]);
    assert_eq!((lab.uid(&operator), lab.uid(&role)), uids);

    lab.patch(&widget, json!({"metadata": {"finalizers": null}}));
    lab.wait_gone(&bd.manifest);
    assert!(objects.iter().all(|object| !lab.exists(object)));
    lab.install(objects);
}

#[test]
fn purge_deletes_users_resources_while_their_operator_still_runs() {
    let lab = Lab::shared();
    let operator = deployment("operator", "app:1");
    let bd = lab.deploy_with(&lab.push([&lab.widgets(), &operator]), json!({"deletionPolicy": "Purge"}));
    bd.ready();
    let users = lab.apply(&lab.widget("users").with(json!({"metadata": {"finalizers": ["example.com/cleanup"]}})));
    let uid = lab.uid(&operator);

    lab.delete(&bd.manifest);
    eventually("the resource is being deleted", || !lab.field(&users, "/metadata/deletionTimestamp").is_null());
    bd.wait_for_message("Ready", "users");
    assert_eq!(lab.uid(&operator), uid);

    lab.patch(&users, json!({"metadata": {"finalizers": null}}));
    lab.wait_gone(&bd.manifest);
    assert!(!lab.exists(&operator) && !lab.exists(&lab.widgets()));
}

#[test]
fn purge_deletes_only_namespaces_that_it_created_and_nobody_else_uses() {
    let lab = Lab::shared();
    let [made, shipped, used, found] = ["made", "shipped", "used", "found"].map(|name| namespace(&lab.unique(name)));
    let system = namespace(&lab.system_namespace);
    lab.apply(&found);
    let spec = json!({"deletionPolicy": "Purge", "installNamespace": made.name(), "createNamespace": true});
    let bd = lab.deploy_with(&lab.push([&shipped, &used, &found, &system, &marker("settings")]), spec);
    bd.ready();
    lab.install([&marker("tenant").in_namespace(used.name())]);
    let uids = || [&used, &found, &system].map(|object| lab.uid(object));
    let before = uids();

    bd.uninstall();
    assert_eq!(uids(), before);
    lab.wait_gone(&made);
    lab.wait_gone(&shipped);
}

#[test]
fn purge_spares_data_in_an_upgrade() {
    let lab = Lab::shared();
    let disk = claim("disk").annotated("davit.dev/ignore-health", "true");
    let bd = lab.deploy_with(&lab.push([&disk]), json!({"deletionPolicy": "Purge"}));
    bd.ready();
    let uid = lab.uid(&disk);
    bd.upgrade([&marker("other")]);
    assert_eq!(lab.uid(&disk), uid);
}

#[test]
fn switching_to_orphan_frees_a_deletion_that_is_stuck() {
    let lab = Lab::shared();
    let stubborn = marker("stubborn");
    let bd = lab.install([&stubborn]);
    lab.deny("DELETE", &stubborn);
    lab.delete(&bd.manifest);
    bd.wait_for_message("Ready", "stubborn");

    bd.edit(json!({"deletionPolicy": "Orphan"}));
    lab.wait_gone(&bd.manifest);
    assert!(lab.exists(&stubborn));
}

#[test]
fn deleting_davits_own_crd_orphans_everything() {
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    let objects = [marker("settings"), lab.cluster_role("reader"), namespace(&lab.unique("shipped"))];
    lab.deploy_with(&lab.push(&objects), json!({"deletionPolicy": "Purge"})).ready();
    let uids = || objects.each_ref().map(|object| lab.uid(object));
    let before = uids();

    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "bundledeployments.core.rukpak.io");
    lab.delete(&crd);
    lab.wait_gone(&crd);
    assert_eq!(uids(), before);
}

#[test]
fn purge_spares_a_resource_that_it_has_handed_over() {
    let lab = Lab::shared();
    let widget = lab.widget("inherited");
    let bd = lab.install_with([&lab.widgets(), &widget], json!({"deletionPolicy": "Purge"}));
    let uid = lab.uid(&widget);
    let heir = lab.deploy(&lab.push([&widget]));
    heir.held("OwnershipConflict");

    bd.uninstall();
    heir.ready();
    assert_eq!(lab.uid(&widget), uid);
}

#[test]
fn purge_deletes_a_volume_only_with_its_claim() {
    let lab = Lab::shared();
    let pair = |name: &str, keep: &str| {
        let spec = json!({"accessModes": ["ReadWriteOnce"], "capacity": {"storage": "1Gi"}, "hostPath": {"path": "/none"}, "claimRef": {"namespace": lab.namespace, "name": name}});
        let volume = object("v1", "PersistentVolume", &lab.unique(name)).with(json!({"spec": spec}));
        [volume, claim(name).annotated("davit.dev/keep", keep)]
    };
    let (kept, purged) = (pair("kept", "true"), pair("purged", "false"));
    let bd = lab.install_with(kept.iter().chain(&purged), json!({"deletionPolicy": "Purge"}));

    bd.uninstall();
    assert!(purged.iter().all(|object| !lab.exists(object)));
    assert!(kept.iter().all(|object| lab.exists(object) && lab.field(object, "/metadata/deletionTimestamp").is_null()));
}

/// A bundle that would purge the namespace which it made, but for a marked widget in it.
fn purger_of_a_namespace_with_data(lab: &Lab) -> (String, String) {
    let home = lab.unique("made");
    lab.apply(&lab.widgets());
    let spec = json!({"deletionPolicy": "Purge", "installNamespace": home, "createNamespace": true});
    let bd = lab.install_with([&marker("settings")], spec);
    lab.apply(&lab.widget("precious").in_namespace(&home).annotated("davit.dev/keep", "true"));
    (bd.name.clone(), home)
}

/// What `uninstall --dry-run` says of that namespace, if `change` comes just before the request whose path ends so.
fn preview_across(ending: &'static str, change: impl FnOnce(&Lab)) -> String {
    let lab = Lab::private();
    let ((name, home), gateway) = (purger_of_a_namespace_with_data(&lab), lab.second_gateway());
    let version = format!("/apis/{}/v1", lab.group());
    let prefix = version.clone();
    gateway.delay(move |_, uri| uri.starts_with(&prefix) && uri.split('?').next().unwrap().ends_with(ending));
    let mut command = lab.cli_through(&gateway, &["uninstall", &name, "--dry-run"]);
    let preview = std::thread::spawn(move || Run::of(&mut command).output());
    eventually("it asks", || gateway.disturbed(&version) > 0);
    change(&lab);
    for path in [version.clone(), format!("{version}/widgets")] {
        eventually("the version is gone", || !lab.shell(&format!("kubectl get --raw {path}")).succeeded);
    }
    gateway.restore();
    preview.join().unwrap().lines().find(|line| line.contains(&format!("Namespace {home}"))).unwrap().into()
}

#[test]
fn a_kind_that_vanishes_during_the_look_at_a_namespace_holds_nothing() {
    let verdict = preview_across("/widgets", |lab| lab.delete(&lab.widgets()));
    assert!(!verdict.contains("since"), "{verdict}");
}

#[test]
fn a_kind_that_changes_its_version_during_the_look_at_a_namespace_still_holds_its_data() {
    for discovery_or_list in ["/v1", "/widgets"] {
        let verdict = preview_across(discovery_or_list, |lab| {
            let old = lab.widgets()["spec"]["versions"][0].clone();
            let new = old.clone().with(json!({"name": "v2", "storage": false}));
            lab.patch(&lab.widgets(), json!({"spec": {"versions": [old.with(json!({"served": false})), new]}}));
        });
        assert_mentions(&verdict, &["marked to be kept"]);
    }
}

#[test]
fn a_404_for_a_kind_that_still_exists_is_not_taken_for_an_empty_list() {
    let lab = Lab::private();
    let ((name, _), gateway) = (purger_of_a_namespace_with_data(&lab), lab.second_gateway());
    for plural in ["/widgets?", "/controllerrevisions?"] {
        gateway.refuse(404, move |_, uri| uri.contains(plural));
        let refusal = Run::of(&mut lab.cli_through(&gateway, &["uninstall", &name, "--dry-run"])).error();
        assert_mentions(&refusal, &["refused by the lab"]);
    }
}
