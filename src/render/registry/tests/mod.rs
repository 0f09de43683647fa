//! Bundles made for each case, around one small operator.

mod install;
mod needs;
mod serving;
mod untidy;

use serde_json::{Value, json};

use super::output::map_at;
use crate::limits::Limits;
use crate::render::tests::options;
use crate::render::{Format, Object, Options, Rendered, render};
use crate::source::Files;

const POD: &str = "/spec/install/spec/deployments/0/spec/template/spec";
const MODES: [&str; 4] = ["AllNamespaces", "OwnNamespace", "SingleNamespace", "MultiNamespace"];

#[derive(Clone)]
struct Bundle {
    csv: Value,
    files: Vec<(String, String)>,
    options: Options,
}

fn yaml(text: &str) -> Value {
    crate::render::read_value("test", text.as_bytes(), &Limits::default()).unwrap()
}

fn bundle() -> Bundle {
    let csv = yaml(
        "
        apiVersion: operators.coreos.com/v1alpha1
        kind: ClusterServiceVersion
        metadata: {name: op.v1.2.0, namespace: placeholder}
        spec:
          version: 1.2.0
          install:
            strategy: deployment
            spec:
              permissions: [{serviceAccountName: op, rules: [{apiGroups: [''], resources: [pods], verbs: [get]}]}]
              deployments:
              - name: op
                label: {tier: control}
                spec:
                  selector: {matchLabels: {app: op}}
                  template:
                    metadata: {labels: {app: op}}
                    spec: {serviceAccountName: op, containers: [{name: main, image: op}]}",
    );
    let bundle = Bundle { csv, files: Vec::new(), options: options() };
    bundle
        .modes(&MODES)
        .file("metadata/annotations.yaml", "annotations: {operators.operatorframework.io.bundle.package.v1: op}")
}

impl Bundle {
    fn set(mut self, pointer: &str, value: &str) -> Self {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        map_at(self.csv.pointer_mut(parent).unwrap(), &[]).insert(name.into(), yaml(value));
        self
    }

    fn modes(self, supported: &[&str]) -> Self {
        let modes = MODES.map(|mode| json!({"type": mode, "supported": supported.contains(&mode)}));
        self.set("/spec/installModes", &json!(modes).to_string())
    }

    fn file(mut self, path: &str, text: &str) -> Self {
        self.files.push((path.into(), text.into()));
        self
    }

    fn ship(self, api_version: &str, kind: &str, name: &str, rest: &str) -> Self {
        let path = format!("manifests/{}.yaml", self.files.len());
        self.file(&path, &format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{name: {name}}}\n{rest}"))
    }

    /// Ships the CRD `widgets.x.example`, with more fields in its spec.
    fn widgets(self, more: &str) -> Self {
        let version = |name| format!("{{name: {name}, served: true, schema: {{openAPIV3Schema: {{type: object}}}}}}");
        let versions = format!("[{}, {}]", version("v1"), version("v2"));
        let spec = format!("spec: {{group: x.example, names: {{kind: Widget}}, versions: {versions}, {more}}}");
        let name = "widgets.x.example, annotations: {cert-manager.io/inject-ca-from: a/b}";
        self.ship("apiextensions.k8s.io/v1", "CustomResourceDefinition", name, &spec)
    }

    fn watch(mut self, names: &[&str]) -> Self {
        self.options.watch_namespaces = Some(names.iter().map(ToString::to_string).collect());
        self
    }

    fn config(mut self, text: &str) -> Self {
        self.options.deployment_config = Some(yaml(text));
        self
    }

    fn files(&self) -> Files {
        self.files.iter().cloned().chain([("manifests/csv.json".into(), self.csv.to_string())]).collect()
    }

    #[track_caller]
    fn render(&self) -> Rendered {
        render(&self.files(), &self.options, &Limits::default()).unwrap()
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        let error = render(&self.files(), &self.options, &Limits::default()).unwrap_err().to_string();
        assert!(error.contains(cause), "{error}");
    }
}

impl Rendered {
    fn of_kind(&self, kind: &str) -> Vec<&Object> {
        self.objects.iter().filter(|object| object.key.kind.kind == kind).collect()
    }

    #[track_caller]
    fn body(&self, kind: &str, name: &str) -> &Value {
        &self.of_kind(kind).into_iter().find(|object| object.key.name == name).expect("no such object").body
    }

    fn template(&self) -> &Value {
        &self.body("Deployment", "op")["spec"]["template"]
    }

    #[track_caller]
    fn assert_warns(&self, cause: &str) {
        assert!(self.warnings.iter().any(|line| line.contains(cause)), "{:#?}", self.warnings);
    }
}

#[test]
fn the_example_renders_without_a_warning() {
    let folder = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("examples/operator/bundle");
    let files = crate::local::read(&folder, &Limits::default()).unwrap();
    let found = render(&files, &options(), &Limits::default()).unwrap();
    assert_eq!((found.format, found.version.as_deref(), found.warnings), (Format::Registry, Some("1.0.0"), vec![]));
}

#[test]
fn no_value_in_any_place_causes_a_panic() {
    fn pointers(value: &Value, at: String, all: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields.iter().for_each(|(key, field)| pointers(field, format!("{at}/{key}"), all)),
            Value::Array(items) => {
                items.iter().enumerate().for_each(|(i, item)| pointers(item, format!("{at}/{i}"), all))
            }
            _ => {}
        }
        all.push(at);
    }
    let whole = serving::everything().config("{env: [{name: A}], annotations: {a: b}, affinity: {}}").watch(&["a"]);
    let (mut all, mut rendered, mut refused) = (Vec::new(), 0, 0);
    pointers(&whole.csv, String::new(), &mut all);
    for pointer in all {
        for value in [json!(null), json!("é".repeat(60)), json!(-1.5), json!([null, 1, []]), json!({"a": {}})] {
            let mut damaged = whole.clone();
            *damaged.csv.pointer_mut(&pointer).unwrap() = value;
            match render(&damaged.files(), &damaged.options, &Limits::default()) {
                Ok(_) => rendered += 1,
                Err(_) => refused += 1,
            }
        }
    }
    assert!(rendered > 100 && refused > 50, "{rendered} rendered, {refused} refused");
}
