//! A chart is rendered for the cluster as it is, with the rights of its BundleDeployment.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::lab::*;

/// A template whose `settings` have this version.
fn showing(template: &str) -> String {
    format!("{:#}", settings(template))
}

fn looked_up(kind: &str, name: &str) -> String {
    format!("(dig `data` `value` `none` (lookup `v1` `{kind}` .Release.Namespace `{name}`))")
}

fn decoded(lab: &Lab, name: &str, key: &str) -> String {
    let data = lab.field(&secret(name, json!({})), &format!("/data/{key}"));
    String::from_utf8(BASE64_STANDARD.decode(data.as_str().unwrap()).unwrap()).unwrap()
}

#[test]
fn a_refresh_makes_a_revision_with_the_same_id_only_if_the_objects_differ() {
    let lab = Lab::shared();
    let set = |value: &str| lab.apply(&config("outside", json!({"value": value})));
    set("one");
    let random = format!("{:#}", config("random", json!({"a": "{{ randAlphaNum 9 }}"})));
    let bd =
        lab.deploy(&lab.push_chart(&[showing(&format!("{{{{ {} }}}}", looked_up("ConfigMap", "outside"))), random]));
    bd.ready();
    let (first, revisions) = (bd.status()["current"].clone(), || items(&bd.status()["history"]).len());
    set("two");
    steadily("a lookup is not watched", || lab.version() == "one");
    for (value, rendering) in [("two", 2), ("three", 3)] {
        set(value);
        bd.refresh();
        eventually_eq(|| lab.version(), value);
        eventually_eq(|| bd.status()["installed"].clone(), first.with(json!({"rendering": rendering})));
    }
    bd.refresh();
    steadily("what is random is no difference", || revisions() == 3);
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.version(), "three");
}

#[test]
fn an_approved_revision_starts_as_the_cluster_is_then() {
    let lab = Lab::shared();
    let image = lab.push_chart(&[showing(&format!("{{{{ {} }}}}", looked_up("ConfigMap", "outside")))]);
    let bd = lab.deploy_with(&image, json!({"upgrade": {"approval": "Manual"}}));
    bd.held("ApprovalRequired");
    lab.apply(&config("outside", json!({"value": "later"})));
    bd.approve();
    bd.ready();
    assert_eq!(lab.version(), "later");
}

#[test]
fn a_chart_is_rendered_after_its_dependency_and_only_waits_if_it_fails_before() {
    let lab = Lab::shared();
    let has = format!("(.Capabilities.APIVersions.Has `{}/v1`)", lab.group());
    let optional = format!("{{{{ if {has} }}}}\n{:#}\n{{{{ end }}}}", lab.widget("w"));
    let strict = format!("{{{{ if not {has} }}}}{{{{ fail `no widgets` }}}}{{{{ end }}}}\n{:#}", marker("strict"));
    let after = json!({"dependsOn": [{"name": lab.unique("bd02")}]});
    let charts = [&[SETTINGS, &optional][..], &[&strict]].map(|it| lab.deploy_with(&lab.push_chart(it), after.clone()));
    charts.iter().for_each(|bd| assert_mentions(&bd.held("RequirementsNotMet"), &["depends on"]));
    lab.install([&lab.widgets()]);
    charts.iter().for_each(|bd| bd.ready());
    assert!(lab.exists(&lab.widget("w")));
}

#[test]
fn a_chart_sees_the_kinds_of_its_crds_folder_and_not_those_that_it_templates() {
    let lab = Lab::shared();
    let gadgets = |object: Value| object.to_string().replace("idget", "adget");
    let has = |kind| format!("{{{{ .Capabilities.APIVersions.Has `{}/v1/{kind}` }}}}", lab.group());
    let own = format!("{{{{ len (lookup `{}/v1` `Wadget` `` ``).items }}}}", lab.group());
    let facts = showing(&format!("{} {} {own}", has("Widget"), has("Wadget")));
    let templates = [facts, lab.widgets().to_string(), lab.widget("w").to_string(), gadgets(lab.widget("g"))];
    let crd = gadgets(lab.widgets());
    let files = chart_files(&templates).into_iter().chain([("shop/crds/wadgets.yaml".into(), &*crd)]);
    lab.deploy(&lab.push_layers(&[Layer::files(files)])).ready();
    assert_eq!(lab.version(), "false true 0");
}

