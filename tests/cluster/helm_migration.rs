//! Releases that the real Helm has installed move to davit.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::lab::*;

const LOGIN: &str = "apiVersion: v1
kind: Secret
metadata: {name: login}
stringData: {url: 'db://{{ .Values.db.login }}@host', pin: '{{ sha256sum .Values.db.pin }}'}";
const NOTES: &str =
    "Reach {{ .Release.Name }} as {{ .Values.db.login | upper }} with {{ .Values.db.pin }}.\nSize: {{ .Values.size }}";
const VALUES: &str = "{db: {login: hunter2, pin: opensesame}, size: large, dropped: null}";

struct Release<'a> {
    lab: &'a Lab,
    folder: Scratch,
    image: String,
}

impl<'a> Release<'a> {
    /// Installs the release `db`, and upgrades it once so that it has a history.
    fn install(lab: &'a Lab) -> Self {
        let data = claim("{{ .Release.Name }}-data").annotated("davit.dev/ignore-health", "true");
        let files = [
            ("Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0".to_owned()),
            ("values.yaml", "{build: 1, dropped: default, db: {login: a, pin: b}}".into()),
            ("templates/NOTES.txt", NOTES.into()),
            ("templates/app.yaml", format!("{:#}", deployment("app", "app:{{ .Values.build }}"))),
            ("templates/data.yaml", format!("{data:#}")),
            ("templates/login.yaml", LOGIN.into()),
            ("templates/settings.yaml", format!("{:#}", settings("{{ .Values.size }}{{ .Values.dropped }}"))),
        ];
        let folder = Scratch::new();
        files.iter().for_each(|(path, text)| _ = folder.write(&format!("db/{path}"), text));
        let release = Self { lab, image: lab.push_layers(&[Layer::files(files)]), folder };
        let (chart, values) = (release.folder.join("db"), release.folder.write("values.yaml", VALUES));
        release.helm(&["install", "db", &chart]).output();
        release.helm(&["upgrade", "db", &chart, "--values", &values, "--set=build=20240101"]).output();
        release
    }

    fn helm(&self, args: &[&str]) -> Run {
        Run::of(
            self.lab
                .as_administrator(tool("helm"))
                .env("HOME", &self.folder.path)
                .args(args)
                .args(["-n", &self.lab.namespace]),
        )
    }

    fn is_listed(&self) -> bool {
        self.helm(&["list", "-q"]).output().trim() == "db"
    }

    fn migrate(&self, flags: &[&str]) -> Run {
        let (release, name) = (format!("{}/db", self.lab.namespace), self.lab.unique("db"));
        Run::of(
            self.lab
                .cli(&["migrate", "helm", &release, &self.image, "--name", &name])
                .args(flags)
                .env("PATH", tool("")),
        )
    }

    fn adopt(&self, spec: Value) -> BundleDeployment<'a> {
        let own = json!({"adoption": "Unowned", "config": {"releaseName": "db", "values": VALUES}});
        self.lab.deploy_with(&self.image, own.with(spec))
    }
}

