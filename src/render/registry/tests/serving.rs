//! Webhooks, APIServices and their certificates.

use super::*;

const VALIDATING: &str = "ValidatingWebhookConfiguration";
const CRD: &str = "CustomResourceDefinition";

fn with_webhook(more: &str) -> Bundle {
    let definition =
        format!("[{{type: ValidatingAdmissionWebhook, generateName: v.x.example, deploymentName: op, {more}}}]");
    bundle().set("/spec/webhookdefinitions", &definition)
}

pub fn everything() -> Bundle {
    let webhooks = "
        - {type: ValidatingAdmissionWebhook, generateName: v.x.example, deploymentName: op, targetPort: 9443, webhookPath: /v,
           rules: [{apiGroups: [x.example], resources: [widgets]}], failurePolicy: Ignore, reinvocationPolicy: Never}
        - {type: MutatingAdmissionWebhook, generateName: m.x.example-, deploymentName: op, targetPort: hook, reinvocationPolicy: IfNeeded}
        - {type: ConversionWebhook, deploymentName: op, containerPort: 443, targetPort: 9443, webhookPath: convert,
           conversionCRDs: [widgets.x.example], admissionReviewVersions: [v1beta1]}";
    let api = |kind| {
        format!(
            "{{name: {kind}s, kind: {kind}, group: m.example, version: v1, deploymentName: op, containerPort: 8443}}"
        )
    };
    let apis = format!("owned: [{}, {}]", api("a"), api("b"));
    bundle().widgets("").set("/spec/webhookdefinitions", webhooks).set("/spec/apiservicedefinitions", &apis)
}

#[test]
fn one_service_and_one_certificate_serve_all_that_a_deployment_offers() {
    let found = everything().render();
    assert_eq!(found.warnings, [""; 0]);
    let spec = "{selector: {app: op}, ports: [{name: '443', port: 443, protocol: TCP, targetPort: 9443},
        {name: '444', port: 444, protocol: TCP, targetPort: hook}, {name: '8443', port: 8443, protocol: TCP, targetPort: 8443}]}";
    assert_eq!(found.body("Service", "op-service")["spec"], yaml(spec));
    let secret =
        "{apiVersion: v1, kind: Secret, metadata: {name: op-service-cert, namespace: shop}, type: kubernetes.io/tls}";
    assert_eq!(*found.body("Secret", "op-service-cert"), yaml(secret));
    let [certificate] = &found.operator.as_ref().unwrap().certificates[..] else { panic!("not one certificate") };
    assert_eq!((&certificate.secret, &*certificate.service), (&found.of_kind("Secret")[0].key, "op-service"));
    let trusting =
        ["MutatingWebhookConfiguration", VALIDATING, CRD, "APIService"].map(|kind| found.of_kind(kind)[0].key.clone());
    assert_eq!(certificate.trusted_by, trusting);
}

#[test]
fn callers_point_at_that_service() {
    let found = everything().watch(&["a"]).render();
    let webhook = "{name: v.x.example, admissionReviewVersions: [v1], sideEffects: None, failurePolicy: Ignore,
        clientConfig: {service: {name: op-service, namespace: shop, port: 443, path: /v}},
        rules: [{apiGroups: [x.example], resources: [widgets]}],
        namespaceSelector: {matchExpressions: [{key: kubernetes.io/metadata.name, operator: In, values: [a]}]}}";
    assert_eq!(found.body(VALIDATING, "v.x.example")["webhooks"], json!([yaml(webhook)]));
    assert!(everything().render().body(VALIDATING, "v.x.example")["webhooks"][0]["namespaceSelector"].is_null());
    let mutating = &found.body("MutatingWebhookConfiguration", "m.x.example")["webhooks"][0];
    assert!(mutating["reinvocationPolicy"] == "IfNeeded" && mutating["clientConfig"]["service"]["port"] == 444);
    let conversion = "{strategy: Webhook, webhook: {conversionReviewVersions: [v1beta1],
        clientConfig: {service: {name: op-service, namespace: shop, port: 443, path: /convert}}}}";
    let crd = found.body(CRD, "widgets.x.example");
    assert_eq!((&crd["spec"]["conversion"], &crd["metadata"]["annotations"]), (&yaml(conversion), &Value::Null));
    let api = "{group: m.example, version: v1, groupPriorityMinimum: 2000, versionPriority: 15,
        service: {name: op-service, namespace: shop, port: 8443}}";
    assert_eq!(found.body("APIService", "v1.m.example")["spec"], yaml(api));
    assert_eq!(found.body("ClusterRole", "bs-v1-edit")["rules"][0]["apiGroups"], json!(["m.example"]));
}

#[test]
fn a_server_may_read_its_certificate_and_check_its_callers() {
    let found = with_webhook("").render();
    assert_eq!(found.body("Role", "op-service-cert")["rules"][0]["resourceNames"], json!(["op-service-cert"]));
    let delegator = found.body("ClusterRoleBinding", "op-service.shop-system:auth-delegator");
    assert!(delegator["roleRef"]["name"] == "system:auth-delegator" && delegator["subjects"][0]["name"] == "op");
    assert_eq!(found.body("RoleBinding", "op-service.shop-auth-reader")["metadata"]["namespace"], "kube-system");
}

