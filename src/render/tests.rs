use serde_json::json;

use super::*;

pub fn options() -> Options {
    Options { namespace: "shop".into(), ..Options::default() }
}

fn files(files: &[(&str, &str)]) -> Files {
    files.iter().map(|(path, text)| (*path, text.to_string())).collect()
}

fn rendered(bundle: &[(&str, &str)], options: &Options) -> Rendered {
    render(&files(bundle), options, &Limits::default()).unwrap()
}

fn keys(bundle: &[(&str, &str)]) -> Vec<String> {
    rendered(bundle, &options()).objects.iter().map(|object| object.key.to_string()).collect()
}

#[track_caller]
fn assert_refused(bundle: &[(&str, &str)], cause: &str) {
    let error = render(&files(bundle), &options(), &Limits::default()).unwrap_err().to_string();
    assert!(error.contains(cause), "{error}");
}

fn object(api_version: &str, kind: &str, metadata: &str) -> String {
    format!("apiVersion: {api_version}\nkind: {kind}\nmetadata: {{{metadata}}}\n")
}

fn config(name: &str) -> String {
    object("v1", "ConfigMap", &format!("name: {name}"))
}

#[test]
fn manifests_is_read_with_its_subfolders_or_else_the_root() {
    let (a, b, c) = (config("a"), config("b"), config("c"));
    let bundle = [("c.yaml", &*c), ("manifests/a.yml", &a), ("manifests/deep/er/b", &b)];
    assert_eq!(keys(&bundle), ["ConfigMap shop/a", "ConfigMap shop/b"]);
    assert_eq!(keys(&[("c.yaml", &c), ("more/a.YAML", &a)]), ["ConfigMap shop/c", "ConfigMap shop/a"]);
}

#[test]
fn readmes_licences_and_dotfiles_are_not_manifests() {
    let (a, license) = (config("a"), config("license"));
    let others = ["README", "Readme.txt", "guide.md", "LICENSE-MIT", "Dockerfile", ".lint.yaml", ".github/ci.yaml"];
    let mut bundle = others.map(|path| (path, "not: [yaml")).to_vec();
    bundle.extend([("a.yaml", &*a), ("license.yaml", &license)]);
    assert_eq!(keys(&bundle), ["ConfigMap shop/a", "ConfigMap shop/license"]);
    let warnings = rendered(&[("a.yaml", &a), ("notice", &license)], &options()).warnings;
    assert!(warnings[0].starts_with("notice: skipped because of its name"));
}

#[test]
fn a_bundle_without_objects_is_refused() {
    assert_refused(&[], "no objects in its root");
    assert_refused(&[("manifests/.gitkeep", ""), ("sample.yaml", &config("a"))], "no objects in manifests/");
    assert_refused(&[("manifests/a.yaml", "# nothing\n---\n")], "no objects in manifests/");
    assert_refused(&[("a.yaml", "kind: List\nitems: []")], "no objects");
}

#[test]
fn one_bad_file_refuses_the_whole_bundle() {
    assert_refused(&[("a.yaml", &config("a")), ("b.yaml", "a: 1\nb: c: d")], "b.yaml:2: invalid YAML");
    assert_refused(&[("a.yaml", &config("a")), ("run.sh", "echo")], "keep it outside manifests/");
}

#[test]
fn lists_are_taken_apart() {
    let nested = "kind: List\nitems:\n- {apiVersion: v1, kind: Secret, metadata: {name: a}}\n\
        - {apiVersion: v1, kind: ConfigMapList, items: [{metadata: {name: b}}]}";
    let custom = object("x.example/v1", "AllowList", "name: c") + "items: [1]";
    let objects = rendered(&[("a.yaml", nested), ("b.yaml", &custom)], &options()).objects;
    let found: Vec<_> = objects.iter().map(|object| format!("{} at {}", object.key, object.origin)).collect();
    assert_eq!(
        found,
        [
            "Secret shop/a at a.yaml:3",
            "ConfigMap shop/b at a.yaml:4 items[0]",
            "AllowList.x.example shop/c at b.yaml:1"
        ]
    );
    assert_refused(&[("a.yaml", "kind: List\nitems: 3")], "a.yaml:1: a List needs `items`");
}

