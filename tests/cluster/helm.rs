//! Charts, through the real Helm.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::lab::*;

#[test]
fn a_chart_installs_with_values_crds_and_the_clusters_apis() {
    let lab = Lab::shared();
    lab.apply(&lab.widgets());
    eventually("widgets are served", || lab.call("GET", &format!("/apis/{}/v1", lab.group()), None).is_ok());
    let gadgets = lab.widgets().to_string().replace("idget", "adget");
    let facts = "{{ .Release.Name }} {{ .Release.Namespace }} {{ .Capabilities.KubeVersion.Minor }} \
                 {{ .Capabilities.APIVersions.Has .Values.api }} {{ .Capabilities.APIVersions.Has `no.example/v1` }}";
    let app = deployment("app", "app:1");
    let image = lab.push_layers(&[Layer::files([
        ("Chart.yaml", CHART),
        ("crds/wadgets.yaml", &gadgets),
        ("templates/app.yaml", &format!("{app:#}")),
        ("templates/facts.yaml", &format!("{:#}", settings(facts))),
    ])]);
    let values = format!("api: {}/v1/Widget", lab.group());
    let bd =
        lab.deploy_with(&image, json!({"provisionerClassName": "core-rukpak-io-helm", "config": {"values": values}}));
    bd.ready();
    assert_eq!(lab.version(), format!("{} {} 34 true false", bd.name, lab.namespace));
    assert_eq!(bd.status()["installed"]["version"], "1.2.3");
    assert!(lab.exists(&serde_json::from_str(&gadgets).unwrap()));
    lab.assert_repaired(&app);
}

#[test]
fn a_bad_chart_or_bad_values_name_the_cause_and_leave_what_runs() {
    let lab = Lab::shared();
    let bd = lab.deploy_with(&lab.push_chart(&[SETTINGS]), json!({"provisionerClassName": "core-rukpak-io-helm"}));
    bd.ready();
    bd.pin(&lab.push_chart(&[SETTINGS, "{{ required `a size is needed` .Values.size }}"]));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["templates/1.yaml", "a size is needed"]);
    bd.edit(json!({"config": {"values": "- a list"}}));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["config.values", "mapping"]);
    bd.edit(json!({"config": null, "source": {"image": {"ref": lab.push([&settings("plain")])}}}));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["Chart.yaml is missing"]);
    assert_eq!(lab.version(), "default");
}

#[test]
fn a_chart_that_needs_an_api_installs_once_it_is_served() {
    let lab = Lab::shared();
    let check = format!(
        "{{{{ if not (.Capabilities.APIVersions.Has `{}/v1`) }}}}{{{{ fail `no widgets` }}}}{{{{ end }}}}",
        lab.group()
    );
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS, &check]));
    bd.wait_for_message("Installed", "no widgets");
    lab.apply(&lab.widgets());
    bd.ready();
}

#[test]
fn values_follow_their_secret_and_reach_no_message() {
    let lab = Lab::shared();
    let name = lab.unique("values");
    let store =
        |yaml: &str| lab.apply(&secret(&name, json!({"values.yaml": yaml})).in_namespace(&lab.system_namespace));
    let trap =
        "{{ if .Values.fails }}{{ fail (print `cannot use ` .Values.version ` ` (b64enc .Values.version)) }}{{ end }}";
    let labelled =
        format!("{:#}", marker("labelled").with(json!({"metadata": {"labels": {"a": "{{ .Values.label }}"}}})));
    let bd = lab.deploy_with(
        &lab.push_chart(&[SETTINGS, trap, &labelled]),
        json!({"config": {"valuesFrom": [{"secret": {"name": name}}]}}),
    );
    assert_mentions(&bd.wait("Installed", false, "UnpackFailed"), &[&name, "does not exist"]);
    store("version: hush-one");
    bd.ready();
    let first = bd.status()["current"]["revision"].clone();
    store("version: hush-two");
    eventually_eq(|| lab.version(), "hush-two");
    eventually("a new revision is shown", || bd.status()["current"]["revision"] != first);

    let mut shown = String::new();
    for (yaml, cause) in [
        ("{version: hush-three, fails: true}", "cannot use"),
        ("{version: hush-two, label: hush is no label}", "metadata.labels"),
        ("version: [hush", "values.yaml of valuesFrom Secret"),
    ] {
        store(yaml);
        bd.wait_for_message("Installed", cause);
        shown += &bd.status().to_string();
    }
    shown += &format!("{}{}", json!(bd.events()), lab.controller_log());
    assert!(!shown.contains("hush") && !shown.contains("aHVzaC"), "{shown}");

    store("version: hush-two");
    bd.set_version("inline");
    bd.ready();
    assert_eq!(lab.version(), "inline");
}

