//! `davit diff`

use crate::lab::*;

/// Two versions that differ in every way that a diff reports.
fn versions(lab: &Lab) -> [String; 2] {
    let version = |number: &str, resource: &str, fields: Value, only: &str| {
        let reader = role("reader", read_rules(resource));
        let (bound, crd) = (binding("reader", &reader, "app"), lab.widgets_with(fields));
        let password = secret("login", json!({"password": format!("hunter{number}")}));
        let note = config(only, json!({"text": "```\n@everyone \u{1b}[2J"}));
        lab.push([&settings(number), &reader, &bound, &crd, &password, &note, &deployment("web", "web:1")])
    };
    let text = json!({"type": "string"});
    [version("1", "pods", json!({"a": text, "b": text}), "old"), version("2", "secrets", json!({"a": text}), "new")]
}

#[track_caller]
fn differences(run: Run) -> String {
    assert_eq!(run.code, Some(1), "{run:?}");
    let rights = run.stdout.find("RBAC rights gained").unwrap();
    assert!(rights < run.stdout.find("@@").unwrap());
    assert_mentions(&run.stdout, &["/app, in ", " on secrets", "v1 .spec.b", "-  version: \"1\"", "+  version: \"2\""]);
    assert_mentions(&run.stdout, &["1 to create, 4 to change, 1 to delete", "+  password: (hidden, new)"]);
    assert!(!["hunter", "aHVudGVy", "\x1b", "Deployment "].iter().any(|text| run.stdout.contains(text)), "{run:?}");
    run.stdout
}

#[test]
fn an_edited_manifest_shows_its_changes_and_the_id_that_the_controller_starts() {
    let (lab, scratch) = (Lab::shared(), Scratch::new());
    let [first, second] = versions(&lab);
    let bd = lab.deploy(&first);
    bd.ready();
    let file = |manifest: &Value| scratch.write("bd.json", manifest.to_string());
    assert_mentions(&lab.davit(&["diff", "-f", &file(&bd.manifest)]).output(), &["No object changes"]);

    let spec =
        json!({"source": {"image": {"ref": second}}, "upgrade": {"approval": "Manual"}, "createNamespace": true});
    let edited = file(&bd.manifest.with(json!({"spec": spec})));
    let stored = bd.stored("davit.").len();
    let shown = differences(lab.davit(&["diff", "-f", &edited]));
    assert_mentions(&shown, &["ApprovalRequired"]);
    assert_eq!((lab.version(), bd.stored("davit.").len()), (json!("1"), stored));
    let data: Value = serde_json::from_str(&lab.davit(&["diff", "-f", &edited, "-o", "json"]).stdout).unwrap();

    bd.edit(spec);
    assert_eq!(bd.pending("ApprovalRequired")["revision"], data[0]["revision"]);
    assert_eq!(differences(lab.davit(&["diff", &bd.name])), shown);
    lab.davit(&["approve", &bd.name, data[0]["revision"].as_str().unwrap()]).output();
    bd.ready();
    assert_mentions(&lab.davit(&["diff", &bd.name]).output(), &["is the current revision"]);
}

#[test]
fn a_first_install_shows_the_holds_that_it_would_meet() {
    let (lab, scratch) = (Lab::shared(), Scratch::new());
    lab.apply(&settings("mine"));
    let spec = json!({"installNamespace": lab.namespace, "source": {"image": {"ref": lab.push([&settings("1")])}}});
    let manifest =
        object("core.rukpak.io/v1alpha2", "BundleDeployment", &lab.unique("new")).with(json!({"spec": spec}));
    let diff = |spec: Value| {
        lab.davit(&["diff", "-f", &scratch.write("bd.json", manifest.with(json!({"spec": spec})).to_string())])
    };
    assert_mentions(&diff(json!({})).stdout, &["first install", "OwnershipConflict", "-  version: mine"]);
    assert!(!lab.exists(&manifest));
    for (spec, cause) in
        [(json!({"adoptoin": "Never"}), "spec.adoptoin"), (json!({"pollInterval": "1ms"}), "at least 1s")]
    {
        let run = diff(spec);
        assert!(run.code == Some(2) && run.stderr.contains(cause), "{run:?}");
    }
}

#[test]
fn two_bundles_are_compared_without_a_cluster_and_stay_text_in_markdown() {
    let lab = Lab::shared();
    let [first, second] = versions(&lab);
    differences(Run::of(&mut davit(&["diff", &first, &second])));
    assert_mentions(&Run::of(&mut davit(&["diff", &first, &first])).output(), &["No object changes"]);

    let markdown = differences(Run::of(&mut davit(&["diff", &first, &second, "-o", "markdown"])));
    let (outside, rest) = markdown.split_once("````diff\n").unwrap();
    let (inside, end) = rest.split_once("\n````\n").unwrap();
    assert!(inside.contains("@everyone") && !outside.contains("@everyone") && end.trim() == "</details>", "{markdown}");
}

#[test]
fn a_chart_with_values_from_a_secret_has_the_controllers_id_and_shows_no_value() {
    let (lab, scratch) = (Lab::shared(), Scratch::new());
    let template = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: db\ndata:\n  url: 'db://{{ .Values.key }}'";
    let chart = [("Chart.yaml", "apiVersion: v2\nname: db\nversion: 1.0.0\n"), ("templates/db.yaml", template)];
    let values = secret(&lab.unique("values"), json!({"values.yaml": "key: hunter2"}));
    lab.apply(&values.in_namespace(&lab.system_namespace));
    let config = json!({"valuesFrom": [{"secret": {"name": values.name()}}]});
    let spec = json!({"config": config, "upgrade": {"approval": "Manual"}});
    let bd = lab.deploy_with(&lab.push_layers(&[Layer::files(chart)]), spec);
    let file = scratch.write("bd.json", bd.manifest.to_string());
    let with_helm = |args: &[&str]| Run::of(lab.cli(args).env("PATH", tool("")));

    let shown = with_helm(&["diff", "-f", &file]).stdout;
    assert_mentions(&shown, &[bd.pending("ApprovalRequired")["revision"].as_str().unwrap(), "db://[hidden]"]);
    assert_mentions(&with_helm(&["render", &file]).error(), &["--from-cluster"]);
    assert_mentions(&with_helm(&["render", &file, "--from-cluster"]).output(), &["db://hunter2"]);
}
