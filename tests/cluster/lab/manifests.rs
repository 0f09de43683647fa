//! Small manifests, and ways to vary them.

use serde_json::{Value, json};

use super::Lab;

pub const OWNER_KIND: &str = "core.rukpak.io/owner-kind";
pub const OWNER_NAME: &str = "core.rukpak.io/owner-name";
pub(super) const RBAC: &str = "rbac.authorization.k8s.io/v1";

pub trait Manifest {
    /// A copy with a JSON merge patch applied: null removes a field.
    fn with(&self, patch: Value) -> Value;

    fn name(&self) -> &str;

    fn annotated(&self, key: &str, value: &str) -> Value {
        self.with(json!({"metadata": {"annotations": {key: value}}}))
    }

    fn in_namespace(&self, namespace: &str) -> Value {
        self.with(json!({"metadata": {"namespace": namespace}}))
    }
}

impl Manifest for Value {
    fn with(&self, patch: Value) -> Value {
        let Value::Object(changes) = patch else { return patch };
        let mut fields = self.as_object().cloned().unwrap_or_default();
        for (key, change) in changes {
            let old = fields.remove(&key).unwrap_or_default();
            if !change.is_null() {
                fields.insert(key, old.with(change));
            }
        }
        fields.into()
    }

    fn name(&self) -> &str {
        self["metadata"]["name"].as_str().unwrap_or_default()
    }
}

/// The items of a list that may be absent.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

#[track_caller]
pub fn assert_mentions(text: &str, parts: &[&str]) {
    for part in parts {
        assert!(text.contains(part), "{part:?} is missing from: {text}");
    }
}

/// Text that compresses badly, and is the same for the same seed.
pub fn noise(seed: u64, length: usize) -> String {
    let mut random = fastrand::Rng::with_seed(seed);
    std::iter::repeat_with(|| random.alphanumeric()).take(length).collect()
}

pub fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

pub fn namespace(name: &str) -> Value {
    object("v1", "Namespace", name)
}

pub fn config(name: &str, data: Value) -> Value {
    object("v1", "ConfigMap", name).with(json!({"data": data}))
}

/// A ConfigMap whose content does not matter.
pub fn marker(name: &str) -> Value {
    config(name, json!({"name": name}))
}

pub fn secret(name: &str, string_data: Value) -> Value {
    object("v1", "Secret", name).with(json!({"stringData": string_data}))
}

pub fn account(name: &str) -> Value {
    object("v1", "ServiceAccount", name)
}

pub fn service(name: &str) -> Value {
    object("v1", "Service", name).with(json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}}))
}

pub fn claim(name: &str) -> Value {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    object("v1", "PersistentVolumeClaim", name).with(json!({"spec": spec}))
}

/// It becomes available unless `image` contains "broken".
pub fn deployment(name: &str, image: &str) -> Value {
    object("apps/v1", "Deployment", name).with(json!({"spec": {
        "selector": {"matchLabels": {"app": name}},
        "template": {"metadata": {"labels": {"app": name}}, "spec": {"containers": [{"name": "main", "image": image}]}},
    }}))
}

/// A `deployment()` with `container` merged into its one container.
pub fn deployment_with(name: &str, container: Value) -> Value {
    let container = json!({"name": "main", "image": "app:1"}).with(container);
    deployment(name, "").with(json!({"spec": {"template": {"spec": {"containers": [container]}}}}))
}

/// Four objects and no pods, so that only davit and the API server have work with it.
pub fn small_app(name: &str, version: u64) -> [Value; 4] {
    let backend = json!({"spec": {"defaultBackend": {"service": {"name": name, "port": {"number": 80}}}}});
    let workload = deployment(name, &format!("app:{version}")).with(json!({"spec": {"replicas": 0}}));
    [account(name), workload, service(name), object("networking.k8s.io/v1", "Ingress", name).with(backend)]
}

/// One pod with the claim `data-NAME-0`.
pub fn stateful_set(name: &str, class: Option<&str>, size: &str) -> Value {
    let disk = claim("")["spec"].with(json!({"storageClassName": class, "resources": {"requests": {"storage": size}}}));
    let spec = json!({"serviceName": name, "volumeClaimTemplates": [{"metadata": {"name": "data"}, "spec": disk}]});
    deployment(name, "app:1").with(json!({"kind": "StatefulSet", "spec": spec}))
}

/// Its pod runs until [`Lab::finish`].
pub fn job(name: &str, image: &str) -> Value {
    let template = deployment(name, image)["spec"]["template"].with(json!({"spec": {"restartPolicy": "Never"}}));
    object("batch/v1", "Job", name).with(json!({"spec": {"template": template}}))
}

pub fn role(name: &str, rules: Value) -> Value {
    object(RBAC, "Role", name).with(json!({"rules": rules}))
}

