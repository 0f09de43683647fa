//! A bundle's objects arrive, in a workable order.

use crate::lab::*;

#[test]
fn a_pinned_operator_installs_and_reports_it() {
    let lab = Lab::shared();
    let objects = [
        deployment("operator", "app:1"),
        lab.cluster_binding("operator"),
        lab.cluster_role("operator"),
        account("operator"),
        lab.widgets(),
    ];
    let image = lab.push(&objects);
    let bd = lab.deploy(&image);
    bd.ready();

    for object in &objects {
        let metadata = lab.field(object, "/metadata");
        assert_eq!(metadata["labels"][OWNER_KIND], "BundleDeployment");
        assert_eq!(metadata["labels"][OWNER_NAME], bd.name);
        assert_eq!(metadata["ownerReferences"], Value::Null);
    }
    for (kind, reason) in
        [("Unpacked", "UnpackSuccessful"), ("Installed", "InstallationSucceeded"), ("Healthy", "Healthy")]
    {
        assert_eq!((bd.is(kind), &bd.condition(kind)["reason"]), (true, &json!(reason)));
    }
    assert_eq!(bd.condition("Held")["status"], "False");
    for absent in ["Drifted", "Stalled", "Watching"] {
        assert_eq!(bd.condition(absent), Value::Null);
    }
    let status = bd.status();
    assert_eq!(status["observedGeneration"], 1);
    assert_eq!(status["resolvedSource"]["image"]["ref"], image);
    assert_eq!(status["installed"]["source"]["image"]["ref"], image);
    assert_eq!(status["installed"], status["current"]);
    lab.kubectl(&["wait", "--for=condition=Ready", "bd", &bd.name]).output();
}

#[test]
fn objects_are_created_and_changed_by_server_side_apply_alone() {
    let lab = Lab::shared();
    let bd = lab.install([&marker("first")]);
    let added = |value| config("added", json!({"key": value}));
    bd.upgrade([&added("1")]);
    bd.upgrade([&added("2")]);

    let live = lab.get(&added(""));
    assert_eq!(live["data"]["key"], "2");
    let managers: Vec<_> =
        items(&live["metadata"]["managedFields"]).iter().map(|one| json!([one["manager"], one["operation"]])).collect();
    assert_eq!(managers, [json!(["davit", "Apply"])]);
}

#[test]
fn one_bundle_may_hold_a_namespace_a_crd_an_account_and_their_users() {
    let lab = Lab::shared();
    let fresh = lab.unique("fresh");
    let spec = json!({"serviceAccountName": "runner", "containers": [{"name": "main", "image": "app:1"}]});
    let pod = object("v1", "Pod", "runner").with(json!({"spec": spec})).in_namespace(&fresh);
    let widget = lab.widget("first").in_namespace(&fresh);
    lab.install([&pod, &widget, &account("runner").in_namespace(&fresh), &lab.widgets(), &namespace(&fresh)]);

    assert!(lab.exists(&pod) && lab.exists(&widget));
    assert_eq!(lab.writes_to(&pod), 1);
}

#[test]
fn phases_go_in_order_and_an_annotation_moves_an_object() {
    let lab = Lab::shared();
    let in_order = [
        lab.widgets(),
        marker("early").annotated("davit.dev/phase", "15"),
        lab.cluster_role("reader"),
        lab.cluster_binding("reader"),
        marker("usual"),
        deployment("app", "app:1"),
        account("late").annotated("davit.dev/phase", "45"),
    ];
    lab.install(in_order.iter().rev());

    eventually("all are in the audit log", || in_order.iter().all(|object| lab.writes_to(object) > 0));
    let writes = lab.writes();
    let position = |object| writes.iter().position(|write| write.uri.starts_with(&lab.path(object))).unwrap();
    let positions: Vec<_> = in_order.iter().map(position).collect();
    assert!(positions.is_sorted(), "{writes:#?}");
}

#[test]
fn create_namespace_makes_the_install_namespace_and_uninstall_leaves_it() {
    let lab = Lab::shared();
    let made = namespace(&lab.unique("made"));
    let settings = marker("settings").in_namespace(made.name());
    let spec = json!({"installNamespace": made.name(), "createNamespace": true});
    let bd = lab.deploy_with(&lab.push([&marker("settings")]), spec);
    bd.ready();
    let uid = lab.uid(&made);
    assert!(lab.exists(&settings));

    bd.uninstall();
    assert!(!lab.exists(&settings));
    assert_eq!(lab.uid(&made), uid);
}

#[test]
fn a_webhook_and_what_it_guards_wait_for_its_backend() {
    let lab = Lab::shared();
    let (backend, webhook, barrier) = (deployment("backend", "broken:1"), lab.widget_webhook(), marker("barrier"));
    let widget = lab.widget("guarded");
    let bd = lab.deploy(&lab.push([&webhook, &widget, &lab.widgets(), &service("backend"), &backend, &barrier]));

    lab.wait_for(&backend);
    lab.assert_repaired(&barrier);
    bd.wait("Installed", false, "Progressing");
    assert!(!lab.exists(&webhook) && !lab.exists(&widget));

    lab.set_pods_ready(&backend, true);
    bd.ready();
    assert!(lab.exists(&webhook) && lab.exists(&widget));
}

