//! Metrics, logs and probes.

use crate::lab::*;

#[test]
fn metrics_follow_a_bundle_deployment_and_go_with_it() {
    let lab = Lab::private();
    let metric = |name: &str| lab.controller().metric(name);
    let bd = lab.install([&settings("1")]);
    let ready = format!("davit_bundledeployment_condition{{name=\"{}\",type=\"Ready\"}}", bd.name);
    eventually_eq(|| metric(&ready), 1.0);
    lab.assert_repaired(&settings("1"));
    eventually_eq(|| metric("davit_repairs_total"), 1.0);
    assert_eq!(metric("davit_pulls_total{result=\"success\"}"), 1.0);
    assert!(metric("davit_pull_duration_seconds_sum") > 0.0 && metric("davit_pass_duration_seconds_count") > 1.0);

    bd.preview([&settings("2")]);
    let hold = format!("davit_bundledeployment_hold{{name=\"{}\",reason=\"ApprovalRequired\"}}", bd.name);
    eventually_eq(|| metric(&hold), 1.0);
    assert_mentions(&lab.controller().metrics(), &[&format!("{ready} 0\n"), "davit_leader 1\n", "davit_queue_depth "]);

    bd.pin(&format!("{}/{}:absent", lab.registry.host, lab.namespace));
    eventually("the failure is counted", || metric("davit_pulls_total{result=\"error\"}") > 0.0);
    bd.uninstall();
    eventually("its series are gone", || !lab.controller().metrics().contains(&bd.name));
}

#[test]
fn every_line_of_a_json_log_is_an_object() {
    let lab = Lab::private_with(&["--log-format=json"]);
    let bd = lab.install([&marker("settings")]);
    bd.event("Installed");
    let lines: Vec<Value> = lab.controller_log().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert!(lines.iter().all(|line| ["timestamp", "level", "message"].iter().all(|field| line[field].is_string())));
    assert!(lines.iter().any(|line| line["name"] == *bd.name && line["reason"] == "Installed"));
}

#[test]
fn readiness_follows_the_watches_and_liveness_does_not() {
    let lab = Lab::private_with(&["--watch-timeout=1s"]);
    let role = object("rbac.authorization.k8s.io/v1", "ClusterRole", "lab-controller");
    let all_rights = lab.field(&role, "/rules");
    lab.patch(&role, json!({"rules": [{"apiGroups": ["*"], "resources": ["*"], "verbs": ["get"]}]}));
    eventually("it is not ready", || !lab.controller().probe("/readyz"));
    assert!(lab.controller().probe("/healthz"));
    lab.patch(&role, json!({"rules": all_rights}));
    eventually("it is ready", || lab.controller().probe("/readyz"));
}
