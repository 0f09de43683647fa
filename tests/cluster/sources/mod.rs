//! Sources other than a plain image, made and served by the real programs.

mod artifacts;
mod chart_index;
mod charts;
mod clouds;
mod config_maps;
mod git;
mod http;
mod keyless;
mod mirrors;
mod signatures;
mod sigstore;

use std::path::Path;
use std::process::Command;

use crate::lab::*;

/// Polls each second.
fn deploy(lab: &Lab, mut source: Value) -> BundleDeployment<'_> {
    // A null takes the lab's own image away.
    source.as_object_mut().unwrap().entry("image").or_insert(Value::Null);
    lab.deploy_with("", json!({"source": source, "pollInterval": "1s"}))
}

fn system_secret(lab: &Lab, name: &str, data: Value) -> String {
    lab.apply(&secret(&lab.unique(name), data).in_namespace(&lab.system_namespace));
    lab.unique(name)
}

/// The `auth` of a source on the site.
fn auth(lab: &Lab, site: &Site, password: &str) -> Value {
    let data = json!({"username": Site::USER, "password": password, "ca.crt": site.authority});
    json!({"secret": {"name": system_secret(lab, "login", data)}})
}

/// A program in `folder`, with none of the user's settings.
fn command(program: impl AsRef<Path>, folder: &Scratch) -> Command {
    let mut command = Command::new(program.as_ref());
    command
        .env_clear()
        .env("PATH", std::env::var_os("PATH").unwrap())
        .env("HOME", &folder.path)
        .current_dir(&folder.path);
    command
}

#[track_caller]
fn run(program: &str, folder: &Scratch, line: &str) -> String {
    Run::of(command(tool(program), folder).args(line.split(' '))).output()
}

#[track_caller]
fn assert_hidden(lab: &Lab, bd: &BundleDeployment, secret: &str) {
    let shown = format!("{} {:?} {}", bd.status(), bd.events(), lab.controller_log());
    assert!(!shown.contains(secret), "{shown}");
}

#[test]
fn the_schema_takes_the_examples_and_one_source_with_one_ref() {
    let lab = Lab::shared();
    let examples = repository("examples/sources");
    let accepted = lab.kubectl(&["create", "--dry-run=server", "-f", examples.to_str().unwrap()]).output();
    assert_eq!(accepted.matches("bundledeployment").count(), examples.read_dir().unwrap().count());

    let try_source = |source: Value| {
        let manifest = object("core.rukpak.io/v1alpha2", "BundleDeployment", &lab.unique("schema"));
        lab.dry_run(&manifest.with(json!({"spec": {"installNamespace": "shop", "source": source}})))
    };
    let git =
        |reference: Value| json!({"repository": "https://git.example/a", "ref": reference, "auth": {"secret": {}}});
    try_source(json!({"type": "git", "git": git(json!({"tag": "v1"}))})).ok();
    try_source(json!({"type": "configMaps", "configMaps": [{"configMap": {"name": "a"}}]})).ok();
    for (source, cause) in [
        (json!({"git": git(json!({}))}), "exactly one of branch"),
        (json!({"git": git(json!({"branch": "a", "tag": "b"}))}), "exactly one of branch"),
        (json!({"git": git(json!({"tag": "b"})), "image": {"ref": "a"}}), "exactly one source"),
        (json!({"type": "http", "git": git(json!({"tag": "b"}))}), "type must name"),
        (json!({"image": {"ref": "r.example:1/a:v1", "version": "^1"}}), "no tag"),
        (json!({"type": "http", "helm": {"repository": "https://a.example", "chart": "a"}}), "type must name"),
        (json!({"http": {"url": "https://a.example", "sha256": "abc"}}), "sha256"),
    ] {
        assert_mentions(&try_source(source).refusal(), &[cause]);
    }
}
