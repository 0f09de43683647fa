//! What the parts of the benchmark share.

use std::collections::HashSet;
use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::lab::*;

pub const CONNECTIONS: usize = 16;
const MOST_WATCHES: usize = 100;
const PATIENCE: Duration = Duration::from_secs(600);
pub const BUNDLE_DEPLOYMENTS: &str = "/apis/core.rukpak.io/v1alpha2/bundledeployments";

/// What one run has measured: each figure's name, with its unit, and its value.
pub type Figures = Vec<(String, f64)>;

pub fn named<const N: usize>(subject: &str, figures: [(&str, f64); N]) -> Figures {
    figures.into_iter().map(|(name, value)| (format!("{subject}: {name}"), value)).collect()
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn report(runs: u64, measure: impl Fn() -> Figures) {
    let runs: Vec<_> = (0..runs).map(|_| measure()).collect();
    for (index, (name, _)) in runs[0].iter().enumerate() {
        let values: Vec<_> = runs.iter().map(|figures| figures[index].1).collect();
        let each: Vec<_> = values.iter().map(|value| format!("{value:.2}")).collect();
        println!("| {name} | {:.2} | {} |", median(values), each.join(", "));
    }
}

/// Each measurement gets a cluster that nothing has used.
pub fn new_lab() -> Lab {
    let lab = Lab::private_at(Duration::from_millis(setting("BENCH_LATENCY_MS", 0)));
    lab.discard_cluster_afterwards();
    lab
}

pub fn seconds(work: impl FnOnce()) -> f64 {
    let began = Instant::now();
    work();
    began.elapsed().as_secs_f64()
}

/// What the controller has used, once it has finished its work.
pub fn cpu_seconds(lab: &Lab) -> f64 {
    lab.falls_silent();
    lab.controller().cpu_seconds()
}

pub fn mebibytes(bytes: usize) -> f64 {
    bytes as f64 / 1_048_576.0
}

fn applies<'a>(lab: &Lab, manifests: &'a [Value]) -> Vec<(String, &'a Value)> {
    manifests
        .iter()
        .map(|manifest| (format!("{}?fieldManager=bench&force=true", lab.path(manifest)), manifest))
        .collect()
}

pub fn apply_all(lab: &Lab, manifests: &[Value]) {
    lab.send_all("APPLY", applies(lab, manifests), CONNECTIONS);
}

/// The floor: it has the controller's latency.
pub fn apply_through_link(lab: &Lab, manifests: &[Value]) {
    lab.api_through_link().send_all("APPLY", applies(lab, manifests), CONNECTIONS);
}

pub fn helm_install(lab: &Lab, release: &str, chart: &str) -> Command {
    let (mut helm, server) = (lab.as_administrator(tool("helm")), format!("https://{}", lab.link().address));
    helm.args(["install", release, chart, "--namespace", &lab.namespace, "--kube-apiserver", &server]);
    helm
}

/// The seconds until these BundleDeployments are installed in this generation.
pub fn roll(lab: &Lab, watch: &Watch, manifests: &[Value], generation: u64) -> f64 {
    let began = Instant::now();
    apply_all(lab, manifests);
    (watch.until_all(manifests, "Installed", generation) - began).as_secs_f64()
}

pub fn install(lab: &Lab, images: &[String]) -> f64 {
    let one = |(index, image): (usize, &String)| bundle_deployment(&format!("app-{index}"), &lab.namespace, image);
    roll(lab, &Watch::of(lab, BUNDLE_DEPLOYMENTS), &Vec::from_iter(images.iter().enumerate().map(one)), 1)
}

pub fn bundle_deployment(name: &str, namespace: &str, image: &str) -> Value {
    let spec = json!({"installNamespace": namespace, "source": {"image": {"ref": image}}});
    object("core.rukpak.io/v1alpha2", "BundleDeployment", name).with(json!({"spec": spec}))
}

/// The objects of a collection as they change, each with the moment at which it arrived.
pub struct Watch {
    kubectl: Arc<Mutex<Option<Child>>>,
    objects: Receiver<(Instant, Value)>,
}

impl Watch {
    pub fn of(lab: &Lab, collection: &str) -> Self {
        let mut command = lab.as_administrator(tool("kubectl"));
        command.args(["get", "--raw", &format!("{collection}?watch=true")]).stdout(Stdio::piped());
        let (kubectl, (sender, objects)) = (Arc::new(Mutex::new(Some(command.spawn().unwrap()))), channel());
        let running = kubectl.clone();
        std::thread::spawn(move || {
            // A busy API server ends a watch that falls behind. The next one starts with every object as it is.
            for _ in 0..MOST_WATCHES {
                let Some(output) = running.lock().unwrap().as_mut().and_then(|child| child.stdout.take()) else {
                    return;
                };
                for line in BufReader::new(output).lines().map_while(Result::ok) {
                    let arrived = Instant::now();
                    let mut event = serde_json::from_str::<Value>(&line).unwrap_or_default();
                    let _ = sender.send((arrived, event["object"].take()));
                }
                if let Some(child) = running.lock().unwrap().as_mut() {
                    child.wait().unwrap();
                    *child = command.spawn().unwrap();
                }
            }
        });
        Self { kubectl, objects }
    }

    pub fn until(&self, mut is_it: impl FnMut(&Value) -> bool) -> Instant {
        std::iter::repeat_with(|| self.objects.recv_timeout(PATIENCE).unwrap())
            .find(|(_, object)| is_it(object))
            .unwrap()
            .0
    }

    /// When the last of these BundleDeployments had a condition for this generation.
    pub fn until_all(&self, manifests: &[Value], kind: &str, generation: u64) -> Instant {
        let mut waiting: HashSet<_> = manifests.iter().map(|manifest| manifest.name()).collect();
        self.until(|bd| {
            let holds =
                |one: &Value| one["type"] == kind && one["status"] == "True" && one["observedGeneration"] == generation;
            if items(&bd["status"]["conditions"]).iter().any(holds) {
                waiting.remove(bd.name());
            }
            waiting.is_empty()
        })
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        if let Some(mut kubectl) = self.kubectl.lock().unwrap().take() {
            let _ = kubectl.kill();
            let _ = kubectl.wait();
        }
    }
}
