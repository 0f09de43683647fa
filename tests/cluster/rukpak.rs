//! Taking over what rukpak installed.

use crate::lab::*;

const OWNERS: &str = "/metadata/ownerReferences";

/// Leaves the objects and their BundleDeployment as rukpak does, while davit is stopped.
fn left_by_rukpak<'lab>(lab: &'lab Lab, image: &str, objects: &[Value], spec: Value) -> BundleDeployment<'lab> {
    lab.kill_controller();
    let bd = lab.deploy_with(image, json!({"provisionerClassName": "core-rukpak-io-plain"}).with(spec));
    let finalizers = ["core.rukpak.io/cleanup-unpack-cache", "core.rukpak.io/delete-cached-bundle"];
    lab.patch_as("core", &bd.manifest, "", json!({"metadata": {"finalizers": finalizers}}));
    let conditions = [("Unpacked", "True", "UnpackSuccessful"), ("Installed", "True", "InstallationSucceeded"), ("HasValidBundle", "False", "BundleLoadFailed")]
        .map(|(kind, status, reason)| {
            json!({"type": kind, "status": status, "reason": reason, "message": "", "lastTransitionTime": "2024-01-01T00:00:00Z"})
        });
    let source = json!({"type": "image", "image": {"ref": image}});
    let status = json!({"observedGeneration": 1, "conditions": conditions, "resolvedSource": source});
    lab.patch_as("core", &bd.manifest, "/status", json!({"status": status}));

    let identity =
        json!({"name": bd.name, "uid": lab.uid(&bd.manifest), "controller": true, "blockOwnerDeletion": true});
    let marks = json!({"metadata": {
        "labels": {OWNER_KIND: "BundleDeployment", OWNER_NAME: bd.name, "app.kubernetes.io/managed-by": "Helm"},
        "annotations": {"meta.helm.sh/release-name": bd.name},
        "ownerReferences": [identity.with(json!({"apiVersion": "core.rukpak.io/v1alpha2", "kind": "BundleDeployment"}))],
    }});
    objects.iter().for_each(|object| lab.create_all("core", &[object.with(marks.clone())]));
    bd
}

fn uids(lab: &Lab, objects: &[Value]) -> Vec<String> {
    objects.iter().map(|object| lab.uid(object)).collect()
}

fn data(lab: &Lab) -> [Value; 3] {
    [lab.widgets(), claim("data").annotated("davit.dev/ignore-health", "true"), namespace(&lab.unique("extra"))]
}

#[test]
fn objects_keep_their_uids_and_pods_and_become_davits() {
    let lab = Lab::private();
    let app = deployment("app", "app:1");
    let objects = [&data(&lab)[..], &[account("app"), service("app"), app.clone(), settings("1")]].concat();
    let with_leftover = [&objects[..], &[marker("leftover")]].concat();
    let bd = left_by_rukpak(&lab, &lab.push(&objects), &with_leftover, json!({}));
    let (before, template) = (uids(&lab, &with_leftover), lab.field(&app, "/spec/template"));
    lab.apply(&lab.widget("users"));

    lab.start_controller(&[]);
    bd.ready();
    eventually_eq(|| lab.field(&bd.manifest, "/metadata/finalizers"), json!(["davit.dev/uninstall"]));
    assert_eq!((uids(&lab, &with_leftover), lab.field(&app, "/spec/template")), (before, template));
    assert_eq!(lab.list(&object("apps/v1", "ReplicaSet", ""), "app=app").len(), 1);
    assert!(with_leftover.iter().all(|object| lab.field(object, OWNERS).is_null()));
    assert!(!bd.status().to_string().contains("HasValidBundle"));
    assert_mentions(&bd.event("LeftByRukpak").to_string(), &["leftover"]);

    // Helm's fields are davit's now, so an upgrade removes them.
    bd.upgrade(objects[..6].iter().chain([&config("settings", json!({"other": "2"}))]));
    assert_eq!(lab.field(&settings(""), "/data"), json!({"other": "2"}));
    let kept = uids(&lab, &data(&lab));
    bd.uninstall();
    assert!(!lab.exists(&app) && lab.exists(&lab.widget("users")));
    assert_eq!(uids(&lab, &data(&lab)), kept);
}

