//! Fields that another controller fills or extends, and those that an earlier installer left.

use crate::lab::*;

#[test]
fn placeholders_stay_filled_through_repairs_and_upgrades() {
    let lab = Lab::shared();
    let mut webhook = lab.widget_webhook();
    webhook["webhooks"][0]["clientConfig"]["caBundle"] = json!("");
    let version =
        |note| [secret("tls", json!({"tls.crt": ""})), webhook.clone()].map(|one| one.annotated("note", note));
    let [tls, _] = version("1");
    let bd = lab.install(&version("1"));
    lab.patch_as("issuer", &tls, "", json!({"data": {"tls.crt": "YQ=="}}).annotated("note", "edited"));
    let injected = json!([{"name": webhook["webhooks"][0]["name"], "clientConfig": {"caBundle": "YQ=="}}]);
    lab.apply_as("injector", &webhook.with(json!({"webhooks": injected})));

    eventually_eq(|| lab.field(&tls, "/metadata/annotations/note"), "1");
    bd.upgrade(&version("2"));
    assert_eq!(
        [lab.field(&tls, "/data/tls.crt"), lab.field(&webhook, "/webhooks/0/clientConfig/caBundle")],
        ["YQ=="; 2]
    );
}

#[test]
fn a_platforms_pull_secret_stays_and_an_added_right_does_not() {
    let lab = Lab::shared();
    let pulling =
        |names: &[&str]| json!({"imagePullSecrets": Value::from_iter(names.iter().map(|name| json!({"name": name})))});
    let (app, rights) = (account("app").with(pulling(&["own"])), role("app", read_rules("pods")));
    let bd = lab.install([&app, &rights]);
    let names = || json!({"imagePullSecrets": lab.field(&app, "/imagePullSecrets")});

    lab.patch_as("platform", &app, "", pulling(&["own", "added"]));
    lab.patch_as("platform", &rights, "", json!({"rules": [read_rules("pods")[0], read_rules("secrets")[0]]}));
    eventually_eq(|| lab.field(&rights, "/rules"), read_rules("pods"));
    steadily("the addition stays", || names() == pulling(&["own", "added"]));

    lab.patch_as("platform", &app, "", pulling(&["added"]));
    eventually_eq(names, pulling(&["added", "own"]));
    bd.upgrade([&app.with(pulling(&["newer"]))]);
    assert_eq!(names(), pulling(&["added", "newer"]));
    for note in ["drops the field", "changes something else"] {
        bd.upgrade([&account("app").annotated("note", note)]);
        assert_eq!(names(), pulling(&["added"]));
    }
}

#[test]
fn a_repair_names_the_field_and_a_fight_gives_the_entry_that_ends_it() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    let interfere = || lab.patch_as("rival", &settings(""), "", json!({"data": {"version": "theirs"}}));
    interfere();
    assert_mentions(&bd.event("Repaired").to_string(), &["/data/version"]);

    let entry = eventually_some("status gives the entry", || {
        interfere();
        let status = bd.status();
        let texts = items(&status["conditions"]).iter().map(|one| &one["message"]).chain(items(&status["warnings"]));
        texts.filter_map(|text| Some(text.as_str()?.split_once("spec.drift.ignore: ")?.1.to_owned())).next()
    });
    let entry = &entry[..=entry.rfind('}').unwrap()];
    lab.kubectl(&["patch", "bd", &bd.name, "--type=merge", "-p", &format!("spec: {{drift: {{ignore: [{entry}]}}}}")])
        .output();
    bd.ready();
    interfere();
    steadily("the fight is over", || lab.version() == "theirs");
}

#[test]
fn adoption_removes_what_any_installer_had_and_the_bundle_lacks() {
    for installer in ["kustomize-controller", "argocd-controller", "kapp", "olm", "home-made"] {
        let lab = Lab::shared();
        let app = deployment("app", "app:1").with(json!({"spec": {"replicas": 0}}));
        let containers = json!([{"name": "main", "image": "app:0", "env": [{"name": "OLD"}]}, {"name": "sidecar", "image": "app:0"}]);
        lab.create_all(installer, &[app.with(json!({"spec": {"template": {"spec": {"containers": containers}}}}))]);
        lab.patch_as("injector", &app, "", json!({}).annotated("injected", "yes"));

        lab.install_with([&app], json!({"adoption": "Unowned"}));
        let containers = lab.field(&app, "/spec/template/spec/containers");
        assert_eq!((items(&containers).len(), &containers[0]["env"]), (1, &Value::Null), "{installer}");
        assert_eq!(lab.field(&app, "/metadata/annotations/injected"), "yes");
    }
}
