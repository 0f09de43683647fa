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
    bd.set_upgrade(json!({"windows": [{"schedule": "0 0 29 2 *", "duration": "1s"}]}));
    bd.change_to([&web, &marker("later")]);
    bd.pending("OutsideWindow");
    assert_mentions(&now(), &["Suspended: ", "next window"]);
    bd.set_upgrade(json!({"windows": null, "approval": "Manual"}));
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

#[test]
fn the_renovate_preset_finds_the_pins_of_bundle_deployments_and_nothing_else() {
    let preset: Value = serde_json::from_slice(&std::fs::read(example("renovate.json")).unwrap()).unwrap();
    let patterns = items(&preset["customManagers"][0]["matchStrings"]).iter();
    let patterns: Vec<_> = patterns.map(|pattern| regex::Regex::new(pattern.as_str().unwrap()).unwrap()).collect();
    let pins = |text: &str| {
        let found = patterns[0].find_iter(text).flat_map(|file| patterns[1].captures_iter(file.as_str()));
        Vec::from_iter(found.map(|pin| format!("{} {}", &pin["depName"], &pin["currentValue"])))
    };
    let production = std::fs::read_to_string(example("clusters/production/shop.yaml")).unwrap();
    assert_eq!(pins(&production), ["registry.example/shop 1.0.0"]);
    assert_eq!(
        pins(&production.replace("ref: registry.example", "ref: \"a.example:5000")),
        ["a.example:5000/shop 1.0.0"]
    );
    for (from, to) in [("BundleDeployment", "Other"), (":1.0.0", ""), ("/shop:1.0.0", ":5000/shop")] {
        assert_eq!(pins(&production.replace(from, to)), [""; 0], "{to}");
    }
}

#[test]
fn the_ci_script_comments_the_risks_of_a_moved_pin() {
    let (lab, scratch) = (Lab::shared(), Scratch::new());
    let manifest = |objects: &[Value]| {
        let head = "apiVersion: core.rukpak.io/v1alpha2\nkind: BundleDeployment\nmetadata: {name: shop}";
        format!("{head}\nspec: {{installNamespace: shop, source: {{image: {{ref: '{}'}}}}}}\n", lab.push(objects))
    };
    let git = |args: &[&str]| {
        let identity = ["-c", "user.name=a", "-c", "user.email=a@example.com", "-c", "commit.gpgsign=false"];
        Run::of(Command::new("git").current_dir(&scratch.path).args(identity).args(args)).output()
    };
    scratch.write("clusters/a b/shop.yaml", manifest(&[settings("1"), deployment("web", "web:1")]));
    git(&["init"]);
    git(&["add", "."]);
    git(&["commit", "-m", "first"]);
    scratch.write("clusters/a b/shop.yaml", manifest(&[settings("2")]));
    scratch.write("clusters/new.yaml", manifest(&[settings("1")]));
    scratch.write("clusters/kustomization.yaml", "resources: []");
    git(&["add", "."]);

    std::os::unix::fs::symlink(davit(&[]).get_program(), scratch.path.join("davit")).unwrap();
    let path = format!("{}:{}", scratch.path.display(), std::env::var("PATH").unwrap());
    let comment =
        Run::of(Command::new(example("ci/diff.sh")).arg("HEAD").current_dir(&scratch.path).env("PATH", path)).output();
    assert_mentions(
        &comment,
        &["#### Risks", "Deployment shop/web is deleted", "added or removed in `clusters/new.yaml`"],
    );
    assert!(!comment.contains("kustomization"), "{comment}");
}
