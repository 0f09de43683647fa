//! One large bundle.

use std::time::Instant;

use crate::lab::*;
use crate::tools::*;

const RIVAL_APPS: usize = 50;

fn install(lab: &Lab, objects: &[Value]) -> f64 {
    let (watch, manifest) =
        (Watch::of(lab, BUNDLE_DEPLOYMENTS), [bundle_deployment("large", &lab.namespace, &lab.push(objects))]);
    let began = Instant::now();
    apply_all(lab, &manifest);
    (watch.until_all(&manifest, "Installed", 1) - began).as_secs_f64()
}

pub fn install_seconds(count: usize) -> f64 {
    install(&new_lab(), &(0..count).map(|index| marker(&format!("small-{index}"))).collect::<Vec<_>>())
}

pub fn rivals() -> Figures {
    let objects: Vec<_> = (0..RIVAL_APPS).flat_map(|index| small_app(&format!("app-{index}"), 1)).collect();
    let chart = Scratch::new();
    let manifests =
        chart.write("templates/all.yaml", objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
    let description = chart.write("Chart.yaml", "{apiVersion: v2, name: large, version: 1.0.0}");
    let with_kubectl = |lab: Lab| seconds(|| drop(lab.kubectl(&["apply", "--server-side", "-f", &manifests]).output()));
    let with_helm = |lab: Lab| {
        let mut helm = lab.as_administrator(tool("helm"));
        helm.args(["install", "large", description.trim_end_matches("Chart.yaml"), "--namespace", &lab.namespace]);
        seconds(|| drop(Run::of(&mut helm).output()))
    };
    let ours = install(&new_lab(), &objects);
    let (kubectl, helm) = (with_kubectl(new_lab()), with_helm(new_lab()));
    let measured = [("davit, s", ours), ("`kubectl apply --server-side`, s", kubectl), ("`helm install`, s", helm)];
    named(&format!("One bundle of {} objects", objects.len()), measured)
}