#[test]
fn a_held_one_has_its_data_untied_and_survives_a_foreground_deletion() {
    let lab = Lab::private();
    let objects = [&data(&lab)[..], &[marker("kept").annotated("davit.dev/keep", "true"), marker("plain")]].concat();
    let bd = left_by_rukpak(&lab, &lab.push(&objects), &objects, json!({"upgrade": {"approval": "Manual"}}));
    let before = uids(&lab, &objects[..4]);

    lab.start_controller(&[]);
    bd.held("ApprovalRequired");
    eventually("the data is untied", || objects[..4].iter().all(|object| lab.field(object, OWNERS).is_null()));
    lab.kubectl(&["delete", "bundledeployment", &bd.name, "--cascade=foreground", "--wait=false"]).output();
    lab.wait_gone(&bd.manifest);
    lab.wait_gone(&marker("plain"));
    assert_eq!(uids(&lab, &objects[..4]), before);
}

#[test]
fn one_that_was_deleted_before_davit_came_goes_without_its_data() {
    let lab = Lab::private();
    let (objects, orphan) = ([&data(&lab)[..], &[marker("plain")]].concat(), [marker("orphan")]);
    let absent = format!("{}/{}:absent", lab.registry.host, lab.namespace);
    let deleted = left_by_rukpak(&lab, &absent, &objects, json!({}));
    let orphaning = left_by_rukpak(&lab, &absent, &orphan, json!({"deletionPolicy": "Orphan"}));
    let survivors = [&data(&lab)[..], &orphan].concat();
    let before = uids(&lab, &survivors);
    [&deleted, &orphaning].iter().for_each(|bd| lab.delete(&bd.manifest));

    lab.start_controller(&[]);
    [&deleted.manifest, &orphaning.manifest, &marker("plain")].iter().for_each(|object| lab.wait_gone(object));
    assert!(survivors.iter().all(|object| lab.field(object, OWNERS).is_null()));
    assert_eq!(uids(&lab, &survivors), before);
}

#[test]
fn the_roles_that_rukpak_promoted_go_once_their_successors_are_there() {
    let lab = Lab::private();
    let rules = json!([{"apiGroups": [""], "resources": ["pods"], "verbs": ["get"]}]);
    let permissions = json!([{"serviceAccountName": "op", "rules": rules}]);
    let mut operator = lab.operator("op", "1.0.0").spec(json!({"install": {"spec": {"permissions": permissions}}}));
    operator.csv["metadata"]["name"] = "op.v1".into();
    operator.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"]["serviceAccountName"] =
        "op".into();
    // The hash of the account and the rules as the bundle has them.
    let name = "op.v1-op-r8nuk4q6rkyntbiqzooqpxzxup0t7fbuvh2vxi4j55e";
    let named = json!({"metadata": {"name": name}});
    let promoted = [
        lab.cluster_role("op").with(named.clone()).with(json!({"rules": rules})),
        lab.cluster_binding("op").with(named).with(json!({"roleRef": {"name": name}})),
    ];
    let (objects, spec) =
        ([&promoted[..], &[account("op")]].concat(), json!({"provisionerClassName": "core-rukpak-io-registry"}));
    let bd = left_by_rukpak(&lab, &lab.push_operator(&operator), &objects, spec);

    lab.start_controller(&[]);
    bd.ready();
    eventually_eq(|| lab.field(&bd.manifest, "/metadata/finalizers"), json!(["davit.dev/uninstall"]));
    assert!(promoted.iter().all(|object| !lab.exists(object)));
    let successor =
        lab.writes().iter().rposition(|it| it.uri.contains("/clusterrolebindings/op.v1-op-") && !it.uri.contains(name));
    assert!(successor.unwrap() < lab.deletion_of(&lab.path(&promoted[1])));
    bd.uninstall();
}
