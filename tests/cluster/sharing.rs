//! Several BundleDeployments ship one CRD, or equal copies of an account, a role or a class.

use crate::lab::*;

fn widgets(lab: &Lab, fields: &[&str]) -> Value {
    lab.widgets_with(fields.iter().map(|name| (*name, json!({"type": "integer"}))).collect())
}

fn fields(lab: &Lab) -> Vec<String> {
    let declared = lab.field(&lab.widgets(), "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties");
    declared.as_object().into_iter().flatten().map(|(name, _)| name.clone()).collect()
}

fn equal_copies(lab: &Lab) -> [Value; 5] {
    [lab.widgets(), account("app"), lab.cluster_role("app"), lab.cluster_binding("app"), lab.storage_class()]
}

#[test]
fn equal_copies_are_shared_in_silence_and_go_with_the_last() {
    let lab = Lab::shared();
    let objects = equal_copies(&lab);
    let first = lab.install(&objects);
    let versions = || objects.each_ref().map(|object| lab.field(object, "/metadata/generation"));
    let uids = || objects.each_ref().map(|object| lab.uid(object));
    let (before, untouched) = (uids(), versions());
    let labelled = json!({"metadata": {"labels": {"app.kubernetes.io/instance": "other"}}});
    let [second, third] = [(); 2].map(|()| lab.install(&objects.each_ref().map(|it| it.with(labelled.clone()))));
    lab.falls_silent();
    assert!(objects.iter().all(|object| lab.holder(object) == first.name) && versions() == untouched);

    third.uninstall();
    first.uninstall();
    assert!(objects.iter().all(|object| lab.holder(object) == second.name));
    lab.falls_silent();
    assert_eq!(uids(), before);
    lab.patch(&objects[2], json!({"rules": read_rules("secrets")}));
    eventually_eq(|| lab.field(&objects[2], "/rules"), read_rules("pods"));
    assert!(lab.field(&objects[0], "/metadata/annotations")["davit.dev/inherited"].is_null());
    second.uninstall();
    assert!(objects.iter().all(|object| !lab.exists(object)));
}

#[test]
fn sharers_that_come_and_go_at_once_leave_nothing() {
    let lab = Lab::shared();
    let (objects, purge) = (equal_copies(&lab), json!({"deletionPolicy": "Purge"}));
    let image = lab.push(&objects);
    let all = [(); 4].map(|()| lab.deploy_with(&image, purge.clone()));
    all.iter().for_each(BundleDeployment::ready);
    lab.apply(&lab.widget("mine"));
    all.iter().for_each(|bd| lab.delete(&bd.manifest));
    all.iter().for_each(|bd| lab.wait_gone(&bd.manifest));
    assert!(objects.iter().all(|object| !lab.exists(object)));
}

#[test]
fn neither_a_prune_nor_a_purge_takes_what_another_ships_even_if_that_is_suspended() {
    let lab = Lab::shared();
    let (crd, role) = (lab.widgets(), lab.cluster_role("app"));
    let first = lab.install_with([&crd, &role], json!({"deletionPolicy": "Purge"}));
    let second = lab.install([&crd, &role]);
    second.edit(json!({"suspend": true}));
    lab.apply(&lab.widget("mine"));
    let uids = || [&crd, &role, &lab.widget("mine")].map(|object| lab.uid(object));
    let before = uids();

    first.upgrade([&crd]);
    assert_eq!(lab.holder(&role), second.name);
    first.uninstall();
    assert_eq!((lab.holder(&crd), uids()), (second.name.clone(), before));
}

#[test]
fn the_last_purge_spares_the_resources_that_an_earlier_uninstall_kept() {
    let lab = Lab::shared();
    let (crd, widget) = (lab.widgets(), lab.widget("mine"));
    let first = lab.install([&crd]);
    let last = lab.install_with([&crd], json!({"deletionPolicy": "Purge"}));
    lab.apply(&widget);
    first.uninstall();
    lab.falls_silent();
    assert!(!lab.davit(&["uninstall", &last.name, "--dry-run"]).output().contains("To be deleted"));
    last.uninstall();
    assert!(lab.exists(&widget) && lab.holder(&crd).is_empty());

    lab.install_with([&crd], json!({"deletionPolicy": "Purge"})).uninstall();
    assert!(!lab.exists(&crd));
}