/// Binds a `role()` or a `cluster_role()` to an `account()` in the binding's namespace.
pub fn binding(name: &str, role: &Value, account: &str) -> Value {
    object(RBAC, "RoleBinding", name).with(json!({
        "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": role["kind"], "name": role.name()},
        "subjects": [{"kind": "ServiceAccount", "name": account}],
    }))
}

/// The ConfigMap `settings`, as each version of a bundle ships it.
pub fn settings(version: &str) -> Value {
    config("settings", json!({"version": version}))
}

pub fn read_rules(resource: &str) -> Value {
    json!([{"apiGroups": [""], "resources": [resource], "verbs": ["get"]}])
}

pub fn loose_crd(group: &str, version: &str, kind: &str, schema: Value) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &format!("{plural}.{group}")).with(json!({"spec": {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": version, "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
    }}))
}

/// Manifests of cluster-scoped things, with names that are this lab's alone.
impl Lab {
    pub fn cluster_role(&self, name: &str) -> Value {
        object(RBAC, "ClusterRole", &self.unique(name)).with(json!({"rules": read_rules("pods")}))
    }

    /// Binds the `cluster_role()` to the `account()` of the same name.
    pub fn cluster_binding(&self, name: &str) -> Value {
        object(RBAC, "ClusterRoleBinding", &self.unique(name)).with(json!({
            "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "ClusterRole", "name": self.unique(name)},
            "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": self.namespace}],
        }))
    }

    pub fn storage_class(&self) -> Value {
        object("storage.k8s.io/v1", "StorageClass", &self.unique("class"))
            .with(json!({"provisioner": "example.com/none"}))
    }

    /// This lab's API group.
    pub fn group(&self) -> String {
        format!("{}.example.com", self.namespace)
    }

    /// The CRD of `widget()`.
    pub fn widgets(&self) -> Value {
        self.widgets_with(json!({"size": {"type": "integer"}}))
    }

    /// The CRD of `widget()`, with these properties in its spec.
    pub fn widgets_with(&self, properties: Value) -> Value {
        let schema = json!({"type": "object", "properties": {"spec": {"type": "object", "properties": properties}}});
        let name = format!("widgets.{}", self.group());
        object("apiextensions.k8s.io/v1", "CustomResourceDefinition", &name).with(json!({"spec": {
            "group": self.group(),
            "scope": "Namespaced",
            "names": {"kind": "Widget", "plural": "widgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": schema}}],
        }}))
    }

    /// The CRD of `widget()`, serving these versions and storing the first.
    pub fn widgets_in(&self, names: &[&str]) -> Value {
        let crd = self.widgets();
        let version =
            |name: &&str| crd["spec"]["versions"][0].with(json!({"name": name, "storage": *name == names[0]}));
        crd.with(json!({"spec": {"versions": names.iter().map(version).collect::<Vec<_>>()}}))
    }

    /// A CRD that stores v1 and converts to v1alpha1 through the Service `backend`, which never has endpoints.
    pub fn converted_widgets(&self) -> Value {
        let client = &self.webhook()["webhooks"][0]["clientConfig"];
        let webhook = json!({"conversionReviewVersions": ["v1"], "clientConfig": client});
        let conversion = json!({"strategy": "Webhook", "webhook": webhook});
        self.widgets_in(&["v1", "v1alpha1"]).with(json!({"spec": {"conversion": conversion}}))
    }

    pub fn widget_in(&self, version: &str, name: &str) -> Value {
        self.widget(name).with(json!({"apiVersion": format!("{}/{version}", self.group())}))
    }

    pub fn sized_widget(&self, name: &str, size: usize) -> Value {
        self.widget(name).with(json!({"spec": {"size": size}}))
    }

    /// A `webhook()` that covers only this lab's API group.
    pub fn widget_webhook(&self) -> Value {
        let mut webhook = self.webhook();
        webhook["webhooks"][0]["rules"][0]["apiGroups"] = json!([self.group()]);
        webhook
    }

    pub fn widget(&self, name: &str) -> Value {
        object(&format!("{}/v1", self.group()), "Widget", name).with(json!({"spec": {"size": 1}}))
    }

    /// A webhook configuration that fails closed on everything in namespaces labelled `guarded-by` this lab's name.
    /// Nothing serves it: the Service `backend` never has endpoints.
    pub fn webhook(&self) -> Value {
        let name = self.unique("guard");
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &name).with(json!({"webhooks": [{
            "name": format!("guard.{}", self.group()),
            "admissionReviewVersions": ["v1"],
            "sideEffects": "None",
            "failurePolicy": "Fail",
            "clientConfig": {"service": {"namespace": self.namespace, "name": "backend", "port": 80}},
            "namespaceSelector": {"matchLabels": {"guarded-by": self.namespace}},
            "rules": [{
                "apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*"], "scope": "Namespaced",
                "operations": ["CREATE", "UPDATE"],
            }],
        }]}))
    }
}

/// A patch that keeps an object from going, or lets it go.
pub fn finalizers(present: bool) -> Value {
    json!({"metadata": {"finalizers": present.then_some(["example.com/slow"])}})
}
