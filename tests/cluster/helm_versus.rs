//! The same chart under the real Helm and under davit, through install, upgrade, going back and uninstall.

use std::collections::BTreeMap;
use std::process::Stdio;

use crate::lab::*;

const KINDS: [(&str, &str); 5] = [
    ("v1", "ConfigMap"),
    ("v1", "Secret"),
    ("v1", "ServiceAccount"),
    ("rbac.authorization.k8s.io/v1", "Role"),
    ("batch/v1", "Job"),
];
/// The values of each step. `None` uninstalls.
const STEPS: [Option<&str>; 4] = [Some("1"), Some("2"), Some("1"), None];

const FACTS: &str = "
apiVersion: v1
kind: ConfigMap
metadata: {name: facts}
data:
  release: '{{ .Release.IsInstall }} {{ .Release.IsUpgrade }} {{ .Release.Revision }} {{ .Release.Service }}'
  kube: '{{ .Capabilities.KubeVersion.Version }} {{ .Capabilities.KubeVersion.Minor }}'
  apis: '{{ range list `apps/v1/Deployment` `apps/v1/Scale` `policy/v1beta1` `v1/Eviction` }}{{ $.Capabilities.APIVersions.Has . }} {{ end }}'
  earlier: '{{ dig `data` `version` `none` (lookup `v1` `ConfigMap` .Release.Namespace `settings`) }}'
  listed: '{{ range (lookup `v1` `ConfigMap` .Release.Namespace ``).items }}{{ if eq .metadata.name `settings` }}{{ .kind }}{{ end }}{{ end }}'
  cluster: '{{ (lookup `v1` `Namespace` `` `kube-system`).metadata.uid }}'
";

const LOGINS: &str = "
{{ $password := dig `data` `password` (randAlphaNum 12 | b64enc) (lookup `v1` `Secret` .Release.Namespace `db`) }}
{{ range ternary (list `db` `worker`) (list `db`) (eq .Values.version `2`) }}
---
apiVersion: v1
kind: Secret
metadata: {name: '{{ . }}'}
data: {password: '{{ $password }}'}
{{ end }}
";

fn templates() -> Vec<String> {
    let step = |name: &str| task(name, &format!("{name}:{{{{ .Values.version }}}}"));
    let only_if = |condition: &str, text: String| format!("{{{{ if {condition} }}}}\n{text}\n{{{{ end }}}}");
    let versioned = |name| config(name, json!({"version": "{{ .Values.version }}"}));
    let always = "pre-install,pre-upgrade,post-install,post-upgrade";
    vec![
        SETTINGS.into(),
        FACTS.into(),
        LOGINS.into(),
        hook_with(&account("admin"), always, -5, "before-hook-creation,hook-succeeded"),
        hook(&role("reader", read_rules("pods")), "pre-install"),
        hook(&versioned("installed"), "pre-install"),
        hook(&versioned("replaced"), "post-install,post-upgrade"),
        hook_with(&versioned("updated"), "pre-install,pre-upgrade", 0, "hook-failed"),
        only_if(
            ".Release.IsInstall",
            hook(&secret("seed", json!({"version": "{{ .Values.version }}"})), "pre-install"),
        ),
        hook(&step("twice"), always),
        hook_with(&step("z-first"), "pre-install,pre-upgrade", -1, "hook-succeeded"),
        hook(&task("schema", "create:1"), "pre-install"),
        hook(&task("schema", "migrate:1"), "pre-upgrade"),
        hook(&task("after-{{ .Release.Revision }}", "numbered:1"), "post-upgrade"),
        hook(&step("probe"), "test"),
        hook(&step("drain"), "pre-delete"),
        hook(&step("sweep"), "post-delete"),
    ]
}

/// What a step has left, in terms that do not depend on the namespace or on chance.
#[derive(Debug, PartialEq)]
struct Outcome {
    ran: Vec<String>,
    /// The data of each object, and the step that created it.
    objects: BTreeMap<String, (Value, usize)>,
}

fn course(lab: &Lab, mut take: impl FnMut(Option<&str>, &Jobs) -> Vec<String>) -> Vec<Outcome> {
    let (jobs, mut born, mut passwords) = (Jobs::of(lab), BTreeMap::new(), Vec::new());
    let mut outcome = |(step, version)| {
        let (ran, mut objects) = (take(version, &jobs), BTreeMap::new());
        for (api_version, kind) in KINDS {
            for mut live in lab.list_whole(&object(api_version, kind, ""), "owner!=helm") {
                if let Some(password) = live.pointer_mut("/data/password") {
                    passwords.push(password.clone());
                    *password = passwords.iter().position(|earlier| earlier == password).into();
                }
                if !["default", "kube-root-ca.crt"].contains(&live.name()) {
                    let born = *born.entry(live["metadata"]["uid"].to_string()).or_insert(step);
                    objects.insert(format!("{kind} {}", live.name()), (live["data"].clone(), born));
                }
            }
        }
        Outcome { ran, objects }
    };
    STEPS.into_iter().enumerate().map(&mut outcome).collect()
}

fn under_helm() -> Vec<Outcome> {
    let (lab, folder, templates) = (Lab::shared(), Scratch::new(), templates());
    chart_files(&templates).into_iter().for_each(|(path, text)| drop(folder.write(&path, text)));
    course(&lab, |version, jobs| {
        let mut helm = lab.as_administrator(tool("helm"));
        helm.env("HOME", &folder.path).args(["--namespace", &lab.namespace]).stdout(Stdio::null());
        match version {
            Some(version) => helm.args([
                "upgrade",
                "--install",
                "shop",
                &folder.join("shop"),
                "--set-string",
                &format!("version={version}"),
            ]),
            None => helm.args(["uninstall", "shop"]),
        };
        let mut helm = helm.spawn().unwrap();
        let ran = jobs.run_until("Helm has ended", || helm.try_wait().unwrap().is_some());
        assert!(helm.wait().unwrap().success());
        ran
    })
}

fn under_davit() -> Vec<Outcome> {
    let lab = Lab::shared();
    let bd = lab.deploy_with(&lab.push_chart(&templates()), json!({"config": {"values": {"version": "1"}}}));
    let own = object("core.rukpak.io/v1alpha2", "BundleDeployment", &bd.name);
    course(&lab, |version, jobs| match version {
        Some(version) => {
            bd.set_version(version);
            jobs.run_until("it is ready", || bd.is("Ready"))
        }
        None => {
            lab.call("DELETE", &lab.path(&own), None).ok();
            jobs.run_until("it is gone", || !lab.exists(&own))
        }
    })
}

#[test]
fn a_chart_does_what_it_does_under_helm() {
    let helm = std::thread::spawn(under_helm);
    let (davit, mut helm) = (under_davit(), helm.join().unwrap());
    assert_eq!(helm[1].ran, ["z-first:2", "migrate:1", "twice:2", "numbered:1", "twice:2"]);
    // The one deliberate difference here: Helm leaves the Jobs and the rights of hooks behind for good.
    helm[3].objects.retain(|name, _| !name.starts_with("Job ") && !name.starts_with("Role "));
    for (step, (helm, davit)) in helm.iter().zip(&davit).enumerate() {
        assert_eq!(davit, helm, "step {step}");
    }
}