#[test]
fn the_keep_mark_of_a_sharer_that_has_left_outlasts_a_purge() {
    let lab = Lab::shared();
    let holder = lab.install_with([&lab.widgets()], json!({"deletionPolicy": "Purge"}));
    lab.install([&lab.widgets().annotated("helm.sh/resource-policy", "keep")]).uninstall();
    holder.upgrade([&widgets(&lab, &["size", "weight"])]);
    lab.apply(&lab.widget("mine"));
    holder.uninstall();
    assert!(lab.exists(&lab.widget("mine")) && lab.holder(&lab.widgets()).is_empty());
}

#[test]
fn what_an_orphaned_sharer_needs_outlasts_the_last() {
    let lab = Lab::shared();
    let objects = equal_copies(&lab);
    let orphaned = lab.install_with(&objects, json!({"deletionPolicy": "Orphan"}));
    let last = lab.install(&objects);
    orphaned.uninstall();
    lab.falls_silent();
    last.uninstall();
    for object in &objects {
        assert_eq!(lab.field(object, "/metadata/annotations")["davit.dev/kept-for"], orphaned.name);
        assert_eq!(lab.holder(object), "");
    }
}

#[test]
fn an_heir_is_not_bound_by_the_stricter_schema_of_the_holder_before_it() {
    let lab = Lab::shared();
    let strict = lab.install([&lab.widgets_with(json!({"size": {"type": "integer", "maximum": 5}}))]);
    lab.install([&lab.widgets()]);
    strict.uninstall();
    let large = lab.widget("large").with(json!({"spec": {"size": 9}}));
    eventually("the limit is gone", || lab.dry_run(&large).is_ok());
    lab.falls_silent();
}

#[test]
fn a_rollback_leaves_a_role_that_differs_to_the_other_sharer() {
    let lab = Lab::shared();
    let role = lab.cluster_role("app");
    let wider = role.with(json!({"rules": read_rules("secrets")}));
    let failing = lab.install([&role, &deployment("app", "app:1")]);
    let other = lab.install([&role]);
    failing.change_to([&wider, &deployment("app", "broken:2")]);
    other.upgrade([&wider]);
    failing.installed();
    failing.set_upgrade(json!({"timeout": "1s", "onTimeout": "Rollback"}));
    failing.held("RolledBack");
    eventually("the rollback has ended", || {
        let status = failing.status();
        status["installed"] == status["current"] && failing.is("Healthy")
    });
    lab.falls_silent();
    assert_eq!(lab.image(&deployment("app", "")), "app:1");
    assert_eq!((lab.holder(&role), lab.field(&role, "/rules")), (other.name.clone(), wider["rules"].clone()));
    assert_mentions(&failing.status()["warnings"].to_string(), &[&other.name, "/rules/0/resources/0"]);

    other.uninstall();
    eventually_eq(|| lab.field(&role, "/rules"), role["rules"].clone());
}

#[test]
fn an_object_stays_for_a_sharer_that_has_yet_to_prune_it() {
    let lab = Lab::shared();
    let (shared, app) = (account("app"), deployment("app", "broken:1"));
    let [first, second] = [(); 2].map(|()| lab.install([&shared]));
    let uid = lab.uid(&shared);
    second.change_to([&app]);
    second.installed();
    first.uninstall();
    assert_eq!(lab.uid(&shared), uid);
    lab.set_pods_ready(&app, true);
    lab.wait_gone(&shared);
}

