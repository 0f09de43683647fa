//! Charts and their hooks.

use std::cell::RefCell;

use serde_json::{Value, json};

use super::{BundleDeployment, Lab, Layer, Manifest, eventually, job, object};

pub const CHART: &str = "apiVersion: v2\nname: shop\nversion: 1.2.3\n";

pub const SETTINGS: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data: {version: '{{ .Values.version }}'}
";

/// The files of a chart, in a folder as `helm package` has them.
pub fn chart_files(templates: &[impl AsRef<str>]) -> Vec<(String, &str)> {
    let templates = templates.iter().enumerate().map(|(at, text)| (format!("shop/templates/{at}.yaml"), text.as_ref()));
    templates.chain([("shop/Chart.yaml".into(), CHART), ("shop/values.yaml".into(), "version: default")]).collect()
}

/// As a template.
pub fn hook(object: &Value, events: &str) -> String {
    format!("{:#}", object.annotated("helm.sh/hook", events))
}

pub fn hook_with(object: &Value, events: &str, weight: i32, delete_policy: &str) -> String {
    let weighed = object.annotated("helm.sh/hook-weight", &weight.to_string());
    hook(&weighed.annotated("helm.sh/hook-delete-policy", delete_policy), events)
}

/// A Job that is not tried again. [`Jobs`] fails it if the image starts with `fails`.
pub fn task(name: &str, image: &str) -> Value {
    job(name, image).with(json!({"spec": {"backoffLimit": 0}}))
}

impl Lab {
    pub fn list_whole(&self, like: &Value, label_selector: &str) -> Vec<Value> {
        let get = |listed: &Value| self.get(&like.with(json!({"metadata": {"name": listed.name()}})));
        self.list(like, label_selector).iter().map(get).filter(|live| !live.is_null()).collect()
    }

    pub fn push_chart(&self, templates: &[impl AsRef<str>]) -> String {
        self.push_layers(&[Layer::files(chart_files(templates))])
    }
}

impl BundleDeployment<'_> {
    pub fn set_version(&self, version: &str) {
        self.edit(json!({"config": {"values": {"version": version}}}));
    }
}

/// Ends the pods of the Jobs in a lab's namespace.
pub struct Jobs<'a> {
    lab: &'a Lab,
    seen: RefCell<Vec<Value>>,
}

impl<'a> Jobs<'a> {
    pub fn of(lab: &'a Lab) -> Self {
        Self { lab, seen: RefCell::default() }
    }

    /// Returns the image of each pod that has run meanwhile.
    #[track_caller]
    pub fn run_until(&self, what: &str, mut is_over: impl FnMut() -> bool) -> Vec<String> {
        let (lab, mut seen, mut images) = (self.lab, self.seen.borrow_mut(), Vec::new());
        eventually(what, || {
            for pod in lab.list_whole(&object("v1", "Pod", ""), "job-name") {
                if pod["status"]["phase"] == "Running" && !seen.contains(&pod["metadata"]["uid"]) {
                    seen.push(pod["metadata"]["uid"].clone());
                    let image = pod["spec"]["containers"][0]["image"].as_str().unwrap().to_owned();
                    let phase = if image.starts_with("fails") { "Failed" } else { "Succeeded" };
                    let path = format!("{}/status", lab.path(&object("v1", "Pod", pod.name())));
                    lab.call("PATCH", &path, Some(&json!({"status": {"phase": phase, "conditions": null}}))).ok();
                    images.push(image);
                }
            }
            is_over()
        });
        images
    }
}
