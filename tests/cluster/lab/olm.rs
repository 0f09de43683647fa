//! Plays OLM: leaves an operator on the cluster as OLM would, with its marks and under its names.

use serde_json::{Value, json};

use super::manifests::RBAC;
use super::{Lab, Layer, Manifest, Operator, account, binding, items, loose_crd, object, read_rules, role};

const GROUP: &str = "operators.coreos.com";

/// The manifests of what OLM has made.
pub struct Subscribed {
    /// `namespace/name`
    pub id: String,
    pub subscription: Value,
    pub csv: Value,
    /// What has to keep its UID.
    pub kept: Vec<Value>,
    /// What davit has other names for.
    pub replaced: Vec<Value>,
}

pub fn olm_object(kind: &str, name: &str) -> Value {
    object(&format!("{GROUP}/{}", if kind == "OperatorGroup" { "v1" } else { "v1alpha1" }), kind, name)
}

impl Lab {
    /// The CatalogSource `lab`. Each of the operators replaces the one before it, if that is the same package.
    pub fn catalog_source(&self, operators: &[&Operator]) {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        for kind in ["ClusterServiceVersion", "Subscription", "CatalogSource", "OperatorGroup", "InstallPlan"] {
            self.apply(&loose_crd(
                GROUP,
                if kind == "OperatorGroup" { "v1" } else { "v1alpha1" },
                kind,
                schema.clone(),
            ));
        }
        let mut documents = Vec::new();
        for releases in operators.chunk_by(|one, next| one.package == next.package) {
            let (package, mut entries) = (&releases[0].package, Vec::<Value>::new());
            for release in releases {
                let (name, image) = (release.csv.name(), self.push_operator(release));
                let identity = json!({"packageName": package, "version": release.csv["spec"]["version"]});
                let properties = json!([{"type": "olm.package", "value": identity}]);
                documents.push(json!({"schema": "olm.bundle", "package": package, "name": name, "image": image, "properties": properties}));
                entries.push(json!({"name": name}).with(json!({"replaces": entries.last().map(|last| &last["name"])})));
            }
            documents.push(json!({"schema": "olm.package", "name": package, "defaultChannel": "stable"}));
            documents.push(json!({"schema": "olm.channel", "package": package, "name": "stable", "entries": entries}));
        }
        let text: String = documents.iter().map(|document| format!("{document}\n")).collect();
        let labels = json!({"operators.operatorframework.io.index.configs.v1": "/configs"});
        let layers = [Layer::files([("configs/index.json", text)])];
        let image = self.registry.push_labelled(&self.unique("catalog"), "latest", &layers, labels);
        self.apply(&olm_object("CatalogSource", "lab").with(json!({"spec": {"sourceType": "grpc", "image": image}})));
    }

    /// Installs the operator for the lab's namespace. `spec` is merged into that of its Subscription.
    pub fn subscribe(&self, operator: &Operator, crds: &[&Value], spec: Value) -> Subscribed {
        let (home, package, name) = (&self.namespace, &operator.package, operator.csv.name());
        self.apply(&olm_object("OperatorGroup", "group").with(json!({"status": {"namespaces": [home]}})));
        let labelled =
            json!({"metadata": {"labels": {"olm.managed": "true", format!("{GROUP}/{package}.{home}"): ""}}});
        let running =
            json!({"metadata": {"finalizers": ["operators.coreos.com/csv-cleanup"]}, "status": {"phase": "Succeeded"}});
        let csv = operator.csv.with(labelled.clone()).with(running).annotated("olm.targetNamespaces", home);
        self.create_all("catalog", std::slice::from_ref(&csv));
        let subscription = olm_object("Subscription", package).with(json!({
            "spec": json!({"name": package, "channel": "stable", "source": "lab", "sourceNamespace": home}).with(spec),
            "status": {"installedCSV": name, "currentCSV": name},
        }));
        self.apply(&subscription);

        let reference =
            json!({"apiVersion": csv["apiVersion"], "kind": csv["kind"], "name": name, "uid": self.uid(&csv)});
        let referring = labelled.with(json!({"metadata": {"ownerReferences": [reference]}}));
        let owner = json!({"olm.owner": name, "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": home});
        let named = labelled.with(json!({"metadata": {"labels": owner}}));
        let mut pods = operator.csv["spec"]["install"]["spec"]["deployments"][0]["spec"].clone();
        pods["template"]["spec"]["containers"][0]["env"] = items(&subscription["spec"]["config"]["env"]).into();
        let alongside = |crd: &&Value| {
            crd.with(labelled.clone())
                .annotated("operatorframework.io/installed-alongside-1", &format!("{home}/{name}"))
        };
        let mut kept = vec![
            account(package).with(referring.clone()),
            operator.deployment().with(json!({"spec": pods})).with(named.clone()).with(referring.clone()),
            operator.condition().with(json!({"spec": {"serviceAccounts": [package, package]}})).with(referring.clone()),
        ];
        kept.extend(crds.iter().map(alongside));
        let rights = role(&format!("{name}-6JbnN5"), read_rules("pods"));
        let replaced = vec![
            binding(rights.name(), &rights, package).with(named.clone()).with(referring.clone()),
            rights.with(named.clone()).with(referring),
            object(RBAC, "ClusterRole", &format!("{name}-b3wEPC")).with(named),
        ];
        kept.iter().chain(&replaced).for_each(|made| self.create_all("olm", std::slice::from_ref(made)));
        Subscribed { id: format!("{home}/{package}"), subscription, csv, kept, replaced }
    }
}
