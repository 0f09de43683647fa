//! Reading and changing live objects, as the administrator.

use serde_json::{Value, json};

use super::api::Answer;
use super::{Lab, Manifest, eventually, eventually_some, items, namespace, object};

impl Lab {
    /// Any request. Besides HTTP's methods: APPLY is a server-side apply, and LIST a GET of metadata only.
    /// PATCH is a merge patch.
    #[track_caller]
    pub fn call(&self, verb: &str, path: &str, body: Option<&Value>) -> Answer {
        self.cluster.api.try_call(verb, path, body).unwrap()
    }

    /// The object's path in the API. Waits for its kind to be served.
    #[track_caller]
    pub fn path(&self, manifest: &Value) -> String {
        format!("{}/{}", self.collection(manifest), manifest.name())
    }

    #[track_caller]
    pub fn collection(&self, manifest: &Value) -> String {
        eventually_some("the kind is served", || self.cluster.api.collection(manifest, &self.namespace))
    }

    /// The live object, or null if there is none.
    #[track_caller]
    pub fn get(&self, manifest: &Value) -> Value {
        let Some(collection) = self.cluster.api.collection(manifest, &self.namespace) else { return Value::Null };
        let answer = self.persist("GET", &format!("{collection}/{}", manifest.name()), None);
        if answer.code == 404 { Value::Null } else { answer.ok() }
    }

    /// The value at a JSON pointer in the live object, or null.
    #[track_caller]
    pub fn field(&self, manifest: &Value, pointer: &str) -> Value {
        self.get(manifest).pointer(pointer).cloned().unwrap_or_default()
    }

    #[track_caller]
    pub fn exists(&self, manifest: &Value) -> bool {
        !self.get(manifest).is_null()
    }

    /// The UID of an object that must exist and not be terminating.
    #[track_caller]
    pub fn uid(&self, manifest: &Value) -> String {
        let live = self.get(manifest);
        assert!(live["metadata"]["deletionTimestamp"].is_null(), "{} is terminating", manifest.name());
        live["metadata"]["uid"].as_str().unwrap_or_else(|| panic!("{} does not exist", manifest.name())).to_owned()
    }

    /// The metadata of the objects of a manifest's kind in its namespace.
    #[track_caller]
    pub fn list(&self, like: &Value, label_selector: &str) -> Vec<Value> {
        let path = format!("{}?labelSelector={label_selector}", self.collection(like));
        items(&self.persist("LIST", &path, None).ok()["items"]).to_vec()
    }

    #[track_caller]
    pub fn apply(&self, manifest: &Value) -> Value {
        self.apply_as("lab", manifest)
    }

    /// A forced server-side apply by another field manager.
    #[track_caller]
    pub fn apply_as(&self, manager: &str, manifest: &Value) -> Value {
        self.persist("APPLY", &format!("{}?fieldManager={manager}&force=true", self.path(manifest)), Some(manifest))
            .ok()
    }

    /// A merge patch. Returns the object as it was right after it.
    #[track_caller]
    pub fn patch(&self, manifest: &Value, patch: Value) -> Value {
        self.persist("PATCH", &self.path(manifest), Some(&patch)).ok()
    }

    /// A merge patch by a named field manager, of the object or of a subresource such as "/scale".
    #[track_caller]
    pub fn patch_as(&self, manager: &str, manifest: &Value, subresource: &str, patch: Value) {
        let path = format!("{}{subresource}?fieldManager={manager}", self.path(manifest));
        self.persist("PATCH", &path, Some(&patch)).ok();
    }

    /// Creates many objects of one kind in one namespace, several at a time.
    #[track_caller]
    pub fn create_all(&self, manager: &str, manifests: &[Value]) {
        let path = format!("{}?fieldManager={manager}", self.collection(&manifests[0]));
        self.send_all("POST", manifests.iter().map(|manifest| (path.clone(), manifest)).collect(), 8);
    }

    pub fn send_all(&self, verb: &str, requests: Vec<(String, &Value)>, connections: usize) {
        self.cluster.api.send_all(verb, requests, connections);
    }

    /// The image of a workload's first container.
    #[track_caller]
    pub fn image(&self, workload: &Value) -> Value {
        self.field(workload, "/spec/template/spec/containers/0/image")
    }

    /// Puts the lab's namespace under its `webhook()`, which then refuses all that it covers, or takes it out again.
    #[track_caller]
    pub fn guard(&self, on: bool) {
        let labels = json!({"guarded-by": on.then_some(&self.namespace)});
        self.patch(&namespace(&self.namespace), json!({"metadata": {"labels": labels}}));
        eventually("the API server has noticed", || self.dry_run(&self.widget("probe")).is_ok() != on);
    }