#[test]
fn a_crd_is_written_by_whoever_brings_more_or_changes_its_copy() {
    let lab = Lab::shared();
    let (crd, old) = (lab.widgets(), widgets(&lab, &["size"]));
    let first = lab.install([&old]);
    let second = lab.install([&widgets(&lab, &["size", "weight"])]);
    let third = lab.install([&old]);
    first.upgrade([&old.annotated("version", "2")]);
    lab.falls_silent();
    assert_eq!((lab.holder(&crd), fields(&lab)), (second.name.clone(), vec!["size".into(), "weight".into()]));

    let heavy = lab.widget("heavy").with(json!({"spec": {"weight": 9}}));
    lab.apply(&heavy);
    third.upgrade([&widgets(&lab, &["age", "size"])]);
    lab.falls_silent();
    assert_eq!(lab.holder(&crd), third.name);
    assert_eq!(fields(&lab), ["age", "size", "weight"]);
    assert_eq!(lab.field(&heavy, "/spec/weight"), 9);

    second.change_to([&old]);
    assert_mentions(&second.held("UnsafeCRDChange"), &["heavy", "weight"]);
    lab.delete(&heavy);
    second.ready();
    lab.falls_silent();
    assert_eq!((lab.holder(&crd), fields(&lab)), (second.name.clone(), vec!["age".into(), "size".into()]));
    assert!(first.is("Ready") && third.is("Ready"));
}

#[test]
fn an_older_heir_keeps_and_repairs_the_newer_crd() {
    let lab = Lab::shared();
    let (crd, heavy) = (lab.widgets(), lab.widget("heavy").with(json!({"spec": {"weight": 9}})));
    let old = lab.install([&widgets(&lab, &["size"])]);
    let new = lab.install([&widgets(&lab, &["size", "weight"])]);
    lab.assert_repaired(&crd);
    assert_eq!((lab.holder(&crd), fields(&lab).len()), (new.name.clone(), 2));
    eventually("widgets are served again", || lab.dry_run(&heavy).is_ok());
    lab.apply(&heavy);

    new.uninstall();
    lab.falls_silent();
    assert_eq!((lab.holder(&crd), fields(&lab).len()), (old.name.clone(), 2));
    lab.patch(&crd, json!({"spec": widgets(&lab, &["weight"])["spec"]}));
    eventually_eq(|| fields(&lab), ["size", "weight"]);
    assert_eq!(lab.field(&heavy, "/spec/weight"), 9);

    old.upgrade([&widgets(&lab, &["age", "size", "weight"])]);
    assert!(lab.field(&crd, "/metadata/annotations")["davit.dev/inherited"].is_null());
}

#[test]
fn a_sharer_restores_what_a_suspended_holder_does_not_and_that_one_adds_its_fields_later() {
    let lab = Lab::shared();
    let new = lab.install([&widgets(&lab, &["size", "weight"])]);
    let old = lab.install([&widgets(&lab, &["size"])]);
    new.edit(json!({"suspend": true}));
    new.wait_for_message("Ready", "");
    lab.assert_repaired(&lab.widgets());
    assert_eq!(lab.holder(&lab.widgets()), old.name);
    new.edit(json!({"suspend": false}));
    eventually_eq(|| fields(&lab), ["size", "weight"]);
    lab.falls_silent();
}

#[test]
fn a_version_that_a_sharer_ships_is_served_until_both_move() {
    let lab = Lab::shared();
    let (both, next) = (lab.widgets_in(&["v2", "v1"]), lab.widgets_in(&["v2"]));
    let [first, second] = [(); 2].map(|()| lab.install([&both]));
    let user = lab.install([&lab.widget("old")]);
    first.change_to([&next]);
    assert_mentions(&first.held("RequiredByOthers"), &[&second.name, &user.name, "/v1"]);
    second.change_to([&next]);
    assert_mentions(&second.held("RequiredByOthers"), &[&first.name, &user.name]);
    assert_eq!(items(&lab.field(&both, "/spec/versions")).len(), 2);

    user.uninstall();
    first.ready();
    second.ready();
    assert_eq!(items(&lab.field(&both, "/spec/versions")).len(), 1);
}

#[test]
fn copies_that_differ_are_held_until_both_ship_the_same() {
    let lab = Lab::shared();
    let role = lab.cluster_role("app");
    let wider = role.with(json!({"rules": read_rules("secrets")}));
    let [holder, sharer] = [(); 2].map(|()| lab.install([&role]));
    holder.change_to([&wider]);
    assert_mentions(&holder.held("OwnershipConflict"), &[&sharer.name, "/rules/0/resources/0"]);
    assert_eq!(lab.field(&role, "/rules"), role["rules"]);

    sharer.upgrade([&wider]);
    holder.ready();
    assert_eq!(lab.field(&role, "/rules"), wider["rules"]);
}

