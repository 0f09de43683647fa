//! The certificates of an operator's webhooks and APIServices.

use std::collections::BTreeSet;
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::lab::*;

fn with_webhooks(lab: &Lab, version: &str) -> Operator {
    let crd = lab.widgets_in(&["v1", "v1alpha1"]);
    let operator = lab.operator("op", version).owning(&crd);
    let rules =
        json!([{"apiGroups": [lab.group()], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["DELETE"]}]);
    let common = json!({"deploymentName": operator.package, "admissionReviewVersions": ["v1"], "sideEffects": "None"});
    operator.spec(json!({"webhookdefinitions": [
        common.with(json!({"type": "ValidatingAdmissionWebhook", "generateName": format!("v.{}", lab.group()), "rules": rules})),
        common.with(json!({"type": "MutatingAdmissionWebhook", "generateName": format!("m.{}", lab.group()), "rules": rules})),
        common.with(json!({"type": "ConversionWebhook", "generateName": format!("c.{}", lab.group()), "conversionCRDs": [crd.name()]})),
    ]}))
}

fn tls_secret(lab: &Lab) -> Value {
    object("v1", "Secret", &lab.unique("op-service-cert"))
}

fn authorities(lab: &Lab) -> [Value; 3] {
    let admission = |kind, prefix| {
        let configuration = object("admissionregistration.k8s.io/v1", kind, &format!("{prefix}.{}", lab.group()));
        lab.field(&configuration, "/webhooks/0/clientConfig/caBundle")
    };
    let conversion = lab.field(&lab.widgets(), "/spec/conversion/webhook/clientConfig/caBundle");
    [admission("ValidatingWebhookConfiguration", "v"), admission("MutatingWebhookConfiguration", "m"), conversion]
}

fn verifies(lab: &Lab, certificate: &Value, bundle: &Value) -> bool {
    let scratch = Scratch::new();
    let file = |name, encoded: &Value| scratch.write(name, BASE64_STANDARD.decode(encoded.as_str().unwrap()).unwrap());
    let host = format!("{}.{}.svc", lab.unique("op-service"), lab.namespace);
    let mut openssl = Command::new("openssl");
    openssl.args(["verify", "-no_check_time", "-purpose", "sslserver", "-verify_hostname", &host, "-CAfile"]);
    Run::of(openssl.args([file("ca.pem", bundle), file("server.pem", certificate)])).succeeded
}

#[test]
fn every_caller_trusts_the_certificate_and_an_upgrade_keeps_it() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&with_webhooks(&lab, "1.0.0"));
    let data = lab.field(&tls_secret(&lab), "/data");
    assert!(authorities(&lab).iter().all(|bundle| verifies(&lab, &data["tls.crt"], bundle)));

    assert_eq!(bd.status()["warnings"], Value::Null);

    lab.assert_repaired(&tls_secret(&lab));
    bd.pin(&lab.push_operator(&with_webhooks(&lab, "1.1.0")));
    bd.ready();
    assert_eq!(lab.field(&tls_secret(&lab), "/data"), data);

    let key = String::from_utf8(BASE64_STANDARD.decode(data["tls.key"].as_str().unwrap()).unwrap()).unwrap();
    let shown = format!("{}{}{:?}", lab.controller_log(), bd.status(), bd.events());
    assert!(!shown.contains(key.lines().nth(1).unwrap()) && !shown.contains(data["tls.key"].as_str().unwrap()));
}

#[test]
fn a_rotation_never_leaves_a_served_certificate_untrusted() {
    let lab = Lab::private_with(&["--certificate-lifetime=12s"]);
    let operator = with_webhooks(&lab, "1.0.0");
    let bd = lab.deploy_with(&lab.push_operator(&operator), json!({"drift": {"mode": "Report"}}));
    bd.ready();
    let (mut certificates, mut restarts) = (BTreeSet::new(), BTreeSet::new());
    eventually("the certificate has been replaced and the pods restarted", || {
        let certificate = lab.field(&tls_secret(&lab), "/data/tls.crt");
        let bundles = authorities(&lab);
        // Only a pair that was there at the same moment says anything.
        if lab.field(&tls_secret(&lab), "/data/tls.crt") == certificate {
            assert!(bundles.iter().all(|bundle| verifies(&lab, &certificate, bundle)));
        }
        certificates.insert(certificate.to_string());
        restarts.insert(lab.field(&operator.deployment(), "/spec/template/metadata/annotations").to_string());
        certificates.len() > 1 && restarts.len() > 1
    });
    bd.event("CertificateRotated");
    bd.uninstall();
}

