//! `deploy/`, and the scripts that make the image and the install manifest. `make e2e` runs them on a node.

use std::fs;
use std::process::Command;

use crate::lab::*;

const CRD: &str = "CustomResourceDefinition";

fn build(folder: &str) -> String {
    Run::of(Command::new(tool("kubectl")).arg("kustomize").arg(repository(folder))).output()
}

/// A CRD of the Prometheus Operator, without its schema.
fn monitoring_crd(lab: &Lab, kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let mut crd = lab.widgets().with(json!({
        "metadata": {"name": format!("{plural}.monitoring.coreos.com")},
        "spec": {"group": "monitoring.coreos.com", "names": {"kind": kind, "plural": plural}},
    }));
    crd["spec"]["versions"][0]["schema"]["openAPIV3Schema"] =
        json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    crd
}

#[test]
fn the_base_and_each_overlay_apply_and_pass_restricted_pod_security() {
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    for kind in ["ServiceMonitor", "PrometheusRule"] {
        lab.apply(&monitoring_crd(&lab, kind));
        lab.collection(&object("monitoring.coreos.com/v1", kind, ""));
    }
    let davit = object("apps/v1", "Deployment", "davit").in_namespace("davit-system");
    for folder in ["deploy", "deploy/overlays/olm", "deploy/overlays/monitoring", "deploy/overlays/multi-tenant"] {
        let path = repository(folder);
        lab.shell(&format!("kubectl apply --server-side --warnings-as-errors -k '{}'", path.display())).output();
        eventually(&format!("the pods of {folder} are admitted"), || {
            let live = lab.get(&davit);
            live["status"]["observedGeneration"] == live["metadata"]["generation"]
                && live["status"]["updatedReplicas"] == 2
        });
    }
    let lax = json!({"spec": {"containers": [{"name": "main", "image": "app:1"}]}});
    let refusal = lab.dry_run(&object("v1", "Pod", "lax").in_namespace("davit-system").with(lax)).refusal();
    assert_mentions(&refusal, &["restricted"]);
    let container = lab.field(&davit, "/spec/template/spec/containers/0");
    assert!(items(&container["args"]).contains(&"--require-service-account".into()));
    let budget = object("policy/v1", "PodDisruptionBudget", "davit").in_namespace("davit-system");
    eventually_eq(|| lab.field(&budget, "/status/disruptionsAllowed"), 1);

    let crds = ["bundledeployments.core.rukpak.io", "operatorconditions.operators.coreos.com"];
    for kept in crds.map(|name| object("apiextensions.k8s.io/v1", CRD, name)).iter().chain([&namespace("davit-system")])
    {
        let marks = lab.field(kept, "/metadata/annotations");
        assert_eq!(marks["kustomize.toolkit.fluxcd.io/prune"], "disabled");
        assert_eq!(marks["argocd.argoproj.io/sync-options"], "Prune=false,Delete=false");
    }
}

#[test]
fn beside_olm_its_crd_is_left_out() {
    let crds = |folder| build(folder).lines().filter(|line| line.strip_prefix("kind: ") == Some(CRD)).count();
    assert_eq!((crds("deploy"), crds("deploy/overlays/olm")), (2, 1));
    assert!(!build("deploy/overlays/olm").contains("name: operatorconditions."));
}

#[test]
fn the_alerts_and_the_dashboard_use_only_metrics_that_are_served() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    bd.preview([&settings("2")]);
    let read = |name| fs::read_to_string(repository("deploy/components/monitoring").join(name)).unwrap();
    serde_json::from_str::<Value>(&read("dashboard.json")).unwrap();
    let text = read("alerts.yaml") + &read("dashboard.json");
    let words = text.split(|letter: char| !letter.is_ascii_alphanumeric() && letter != '_');
    let metrics: Vec<_> = words.filter(|word| word.starts_with("davit_")).collect();
    assert!(!metrics.is_empty());
    for metric in metrics {
        let is_it = |line: &str| line.split(['{', ' ']).next() == Some(metric);
        eventually(&format!("{metric} is served"), || lab.controller().metrics().lines().any(is_it));
    }
}

#[test]
fn the_install_manifest_has_the_image_and_the_components() {
    let manifest = |args: &[&str]| Run::of(Command::new(repository("hack/manifest.sh")).args(args));
    let image = format!("registry.example:5000/ops/davit:v1@{}", digest_of(b""));
    let all = manifest(&[&image, "olm", "monitoring", "multi-tenant"]).output();
    assert_mentions(&all, &[&format!("image: {image}\n"), "kind: ServiceMonitor", "--require-service-account"]);
    assert_eq!(manifest(&["registry.example/davit"]).output(), build("deploy"));
    assert_mentions(&manifest(&["two words"]).error(), &["usage"]);
    assert_mentions(&manifest(&[&image, "unheard-of"]).error(), &["unheard-of"]);
}

#[test]
fn the_image_is_reproducible_and_has_no_root_user() {
    let (registry, program) = (Registry::open(), davit(&[]).get_program().to_owned());
    let push = |tag| {
        let mut command = Command::new(repository("hack/image.sh"));
        Run::of(command.arg(format!("{}/davit:{tag}", registry.host)).arg(&program)).output()
    };
    let pinned = push("first");
    assert_eq!(push("second"), pinned);
    let config = Run::of(Command::new(tool("crane")).args(["config", pinned.trim()])).output();
    let config = &serde_json::from_str::<Value>(&config).unwrap()["config"];
    assert_eq!((&config["User"], &config["Entrypoint"]), (&json!("65532:65532"), &json!(["/usr/local/bin/davit"])));
}