#[test]
fn a_crd_has_one_conversion_backend_and_no_sharer_takes_it_away() {
    let lab = Lab::shared();
    let (crd, backend) = (lab.converted_widgets(), service("backend"));
    let first = lab.install([&crd, &backend]);
    let elsewhere = json!({"spec": {"conversion": {"webhook": {"clientConfig": {"service": {"name": "other"}}}}}});
    let second = lab.deploy(&lab.push([&crd.with(elsewhere), &service("other")]));
    assert_mentions(&second.held("OwnershipConflict"), &[&first.name, "/backend", "/other"]);
    second.upgrade([&lab.widgets()]);
    second.change_to([&lab.widgets_in(&["v1", "v1alpha1"])]);
    assert_mentions(&second.held("RequiredByOthers"), &[&first.name, "conversion"]);
    second.upgrade([&lab.widgets()]);

    first.uninstall();
    lab.falls_silent();
    assert!(lab.exists(&backend) && lab.field(&crd, "/spec/conversion/strategy") == "Webhook");
}

#[test]
fn a_sharer_needs_the_rights_that_it_would_need_alone() {
    let lab = Lab::shared();
    let objects = [lab.widgets(), lab.cluster_role("app"), lab.cluster_binding("app")];
    lab.install(&objects);
    let rules = json!([{"apiGroups": ["*"], "resources": ["*"], "verbs": ["list", "patch"]}]);
    lab.apply(&account("tenant"));
    lab.apply(&lab.cluster_role("tenant").with(json!({"rules": rules})));
    lab.apply(&lab.cluster_binding("tenant"));
    let tenant = lab.deploy_with(&lab.push(&objects), json!({"serviceAccountName": "tenant"}));
    assert_mentions(&tenant.held("Forbidden"), &["create, get customresourcedefinitions", "escalate", "bind"]);
}

#[test]
fn a_restart_changes_no_holder_and_a_deletion_meanwhile_passes_the_objects_on() {
    let lab = Lab::private();
    let role = lab.cluster_role("app");
    let old = lab.install([&widgets(&lab, &["size"]), &role]);
    let new = lab.install([&widgets(&lab, &["size", "weight"]), &role, &marker("new")]);
    let counts = || [lab.writes_to(&lab.widgets()), lab.writes_to(&role)];
    lab.falls_silent();
    let before = counts();
    lab.start_controller(&[]);
    lab.assert_repaired(&marker("new"));
    lab.falls_silent();
    assert_eq!(counts(), before);

    lab.kill_controller();
    lab.delete(&new.manifest);
    old.stored("davit.state").iter().for_each(|secret| lab.delete(secret));
    lab.start_controller(&[]);
    lab.wait_gone(&new.manifest);
    lab.falls_silent();
    assert_eq!((lab.holder(&lab.widgets()), fields(&lab).len()), (old.name.clone(), 2));
}

#[test]
fn the_commands_tell_what_is_shared() {
    let (lab, scratch) = (Lab::shared(), Scratch::new());
    let first = lab.install([&widgets(&lab, &["size", "weight"]), &account("app")]);
    let second =
        lab.deploy_with(&lab.push([&lab.widgets(), &account("app")]), json!({"upgrade": {"approval": "Manual"}}));
    assert_mentions(&second.pending("ApprovalRequired")["changes"].to_string(), &["0 to create, 0 to change"]);
    let diff = lab.davit(&["diff", "-f", &scratch.write("bd.json", second.manifest.to_string())]);
    assert_mentions(&diff.stdout, &[&format!("shared with BundleDeployment {}", first.name)]);
    assert!(!diff.stdout.contains("weight"), "{diff:?}");
    second.approve();
    second.ready();

    for (bd, other) in [(&first, &second), (&second, &first)] {
        let status = lab.davit(&["status", &bd.name]).output();
        assert_mentions(&status, &[&format!("shared with {}; held by {}", other.name, first.name)]);
        let plan = lab.davit(&["uninstall", &bd.name, "--dry-run"]).output();
        assert!(plan.contains(&format!("{} ships it too", other.name)) && !plan.contains("To be deleted"), "{plan}");
    }
}