const LOGIN: &str = "
{{ $ca := genCA `shop` 1 }}
apiVersion: v1
kind: Secret
metadata: {name: login}
immutable: {{ .Values.immutable | default false }}
stringData: {password: '{{ randAlphaNum 20 }}', version: '{{ .Values.version }}', ca: {{ quote $ca.Cert }} }
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingWebhookConfiguration
metadata: {name: '{{ .Release.Name }}'}
webhooks:
- name: shop.test.example
  admissionReviewVersions: [v1]
  sideEffects: None
  clientConfig: {service: {name: none, namespace: '{{ .Release.Namespace }}'}, caBundle: '{{ b64enc $ca.Cert }}'}
";

#[test]
fn a_generated_password_and_its_ca_survive_upgrades_and_nothing_loops() {
    let lab = Lab::shared();
    let checksum = json!({"checksum": "{{ include `shop/templates/0.yaml` . | sha256sum }}"});
    let app = deployment("app", "app:1").with(json!({"spec": {"template": {"metadata": {"annotations": checksum}}}}));
    let bd = lab.deploy(&lab.push_chart(&[LOGIN, &format!("{app:#}")]));
    bd.ready();
    let (login, webhook) = (
        secret("login", json!({})),
        object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &bd.name),
    );
    let first = lab.field(&login, "/data");
    // The last of these recreates the Secret.
    for version in ["2", "3"] {
        bd.edit(json!({"config": {"values": {"version": format!("v{version}"), "immutable": true}}}));
        bd.ready();
        assert_eq!(
            lab.field(&login, "/data"),
            first.with(json!({"version": BASE64_STANDARD.encode(format!("v{version}"))}))
        );
        assert_eq!(lab.field(&webhook, "/webhooks/0/clientConfig/caBundle"), first["ca"]);
    }
    let state = || {
        (
            bd.status()["current"].clone(),
            lab.field(&app, "/metadata/generation"),
            lab.field(&login, "/metadata/resourceVersion"),
        )
    };
    let settled = state();
    bd.refresh();
    steadily("nothing is rendered or written again", || state() == settled);
}

#[test]
fn a_takeover_from_helm_keeps_the_password_and_runs_no_install_hook() {
    take_over(|_, object| object, "Unowned");
}

#[test]
fn so_does_one_from_rukpak() {
    let labels = |lab: &Lab| json!({OWNER_KIND: "BundleDeployment", OWNER_NAME: lab.unique("bd00")});
    take_over(|lab, object| object.with(json!({"metadata": {"labels": labels(lab)}})), "Never");
}

fn take_over(as_installed: impl Fn(&Lab, Value) -> Value, adoption: &str) {
    let lab = Lab::shared();
    let (login, app, seed) = (secret("login", json!({})), deployment("app", "app:1"), job("seed", "app:1"));
    let password = BASE64_STANDARD.encode("from-helm");
    let old = object("v1", "Secret", "login").with(json!({"data": {"password": password}}));
    for object in [old, app.clone()] {
        lab.create_all("helm", &[as_installed(&lab, object)]);
    }
    let bd = lab.deploy_with(
        &lab.push_chart(&[LOGIN, &format!("{app:#}"), &hook(&seed, "pre-install")]),
        json!({"adoption": adoption}),
    );
    bd.ready();
    assert_eq!(lab.field(&login, "/data/password"), password);
    assert!(lab.field(&login, "/data/ca").is_string() && !lab.exists(&seed));

    lab.patch(&login, json!({"data": {"password": null}}));
    eventually("a removed key is made up again", || lab.field(&login, "/data/password").is_string());
}

#[test]
fn a_controller_without_helm_says_so() {
    // The script that starts the controller needs bash.
    let bare = Scratch::new();
    std::os::unix::fs::symlink("/bin/bash", bare.join("bash")).unwrap();
    let lab = Lab::private_with(&[&format!("PATH={}", bare.path.display())]);
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS]));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["program helm", "PATH"]);
}