#[test]
fn a_bad_object_is_refused_with_file_line_and_cause() {
    let secret = |rest: &str| object("v1", "Secret", "name: a") + rest;
    for (text, cause) in [
        ("- a".into(), "expected an object with apiVersion and kind, found a list"),
        ("apiVersion: v1".into(), "the object has no kind"),
        ("kind: Pod".into(), "the Pod has no apiVersion"),
        (object("a/b/c", "Pod", "name: a"), "\"a/b/c\" is no valid apiVersion"),
        (object("v1", "../Pod", "name: a"), "\"../Pod\" is no valid kind"),
        (object("v1", "Pod", ""), "the Pod has no metadata.name"),
        (object("v1", "Pod", "generateName: a-"), "the Pod has no metadata.name; generateName"),
        (config("no"), "metadata.name must be a string, not a boolean"),
        (config("../a"), "\"../a\" is no valid name"),
        (config("a, namespace: x/y"), "ConfigMap a: \"x/y\" is no valid namespace"),
        (config("a, labels: {v: 1.0}"), "ConfigMap a: metadata.labels[\"v\"] must be a string, not a number"),
        (config("a, annotations: {davit.dev/phase: x}"), "ConfigMap a: the annotation davit.dev/phase must be"),
        (secret("stringData: {pin: 1234}"), "Secret a: stringData[\"pin\"] must be a string, not a number"),
        (secret("type: davit.dev/revision"), "Secret a: types that start with davit.dev/"),
        (object("v1", "Secret", "name: davit.state.a"), "Secret davit.state.a: names that start with"),
    ] {
        assert_refused(&[("a.yaml", &format!("{}---\n{text}", config("good")))], &format!("a.yaml:5: {cause}"));
    }
}

#[test]
fn an_object_is_there_once_whatever_its_version_or_written_namespace() {
    let scaler = |version| object(version, "HorizontalPodAutoscaler", "name: a");
    let role = |metadata| object("rbac.authorization.k8s.io/v1", "ClusterRole", metadata);
    for (a, b) in [
        (scaler("autoscaling/v1"), scaler("autoscaling/v2")),
        (config("a"), config("a, namespace: shop, labels: {release: b}")),
        (role("name: a"), role("name: a, namespace: other, labels: {a: b}")),
    ] {
        assert_refused(&[("a.yaml", &a), ("b.yaml", &b)], "is defined twice, here and at a.yaml:1");
    }
    for (a, b) in
        [(config("a"), config("a, namespace: shop")), (role("name: a"), role("name: a, labels: {release: b}"))]
    {
        assert_eq!(keys(&[("a.yaml", &a), ("b.yaml", &b), ("c.yaml", &a)]).len(), 1);
    }
    assert_eq!(keys(&[("a.yaml", &config("a")), ("b.yaml", &config("a, namespace: other"))]).len(), 2);
}

#[test]
fn the_bundles_own_crds_tell_the_scope_of_its_resources() {
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "name: zones.x.example")
        + "spec: {group: x.example, scope: Cluster, names: {kind: Zone}}";
    let zone = object("x.example/v1", "Zone", "name: a, namespace: shop");
    let objects = rendered(&[("a.yaml", &zone), ("b.yaml", &crd)], &options()).objects;
    assert_eq!((&*objects[0].key.namespace, &objects[0].body["metadata"]), ("", &json!({"name": "a"})));
}

#[test]
fn owner_labels_go_on_objects_and_not_on_templates() {
    let app = object("apps/v1", "Deployment", "name: a") + "spec: {template: {metadata: {labels: {app: a}}}}";
    let body = &rendered(&[("a.yaml", &app)], &Options { name: Some("mine".into()), ..options() }).objects[0].body;
    let labels = json!({"core.rukpak.io/owner-kind": "BundleDeployment", "core.rukpak.io/owner-name": "mine"});
    assert_eq!(body["metadata"], json!({"name": "a", "namespace": "shop", "labels": labels}));
    assert_eq!(body["spec"]["template"]["metadata"]["labels"], json!({"app": "a"}));
}

#[test]
fn create_namespace_adds_one_unless_the_bundle_has_it() {
    let found = |text: &str| {
        let objects = rendered(&[("a.yaml", text)], &Options { create_namespace: true, ..options() }).objects;
        objects.iter().map(|object| format!("{} {}", object.key, object.if_absent)).collect::<Vec<_>>()
    };
    assert_eq!(found(&config("a")), ["Namespace shop true", "ConfigMap shop/a false"]);
    assert_eq!(found(&object("v1", "Namespace", "name: shop")), ["Namespace shop false"]);
}

