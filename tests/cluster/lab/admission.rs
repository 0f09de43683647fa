//! An admission webhook that answers.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};

use super::link::Listener;
use super::registry::certify;
use super::{Lab, Manifest, Scratch, eventually, https, marker};

pub enum Verdict {
    Allow,
    Deny(u16, String),
    /// A JSON patch.
    Patch(Value),
}

pub struct Admission {
    /// Its configuration, for the lab's namespace. It is not applied.
    pub manifest: Value,
    _listener: Listener,
}

impl Lab {
    /// `judge` gets the object of each creation or update of these resources.
    pub fn admission(
        &self,
        resources: &[&str],
        judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static,
    ) -> Admission {
        let folder = Scratch::new();
        let authority = STANDARD.encode(certify(&folder));
        let listener = https::serve(&folder, move |_, body| {
            let review: Value = serde_json::from_slice(body).unwrap();
            let object = &review["request"]["object"];
            let verdict = if object.name() == "probe" { Verdict::Deny(400, "probe".into()) } else { judge(object) };
            let response = match verdict {
                Verdict::Allow => json!({"allowed": true}),
                Verdict::Deny(code, message) => json!({"allowed": false, "status": {"code": code, "message": message}}),
                Verdict::Patch(patch) => {
                    json!({"allowed": true, "patchType": "JSONPatch", "patch": STANDARD.encode(patch.to_string())})
                }
            };
            let response = response.with(json!({"uid": review["request"]["uid"]}));
            let answer = review.with(json!({"request": null, "response": response}));
            http::Response::builder()
                .header("Content-Type", "application/json")
                .body(answer.to_string().into())
                .unwrap()
        });
        let template = self.webhook();
        let webhook = template["webhooks"][0].with(json!({
            "clientConfig": {"service": null, "url": format!("https://{}/", listener.address), "caBundle": authority},
            "namespaceSelector": {"matchLabels": {"guarded-by": null, "kubernetes.io/metadata.name": self.namespace}},
            "rules": [template["webhooks"][0]["rules"][0].with(json!({"resources": ([resources, &["configmaps"]].concat())}))],
        }));
        let manifest = template.with(json!({"kind": "MutatingWebhookConfiguration", "webhooks": [webhook]}));
        Admission { manifest, _listener: listener }
    }

    /// Like [`Lab::admission`], as somebody else's webhook that is in force.
    pub fn enforce(&self, resources: &[&str], judge: impl Fn(&Value) -> Verdict + Send + Sync + 'static) -> Admission {
        let admission = self.admission(resources, judge);
        self.apply(&admission.manifest);
        self.await_admission();
        admission
    }

    #[track_caller]
    pub fn await_admission(&self) {
        eventually("the webhook is in force", || !self.dry_run(&marker("probe")).is_ok());
    }
}