#[test]
fn a_missing_right_to_look_up_is_a_hold_that_davit_rbac_lifts() {
    let lab = Lab::shared();
    lab.apply(&config("outside", json!({"value": "seen"})));
    lab.apply(&account("installer"));
    let value = looked_up("ConfigMap", "outside");
    let lenient = showing(&format!(
        "{{{{ {value} }}}} {{{{ (lookup `v1` `Service` .Release.Namespace ``).items | default list | len }}}}"
    ));
    let strict = format!("{{{{ if eq {value} `none` }}}}{{{{ fail `unseen` }}}}{{{{ end }}}}\n{:#}", marker("strict"));
    let cleaner = hook_with(&account("cleaner"), "pre-install,pre-delete", 0, "hook-succeeded");
    let later = format!("{{{{ if .Release.IsUpgrade }}}}\n{}\n{{{{ end }}}}", hook(&marker("later"), "pre-upgrade"));
    let images = [lab.push_chart(&[lenient, cleaner, later]), lab.push_chart(&[strict])];
    let charts = images.each_ref().map(|image| lab.deploy_with(image, json!({"serviceAccountName": "installer"})));
    assert_mentions(&charts[0].held("Forbidden"), &["get configmaps outside", "list services", "serviceaccounts"]);
    assert_mentions(&charts[1].held("Forbidden"), &["get configmaps outside"]);

    let (folder, namespace) = (Scratch::new(), format!("--namespace={}", lab.namespace));
    let rights = Run::of(lab.cli(&["rbac", &images[0], "--plain-http", &namespace]).env("PATH", tool(""))).output();
    lab.kubectl(&["apply", "-f", &folder.write("rights.yaml", rights)]).output();
    charts[0].ready();
    assert_eq!(lab.version(), "seen 0");
    eventually("only its own objects are forbidden", || !charts[1].status().to_string().contains("outside"));
    charts[0].set_version("2");
    charts[0].ready();
    assert!(lab.exists(&marker("later")));
    charts[0].uninstall();
}

#[test]
fn the_store_cannot_be_looked_up() {
    let lab = Lab::shared();
    let other = lab.install([&marker("other")]);
    let (system, state) = (&lab.system_namespace, format!("davit.state.{}", other.name));
    let template = format!(
        "{{{{ len (lookup `v1` `Secret` `{system}` `{state}`) }}}}\
         {{{{ range (lookup `v1` `Secret` `{system}` ``).items }}}}{{{{ if hasPrefix `davit.dev` .type }}}}!{{{{ end }}}}{{{{ end }}}}"
    );
    assert!(lab.exists(&secret(&state, json!({})).in_namespace(system)));
    lab.deploy(&lab.push_chart(&[showing(&template)])).ready();
    assert_eq!(lab.version(), "0");
}

#[test]
fn what_is_looked_up_in_a_secret_reaches_no_diff_and_no_message() {
    let lab = Lab::shared();
    lab.apply(&secret("outside", json!({"value": "hush-hush"})));
    let value = format!("(b64dec {})", looked_up("Secret", "outside"));
    let trap =
        format!("{{{{ if eq .Values.version `fails` }}}}{{{{ fail (print `no ` (upper {value})) }}}}{{{{ end }}}}");
    let image = lab.push_chart(&[showing(&format!("key {{{{ upper {value} }}}}")), trap]);
    let bd = lab.deploy_with(&image, json!({"upgrade": {"approval": "Manual"}}));
    bd.held("ApprovalRequired");
    let mut shown = Run::of(lab.cli(&["diff", &bd.name]).env("PATH", tool(""))).stdout;
    assert_mentions(&shown, &["settings", "key "]);
    bd.approve();
    bd.ready();
    assert_eq!(lab.version(), "key HUSH-HUSH");
    bd.set_version("fails");
    shown += &bd.wait("Installed", false, "InstallFailed");
    assert!(!shown.to_lowercase().contains("hush"), "{shown}");
}

