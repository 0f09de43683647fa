//! registry+v1 bundles: what is installed, and what holds an operator's upgrade.

use crate::lab::*;

const POD: &str = "/spec/template";

#[track_caller]
fn may(lab: &Lab, operator: &Operator, question: &[&str]) -> bool {
    let user = format!("--as=system:serviceaccount:{}:{}", lab.namespace, operator.package);
    lab.kubectl(&[&["auth", "can-i", &user], question].concat()).succeeded
}

fn upgradeable(status: &str, message: &str) -> Value {
    json!([{"type": "Upgradeable", "status": status, "reason": "Test", "message": message}])
}

#[test]
fn an_operator_is_detected_and_gets_its_account_rights_and_settings() {
    let lab = Lab::shared();
    let operator = lab.operator("op", "1.2.3").owning(&lab.widgets());
    let config = json!({"deploymentConfig": {"env": [{"name": "MODE", "value": "test"}]}, "colour": "red"});
    let bd = lab.deploy_with(&lab.push_operator(&operator), json!({"config": config}));
    bd.ready();
    assert_eq!(bd.status()["installed"]["version"], "1.2.3");
    assert_mentions(&bd.status()["warnings"].to_string(), &["colour"]);
    let pod = lab.field(&operator.deployment(), POD);
    assert_eq!(pod["metadata"]["annotations"]["olm.targetNamespaces"], "");
    assert_mentions(&pod["spec"]["containers"][0]["env"].to_string(), &["MODE", "OPERATOR_CONDITION_NAME"]);
    eventually("it may read pods everywhere", || may(&lab, &operator, &["get", "pods", "-n=default"]));
    assert!(may(&lab, &operator, &["update", &format!("operatorconditions/{}", operator.csv.name())]));
    let view = object("rbac.authorization.k8s.io/v1", "ClusterRole", "view");
    eventually("viewers may read its API", || lab.field(&view, "/rules").to_string().contains(&lab.group()));
}

#[test]
fn narrowing_the_watched_namespaces_takes_the_wider_rights_away() {
    let lab = Lab::shared();
    let (operator, watched) = (lab.operator("op", "1.0.0"), lab.unique("watched"));
    let bd = lab.install_operator(&operator);
    bd.edit(json!({"config": {"watchNamespaces": [watched]}}));
    assert_mentions(&bd.held("RequirementsNotMet"), &[&watched]);
    lab.apply(&namespace(&watched));
    bd.ready();
    assert_eq!(lab.field(&operator.deployment(), POD)["metadata"]["annotations"]["olm.targetNamespaces"], *watched);
    eventually("it has lost the other namespaces", || !may(&lab, &operator, &["get", "pods", "-n=default"]));
    assert!(may(&lab, &operator, &["get", "pods", "-n", &watched]));

    let only_all = operator.spec(json!({"installModes": [{"type": "AllNamespaces", "supported": true}]}));
    bd.pin(&lab.push_operator(&only_all));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["AllNamespaces"]);
}

/// An override was once ignored, and the upgrade went ahead.
#[test]
fn the_operator_or_an_override_holds_an_upgrade_and_strict_repair_leaves_both() {
    let lab = Lab::shared();
    let (old, new) = (lab.operator("op", "1.0.0"), lab.operator("op", "1.1.0"));
    let bd = lab.deploy_with(&lab.push_operator(&old), json!({"drift": {"mode": "Strict"}}));
    bd.ready();
    let mut busy = upgradeable("False", "backup is running");
    busy[0]["lastTransitionTime"] = "2026-01-01T00:00:00Z".into();
    lab.patch(&old.condition(), json!({"spec": {"conditions": busy}}));
    bd.pin(&lab.push_operator(&new));
    assert_mentions(&bd.held("NotUpgradeable"), &["backup is running"]);

    lab.patch(&old.condition(), json!({"spec": {"overrides": upgradeable("False", "frozen"), "deployments": ["x"]}}));
    eventually_eq(|| lab.field(&old.condition(), "/spec/deployments"), json!([old.package]));
    eventually("the override is named", || bd.held("NotUpgradeable").contains("frozen"));
    assert_eq!(lab.field(&old.condition(), "/spec/conditions"), busy);
    assert!(!lab.exists(&new.condition()));

    lab.patch(&old.condition(), json!({"spec": {"overrides": upgradeable("True", "go")}}));
    bd.ready();
    assert!(lab.exists(&new.condition()) && !lab.exists(&old.condition()));
}

