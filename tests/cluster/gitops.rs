//! examples/gitops

use std::process::Command;

use crate::lab::*;

fn example(path: &str) -> String {
    repository("examples/gitops").join(path).to_str().unwrap().into()
}

fn to_lua(value: &Value) -> String {
    let text = |text: &str| format!("\"{}\"", text.bytes().map(|byte| format!("\\{byte:03}")).collect::<String>());
    let table = |entries: Vec<String>| format!("{{{}}}", entries.join(","));
    match value {
        Value::Null => "nil".into(),
        Value::String(content) => text(content),
        Value::Array(items) => table(items.iter().map(to_lua).collect()),
        Value::Object(fields) => {
            table(fields.iter().map(|(key, one)| format!("[{}]={}", text(key), to_lua(one))).collect())
        }
        other => other.to_string(),
    }
}

/// Argo CD embeds Lua 5.1.
fn health(object: &Value) -> String {
    let script =
        format!("obj = {} local health = dofile(arg[1]) io.write(health.status, ': ', health.message)", to_lua(object));
    let scratch = Scratch::new();
    Run::of(Command::new(tool("lua5.1")).args([scratch.write("run.lua", script), example("argocd/health.lua")]))
        .output()
}

#[test]
fn the_argo_cd_health_check_reads_real_statuses() {
    let lab = Lab::shared();
    let web = deployment("web", "web:1");
    let bd = lab.install([&web]);
    let now = || health(&lab.get(&bd.manifest));
    assert_eq!(now(), "Healthy: installed and healthy");
    let unseen = lab.dry_run(&bd.manifest.with(json!({"metadata": {"name": lab.unique("unseen")}}))).ok();
    assert_mentions(&health(&unseen), &["Progressing: waiting for davit"]);

    lab.set_pods_ready(&web, false);
    bd.wait("Ready", false, "Unhealthy");
    assert_mentions(&now(), &["Progressing: Deployment"]);
    bd.preview([&web, &marker("new")]);
    assert_mentions(&now(), &["Suspended: ", "needs approval"]);
    lab.apply(&marker("taken"));
    bd.change_to([&web, &marker("taken")]);
    bd.pending("OwnershipConflict");
    assert_mentions(&now(), &["Degraded: ", "taken"]);
    bd.edit(json!({"suspend": true}));
    eventually_eq(now, "Suspended: spec.suspend is set");
}

#[test]
fn the_example_repository_is_pinned_and_valid() {
    let lab = Lab::shared();
    assert_mentions(&Run::of(&mut davit(&["pin", "--check", &example("")])).output(), &["checked: 2"]);
    lab.kubectl(&["create", "--dry-run=server", "--recursive", "-f", &example("clusters")]).output();

    let scratch = Scratch::new();
    scratch.write("cm.json", config("argocd-cm", json!({})).to_string());
    scratch.write("kustomization.yaml", "resources: [cm.json]\ncomponents: [argocd]\n");
    for name in ["argocd/kustomization.yaml", "argocd/health.lua"] {
        scratch.write(name, std::fs::read(example(name)).unwrap());
    }
    let built = lab.kubectl(&["kustomize", &scratch.join("")]).output();
    assert_mentions(&built, &["name: argocd-cm\n", "health.core.rukpak.io_BundleDeployment: |", "ipairs"]);
}
