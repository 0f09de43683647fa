//! Creating, editing and watching a BundleDeployment.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::{Lab, Manifest, OWNER_NAME, eventually, eventually_some, items, object};

pub const COLLECTION: &str = "/apis/core.rukpak.io/v1alpha2/bundledeployments";

pub fn path(name: &str) -> String {
    format!("{COLLECTION}/{name}")
}

pub struct BundleDeployment<'lab> {
    lab: &'lab Lab,
    pub name: String,
    /// The manifest that it was created from.
    pub manifest: Value,
}

impl Lab {
    /// Pushes the objects, deploys them and waits for Ready.
    #[track_caller]
    pub fn install<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> BundleDeployment<'_> {
        self.install_with(objects, json!({}))
    }

    /// Like [`Lab::install`], with `spec` merged into the spec.
    #[track_caller]
    pub fn install_with<'a>(&self, objects: impl IntoIterator<Item = &'a Value>, spec: Value) -> BundleDeployment<'_> {
        let bd = self.deploy_with(&self.push(objects), spec);
        bd.ready();
        bd
    }

    /// Creates a BundleDeployment of an image, and does not wait.
    #[track_caller]
    pub fn deploy(&self, image: &str) -> BundleDeployment<'_> {
        self.deploy_with(image, json!({}))
    }

    /// The BundleDeployment that an object's label names; empty if it has none.
    #[track_caller]
    pub fn holder(&self, manifest: &Value) -> String {
        self.field(manifest, "/metadata/labels")[OWNER_NAME].as_str().unwrap_or_default().into()
    }

    /// The handle of a BundleDeployment that davit creates.
    pub fn created(&self, name: &str) -> BundleDeployment<'_> {
        self.deployed.borrow_mut().push(name.into());
        let manifest = object("core.rukpak.io/v1alpha2", "BundleDeployment", name);
        self.wait_for(&manifest);
        BundleDeployment { lab: self, name: name.into(), manifest }
    }

    /// Like [`Lab::deploy`], with `spec` merged into the spec.
    #[track_caller]
    pub fn deploy_with(&self, image: &str, spec: Value) -> BundleDeployment<'_> {
        let name = self.unique(&format!("bd{:02}", self.deployed.borrow().len()));
        self.deployed.borrow_mut().push(name.clone());
        let manifest = object("core.rukpak.io/v1alpha2", "BundleDeployment", &name)
            .with(json!({"spec": {"installNamespace": self.namespace, "source": {"image": {"ref": image}}}}))
            .with(json!({"spec": spec}));
        self.apply(&manifest);
        BundleDeployment { lab: self, name, manifest }
    }
}

