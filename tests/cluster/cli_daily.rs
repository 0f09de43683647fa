//! The commands that look at and change a BundleDeployment.

use std::io::{BufRead, BufReader};
use std::net::TcpListener;
use std::process::Stdio;

use crate::lab::*;

#[test]
fn install_pins_waits_and_keeps_the_other_settings() {
    let lab = Lab::shared();
    let (name, (tag, pinned)) = (lab.unique("shop"), lab.move_tag([&settings("1")]));
    let reference = format!("{tag}@{}", pinned.split_once('@').unwrap().1);
    let exported = Run::of(&mut davit(&["install", &name, &tag, "--export"])).output();
    assert_mentions(&exported, &["kind: BundleDeployment", &reference, "createNamespace: true"]);

    let printed = lab.davit(&["install", &name, &tag, "-n", &lab.namespace]).output();
    assert_mentions(&printed, &[&reference, "is Ready at version moving"]);
    assert_eq!(lab.version(), "1");

    let bd = lab.created(&name);
    bd.edit(json!({"adoption": "Unowned"}));
    lab.davit(&["install", &name, &lab.push([&settings("2")])]).output();
    assert_eq!((lab.version(), lab.field(&bd.manifest, "/spec/adoption")), (json!("2"), json!("Unowned")));

    lab.davit(&["install", &name, &lab.move_tag([&settings("4")]).0]).output();
    let first = bd.status()["history"][2]["revision"].clone();
    assert_mentions(&lab.davit(&["rollback", &name, first.as_str().unwrap()]).output(), &[&reference]);

    let held = lab.davit(&["install", &name, &lab.push([&settings("3")]), "--manual-approval"]).error();
    assert_mentions(&held, &[&format!("davit approve {name}")]);
}

#[test]
fn status_tells_what_is_wrong_and_approve_lifts_the_hold() {
    let lab = Lab::shared();
    let web = deployment("web", "web:1");
    let bd = lab.install([&settings("1"), &web]);
    assert_mentions(&lab.davit(&["approve", &bd.name]).error(), &["waits for approval"]);
    bd.preview([&settings("2"), &web]);
    let id = bd.pending("ApprovalRequired")["revision"].as_str().unwrap().to_owned();
    lab.set_pods_ready(&web, false);
    bd.wait("Healthy", false, "Unhealthy");
    bd.event("Held");

    let table = lab.davit(&["status"]).output();
    assert_mentions(table.lines().find(|row| row.starts_with(&bd.name)).unwrap(), &["(ApprovalRequired)"]);
    let shown = lab.davit(&["status", &bd.name]).output();
    let remedy = format!("davit approve {} {id}", bd.name);
    assert_mentions(&shown, &[&remedy, "Unhealthy for", "1 to change", "├─ ConfigMap settings   healthy", "Events"]);
    assert!(!shown.lines().find(|line| line.contains("└─ Deployment web")).unwrap().ends_with(" healthy"), "{shown}");
    assert!(!shown.contains('\x1b'));
    let data: Value = serde_json::from_str(&lab.davit(&["status", &bd.name, "-o", "json"]).output()).unwrap();
    assert_eq!((&data["status"]["pending"]["revision"], items(&data["objects"]).len()), (&json!(id), 2));

    assert_mentions(&lab.davit(&["approve", &bd.name]).output(), &[&id, "is approved"]);
    eventually_eq(|| lab.version(), "2");
    assert_mentions(&lab.davit(&["status", "no-such"]).error(), &["no BundleDeployment no-such"]);
}

#[test]
fn status_watches_and_ends_quietly_with_its_reader() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    let mut child = lab.cli(&["status", &bd.name, "--watch"]).stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(child.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert!(lines.any(|line| line.ends_with(": Ready")));
    bd.edit(json!({"suspend": true}));
    assert!(lines.any(|line| line.ends_with(": Suspended")));
    drop(lines);
    bd.edit(json!({"suspend": false}));
    assert!(eventually_some("davit ends", || child.try_wait().unwrap()).success());
    child.wait().unwrap();
}

#[test]
fn suspend_resume_and_refresh_reach_the_controller() {
    let lab = Lab::shared();
    let bd = lab.deploy(&lab.move_tag([&settings("1")]).0);
    bd.ready();
    assert_mentions(&lab.davit(&["suspend", &bd.name]).output(), &["is suspended"]);
    assert_eq!(lab.field(&bd.manifest, "/spec/suspend"), true);
    assert_mentions(&lab.davit(&["refresh", &bd.name]).error(), &["davit resume"]);
    assert_mentions(&lab.davit(&["resume", &bd.name]).output(), &["is resumed"]);
    bd.ready();
    lab.move_tag([&settings("2")]);
    assert_mentions(&lab.davit(&["refresh", &bd.name]).output(), &["poll and retry"]);
    eventually_eq(|| lab.version(), "2");
}