#[test]
fn a_downgrade_warns_and_another_package_is_held() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&lab.operator("op", "2.0.0"));
    bd.pin(&lab.push_operator(&lab.operator("op", "1.0.0")));
    bd.ready();
    assert_mentions(&bd.status()["warnings"].to_string(), &["downgrade"]);
    bd.pin(&lab.push_operator(&lab.operator("other", "3.0.0")));
    assert_mentions(&bd.held("PackageChanged"), &[&lab.unique("op"), &lab.unique("other")]);
    bd.waive("PackageChanged");
    bd.ready();
}

#[test]
fn an_author_can_demand_approval_from_some_versions() {
    let lab = Lab::shared();
    let demanding = |version| {
        let mut operator = lab.operator("op", version).spec(json!({"manualStepsUrl": "https://example.com/steps"}));
        operator.csv = operator.csv.annotated("davit.dev/manual-steps-from", "<2.0.0");
        lab.push_operator(&operator)
    };
    let bd = lab.deploy(&demanding("1.0.0"));
    bd.ready();
    bd.pin(&demanding("2.0.0"));
    assert_eq!(bd.pending("ApprovalRequired")["manualStepsURL"], "https://example.com/steps");
    bd.approve();
    bd.ready();
    bd.pin(&demanding("2.1.0"));
    bd.ready();
}

#[test]
fn declared_requirements_hold_until_met_and_then_protect_their_provider() {
    let lab = Lab::shared();
    let provider = |version| lab.operator("provider", version).owning(&lab.widgets());
    let package =
        json!({"type": "olm.package", "value": {"packageName": lab.unique("provider"), "version": ">=1.0.0 <2.0.0"}});
    let consumer = lab.operator("consumer", "1.0.0").requiring(&lab.widgets());
    let consumer = consumer.file("metadata/dependencies.yaml", &json!({"dependencies": [package]}));
    let native = json!([{"group": "absent.example.com", "version": "v1", "kind": "Gadget"}]);
    let user = lab
        .deploy(&lab.push_operator(&consumer.clone().spec(json!({"minKubeVersion": "9.0.0", "nativeAPIs": native}))));
    assert_mentions(&user.held("RequirementsNotMet"), &["9.0.0", "Gadget", "Widget", &lab.unique("provider")]);

    user.pin(&lab.push_operator(&consumer.spec(json!({"minKubeVersion": "1.20.0"}))));
    let giver = lab.install_operator(&provider("1.0.0"));
    user.ready();
    giver.pin(&lab.push_operator(&provider("2.0.0")));
    assert_mentions(&giver.held("RequiredByOthers"), &[&user.name, "<2.0.0"]);
    giver.pin(&lab.push_operator(&provider("1.5.0")));
    giver.ready();
    lab.delete(&giver.manifest);
    assert_mentions(&giver.wait("Held", true, "RequiredByOthers"), &[&user.name, "Widget"]);
    user.uninstall();
    lab.wait_gone(&giver.manifest);
}

/// The next install once waited for ever on the plan of the operator that had been removed.
#[test]
fn removing_one_operator_of_a_namespace_strands_no_other() {
    let lab = Lab::shared();
    let [first, second, third] = ["first", "second", "third"].map(|name| lab.operator(name, "1.0.0"));
    let stays = lab.install_operator(&first);
    lab.install_operator(&second).uninstall();
    lab.install_operator(&third);
    assert!(stays.is("Ready") && !lab.exists(&second.deployment()));
    eventually("the newcomer has its rights", || may(&lab, &third, &["get", "pods"]));
}

/// An approved upgrade once failed on a ClusterRole, took the old rights away, and was never tried again.
#[test]
fn an_approved_upgrade_that_is_refused_keeps_the_old_rights_and_resumes() {
    let lab = Lab::shared();
    let (old, role) = (lab.operator("op", "1.0.0"), lab.cluster_role("extra"));
    let bd = lab.install_operator(&old);
    let uid = lab.uid(&account(&old.package));
    let policy = |kind| object("admissionregistration.k8s.io/v1", kind, role.name());
    let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["clusterroles"], "resourceNames": [role.name()], "operations": ["CREATE"]});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [{"expression": "false"}]});
    lab.apply(&policy("ValidatingAdmissionPolicy").with(json!({"spec": spec})));
    let spec = json!({"policyName": role.name(), "validationActions": ["Deny"]});
    let denial = lab.apply(&policy("ValidatingAdmissionPolicyBinding").with(json!({"spec": spec})));
    eventually("the policy is in force", || !lab.dry_run(&role).is_ok());
    bd.set_upgrade(json!({"approval": "Manual"}));
    bd.pin(&lab.push_operator(&lab.operator("op", "1.1.0").ship(&role)));
    bd.approve();
    eventually_eq(|| bd.hold_reasons(), ["Rejected"]);
    assert!(may(&lab, &old, &["get", "pods"]));
    lab.delete(&denial);
    bd.ready();
    assert!(may(&lab, &old, &["get", "pods"]));
    assert_eq!(lab.uid(&account(&old.package)), uid);
}