impl BundleDeployment<'_> {
    #[track_caller]
    pub fn status(&self) -> Value {
        self.lab.field(&self.manifest, "/status")
    }

    /// Merges `spec` into the spec.
    #[track_caller]
    pub fn edit(&self, spec: Value) {
        self.lab.patch(&self.manifest, json!({"spec": spec}));
    }

    #[track_caller]
    pub fn pin(&self, image: &str) {
        self.edit(json!({"source": {"image": {"ref": image}}}));
    }

    /// Pushes the objects and pins them, and does not wait.
    #[track_caller]
    pub fn change_to<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) {
        self.pin(&self.lab.push(objects));
    }

    /// Pushes the objects, pins them and waits for Ready.
    #[track_caller]
    pub fn upgrade<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) {
        self.change_to(objects);
        self.ready();
    }

    #[track_caller]
    pub fn refresh(&self) {
        let annotations = json!({"davit.dev/refresh": fastrand::u64(..).to_string()});
        self.lab.patch(&self.manifest, json!({"metadata": {"annotations": annotations}}));
    }

    /// The condition, or null if it is absent or describes an older generation.
    #[track_caller]
    pub fn condition(&self, kind: &str) -> Value {
        let live = self.lab.get(&self.manifest);
        let is_it = |one: &&Value| one["type"] == kind && one["observedGeneration"] == live["metadata"]["generation"];
        items(&live["status"]["conditions"]).iter().find(is_it).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn is(&self, kind: &str) -> bool {
        self.condition(kind)["status"] == "True"
    }

    #[track_caller]
    pub fn ready(&self) {
        eventually(&format!("{} is Ready", self.name), || self.is("Ready"));
    }

    /// Waits for a condition to have this status and reason, and returns its message.
    #[track_caller]
    pub fn wait(&self, kind: &str, status: bool, reason: &str) -> String {
        let status = if status { "True" } else { "False" };
        eventually_some(&format!("{} has {kind}={status} for {reason}", self.name), || {
            let found = self.condition(kind);
            (found["status"] == status && found["reason"] == reason).then(|| found["message"].as_str().unwrap().into())
        })
    }

    /// Waits for a condition's message to contain `text`, and returns the condition.
    #[track_caller]
    pub fn wait_for_message(&self, kind: &str, text: &str) -> Value {
        eventually_some(&format!("{kind} of {} mentions {text:?}", self.name), || {
            Some(self.condition(kind)).filter(|found| found["message"].as_str().is_some_and(|all| all.contains(text)))
        })
    }

    /// Waits until the current revision is applied in full, healthy or not.
    #[track_caller]
    pub fn installed(&self) {
        self.wait("Installed", true, "InstallationSucceeded");
    }

    /// Waits for a hold on the revision that the spec names, and returns `status.pending`.
    #[track_caller]
    pub fn pending(&self, reason: &str) -> Value {
        eventually_some(&format!("{} is held for {reason}", self.name), || {
            let live = self.is("Held").then(|| self.lab.get(&self.manifest))?;
            let (pending, wanted) = (&live["status"]["pending"], &live["spec"]["source"]["image"]["ref"]);
            let is_wanted = !wanted.to_string().contains('@') || pending["source"]["image"]["ref"] == *wanted;
            (is_wanted && items(&pending["holds"]).iter().any(|hold| hold["reason"] == reason)).then(|| pending.clone())
        })
    }

    /// Waits for a hold, and returns the messages of all holds with that reason.
    #[track_caller]
    pub fn held(&self, reason: &str) -> String {
        let pending = self.pending(reason);
        let holds = items(&pending["holds"]).iter().filter(|hold| hold["reason"] == reason);
        holds.filter_map(|hold| hold["message"].as_str()).collect::<Vec<_>>().join("\n")
    }

    /// The reasons of the holds that stand, sorted, each once.
    #[track_caller]
    pub fn hold_reasons(&self) -> Vec<String> {
        let status = self.status();
        let reasons = items(&status["pending"]["holds"]).iter().filter_map(|hold| hold["reason"].as_str());
        reasons.map(String::from).collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// Merges `upgrade` into `spec.upgrade`.
    #[track_caller]
    pub fn set_upgrade(&self, upgrade: Value) {
        self.edit(json!({"upgrade": upgrade}));
    }

    /// Waits for a revision to need approval, and approves it and no other.
    #[track_caller]
    pub fn approve(&self) {
        self.set_upgrade(json!({"approvedRevisions": [self.pending("ApprovalRequired")["revision"]]}));
    }

    /// Waits for a hold, and waives it and no other.
    #[track_caller]
    pub fn waive(&self, reason: &str) {
        self.set_upgrade(json!({"waive": [{"reason": reason, "revision": self.pending(reason)["revision"]}]}));
    }

    /// Offers the objects under manual approval, which must be all that holds them. Returns `pending.unchecked`.
    #[track_caller]
    pub fn preview<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> String {
        self.set_upgrade(json!({"approval": "Manual"}));
        self.change_to(objects);
        let pending = self.pending("ApprovalRequired");
        assert_eq!(self.hold_reasons(), ["ApprovalRequired"]);
        pending["unchecked"].to_string()
    }

    #[track_caller]
    pub fn events(&self) -> Vec<Value> {
        let path =
            format!("/apis/events.k8s.io/v1/namespaces/default/events?fieldSelector=regarding.name={}", self.name);
        items(&self.lab.call("GET", &path, None).ok()["items"]).to_vec()
    }

    /// Waits for an Event, and returns it.
    #[track_caller]
    pub fn event(&self, reason: &str) -> Value {
        eventually_some(&format!("an Event {reason}"), || self.events().into_iter().find(|one| one["reason"] == reason))
    }

    /// Handles of its Secrets in the store whose names start with `prefix`.
    #[track_caller]
    pub fn stored(&self, prefix: &str) -> Vec<Value> {
        let secret = |name: &str| object("v1", "Secret", name).in_namespace(&self.lab.system_namespace);
        let all = self.lab.list(&secret(""), "");
        let is_ours = |one: &&Value| one.name().starts_with(prefix) && one["metadata"].to_string().contains(&self.name);
        all.iter().filter(is_ours).map(|one| secret(one.name())).collect()
    }

    /// The sorted names of the ConfigMaps in the lab's namespace that carry its label.
    #[track_caller]
    pub fn config_names(&self) -> Vec<String> {
        let all = self.lab.list(&object("v1", "ConfigMap", ""), &format!("{OWNER_NAME}={}", self.name));
        all.iter().map(|one| one.name().to_owned()).collect()
    }

    /// Deletes it and waits until it is gone.
    #[track_caller]
    pub fn uninstall(&self) {
        self.lab.delete(&self.manifest);
        self.lab.wait_gone(&self.manifest);
    }
}