    /// Asks for deletion, and does not wait.
    #[track_caller]
    pub fn delete(&self, manifest: &Value) {
        self.persist("DELETE", &self.path(manifest), None).ok();
    }

    /// Repeats a request while the server asks for that, as it does while the cache of a new kind fills.
    #[track_caller]
    fn persist(&self, verb: &str, path: &str, body: Option<&Value>) -> Answer {
        eventually_some("the API server is not busy", || {
            Some(self.call(verb, path, body)).filter(|one| one.code != 429)
        })
    }

    #[track_caller]
    pub fn wait_for(&self, manifest: &Value) {
        eventually(&format!("{} exists", manifest.name()), || self.exists(manifest));
    }

    #[track_caller]
    pub fn wait_gone(&self, manifest: &Value) {
        eventually(&format!("{} is gone", manifest.name()), || !self.exists(manifest));
    }

    /// Deletes an object and waits for it to come back. This is also the usual barrier: by then the controller has
    /// seen every earlier change to objects of that kind.
    #[track_caller]
    pub fn assert_repaired(&self, manifest: &Value) {
        let old = self.uid(manifest);
        self.delete(manifest);
        let is_new = || self.field(manifest, "/metadata/uid").as_str().is_some_and(|uid| uid != old);
        eventually(&format!("{} is back", manifest.name()), is_new);
    }

    /// Does a kubelet's part for the pods of a `deployment()`, once it has some.
    #[track_caller]
    pub fn set_pods_ready(&self, deployment: &Value, ready: bool) {
        let condition = json!({"type": "Ready", "status": if ready { "True" } else { "False" }});
        self.set_pod_status(deployment, json!({"phase": "Running", "conditions": [condition]}));
    }

    /// Lets the pod of a `job()` succeed, once it runs.
    #[track_caller]
    pub fn finish(&self, job: &Value) {
        eventually("the Job's pod runs", || self.field(job, "/status/ready") == 1);
        self.set_pod_status(job, json!({"phase": "Succeeded", "conditions": null}));
    }

    #[track_caller]
    fn set_pod_status(&self, workload: &Value, status: Value) {
        let pod = |name: &str| object("v1", "Pod", name);
        let selector = format!("app={}", workload.name());
        let pods =
            eventually_some("there are pods", || Some(self.list(&pod(""), &selector)).filter(|all| !all.is_empty()));
        let patch = json!({"status": status});
        for one in pods {
            self.call("PATCH", &format!("{}/status", self.path(&pod(one.name()))), Some(&patch)).ok();
        }
    }

    /// Makes the API server refuse an operation (CREATE, UPDATE or DELETE) on one ConfigMap or Widget of this lab, until the
    /// returned object is deleted. Dry runs pass, so that no check can foresee the refusal.
    #[track_caller]
    pub fn deny(&self, operation: &str, target: &Value) -> Value {
        let name = self.unique(&format!("deny-{}", target.name()));
        let policy = |kind| object("admissionregistration.k8s.io/v1", kind, &name);
        let home = target["metadata"]["namespace"].as_str().unwrap_or(&self.namespace);
        let probe = super::config("denial-probe", json!({})).in_namespace(home);
        let allowed = format!(
            "request.name != '{}' && (request.dryRun || request.name != '{}' || request.operation != '{operation}')",
            probe.name(),
            target.name(),
        );
        self.apply(&policy("ValidatingAdmissionPolicy").with(json!({"spec": {
            "matchConstraints": {
                "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": home}},
                "resourceRules": [{"apiGroups": ["", self.group()], "apiVersions": ["*"], "resources": ["configmaps", "widgets"], "operations": ["*"]}],
            },
            "validations": [{"expression": allowed, "message": "denied by the lab"}],
        }})));
        let binding = policy("ValidatingAdmissionPolicyBinding")
            .with(json!({"spec": {"policyName": name, "validationActions": ["Deny"]}}));
        self.apply(&binding);
        eventually("the policy is in force", || !self.dry_run(&probe).is_ok());
        binding
    }

    /// What the API server would say to creating an object.
    #[track_caller]
    pub fn dry_run(&self, manifest: &Value) -> Answer {
        self.persist(
            "POST",
            &format!("{}?dryRun=All&fieldValidation=Strict", self.collection(manifest)),
            Some(manifest),
        )
    }
}