#[test]
fn a_webhook_on_everything_does_not_block_its_own_backend_and_its_refusals_are_retried() {
    let lab = Lab::shared();
    let guard = |by: Value| lab.patch(&namespace(&lab.namespace), json!({"metadata": {"labels": {"guarded-by": by}}}));
    guard(json!(lab.namespace));
    let version = |value| {
        [lab.webhook(), service("backend"), deployment("backend", "app:1"), config("settings", json!({"key": value}))]
    };
    let bd = lab.install(&version("1"));
    eventually("the webhook is in force", || !lab.dry_run(&marker("probe")).is_ok());

    bd.change_to(&version("2"));
    bd.wait_for_message("Ready", &format!("guard.{}", lab.group()));
    guard(Value::Null);
    bd.ready();
    assert_eq!(lab.field(&marker("settings"), "/data/key"), "2");
}

#[test]
fn manifests_come_from_their_folder_or_else_from_the_root() {
    let lab = Lab::shared();
    let text = |name| marker(name).to_string();
    let list = json!({"apiVersion": "v1", "kind": "List", "items": [marker("c"), marker("d")]}).to_string();
    let bd = lab.deploy(&lab.push_layers(&[Layer::files([
        ("manifests/two.yaml", format!("{}\n---\n{}\n", text("a"), text("b"))),
        ("manifests/deep/er/list.json", list),
        ("manifests/README.md", "Not: [yaml".into()),
        ("manifests/LICENSE", "Not: [yaml".into()),
        ("manifests/.hidden.yaml", text("hidden")),
        ("outside.yaml", text("outside")),
    ])]));
    bd.ready();
    assert_eq!(bd.config_names(), ["a", "b", "c", "d"]);

    bd.pin(&lab.push_layers(&[Layer::files([("outside.yaml", text("outside")), ("README.md", "Not: [yaml".into())])]));
    bd.ready();
    assert_eq!(bd.config_names(), ["outside"]);
}

#[test]
fn yaml_means_what_it_means_to_kubectl() {
    let lab = Lab::shared();
    let yaml = "apiVersion: apps/v1
kind: Deployment
metadata: {name: scalars}
spec:
  replicas: 0
  paused: on
  selector: {matchLabels: &shared {app: scalars}}
  template:
    metadata: {labels: {<<: *shared, quoted: \"no\"}}
    spec:
      hostNetwork: yes
      containers: [{name: main, image: app, args: [=]}]
      volumes: [{name: files, configMap: {name: files, defaultMode: 0644}}]
";
    let utf16: Vec<u8> =
        format!("\u{feff}{}", yaml.replace('\n', "\r\n")).encode_utf16().flat_map(u16::to_le_bytes).collect();
    let scratch = Scratch::new();
    let file = scratch.write("scalars.yaml", &utf16);
    let by_kubectl: Value =
        serde_json::from_str(&lab.kubectl(&["create", "--dry-run=server", "-o=json", "-f", &file]).output()).unwrap();
    assert_eq!(by_kubectl["spec"]["template"]["spec"]["volumes"][0]["configMap"]["defaultMode"], 420);

    lab.deploy(&lab.push_layers(&[Layer::files([("manifests/scalars.yaml", utf16)])])).installed();
    assert_eq!(lab.field(&by_kubectl, "/spec"), by_kubectl["spec"]);
}

#[test]
fn megabytes_that_do_not_compress_and_a_huge_crd_install() {
    let lab = Lab::shared();
    let described = |index| (format!("field{index}"), json!({"type": "string", "description": noise(index, 10_000)}));
    let crd = lab.widgets_with((0..85).map(described).collect());
    let blobs: Vec<_> =
        (0..10).map(|index| config(&format!("blob{index}"), json!({"text": noise(100 + index, 530_000)}))).collect();
    let bd = lab.install(blobs.iter().chain([&crd]));

    lab.assert_repaired(&blobs[9]);
    assert!(lab.field(&blobs[9], "/data") == blobs[9]["data"]);
    assert!(bd.stored("davit.revision.").len() > 3);
}

#[test]
fn five_thousand_objects_install_with_a_small_status() {
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    let elsewhere = lab.unique("late");
    let objects: Vec<_> = (0..5000).map(|index| marker(&format!("small{index}"))).collect();
    let bd = lab.deploy_with(&lab.push(&objects), json!({"installNamespace": elsewhere}));
    bd.held("RequirementsNotMet");
    assert!(bd.status().to_string().len() < 16_000);

    lab.apply(&namespace(&elsewhere));
    for every in objects.iter().step_by(500) {
        lab.wait_for(&every.in_namespace(&elsewhere));
    }
    bd.ready();
    assert_eq!(lab.list(&objects[0].in_namespace(&elsewhere), OWNER_NAME).len(), 5000);
    assert!(bd.status().to_string().len() < 16_000);
}

#[test]
fn text_that_yaml_would_fold_or_refuse_arrives_whole() {
    let lab = Lab::shared();
    let odd = config("odd", json!({"next-line": "a\u{85}b", "separator": "a \u{2028} b", "control": "\u{7f}\u{92}"}));
    lab.install([&odd]);
    assert_eq!(lab.field(&odd, "/data"), odd["data"]);
}