#[test]
fn a_changed_host_is_applied_beside_a_password_that_stays() {
    let lab = Lab::shared();
    let login = secret("login", json!({"url": "db://app:{{ randAlphaNum 12 }}@{{ .Values.version }}/shop"}));
    let bd = lab.deploy(&lab.push_chart(&[format!("{login:#}")]));
    bd.ready();
    let first = decoded(&lab, "login", "url");
    bd.set_version("db.example");
    bd.ready();
    assert_eq!(decoded(&lab, "login", "url"), first.replace("@default", "@db.example"));
}

#[test]
fn a_password_that_the_chart_reads_back_follows_the_live_secret_and_stays_with_its_claim() {
    let lab = Lab::shared();
    let kept =
        "{{ dig `data` `password` (randAlphaNum 12 | b64enc) (lookup `v1` `Secret` .Release.Namespace `login`) }}";
    let login = object("v1", "Secret", "login").with(json!({"data": {"password": kept}}));
    let bd = lab.deploy(&lab.push_chart(&[SETTINGS.into(), format!("{login:#}"), claim("data").to_string()]));
    bd.installed();
    let first = decoded(&lab, "login", "password");
    bd.set_version("2");
    bd.installed();
    assert_eq!(decoded(&lab, "login", "password"), first);
    lab.patch(&login, json!({"stringData": {"password": "rotated"}}));
    steadily("a rotation stands", || decoded(&lab, "login", "password") == "rotated");
    bd.uninstall();
    assert!(lab.exists(&login));
}

#[test]
fn going_back_is_rendered_as_an_upgrade_and_needs_no_registry() {
    let lab = Lab::shared();
    let front = Front::of(lab.registry);
    let push = |version| front.route(&lab.push_chart(&[showing(&format!("{version} {{{{ .Release.IsUpgrade }}}}"))]));
    let (first, second) = (push("one"), push("two"));
    let bd = lab.deploy(&first);
    bd.ready();
    assert_eq!(lab.version(), "one false");
    let go_to = |image: &str| {
        bd.pin(image);
        bd.ready();
        lab.version()
    };
    assert_eq!([go_to(&second), go_to(&first)], ["two true", "one true"]);
    front.set_rule(|_| Reply::Status(404, "Content-Type", "text/plain".into()));
    assert_eq!(go_to(&second), "two true");
}

#[test]
fn a_takeover_is_rendered_as_an_upgrade() {
    let (lab, app) = (Lab::shared(), deployment("app", "app:1"));
    lab.create_all("helm", std::slice::from_ref(&app));
    let image = lab.push_chart(&[showing("{{ .Release.IsInstall }} {{ .Release.IsUpgrade }}"), format!("{app:#}")]);
    lab.deploy_with(&image, json!({"adoption": "Unowned"})).ready();
    assert_eq!(lab.version(), "false true");
}

#[test]
fn davit_rollback_passes_over_renderings_of_one_id_and_waits_for_no_window() {
    let lab = Lab::shared();
    let facts = showing(&format!("{{{{ .Values.version }}}} {{{{ {} }}}}", looked_up("ConfigMap", "outside")));
    let bd = lab.deploy(&lab.push_chart(&[facts]));
    bd.ready();
    bd.set_version("2");
    bd.ready();
    lab.apply(&config("outside", json!({"value": "seen"})));
    bd.refresh();
    eventually_eq(|| bd.status()["installed"]["rendering"].clone(), 2);
    bd.set_upgrade(json!({"windows": [{"schedule": "0 0 29 2 *", "duration": "1m"}]}));
    bd.ready();
    lab.davit(&["rollback", &bd.name]).output();
    assert_eq!(lab.version(), "default seen");
}

#[test]
fn a_takeover_from_helm_goes_on_with_its_number() {
    let (lab, folder) = (Lab::shared(), Scratch::new());
    let templates = [showing("{{ .Release.IsUpgrade }} {{ .Release.Revision }}")];
    chart_files(&templates).into_iter().for_each(|(path, text)| drop(folder.write(&path, text)));
    let args = ["upgrade", "--install", "db", &folder.join("shop"), "--namespace", &lab.namespace];
    for _ in 0..2 {
        Run::of(lab.as_administrator(tool("helm")).env("HOME", &folder.path).args(args)).output();
    }
    let spec = json!({"adoption": "Unowned", "config": {"releaseName": "db"}});
    lab.deploy_with(&lab.push_chart(&templates), spec).ready();
    assert_eq!(lab.version(), "true 3");
}