#[test]
fn a_restart_keeps_the_certificate_and_a_lost_one_stays_trusted() {
    let lab = Lab::private();
    let bd = lab.install_operator(&with_webhooks(&lab, "1.0.0"));
    let first = lab.field(&tls_secret(&lab), "/data/tls.crt");
    lab.start_controller(&[]);
    lab.assert_repaired(&account(&lab.unique("op")));
    assert_eq!(lab.field(&tls_secret(&lab), "/data/tls.crt"), first);

    lab.kill_controller();
    lab.delete(&tls_secret(&lab));
    lab.start_controller(&[]);
    lab.wait_for(&tls_secret(&lab));
    let second = lab.field(&tls_secret(&lab), "/data/tls.crt");
    eventually("the new one is trusted", || authorities(&lab).iter().all(|bundle| verifies(&lab, &second, bundle)));
    assert!(second != first && authorities(&lab).iter().all(|bundle| verifies(&lab, &first, bundle)));
    bd.uninstall();
}

#[test]
fn conversion_is_not_switched_off_in_passing() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&with_webhooks(&lab, "1.0.0"));
    lab.apply(&lab.widget("users"));
    bd.pin(&lab.push_operator(&lab.operator("op", "2.0.0").owning(&lab.widgets_in(&["v1", "v1alpha1"]))));
    assert_mentions(&bd.held("UnsafeCRDChange"), &["conversion"]);
    assert_eq!(lab.field(&lab.widgets(), "/spec/conversion/strategy"), "Webhook");
    bd.uninstall();
    lab.delete(&lab.widget("users"));
}

#[test]
fn an_owned_api_service_is_registered_with_the_ca() {
    let lab = Lab::private();
    let operator = lab.operator("op", "1.0.0");
    let owned = json!({"group": lab.group(), "version": "v1", "kind": "Gauge", "name": "gauges", "deploymentName": operator.package});
    let bd = lab.deploy(&lab.push_operator(&operator.spec(json!({"apiservicedefinitions": {"owned": [owned]}}))));
    bd.installed();
    let service = object("apiregistration.k8s.io/v1", "APIService", &format!("v1.{}", lab.group()));
    assert!(verifies(&lab, &lab.field(&tls_secret(&lab), "/data/tls.crt"), &lab.field(&service, "/spec/caBundle")));
    bd.uninstall();
    assert!(!lab.exists(&service));
}

#[test]
fn conversion_that_an_uninstall_left_behind_is_not_switched_off_either() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&with_webhooks(&lab, "1.0.0"));
    lab.apply(&lab.widget("users"));
    bd.edit(json!({"deletionPolicy": "Orphan"}));
    bd.uninstall();
    let plain = lab.operator("op", "2.0.0").owning(&lab.widgets_in(&["v1", "v1alpha1"]));
    let successor = lab.deploy(&lab.push_operator(&plain));
    assert_mentions(&successor.held("UnsafeCRDChange"), &["conversion"]);
    successor.uninstall();
    lab.install_operator(&with_webhooks(&lab, "1.0.0")).uninstall();
    lab.delete(&lab.widget("users"));
}

#[test]
fn a_rollback_points_conversion_at_the_service_that_remains() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&with_webhooks(&lab, "1.0.0"));
    let mut renamed = with_webhooks(&lab, "2.0.0").broken();
    renamed.csv["spec"]["install"]["spec"]["deployments"][0]["name"] = "renamed".into();
    for webhook in renamed.csv["spec"]["webhookdefinitions"].as_array_mut().unwrap() {
        webhook["deploymentName"] = "renamed".into();
    }
    bd.pin(&lab.push_operator(&renamed));
    let service = || lab.field(&lab.widgets(), "/spec/conversion/webhook/clientConfig/service/name");
    eventually_eq(service, "renamed-service");
    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    eventually_eq(service, json!(lab.unique("op-service")));
}
