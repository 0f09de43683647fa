//! Users' own rules decide what is healthy.

use crate::lab::*;

fn rule(kind: &str, healthy: &str) -> Value {
    json!({"target": {"kind": kind}, "healthy": healthy})
}

fn warnings(bd: &BundleDeployment) -> String {
    bd.status()["warnings"].to_string()
}

/// A CRD whose resources may have any status.
fn reporting_widgets(lab: &Lab) -> Value {
    loose_crd(&lab.group(), "v1", "Widget", json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true}))
}

#[test]
fn a_rule_decides_when_a_resource_is_ready_and_when_it_has_failed() {
    let lab = Lab::shared();
    let staged = rule("Widget", "status.stage == 'Serving'").with(json!({"failed": "status.stage == 'Broken'"}));
    let (widget, rules) = (lab.widget("main"), json!([staged, rule("Widget", "true")]));
    let bd = lab.deploy_with(&lab.push([&reporting_widgets(&lab), &widget]), json!({"health": rules}));
    bd.wait_for_message("Healthy", "stage is not set");
    assert_mentions(
        &lab.davit(&["status", &bd.name, "-o", "json"]).output(),
        &["\"health\": \"spec.health[0].healthy"],
    );

    let not_ready = json!([{"type": "Ready", "status": "False"}]);
    lab.patch(&widget, json!({"status": {"stage": "Serving", "conditions": not_ready}}));
    bd.ready();
    assert_mentions(&lab.davit(&["status", &bd.name]).output(), &["healthy"]);
    lab.falls_silent();

    lab.patch(&widget, json!({"status": {"stage": "Broken"}}));
    bd.wait_for_message("Healthy", "spec.health[0].failed");
    assert!(bd.is("Stalled"));
}

#[test]
fn a_verdict_on_an_earlier_state_prunes_nothing() {
    let lab = Lab::shared();
    let rules = json!([rule("ConfigMap", "data.version == '1'").with(json!({"target": {"name": "settings"}}))]);
    let bd = lab.install_with([&settings("1"), &marker("old")], json!({"health": rules}));
    bd.change_to([&settings("2")]);
    bd.wait_for_message("Healthy", "is false");
    lab.falls_silent();
    assert!(lab.exists(&marker("old")));

    let revision = bd.status()["current"]["revision"].clone();
    bd.edit(json!({"health": [rule("ConfigMap", "data.version == '2'")]}));
    bd.ready();
    assert_eq!((lab.exists(&marker("old")), &bd.status()["current"]["revision"]), (false, &revision));
}

#[test]
fn a_bad_rule_holds_a_revision_and_is_named_if_it_comes_later() {
    let lab = Lab::shared();
    let bad = json!({"health": [rule("ConfigMap", "data.version = '1'")]});
    let bd = lab.deploy_with(&lab.push([&settings("1")]), bad.clone());
    assert_mentions(&bd.held("Rejected"), &["spec.health[0].healthy", "column"]);
    assert!(!lab.exists(&settings("")));

    bd.edit(json!({"health": [rule("Configmap", "false")]}));
    bd.ready();
    assert_mentions(&warnings(&bd), &["spec.health[0] matches no object"]);

    bd.edit(bad);
    bd.wait_for_message("Healthy", "spec.health[0].healthy is not a usable rule");
    assert_mentions(&warnings(&bd), &["not a usable rule"]);
    lab.assert_repaired(&settings("1"));
}

#[test]
fn a_config_map_gives_rules_to_the_whole_cluster_and_a_restart_writes_nothing() {
    let lab = Lab::private();
    let plain = lab.install([&marker("plain")]);
    let own = lab.install_with([&marker("own")], json!({"health": [rule("ConfigMap", "has(data.name)")]}));
    let rules = |text: &str| {
        let labelled = json!({"metadata": {"labels": {"davit.dev/health-rules": "true"}}});
        config("rules", json!({"all.yaml": text})).with(labelled).in_namespace(&lab.system_namespace)
    };
    lab.apply(&rules("- target: {kind: ConfigMap}\n  healthy: has(data.blessed)"));
    plain.wait_for_message("Healthy", "ConfigMap rules: all.yaml[0].healthy");
    assert_mentions(&lab.davit(&["status", &plain.name, "-o", "json"]).output(), &["\"health\": \"ConfigMap rules"]);
    assert!(own.is("Ready"));
    lab.patch(&marker("plain"), json!({"data": {"blessed": "yes"}}));
    plain.ready();

    lab.falls_silent();
    let versions = || [&plain, &own].map(|bd| lab.field(&bd.manifest, "/metadata/resourceVersion"));
    let before = versions();
    lab.start_controller(&[]);
    lab.falls_silent();
    assert_eq!(versions(), before);

    lab.apply(&rules("- {targets: {kind: Secret}, healthy: 'false'}"));
    eventually("the entry is named", || warnings(&plain).contains("targets"));
    assert!(plain.is("Ready"));
    lab.delete(&rules(""));
    eventually_eq(|| warnings(&plain), "null");
}

#[test]
fn without_a_rule_a_degraded_resource_is_not_ready_and_the_old_objects_stay() {
    let lab = Lab::shared();
    let (crd, widget) = (reporting_widgets(&lab), lab.widget("main"));
    let bd = lab.install([&crd, &widget, &marker("old")]);
    lab.patch(&widget, json!({"status": {"phase": "Degraded"}}));
    bd.wait_for_message("Healthy", "Degraded");
    bd.change_to([&crd, &lab.sized_widget("main", 2)]);
    bd.installed();
    lab.falls_silent();
    assert!(lab.exists(&marker("old")));
    lab.patch(&widget, json!({"status": {"phase": "Healthy"}}));
    lab.wait_gone(&marker("old"));
}
