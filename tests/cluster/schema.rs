//! What the CRD accepts, refuses and shows.

use crate::lab::*;

fn valid(lab: &Lab) -> Value {
    object("core.rukpak.io/v1alpha2", "BundleDeployment", &lab.unique("schema"))
        .with(json!({"spec": {"installNamespace": "shop", "source": {"image": {"ref": "registry.example/shop:v1"}}}}))
}

#[test]
fn nonsense_is_refused_at_apply() {
    let lab = Lab::shared();
    let named = |length| valid(&lab).with(json!({"metadata": {"name": "n".repeat(length)}}));
    lab.dry_run(&named(52)).ok();
    assert_mentions(&lab.dry_run(&named(53)).refusal(), &["52"]);

    for (spec, field) in [
        (json!({"source": null}), "source"),
        (json!({"source": {"image": null}}), "source"),
        (json!({"source": {"type": "image", "image": null}}), "source"),
        (json!({"source": {"type": "git"}}), "source"),
        (json!({"source": {"http": {"url": "https://files.example/a.tgz"}}}), "source"),
        (json!({"source": {"image": {"ref": ""}}}), "ref"),
        (json!({"provisionerClassName": "invalid/class"}), "provisionerClassName"),
        (json!({"installNamespace": null}), "installNamespace"),
        (json!({"installNamespace": "Shop"}), "installNamespace"),
        (json!({"installNamespace": "n".repeat(64)}), "installNamespace"),
        (json!({"pollInterval": "500ms"}), "pollInterval"),
        (json!({"pollInterval": "soon"}), "pollInterval"),
        (json!({"deletionPolicy": "Shred"}), "deletionPolicy"),
    ] {
        assert_mentions(&lab.dry_run(&valid(&lab).with(json!({"spec": spec}))).refusal(), &[field]);
    }
}

#[test]
fn a_manifest_written_for_rukpak_installs() {
    let lab = Lab::shared();
    let image = lab.push([&marker("settings")]);
    let spec = json!({
        "provisionerClassName": "core-rukpak-io-plain",
        "source": {"type": "image"},
        "preflight": {"crdUpgradeSafety": {"disabled": true}},
    });
    let bd = lab.deploy_with(&image, spec);
    bd.wait("Installed", true, "InstallationSucceeded");
    assert_eq!(bd.status()["resolvedSource"], json!({"type": "image", "image": {"ref": image}}));
}

#[test]
fn another_provisioners_class_is_left_alone() {
    let lab = Lab::shared();
    let foreign = lab.deploy_with(&lab.push([&marker("foreign")]), json!({"provisionerClassName": "someone-else"}));
    lab.install([&marker("barrier")]);

    assert_eq!(foreign.status(), json!({"observedGeneration": -1}));
    assert_eq!(lab.field(&foreign.manifest, "/metadata/finalizers"), Value::Null);
    assert!(!lab.exists(&marker("foreign")));
}

#[test]
fn kubectl_shows_what_runs_and_why_it_is_not_ready() {
    let lab = Lab::shared();
    let (tag, _) = lab.move_tag([&deployment("stuck", "broken:1")]);
    let bd = lab.deploy(&tag);
    bd.wait("Ready", false, "Unhealthy");

    assert_mentions(
        &lab.kubectl(&["get", "bd", &bd.name]).output(),
        &["READY", "moving", "False", "Unhealthy", "stuck"],
    );
    assert_mentions(
        &lab.kubectl(&["explain", "bds.spec.source.image.pullSecret"]).output(),
        &["DESCRIPTION", "namespace"],
    );
}