/// An upgrade that dropped a stored version once began, failed, and stayed failed after the manual steps.
#[test]
fn an_upgrade_that_drops_a_stored_version_waits_for_the_manual_steps() {
    let lab = Lab::shared();
    let (old_crd, new) = (lab.widgets_in(&["v1alpha1", "v1"]), lab.operator("op", "2.0.0").owning(&lab.widgets()));
    let bd = lab.install_operator(&lab.operator("op", "1.0.0").owning(&old_crd));
    let users = lab.apply(&lab.widget_in("v1alpha1", "users"));
    bd.pin(&lab.push_operator(&new));
    assert_mentions(&bd.held("UnsafeCRDChange"), &["v1alpha1"]);
    assert_eq!(lab.image(&new.deployment()), "operator:1.0.0");

    lab.patch(&old_crd, json!({"spec": {"versions": lab.widgets_in(&["v1", "v1alpha1"])["spec"]["versions"]}}));
    lab.patch(&users, json!({"metadata": {"labels": {"rewritten": "yes"}}}));
    lab.patch_as("kubectl", &old_crd, "/status", json!({"status": {"storedVersions": ["v1"]}}));
    bd.ready();
    assert_eq!(lab.image(&new.deployment()), "operator:2.0.0");
}

#[test]
fn an_optional_integration_is_skipped_until_its_crd_arrives() {
    let lab = Lab::shared();
    let monitor = object("monitoring.coreos.com/v1", "ServiceMonitor", "metrics")
        .with(json!({"spec": {"jobLabel": "app", "newer": 1}}));
    let bd = lab.install_operator(&lab.operator("op", "1.0.0").ship(&monitor));
    assert_mentions(&bd.status()["skipped"].to_string(), &["ServiceMonitor", "metrics"]);

    let spec = json!({"type": "object", "properties": {"jobLabel": {"type": "string"}}});
    let crd = lab.apply(&loose_crd(
        "monitoring.coreos.com",
        "v1",
        "ServiceMonitor",
        json!({"type": "object", "properties": {"spec": spec}}),
    ));
    eventually_eq(|| lab.field(&monitor, "/spec"), json!({"jobLabel": "app"}));
    eventually("the dropped field is reported", || bd.status()["warnings"].to_string().contains(".spec.newer"));
    assert_eq!(bd.status()["skipped"], Value::Null);
    lab.assert_repaired(&monitor);

    lab.delete(&crd);
    eventually("it is skipped again", || bd.status()["skipped"].is_array());
    bd.ready();
    bd.uninstall();
}

#[test]
fn what_a_live_cluster_service_version_owns_is_never_adopted() {
    let lab = Lab::shared();
    let csv = lab.apply(&lab.cluster_service_version("olms"));
    let labels =
        json!({"olm.owner": "olms", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": lab.namespace});
    let theirs = lab.apply(&marker("theirs").with(json!({"metadata": {"labels": labels}})));
    let bd = lab.deploy_with(&lab.push([&marker("theirs")]), json!({"adoption": "Unowned"}));
    assert_mentions(&bd.held("OwnershipConflict"), &["OLM", "olms"]);
    lab.delete(&csv);
    bd.ready();
    assert_eq!(lab.uid(&theirs), theirs["metadata"]["uid"]);
}

#[test]
fn the_example_installs() {
    let lab = Lab::shared();
    let reference = format!("{}/{}:example", lab.registry.host, lab.namespace);
    let pinned = Run::of(davit(&["push"]).arg(repository("examples/operator/bundle")).arg(reference)).output();
    let bd = lab.deploy(pinned.trim_end());
    bd.ready();
    bd.uninstall();
}