#[test]
fn migrate_keeps_the_pods_and_the_volume_and_puts_passwords_in_a_secret() {
    let lab = Lab::shared();
    let (release, app) = (Release::install(&lab), deployment("app", ""));
    lab.kubectl(&["rollout", "restart", "deployment/app", "-n", &lab.namespace]).output();
    let state = || {
        (lab.field(&app, "/spec/template"), lab.uid(&claim("db-data")), lab.field(&secret("login", json!({})), "/data"))
    };
    let before = state();
    let values = secret(&format!("{}-values", lab.unique("db")), json!({})).in_namespace(&lab.system_namespace);
    let is_discreet = |run: &Run| {
        let (all, encoded) =
            (format!("{}{}", run.stdout, run.stderr).to_lowercase(), BASE64_STANDARD.encode("db:\n  login"));
        assert!(
            ["hunter2", "opensesame", &encoded[..12].to_lowercase()].iter().all(|text| !all.contains(text)),
            "{run:?}"
        );
    };

    let (dry_run, file) = (release.migrate(&["--dry-run"]), release.folder.join("secret.yaml"));
    let export = release.migrate(&["--export", "--secret-file", &file]);
    [&dry_run, &export].into_iter().for_each(is_discreet);
    assert_mentions(&dry_run.output(), &["releaseName: db", "db.login", "db.pin", "Deployment"]);
    assert_mentions(&export.output(), &["adoption: Unowned", "size: large", "valuesFrom"]);
    lab.kubectl(&["create", "--dry-run=server", "-f", &file, "-n", &lab.system_namespace]).output();
    assert_mentions(&release.migrate(&[]).error(), &["--yes"]);
    assert!(release.is_listed() && !lab.exists(&values));

    let done = release.migrate(&["--yes"]);
    is_discreet(&done);
    assert_mentions(&done.output(), &["is Ready", "Reach db as [hidden] with [hidden]", "Size: large"]);
    let bd = lab.created(&lab.unique("db"));
    assert_eq!((state(), lab.version()), (before, json!("large")));
    assert!(!lab.field(&bd.manifest, "/spec").to_string().contains("hunter2") && lab.exists(&values));
    assert!(!release.is_listed() && !release.helm(&["uninstall", "db"]).succeeded && lab.exists(&app));
    assert_mentions(&lab.davit(&["status", &bd.name]).output(), &["Size: large"]);
    assert_mentions(&release.migrate(&["--yes"]).error(), &["no Helm release"]);

    let event = bd.event("HelmReleaseRetired");
    bd.edit(json!({"deletionPolicy": "Orphan"}));
    bd.uninstall();
    lab.shell(event["note"].as_str().unwrap().split_once("run: ").unwrap().1).output();
    release
        .helm(&[
            "upgrade",
            "db",
            &release.folder.join("db"),
            "--reuse-values",
            "--set=size=small,build=2",
            "--take-ownership",
            "--force-conflicts",
        ])
        .output();
    assert!(lab.version().as_str().unwrap().starts_with("small"));
}

#[test]
fn a_takeover_waits_until_flux_and_argo_cd_have_let_go() {
    let lab = Lab::private();
    let (release, anything) =
        (Release::install(&lab), json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}));
    let flux = object("helm.toolkit.fluxcd.io/v2", "HelmRelease", "db");
    let listed = json!({"group": "apps", "kind": "Deployment", "namespace": lab.namespace, "name": "app"});
    let argo = object("argoproj.io/v1alpha1", "Application", "shop").with(json!({"status": {"resources": [listed]}}));
    for driver in [&flux, &argo] {
        let (group, version) = driver["apiVersion"].as_str().unwrap().split_once('/').unwrap();
        lab.apply(&loose_crd(group, version, driver["kind"].as_str().unwrap(), anything.clone()));
        eventually("it is served", || lab.call("GET", &format!("/apis/{group}/{version}"), None).is_ok());
        lab.apply(driver);
    }
    let refused = release.migrate(&["--yes"]);
    assert!(!refused.succeeded && refused.stdout.contains("HelmRelease"), "{refused:?}");
    let bd = release.adopt(json!({}));
    assert_mentions(&bd.held("OwnershipConflict"), &["HelmRelease", "spec.suspend", "Application", "--cascade=false"]);
    lab.delete(&flux);
    eventually("only Argo CD is left", || !bd.held("OwnershipConflict").contains("HelmRelease"));
    assert!(release.is_listed() && bd.config_names().is_empty());
    lab.delete(&argo);
    bd.ready();
    assert!(!release.is_listed());
}

#[test]
fn a_release_is_retired_only_once_it_is_taken_over_and_after_a_restart_too() {
    let lab = Lab::private();
    let release = Release::install(&lab);
    let hook = job("prepare", "app:1").annotated("helm.sh/hook", "pre-install,pre-upgrade");
    release.folder.write("db/templates/hook.yaml", format!("{hook:#}"));
    let push = Run::of(
        davit(&["push", &release.folder.join("db"), release.image.split('@').next().unwrap()]).env("PATH", tool("")),
    );
    let bd = release.adopt(json!({"source": {"image": {"ref": push.output().trim()}}}));
    lab.wait_for(&hook);
    assert!(release.is_listed());
    lab.kill_controller();
    lab.finish(&hook);
    lab.start_controller(&[]);
    bd.ready();
    assert!(!release.is_listed());
}

