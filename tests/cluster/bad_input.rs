//! A bad bundle is explained, changes nothing, and stops no repair.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::lab::*;

/// Offers each layer, beside a valid change, to a running installation.
#[track_caller]
fn assert_refused(lab: &Lab, reason: &str, cases: Vec<(Layer, &[&str])>) {
    let settings = config("settings", json!({"level": "1"}));
    let bd = lab.install([&settings]);
    let current = bd.status()["current"].clone();
    for (layer, words) in cases {
        bd.pin(&lab.push_layers(&[layer]));
        assert_mentions(&bd.wait("Installed", false, reason), words);
        lab.assert_repaired(&settings);
        assert_eq!(lab.field(&settings, "/data/level"), "1");
        assert_eq!((bd.config_names(), &bd.status()["current"]), (vec!["settings".into()], &current));
    }
    bd.upgrade([&marker("mended")]);
}

/// A valid change, and one more file.
fn with_file(name: &str, content: impl AsRef<[u8]>) -> Layer {
    let valid = config("settings", json!({"level": "2"})).to_string();
    Layer::files([("manifests/settings.json", valid.as_bytes()), (name, content.as_ref())])
}

#[test]
fn a_bundle_without_objects_prunes_nothing() {
    assert_refused(
        &Lab::shared(),
        "InstallFailed",
        vec![
            (Layer::files([("manifests/README.md", "Nothing here.")]), &["no objects"]),
            (Layer::files([("manifests/all.yaml", "# nothing here\n---\n")]), &["no objects"]),
        ],
    );
}

#[test]
fn a_bad_manifest_is_named_with_its_line_and_cause() {
    let twice = format!("# again\n{}", settings("another"));
    assert_refused(
        &Lab::shared(),
        "InstallFailed",
        vec![
            (with_file("manifests/typo.yaml", "kind: ConfigMap\ndata:\n\tkey: value\n"), &["typo.yaml:3"]),
            (with_file("manifests/twice.yaml", twice), &["twice.yaml:2", "settings.json:1"]),
            (with_file("manifests/anonymous.yaml", "apiVersion: v1\nkind: ConfigMap\n"), &["anonymous.yaml:1", "name"]),
            (with_file("manifests/vague.yaml", "apiVersion: v1\nmetadata: {name: vague}\n"), &["vague.yaml:1", "kind"]),
            (
                with_file("manifests/soon.json", marker("soon").annotated("davit.dev/phase", "soon").to_string()),
                &["davit.dev/phase"],
            ),
        ],
    );
}

#[test]
fn a_bundle_may_not_touch_davits_store() {
    let lab = Lab::shared();
    let forged = secret("davit.state.victim", json!({})).in_namespace(&lab.system_namespace);
    assert_refused(
        &lab,
        "InstallFailed",
        vec![(with_file("manifests/forged.json", forged.to_string()), &["davit.state.victim"])],
    );
}

#[test]
fn an_archive_that_is_broken_or_reaches_outside_is_refused() {
    let mut cut = with_file("manifests/more.yaml", noise(1, 5000)).gzip();
    cut.bytes.truncate(2000);
    let digest = digest_of(&cut.bytes);
    assert_refused(
        &Lab::shared(),
        "UnpackFailed",
        vec![
            (with_file("manifests/../../outside.yaml", marker("outside").to_string()), &["outside.yaml"]),
            (Layer::symlink("manifests/link.yaml", "../../outside.yaml"), &["link.yaml"]),
            (cut, &[&digest[..19]]),
        ],
    );
}

#[test]
fn each_limit_names_its_flag() {
    let lab = Lab::private_with(&[
        "--max-bundle-mib=1",
        "--max-objects=3",
        "--max-yaml-depth=8",
        "--max-yaml-alias-nodes=20",
    ]);
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: big}\n";
    for (layer, flag) in [
        (with_file("manifests/large.yaml", "#".repeat(2 << 20)).gzip(), "--max-bundle-mib"),
        (Layer::of(&["a", "b", "c", "d"].map(marker)), "--max-objects"),
        (with_file("manifests/deep.yaml", format!("{head}data: [[[[[[[[[[]]]]]]]]]]")), "--max-yaml-depth"),
        (
            with_file("manifests/aliases.yaml", format!("{head}a: &a [1, 2, 3, 4, 5, 6, 7, 8]\nb: [*a, *a, *a, *a]")),
            "--max-yaml-alias-nodes",
        ),
    ] {
        let bd = lab.deploy(&lab.push_layers(&[layer]));
        assert_eq!(bd.wait_for_message("Installed", flag)["status"], "False");
        assert_eq!(bd.config_names(), [""; 0]);
    }
}

#[test]
fn the_value_of_an_invalid_secret_is_shown_nowhere() {
    let lab = Lab::shared();
    let value = "hush-hush-hush";
    let login = || secret("login", json!({}));
    let unparsable = format!("apiVersion: v1\nkind: Secret\nmetadata: {{name: login}}\nstringData: {{key: \"{value}");
    let layers = [
        Layer::of([&login().with(json!({"data": {"key": format!("{value}!")}}))]),
        Layer::of([&login().with(json!({"data": {"key": [value]}}))]),
        Layer::of([&login().with(json!({"stringData": {"key": {"nested": value}}}))]),
        Layer::of([&login()
            .with(json!({"type": "kubernetes.io/dockerconfigjson", "stringData": {".dockerconfigjson": value}}))]),
        Layer::files([("manifests/login.yaml", unparsable)]),
    ];
    for layer in layers {
        let bd = lab.deploy(&lab.push_layers(&[layer]));
        bd.wait_for_message("Installed", "login");
        eventually("there is a warning", || bd.events().iter().any(|event| event["type"] == "Warning"));
        let shown = format!("{} {:?} {}", bd.status(), bd.events(), lab.controller_log());
        assert!(!shown.contains(value) && !shown.contains(&STANDARD.encode(value)[..16]), "{}", bd.status());
        bd.uninstall();
    }
}
