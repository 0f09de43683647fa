//! A StatefulSet that has to be made again keeps its pods and its claims.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crate::lab::*;

const SIZE: &str = "/spec/resources/requests/storage";

fn version(lab: &Lab, size: &str) -> Value {
    stateful_set("db", Some(lab.storage_class().name()), size)
}

/// Installs the StatefulSet, with its claim bound.
fn install(lab: &Lab, can_expand: bool) -> BundleDeployment<'_> {
    let class = lab.apply(&lab.storage_class().with(json!({"allowVolumeExpansion": can_expand})));
    let storage = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": class.name(), "hostPath": {"path": "/data"}});
    let reserved = json!({"claimRef": {"namespace": lab.namespace, "name": "data-db-0"}});
    let volume = lab
        .apply(&object("v1", "PersistentVolume", &lab.unique("volume")).with(json!({"spec": storage.with(reserved)})));
    let bd = lab.install([&version(lab, "1Gi")]);
    lab.patch(&claim("data-db-0"), json!({"spec": {"volumeName": volume.name()}}));
    lab.patch_as("binder", &claim("data-db-0"), "/status", json!({"status": {"phase": "Bound"}}));
    bd
}

fn uids(lab: &Lab) -> [String; 2] {
    [object("v1", "Pod", "db-0"), claim("data-db-0")].map(|object| lab.uid(&object))
}

#[test]
fn a_larger_template_grows_the_claims_though_davit_crashes_on_the_way() {
    let lab = Lab::private_behind_gateway(&[]);
    let bd = install(&lab, true);
    let before = uids(&lab);
    // It crashes before the deletion of the StatefulSet, and then before its creation.
    for (size, is_deleted) in [("2Gi", false), ("3Gi", true)] {
        let has_deleted = AtomicBool::new(false);
        lab.gateway().delay(move |method, path| {
            let is_it = path.contains("/statefulsets/") && method != "GET";
            is_it && (has_deleted.fetch_or(method == "DELETE", Relaxed) || (method == "DELETE" && !is_deleted))
        });
        bd.change_to([&version(&lab, size)]);
        eventually("it has got that far", || lab.gateway().disturbed("/statefulsets") > 0);
        lab.kill_controller();
        lab.gateway().restore();
        lab.start_controller(&[]);
        bd.ready();
        assert_eq!(lab.field(&version(&lab, size), &format!("/spec/volumeClaimTemplates/0{SIZE}")), size);
        assert_eq!((lab.field(&claim("data-db-0"), SIZE), uids(&lab)), (json!(size), before.clone()));
    }
}

#[test]
fn a_replacement_keeps_its_scale_and_its_ignored_fields_though_davit_crashes_before_creating_it() {
    let lab = Lab::private_behind_gateway(&[]);
    let retention = json!({"whenScaled": "Delete"});
    let set = |service: &str| {
        let spec = json!({"serviceName": service, "persistentVolumeClaimRetentionPolicy": retention});
        stateful_set("db", None, "1Gi").with(json!({"spec": spec})).annotated("tuned", "no")
    };
    let spec = json!({"upgrade": {"recreate": "Workloads"}, "drift": {"ignore": [{"paths": ["/metadata/annotations/tuned"]}]}});
    let bd = lab.install_with([&set("a")], spec);
    lab.patch_as("tuner", &set(""), "", json!({}).annotated("tuned", "yes"));
    lab.patch_as("autoscaler", &set(""), "/scale", json!({"spec": {"replicas": 3}}));
    eventually_eq(|| lab.field(&set(""), "/status/readyReplicas"), 3);
    let claims = || [0, 1, 2].map(|index| lab.uid(&claim(&format!("data-db-{index}"))));
    let before = claims();

    for (service, crashes) in [("b", true), ("c", false)] {
        let has_deleted = AtomicBool::new(false);
        lab.gateway().delay(move |method, path| {
            crashes
                && path.contains("/statefulsets/")
                && method != "GET"
                && has_deleted.fetch_or(method == "DELETE", Relaxed)
        });
        bd.change_to([&set(service)]);
        if crashes {
            lab.wait_gone(&set(""));
            lab.kill_controller();
            lab.gateway().restore();
            lab.start_controller(&[]);
        }
        bd.ready();
        let live =
            ["/spec/serviceName", "/spec/replicas", "/metadata/annotations/tuned"].map(|at| lab.field(&set(""), at));
        assert_eq!((json!(live), claims()), (json!([service, 3, "yes"]), before.clone()));
    }
}

#[test]
fn claims_that_cannot_grow_hold_the_upgrade_or_are_named() {
    let lab = Lab::shared();
    let bd = install(&lab, false);
    let before = uids(&lab);
    bd.change_to([&version(&lab, "2Gi")]);
    assert_mentions(&bd.held("Rejected"), &["data-db-0", "cannot grow"]);

    bd.set_upgrade(json!({"recreate": "Workloads"}));
    bd.ready();
    assert_mentions(&bd.status().to_string(), &["keep their size", "data-db-0"]);
    assert_eq!((lab.field(&claim("data-db-0"), SIZE), uids(&lab)), (json!("1Gi"), before));
}

#[test]
fn an_adopted_claim_keeps_the_volume_that_it_was_given_by_hand() {
    let lab = Lab::shared();
    let disk = claim("disk").annotated("davit.dev/ignore-health", "true");
    lab.apply_as("kubectl", &disk.with(json!({"spec": {"volumeName": "chosen"}})));
    lab.install_with([&disk], json!({"adoption": "Unowned"})).upgrade([&disk.annotated("note", "new")]);
    assert_eq!(lab.field(&disk, "/spec/volumeName"), "chosen");
}