#[test]
fn rollback_pins_the_earlier_source_and_warns_of_gitops() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    assert_mentions(&lab.davit(&["rollback", &bd.name]).error(), &["no earlier revision"]);
    let first = lab.field(&bd.manifest, "/spec/source/image/ref");
    bd.upgrade([&settings("2")]);
    let history = lab.davit(&["history", &bd.name]).output();
    let rows: Vec<_> = history.lines().collect();
    assert!(rows.len() == 3 && rows[1].contains("(current)") && rows[2].contains(first.as_str().unwrap()), "{history}");

    lab.patch(&bd.manifest, json!({"metadata": {"labels": {"kustomize.toolkit.fluxcd.io/name": "apps"}}}));
    let run = lab.davit(&["rollback", &bd.name]);
    assert_mentions(&run.stderr, &["Flux manages"]);
    assert_mentions(&run.output(), &["is Ready"]);
    assert_eq!((lab.version(), lab.field(&bd.manifest, "/spec/source/image/ref")), (json!("1"), first));
    lab.davit(&["rollback", &bd.name, &rows[1][..10]]).output();
    assert_eq!(lab.version(), "2");
}

#[test]
fn uninstall_foretells_what_goes_and_what_stays() {
    let lab = Lab::shared();
    let (kept, crd) = (marker("kept").annotated("davit.dev/keep", "true"), lab.widgets());
    let bd = lab.install([&settings("1"), &kept, &crd, &lab.widget("shipped")]);
    let lists = || {
        let shown = lab.davit(&["uninstall", &bd.name, "--dry-run"]).output();
        shown.split_once("To be kept").map(|(goes, stays)| (goes.to_owned(), stays.to_owned())).unwrap()
    };
    assert_mentions(&lists().0, &[crd.name(), "/shipped", "/settings"]);
    lab.apply(&lab.widget("mine"));
    assert_mentions(&lists().1, &[crd.name(), "still has resources", "/kept, since it is marked"]);
    bd.edit(json!({"deletionPolicy": "Purge"}));
    assert_mentions(&lists().0, &["with 1 of your own resources"]);
    bd.edit(json!({"deletionPolicy": "Delete"}));

    assert_mentions(&lab.davit(&["uninstall", &bd.name]).error(), &["--yes"]);
    let user = lab.install_with([&marker("user")], json!({"dependsOn": [{"name": bd.name}]}));
    let refused = lab.davit(&["uninstall", &bd.name, "--yes"]);
    assert!(!refused.succeeded && refused.stdout.contains("RequiredByOthers"), "{refused:?}");
    assert!(lab.get(&bd.manifest)["metadata"]["deletionTimestamp"].is_null());
    user.uninstall();

    assert_mentions(&lab.davit(&["uninstall", &bd.name, "--yes"]).output(), &["is uninstalled"]);
    assert!(lab.exists(&kept) && lab.exists(&lab.widget("mine")) && !lab.exists(&settings("")));
}

#[test]
fn a_silent_cluster_or_a_wrong_context_is_one_sentence() {
    let (scratch, silent) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    let config = json!({
        "contexts": [{"name": "far", "context": {"cluster": "far"}}],
        "clusters": [{"name": "far", "cluster": {"server": format!("http://{}", silent.local_addr().unwrap())}}],
    });
    let file = scratch.write("config", config.to_string());
    let error = |context| Run::of(&mut davit(&["status", "--kubeconfig", &file, "--context", context])).error();
    assert_mentions(&error("far"), &["no answer within 7 s", "check that the cluster is up"]);
    assert_mentions(&error("near"), &["near", "--context"]);
}

#[test]
fn a_cluster_that_is_down_is_told_in_plain_words() {
    // Bound and not listening, so that no other test can take the port.
    let (scratch, closed) = (Scratch::new(), tokio::net::TcpSocket::new_v4().unwrap());
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let config = json!({
        "current-context": "down",
        "contexts": [{"name": "down", "context": {"cluster": "down"}}],
        "clusters": [{"name": "down", "cluster": {"server": format!("http://{}", closed.local_addr().unwrap())}}],
    });
    let error = Run::of(&mut davit(&["status", "--kubeconfig", &scratch.write("config", config.to_string())])).error();
    assert_mentions(&error, &["/: it refuses the connection; check that the cluster is up"]);
}

#[test]
fn it_is_a_kubectl_plugin_and_completes() {
    let scratch = Scratch::new();
    std::os::unix::fs::symlink(davit(&[]).get_program(), scratch.join("kubectl-davit")).unwrap();
    let mut kubectl = std::process::Command::new(tool("kubectl"));
    let help = Run::of(kubectl.env("PATH", &scratch.path).args(["davit", "status", "--help"])).output();
    assert_mentions(&help, &["Usage: kubectl davit status"]);
    assert_mentions(&Run::of(&mut davit(&["completions", "bash"])).output(), &["rollback", "--kubeconfig"]);
}