#[test]
fn a_takeover_that_is_given_up_runs_no_delete_hook_and_a_slow_post_hook_delays_no_retirement() {
    let lab = Lab::shared();
    let (release, jobs) = (Release::install(&lab), Jobs::of(&lab));
    let adopt_with = |event: &str, image: &str| {
        let hooks = [hook(&task("prepare", image), event), hook(&task("wipe", "wipe:1"), "pre-delete")];
        release.folder.write("db/templates/hooks.yaml", hooks.join("\n---\n"));
        let push = Run::of(
            davit(&["push", &release.folder.join("db"), release.image.split('@').next().unwrap()])
                .env("PATH", tool("")),
        );
        release.adopt(json!({"source": {"image": {"ref": push.output().trim()}}}))
    };
    let bd = adopt_with("pre-upgrade", "fails:1");
    jobs.run_until("it stalls", || bd.is("Stalled"));
    bd.uninstall();
    assert!(release.is_listed() && !lab.exists(&task("wipe", "")));

    let _bd = adopt_with("post-upgrade", "slow:1");
    eventually("the release is retired", || !release.is_listed());
}

#[test]
fn a_release_that_only_loses_an_object_stays_and_a_busy_one_holds() {
    let lab = Lab::shared();
    let release = Release::install(&lab);
    let neighbour = lab.install_with([&settings("2")], json!({"adoption": "Unowned"}));
    assert_mentions(&neighbour.status()["warnings"].to_string(), &["helm uninstall would delete", "settings"]);
    assert!(release.is_listed());
    neighbour.uninstall();

    let record = object("v1", "Secret", "sh.helm.release.v1.db.v2");
    let set_status = |status: &str| lab.patch(&record, json!({"metadata": {"labels": {"status": status}}}));
    set_status("pending-upgrade");
    let bd = release.adopt(json!({}));
    assert_mentions(&bd.held("RequirementsNotMet"), &["pending-upgrade"]);
    set_status("deployed");
    bd.ready();
    assert!(!release.is_listed());
}

#[test]
fn a_takeover_under_another_name_does_not_start_on_an_empty_volume() {
    let lab = Lab::shared();
    let release = Release::install(&lab);
    let bd = release.adopt(json!({"config": {"releaseName": "other"}}));
    assert_mentions(&bd.held("RequirementsNotMet"), &["other-data", "db-data", "releaseName to db"]);
    assert!(release.is_listed());
    bd.edit(json!({"config": {"releaseName": "db"}}));
    bd.ready();
    assert!(!release.is_listed() && !lab.exists(&claim("other-data")));
}

#[test]
fn an_account_retires_only_what_it_may_patch() {
    let lab = Lab::shared();
    let release = Release::install(&lab);
    let all = json!({"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["*"], "resourceNames": ["app", "db-data", "login", "settings"]});
    let rules = |more: Value| {
        role("installer", json!([all, {"apiGroups": ["", "apps"], "resources": ["*"], "verbs": ["create"]}, more]))
    };
    let on_secrets = |verb: &str| json!({"apiGroups": [""], "resources": ["secrets"], "verbs": [verb]});
    for object in
        [account("installer"), rules(on_secrets("get")), binding("installer", &rules(Value::Null), "installer")]
    {
        lab.apply(&object);
    }
    let bd = release.adopt(json!({"serviceAccountName": "installer"}));
    eventually("the right is named", || bd.held("Forbidden").contains("the right to patch its secrets"));
    lab.apply(&rules(on_secrets("patch")));
    bd.ready();
    assert!(!release.is_listed());
}

#[test]
fn notes_show_nothing_that_is_generated_or_that_a_secret_holds() {
    let lab = Lab::shared();
    let login = "{{ $_ := set .Values `made` (randAlphaNum 12) }}\napiVersion: v1\nkind: Secret\nmetadata: {name: login}\n\
        stringData: {user: admin, given: {{ .Values.given }}, made: {{ .Values.made }}}";
    let notes = "Log in as admin with {{ .Values.given }},\n  or \u{1b}[2J {{ lower .Values.made }} in {{ .Release.Namespace }}";
    let files = [
        ("Chart.yaml", "apiVersion: v2\nname: a\nversion: 1.0.0"),
        ("templates/a.yaml", login),
        ("templates/NOTES.txt", notes),
    ];
    let (image, name, scratch) = (lab.push_layers(&[Layer::files(files)]), lab.unique("notes"), Scratch::new());
    let shown = lab
        .davit(&["install", &name, &image, "-n", &lab.namespace, "-f", &scratch.write("v", "given: hunter2")])
        .output();
    lab.created(&name);
    assert_mentions(&shown, &["Log in as admin with [hidden],\n", &format!("[hidden] in {}", lab.namespace)]);
    assert!(!shown.contains('\u{1b}'), "{shown}");
}
