//! What someone on call needs: why pods do not run, a way back, and a diff without noise.

use crate::lab::*;

fn chart(lab: &Lab, version: &str, templates: &[String]) -> String {
    let templates = templates.iter().enumerate().map(|(index, text)| (format!("templates/{index}.yaml"), text.clone()));
    let metadata = ("Chart.yaml".to_owned(), format!("apiVersion: v2\nname: shop\nversion: {version}\n"));
    lab.push_layers(&[Layer::files(templates.chain([metadata]))])
}

/// Gives the workload's pod this state, and returns its name.
fn set_container_state(lab: &Lab, workload: &Value, state: Value) -> String {
    let pod = |name: &str| object("v1", "Pod", name);
    let found = eventually_some("a pod", || lab.list(&pod(""), &format!("app={}", workload.name())).pop());
    let container = json!({"name": "main", "image": "broken:1", "imageID": "", "ready": false, "restartCount": 3});
    let patch = json!({"status": {"containerStatuses": [container.with(state)]}});
    lab.call("PATCH", &format!("{}/status", lab.path(&pod(found.name()))), Some(&patch)).ok();
    found.name().into()
}

#[track_caller]
fn status_says(lab: &Lab, bd: &BundleDeployment, text: &str) {
    eventually(&format!("status says {text:?}"), || lab.davit(&["status", &bd.name]).output().contains(text));
}

#[test]
fn status_names_the_pod_of_a_workload_or_a_hook_and_its_reason() {
    let lab = Lab::shared();
    let (web, hook) =
        (deployment("web", "broken:1"), job("migrate", "broken:1").annotated("helm.sh/hook", "pre-install"));
    let bd = lab.deploy(&lab.push([&web]));
    let pod = set_container_state(&lab, &web, json!({"state": {"waiting": {"reason": "ImagePullBackOff"}}}));
    status_says(&lab, &bd, &format!("{pod}: container main cannot pull broken:1: ImagePullBackOff"));

    let bd = lab.deploy(&chart(&lab, "1.0.0", &[format!("{hook:#}")]));
    let crash =
        json!({"state": {"waiting": {"reason": "CrashLoopBackOff"}}, "lastState": {"terminated": {"exitCode": 3}}});
    let pod = set_container_state(&lab, &hook, crash);
    status_says(
        &lab,
        &bd,
        &format!("{pod}: container main is in CrashLoopBackOff after 3 restarts, last with exit code 3"),
    );
}

#[test]
fn status_names_the_quota_that_refuses_a_pod() {
    let lab = Lab::shared();
    let quota = lab.apply(&object("v1", "ResourceQuota", "small").with(json!({"spec": {"hard": {"pods": "0"}}})));
    lab.patch_as("lab", &quota, "/status", json!({"status": {"hard": {"pods": "0"}, "used": {"pods": "0"}}}));
    let bd = lab.deploy(&lab.push([&deployment("web", "web:1"), &job("once", "once:1")]));
    for name in ["web", "once"] {
        status_says(&lab, &bd, &format!("/{name} cannot create its pods: "));
    }
    status_says(&lab, &bd, "exceeded quota: small");
}

#[test]
fn holds_on_several_objects_are_a_list() {
    let lab = Lab::shared();
    let theirs = [marker("a"), marker("b")].map(|object| lab.apply(&object));
    let bd = lab.deploy(&lab.push([&marker("a"), &marker("b")]));
    bd.held("OwnershipConflict");
    let shown = lab.davit(&["status", &bd.name]).output();
    assert_eq!(shown.lines().filter(|line| line.starts_with("    - ConfigMap ")).count(), theirs.len(), "{shown}");
}

#[test]
fn rollback_restores_values_patches_and_images_and_names_what_it_cannot() {
    let lab = Lab::shared();
    let web = deployment("web", "web:1");
    let image = chart(&lab, "1.0.0", &[format!("{:#}", settings("{{ .Values.version }}")), format!("{web:#}")]);
    let values =
        |text: &str| secret(&lab.unique("values"), json!({"values.yaml": text})).in_namespace(&lab.system_namespace);
    lab.apply(&values("key: 1"));
    let config = json!({"values": {"version": "a"}, "valuesFrom": [{"secret": {"name": values("").name()}}]});
    let bd = lab.deploy_with(&image, json!({"config": config}));
    bd.ready();
    let (spec, first) = (lab.field(&bd.manifest, "/spec"), bd.status()["current"]["revision"].clone());

    let patches = json!([{"patch": settings("patched")}]);
    bd.edit(
        json!({"config": {"values": {"version": "b"}}, "patches": patches, "images": [{"name": "web", "newTag": "2"}]}),
    );
    bd.ready();
    let run = lab.davit(&["rollback", &bd.name]);
    assert!(!run.stderr.contains("warning"), "{run:?}");
    assert_mentions(&run.output(), &["spec.config, spec.patches, spec.images"]);
    assert_eq!((lab.field(&bd.manifest, "/spec"), &bd.status()["current"]["revision"]), (spec, &first));
    assert_eq!((lab.version(), lab.image(&web)), (json!("a"), json!("web:1")));

    lab.apply(&values("key: 2"));
    eventually("another revision runs", || bd.status()["installed"]["revision"] != first && bd.is("Ready"));
    assert_mentions(&lab.davit(&["rollback", &bd.name]).error(), &["valuesFrom", "by hand"]);
}

#[test]
fn a_diff_folds_version_labels_and_shows_generated_values_as_such() {
    let lab = Lab::shared();
    let labelled = |object: Value| {
        format!("{:#}", object.with(json!({"metadata": {"labels": {"version": "v{{ .Chart.Version }}"}}})))
    };
    let rolled = deployment("web", "web:{{ .Chart.Version }}").annotated("checksum", "{{ randAlphaNum 20 }}");
    let login = secret("login", json!({"password": "{{ randAlphaNum 20 }}"}));
    let templates = [marker("a"), marker("b"), rolled, login].map(labelled);
    let [old, new] = ["1.0.0", "1.1.0"].map(|version| chart(&lab, version, &templates));
    let diff = |args: &[&str]| Run::of(davit(&[&["diff"], args].concat()).env("PATH", tool("")));

    assert_mentions(&diff(&[&old, &old]).output(), &["No object changes"]);
    let folded = diff(&[&old, &new]).stdout;
    assert_mentions(&folded, &["label version: \"v1.0.0\" → \"v1.1.0\", in 4 objects", "4 to change", "web:1.1.0"]);
    assert_eq!((folded.matches("v1.1.0").count(), folded.matches("@@ -").count()), (1, 1), "{folded}");
    assert_eq!(diff(&[&old, &new, "--full"]).stdout.matches("v1.1.0").count(), 4);
    assert_mentions(&diff(&[&lab.push([&marker("a")]), &new]).stdout, &["+  password: (generated)"]);
}