#[test]
fn own_annotations_need_no_quotes_and_a_typo_gives_a_warning() {
    let text = config("a, annotations: {davit.dev/keep: true, davit.dev/phase: -5, davit.dev/kep: x}");
    let Rendered { objects, warnings, .. } = rendered(&[("a.yaml", &text)], &options());
    let annotations = &objects[0].body["metadata"]["annotations"];
    assert_eq!([&annotations["davit.dev/keep"], &annotations["davit.dev/phase"]], ["true", "-5"]);
    assert_eq!(warnings, ["a.yaml:1: ConfigMap a: the annotation \"davit.dev/kep\" is unknown and has no effect"]);
}

#[test]
fn the_version_is_the_label_on_which_objects_agree() {
    let labelled = |name, version| config(&format!("{name}, labels: {{app.kubernetes.io/version: {version}}}"));
    let version = |b: &str| rendered(&[("a.yaml", &labelled("a", "v1")), ("b.yaml", b)], &options()).version;
    assert_eq!(version(&config("b")).as_deref(), Some("v1"));
    assert_eq!(version(&labelled("b", "v2")), None);
}

#[test]
fn other_formats_are_detected_unless_plain_is_asked_for() {
    let a = config("a");
    for (path, format) in [("Chart.yaml", Format::Helm), ("kustomization.yaml", Format::Kustomize)] {
        let bundle = [(path, "a: b"), ("manifests/a.yaml", &a)];
        assert_eq!(Format::detect(&files(&bundle)), format);
        assert_eq!(rendered(&bundle, &Options { format: Some(Format::Plain), ..options() }).objects.len(), 1);
    }
}

#[test]
fn manual_steps_come_from_any_object_and_their_ranges_add_up() {
    let a = config("a, annotations: {davit.dev/manual-steps-from: '<1.0.0'}");
    let b =
        config("b, annotations: {davit.dev/manual-steps-url: 'https://x.example', davit.dev/manual-steps-from: 2.x}");
    let found = rendered(&[("a.yaml", &a), ("b.yaml", &b)], &options());
    assert_eq!(found.manual_steps_url.as_deref(), Some("https://x.example"));
    assert_eq!(found.manual_steps_from.as_deref(), Some("2.x || <1.0.0"));
    assert!(found.warnings.is_empty());
    assert_refused(&[("a.yaml", &config("a, annotations: {davit.dev/manual-steps-url: \"a\\nb\"}"))], "one line");
}

#[test]
fn operator_settings_and_removed_apis_give_warnings() {
    let options = Options { watch_namespaces: Some(vec![]), deployment_config: Some(json!({})), ..options() };
    let warnings = rendered(&[("a.yaml", &object("batch/v1beta1", "CronJob", "name: a"))], &options).warnings;
    assert_eq!(
        warnings,
        [
            "config: watchNamespaces has no effect, since this is no registry+v1 bundle",
            "config: deploymentConfig has no effect, since this is no registry+v1 bundle",
            "a.yaml:1: CronJob a: batch/v1beta1 was removed in Kubernetes 1.25, in favour of batch/v1"
        ]
    );
}

#[test]
fn a_file_of_settings_holds_one_document() {
    let read =
        |text: &str| read_value("c.yaml", text.as_bytes(), &Limits::default()).map_err(|error| error.to_string());
    assert_eq!(read("---\na: 1"), Ok(json!({"a": 1})));
    assert_eq!(read("a: 1\n---\nb: 2"), Err("c.yaml:3: the file must hold only one document".into()));
}

#[test]
fn the_object_limit_counts_across_files() {
    let bundle = files(&[("a.yaml", &config("a")), ("b.yaml", &config("b"))]);
    let within = |max_objects| render(&bundle, &options(), &Limits { max_objects, ..Limits::default() });
    assert!(within(2).is_ok());
    let error = "b.yaml:1: the bundle has more than 1 objects; split it, or raise --max-objects";
    assert_eq!(within(1).unwrap_err().to_string(), error);
}

#[test]
fn messages_are_bounded_and_printable() {
    assert_refused(&[(&format!("\u{1b}{}.yaml", "a".repeat(5000)), "a: b")], "a…:1: the object has no kind");
    assert_refused(&[("\u{1b}.yaml", "a: b")], "\\u{1b}.yaml:1");
    let warnings = rendered(&[("a.yaml", &(config("a") + &"b: c\n".repeat(151)))], &options()).warnings;
    assert_eq!((warnings.len(), &*warnings[100]), (101, "and 50 more warnings"));
}