#[test]
fn the_certificate_displaces_the_bundles_own_mount() {
    let mounts = "[{name: cert, mountPath: /tmp/k8s-webhook-server/serving-certs/}, {name: data, mountPath: /data}]";
    let found = with_webhook("")
        .set(&format!("{POD}/containers/0/volumeMounts"), mounts)
        .set(&format!("{POD}/volumes"), "[{name: cert}, {name: data}, {name: webhook-cert, emptyDir: {}}]")
        .render();
    let pod = &found.template()["spec"];
    let mounts =
        "[{name: data, mountPath: /data}, {name: apiservice-cert, mountPath: /apiserver.local.config/certificates},
        {name: webhook-cert, mountPath: /tmp/k8s-webhook-server/serving-certs}]";
    assert_eq!(pod["containers"][0]["volumeMounts"], yaml(mounts));
    let volumes = "[{name: data},
        {name: webhook-cert, secret: {secretName: op-service-cert, items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]}},
        {name: apiservice-cert, secret: {secretName: op-service-cert, items: [{key: tls.crt, path: apiserver.crt}, {key: tls.key, path: apiserver.key}]}}]";
    assert_eq!(pod["volumes"], yaml(volumes));
}

#[test]
fn a_shipped_service_is_merged_and_a_shipped_secret_replaced() {
    let found = with_webhook("targetPort: 9443")
        .ship("v1", "Service", "op-service", "spec: {selector: {a: b}, ports: [{port: 80}, {name: https, port: 443}]}")
        .ship("v1", "Secret", "op-service-cert", "stringData: {tls.key: old}")
        .render();
    let spec = "{selector: {app: op}, ports: [{name: '80', port: 80}, {name: https, port: 443, targetPort: 9443}]}";
    assert_eq!(found.body("Service", "op-service")["spec"], yaml(spec));
    assert!(found.body("Secret", "op-service-cert")["data"].is_null());
    found.assert_warns("Secret op-service-cert replaces the one at manifests/2.yaml:1");
}

#[test]
fn names_are_made_to_fit() {
    let name = format!("a.{}", "b".repeat(60));
    let definition = format!("{{type: ValidatingAdmissionWebhook, generateName: short, deploymentName: {name}}}");
    let found = bundle()
        .set("/spec/install/spec/deployments/0/name", &name)
        .set("/spec/webhookdefinitions", &format!("[{definition}, {definition}]"))
        .render();
    assert_eq!(found.of_kind("Service")[0].key.name, format!("a-{}-service", "b".repeat(53)));
    assert_eq!(found.body(VALIDATING, "short-2")["webhooks"][0]["name"], "short-2.operator.davit.dev");
}

#[test]
fn a_definition_that_cannot_work_is_refused() {
    with_webhook("containerPort: 70000").assert_refused("v.x.example: its containerPort must be");
    with_webhook("").set("/spec/webhookdefinitions/0/deploymentName", "x").assert_refused("\"x\" names none of the");
    with_webhook("").set("/spec/webhookdefinitions/0/type", "x").assert_refused("\"x\" is no type of webhook");
    everything()
        .set("/spec/webhookdefinitions/2/conversionCRDs", "[x]")
        .assert_refused("\"x\", which is not in the bundle");
}

#[test]
fn rules_that_could_lock_davit_out_are_refused() {
    let rule = |group: &str, resource: &str| format!("rules: [{{apiGroups: ['{group}'], resources: ['{resource}']}}]");
    for (group, resource) in [
        ("*", "pods"),
        ("core.rukpak.io", "bundledeployments/status"),
        ("admissionregistration.k8s.io", "*/*"),
        ("admissionregistration.k8s.io", "MutatingWebhookConfiguration"),
        ("operators.coreos.com", "operatorconditions"),
        ("coordination.k8s.io", "leases"),
    ] {
        with_webhook(&rule(group, resource)).assert_refused("could lock davit out");
    }
    let shipped = format!("webhooks: [{{{}}}]", rule("*", "*"));
    bundle().ship("admissionregistration.k8s.io/v1", VALIDATING, "a", &shipped).assert_refused("could lock davit out");
    everything().set("/spec/apiservicedefinitions/owned/0/group", "apps").assert_refused("could lock davit out");
    let exempts = |resource| {
        with_webhook(&rule("", resource)).render().body(VALIDATING, "v.x.example")["webhooks"][0]["matchConditions"]
            .is_array()
    };
    assert_eq!(["secrets", "*", "pods"].map(exempts), [true, true, false]);
}

#[test]
fn a_conversion_that_the_csv_does_not_declare_is_neither_switched_off_nor_claimed() {
    let conversion = |found: &Rendered| found.body(CRD, "widgets.x.example")["spec"]["conversion"].clone();
    assert_eq!(conversion(&bundle().widgets("conversion: {strategy: None}").render()), Value::Null);
    let webhook = |namespace| {
        format!("{{strategy: Webhook, webhook: {{clientConfig: {{service: {{name: s, namespace: {namespace}}}}}}}}}")
    };
    let shipped = bundle().widgets(&format!("conversion: {}", webhook("system")));
    assert_eq!(conversion(&shipped.render()), yaml(&webhook("system")));
    shipped.render().assert_warns("its conversion webhook is not in the bundle");
    assert_eq!(conversion(&shipped.ship("v1", "Service", "s", "").render()), yaml(&webhook("shop")));
}
