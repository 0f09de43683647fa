//! Small registry+v1 bundles.

use serde_json::{Value, json};

use super::{BundleDeployment, Lab, Layer, Manifest, deployment, loose_crd, object, read_rules};

#[derive(Clone)]
pub struct Operator {
    pub package: String,
    pub csv: Value,
    files: Vec<(String, String)>,
}

impl Lab {
    /// One Deployment, named after the package, whose account may read pods. It supports every install mode.
    pub fn operator(&self, name: &str, version: &str) -> Operator {
        let package = self.unique(name);
        let modes = ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"];
        let pods = deployment(&package, &format!("operator:{version}"))
            .with(json!({"spec": {"template": {"spec": {"serviceAccountName": package}}}}));
        let csv = object("operators.coreos.com/v1alpha1", "ClusterServiceVersion", &format!("{package}.v{version}"))
            .with(json!({"spec": {
                "version": version,
                "installModes": modes.map(|mode| json!({"type": mode, "supported": true})),
                "install": {"strategy": "deployment", "spec": {
                    "permissions": [{"serviceAccountName": package, "rules": read_rules("pods")}],
                    "deployments": [{"name": package, "spec": pods["spec"]}],
                }},
            }}));
        let annotations = json!({"annotations": {"operators.operatorframework.io.bundle.package.v1": package}});
        Operator { package, csv, files: Vec::new() }.file("metadata/annotations.yaml", &annotations)
    }

    /// The manifest of one of OLM's records. The cluster serves that kind from now on.
    pub fn cluster_service_version(&self, name: &str) -> Value {
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        self.apply(&loose_crd("operators.coreos.com", "v1alpha1", "ClusterServiceVersion", schema));
        object("operators.coreos.com/v1alpha1", "ClusterServiceVersion", name)
    }

    pub fn push_operator(&self, operator: &Operator) -> String {
        let csv = ("manifests/csv.yaml".into(), operator.csv.to_string());
        self.push_layers(&[Layer::files(operator.files.iter().cloned().chain([csv]))])
    }

    #[track_caller]
    pub fn install_operator(&self, operator: &Operator) -> BundleDeployment<'_> {
        let bd = self.deploy(&self.push_operator(operator));
        bd.ready();
        bd
    }
}

impl Operator {
    pub fn file(mut self, path: &str, content: &Value) -> Self {
        self.files.push((path.into(), content.to_string()));
        self
    }

    pub fn ship(self, manifest: &Value) -> Self {
        let path = format!("manifests/{}.yaml", self.files.len());
        self.file(&path, manifest)
    }

    /// Merges `spec` into the spec of the ClusterServiceVersion.
    pub fn spec(self, spec: Value) -> Self {
        Self { csv: self.csv.with(json!({"spec": spec})), ..self }
    }

    pub fn owning(self, crd: &Value) -> Self {
        self.ship(crd).spec(json!({"customresourcedefinitions": {"owned": [describe(crd)]}}))
    }

    pub fn requiring(self, crd: &Value) -> Self {
        self.spec(json!({"customresourcedefinitions": {"required": [describe(crd)]}}))
    }

    pub fn requiring_package(self, other: &Operator, range: &str) -> Self {
        let package = json!({"type": "olm.package", "value": {"packageName": other.package, "version": range}});
        self.file("metadata/dependencies.yaml", &json!({"dependencies": [package]}))
    }

    /// Its pods are not marked ready.
    pub fn broken(mut self) -> Self {
        let pod = &mut self.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
        pod["containers"][0]["image"] = "broken:1".into();
        self
    }

    pub fn deployment(&self) -> Value {
        object("apps/v1", "Deployment", &self.package)
    }

    pub fn condition(&self) -> Value {
        object("operators.coreos.com/v2", "OperatorCondition", self.csv.name())
    }
}

fn describe(crd: &Value) -> Value {
    json!({"name": crd.name(), "version": crd["spec"]["versions"][0]["name"], "kind": crd["spec"]["names"]["kind"]})
}
