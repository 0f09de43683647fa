//! `approval: OnRisk`

use crate::lab::*;

fn on_risk() -> Value {
    json!({"upgrade": {"approval": "OnRisk", "recreate": "Workloads"}})
}

/// The findings of the hold, without the demand for approval that ends them.
#[track_caller]
fn risks(bd: &BundleDeployment) -> Vec<String> {
    let pending = bd.pending("ApprovalRequired");
    assert_eq!(bd.hold_reasons(), ["ApprovalRequired"], "{pending}");
    let (demand, risks) = items(&pending["holds"][0]["findings"]).split_last().unwrap();
    assert_mentions(demand.as_str().unwrap(), &["needs approval for", "kubectl patch"]);
    risks.iter().map(|risk| risk.as_str().unwrap().into()).collect()
}

#[test]
fn the_hold_and_each_form_of_diff_list_the_same_risks() {
    let lab = Lab::shared();
    let release = |name: &str, resource, fields: Value, container: Value, rest: &[Value]| {
        let reader = role(name, read_rules(resource));
        let common =
            [binding(name, &reader, "app"), reader, lab.widgets_with(fields), deployment_with("web", container)];
        lab.push(common.iter().chain(rest))
    };
    let text = json!({"type": "string"});
    let data = marker("data").annotated("davit.dev/keep", "true");
    let rest = [deployment("worker", "worker:1"), data];
    let bd = lab.deploy_with(&release("one", "pods", json!({"a": text}), json!({}), &rest), on_risk());
    bd.ready();
    let routine = release("two", "pods", json!({"a": text, "b": text}), json!({"image": "app:2"}), &rest);
    bd.pin(&routine);
    bd.ready();

    let capable = json!({"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}});
    let risky = release("three", "secrets", json!({"a": text}), capable, &[lab.widget_webhook()]);
    bd.pin(&risky);
    let listed = risks(&bd);
    let expected =
        ["data leaves the bundle", "worker is deleted", "SYS_ADMIN", "adds webhook", "get on secrets", ".spec.b"];
    assert_eq!(listed.len(), expected.len(), "{listed:#?}");
    listed.iter().zip(expected).for_each(|(risk, words)| assert_mentions(risk, &[words]));
    assert_mentions(&bd.held("ApprovalRequired"), &expected);
    assert_eq!(lab.image(&deployment("web", "")), "app:2");

    let of_json = |run: Run| serde_json::from_str::<Value>(&run.stdout).unwrap()[0]["risks"].take();
    assert_eq!(of_json(lab.davit(&["diff", &bd.name, "-o", "json"])), json!(listed));
    let offline = ["diff", &routine, &risky, "-n", &lab.namespace, "-o", "json"];
    assert_eq!(of_json(Run::of(&mut davit(&offline))), json!(listed));
    assert_mentions(&lab.davit(&["diff", &bd.name]).stdout, &[&format!("Risks\n  {}\n", listed.join("\n  "))]);
    let markdown = lab.davit(&["diff", &bd.name, "-o", "markdown"]).stdout;
    assert_mentions(&markdown, &[&format!("#### Risks\n\n```text\n{}\n```", listed.join("\n"))]);
    let shown = lab.davit(&["status", &bd.name]).output();
    assert_mentions(
        &shown,
        &[&format!("ApprovalRequired:\n    - {}\n", listed.join("\n    - ")), "run: davit approve"],
    );

    lab.davit(&["approve", &bd.name]).output();
    bd.ready();
}

#[test]
fn an_operators_routine_release_starts_and_its_downgrade_waits() {
    let lab = Lab::shared();
    let version = |version| lab.operator("shop", version);
    let first = lab.push_operator(&version("1.0.0"));
    let bd = lab.deploy_with(&first, on_risk());
    bd.ready();
    bd.pin(&lab.push_operator(&version("1.1.0").owning(&lab.widgets())));
    bd.ready();
    bd.pin(&first);
    let crd = format!("Lost from CRD {}: the whole CRD", lab.widgets().name());
    assert_eq!(risks(&bd), ["Downgrade from 1.1.0 to 1.0.0", &crd]);

    bd.pin(&lab.push_operator(&version("1.2.0").owning(&lab.widgets())));
    bd.ready();
    assert_mentions(&lab.davit(&["rollback", &bd.name]).output(), &["is Ready at version 1.1.0"]);
}

#[test]
fn a_workload_that_only_the_api_server_knows_to_be_immutable_is_a_risk() {
    let lab = Lab::shared();
    let set = |policy: &str| {
        let spec = json!({"replicas": 0, "podManagementPolicy": policy});
        deployment("db", "db:1").with(json!({"kind": "StatefulSet", "spec": spec}))
    };
    let bd = lab.install_with([&set("OrderedReady"), &job("migrate", "migrate:1")], on_risk());
    bd.change_to([&set("Parallel"), &job("migrate", "migrate:2")]);
    let expected = format!("StatefulSet {}/db must be deleted and created again", lab.namespace);
    assert_eq!(risks(&bd), [expected.as_str()]);
    assert_mentions(&lab.davit(&["diff", &bd.name]).stdout, &[&expected]);
}
