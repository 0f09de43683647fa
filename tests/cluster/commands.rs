//! `davit push`, `davit render` and `davit crds` as a user runs them.

use std::process::Command;

use crate::lab::*;

fn run(args: &[&str]) -> Run {
    Run::of(&mut davit(args))
}

fn example(version: &str) -> String {
    repository("examples/shop").join(version).to_str().unwrap().into()
}

#[test]
fn the_example_is_pushed_installed_and_upgraded() {
    let lab = Lab::shared();
    let push = |version| {
        run(&["push", &example(version), &format!("{}/{}:{version}", lab.registry.host, lab.namespace)]).output()
    };
    let file = example("bundledeployment.yaml");
    let manifest: Value =
        serde_json::from_str(&lab.kubectl(&["create", "--dry-run=client", "-o=json", "-f", &file]).output()).unwrap();
    let pinned = |version| json!({"source": {"image": {"ref": push(version).trim_end()}}});
    let bd = lab.deploy_with("", manifest["spec"].with(json!({"installNamespace": lab.namespace})).with(pinned("v1")));
    bd.ready();
    assert_eq!(bd.config_names(), ["opening-sale"]);

    bd.edit(pinned("v2"));
    bd.ready();
    assert_eq!(bd.config_names(), [""; 0]);
    assert_eq!(lab.field(&deployment("shop", ""), "/status/readyReplicas"), 2);
}

#[test]
fn push_prints_a_reproducible_digest_of_an_image_that_other_tools_accept() {
    let registry = Registry::open();
    let push = |tag: &str, names: [&str; 2]| {
        let scratch = Scratch::new();
        for name in names {
            scratch.write(&format!("manifests/{name}.json"), marker(name).to_string());
        }
        run(&["push", &scratch.join(""), &format!("{}/shop:{tag}", registry.host)]).output()
    };
    let digest = |printed: &str| printed.trim_end().split_once('@').unwrap().1.to_owned();
    let first = push("first", ["a", "b"]);
    assert_eq!(digest(&first), digest(&push("again", ["b", "a"])));
    assert_ne!(digest(&first), digest(&push("other", ["a", "c"])));

    let crane = |args: &[&str]| Run::of(Command::new(tool("crane")).args(args)).output();
    assert_eq!(crane(&["digest", &format!("{}/shop:first", registry.host)]).trim_end(), digest(&first));
    assert_mentions(&crane(&["validate", "--remote", first.trim_end()]), &["PASS"]);
}

#[test]
fn render_prints_the_same_objects_for_a_folder_and_its_image() {
    let lab = Lab::shared();
    let image = run(&["push", &example("v1"), &format!("{}/{}:v1", lab.registry.host, lab.namespace)]).output();
    let rendered = run(&["render", &example("v1")]).output();
    assert_eq!(run(&["render", image.trim_end()]).output(), rendered);

    let scratch = Scratch::new();
    let file = scratch.write("rendered.yaml", rendered);
    let names =
        lab.kubectl(&["label", "-n=default", "--local", "-f", &file, "read=yes", "-o=jsonpath={.kind} "]).output();
    let mut kinds: Vec<_> = names.split_whitespace().collect();
    kinds.sort_unstable();
    assert_eq!(
        kinds,
        ["ConfigMap", "CustomResourceDefinition", "Deployment", "Role", "RoleBinding", "ServiceAccount", "Shelf"]
    );
}

#[test]
fn a_bad_bundle_is_neither_rendered_nor_pushed() {
    let registry = Registry::open();
    let scratch = Scratch::new();
    scratch.write("manifests/typo.yaml", "kind: ConfigMap\ndata:\n\tkey: value\n");
    let tag = format!("{}/shop:v1", registry.host);
    assert_mentions(&run(&["render", &scratch.join("")]).error(), &["typo.yaml:3"]);
    assert_mentions(&run(&["push", &scratch.join(""), &tag]).error(), &["typo.yaml:3"]);
    assert_mentions(&run(&["render", &tag]).error(), &[&tag]);
}
