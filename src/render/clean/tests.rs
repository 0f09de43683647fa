use super::*;
use crate::limits::Limits;
use crate::render::{render, tests::options};

const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const CRD: (&str, &str) = ("apiextensions.k8s.io/v1", "CustomResourceDefinition");
const DEPLOYMENT: (&str, &str) = ("apps/v1", "Deployment");

/// The fields after rendering, less the identity that this adds, and the warnings.
fn cleaned((api_version, kind): (&str, &str), mut fields: Value) -> (Value, Vec<String>) {
    fields["apiVersion"] = api_version.into();
    fields["kind"] = kind.into();
    fields["metadata"]["name"] = "a".into();
    let files = [("a.json", fields.to_string())].into_iter().collect();
    let mut rendered = render(&files, &options(), &Limits::default()).unwrap();
    let mut body = rendered.objects.remove(0).body;
    body["metadata"].as_object_mut().unwrap().retain(|key, _| key != "name" && key != "namespace");
    let is_added =
        |key: &str, value: &Value| key == "apiVersion" || key == "kind" || key == "metadata" && is_empty(value);
    body.as_object_mut().unwrap().retain(|key, value| !is_added(key, value));
    (body, rendered.warnings)
}

#[track_caller]
fn assert_cleans(kind: (&str, &str), fields: Value, expected: Value) {
    assert_eq!(cleaned(kind, fields), (expected, Vec::new()));
}

#[track_caller]
fn assert_untouched(kind: (&str, &str), fields: Value) {
    assert_cleans(kind, fields.clone(), fields);
}

fn with_container(mut container: Value) -> Value {
    container["name"] = "main".into();
    json!({"spec": {"template": {"spec": {"containers": [container]}}}})
}

fn with_env(variables: &[(&str, &str)]) -> Value {
    let env: Value = variables.iter().map(|(name, value)| json!({"name": name, "value": value})).collect();
    with_container(json!({"env": env}))
}

#[test]
fn status_and_server_set_metadata_go() {
    let metadata = json!({
        "creationTimestamp": null, "uid": "u", "resourceVersion": "9", "generation": 2, "managedFields": [{}],
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}", "davit.dev/created": "true"},
        "labels": {"a": "b"},
    });
    for kind in [CRD, ("x.example/v1", "Zone")] {
        let fields = json!({"metadata": metadata, "status": {"storedVersions": []}});
        assert_cleans(kind, fields, json!({"metadata": {"labels": {"a": "b"}}}));
    }
}

#[test]
fn templates_lose_their_leftovers_too() {
    let spec = json!({
        "template": {"metadata": {"annotations": {}, "creationTimestamp": null, "labels": {"a": "b"}}},
        "volumeClaimTemplates": [{"metadata": {"name": "v"}, "status": {"phase": "Pending"}}],
    });
    let left = json!({"template": {"metadata": {"labels": {"a": "b"}}}, "volumeClaimTemplates": [{"metadata": {"name": "v"}}]});
    assert_cleans(("apps/v1", "StatefulSet"), json!({"spec": spec}), json!({"spec": left}));
}

#[test]
fn owner_references_go_with_a_warning() {
    let (fields, warnings) = cleaned(DEPLOYMENT, json!({"metadata": {"ownerReferences": [{"uid": "u"}]}}));
    assert_eq!(fields, json!({}));
    assert!(warnings[0].contains("ownerReferences is left out"));
}

#[test]
fn string_data_is_encoded_over_data() {
    let secret = json!({"data": {"a": "b2xk", "b": "b2xk"}, "stringData": {"a": "new", "c": null}});
    assert_cleans(("v1", "Secret"), secret, json!({"data": {"a": "bmV3", "b": "b2xk", "c": ""}}));
    assert_cleans(("v1", "Secret"), json!({"data": null, "stringData": {"a": "new"}}), json!({"data": {"a": "bmV3"}}));
    assert_untouched(("x.example/v1", "Secret"), json!({"stringData": {"a": "new"}}));
}

#[test]
fn rules_go_beside_an_aggregation_rule() {
    let role = ("rbac.authorization.k8s.io/v1", "ClusterRole");
    let (rule, rules) = (json!({"clusterRoleSelectors": []}), json!([{"verbs": ["get"]}]));
    assert_cleans(role, json!({"aggregationRule": rule, "rules": []}), json!({"aggregationRule": rule}));
    let (fields, warnings) = cleaned(role, json!({"aggregationRule": rule, "rules": rules}));
    assert_eq!((fields, warnings.len()), (json!({"aggregationRule": rule}), 1));
    assert_cleans(role, json!({"aggregationRule": null, "rules": rules}), json!({"rules": rules}));
}

#[test]
fn a_placeholder_ca_bundle_goes_and_a_certificate_stays() {
    let pem = BASE64_STANDARD.encode("-----BEGIN CERTIFICATE-----\nAA==\n-----END CERTIFICATE-----\n");
    let holders = |config: Value| {
        [
            ((ADMISSION, "MutatingWebhookConfiguration"), json!({"webhooks": [{"clientConfig": config}]})),
            ((ADMISSION, "ValidatingWebhookConfiguration"), json!({"webhooks": [{"clientConfig": config}]})),
            (CRD, json!({"spec": {"conversion": {"webhook": {"clientConfig": config}}}})),
            (("apiregistration.k8s.io/v1", "APIService"), json!({"spec": config})),
        ]
    };
    for placeholder in ["", "Cg==", "${CA_BUNDLE}"] {
        for ((kind, fields), (_, left)) in holders(json!({"caBundle": placeholder})).into_iter().zip(holders(json!({})))
        {
            assert_cleans(kind, fields, left);
        }
    }
    holders(json!({"caBundle": pem})).into_iter().for_each(|(kind, fields)| assert_untouched(kind, fields));
}

#[test]
fn an_empty_cluster_ip_goes_and_a_headless_one_stays() {
    assert_cleans(("v1", "Service"), json!({"spec": {"clusterIP": "", "clusterIPs": [""]}}), json!({"spec": {}}));
    assert_untouched(("v1", "Service"), json!({"spec": {"clusterIP": "None", "clusterIPs": ["None"]}}));
}

#[test]
fn what_the_server_rewrites_or_defaults_is_left_to_it() {
    let resources = json!({"limits": {"cpu": "1000m", "memory": "1000M"}, "requests": {"cpu": 0.5}});
    assert_untouched(DEPLOYMENT, with_container(json!({"resources": resources, "ports": [{"containerPort": 80}]})));
}

#[test]
fn nulls_go_where_they_mean_absent() {
    let config = json!({"immutable": null, "data": {"a": null}});
    assert_cleans(("v1", "ConfigMap"), config.clone(), json!({"data": {"a": ""}}));
    assert_untouched(("x.example/v1", "Zone"), config);
    let schema = |property: Value| json!({"spec": {"properties": {"default": property}}});
    assert_cleans(CRD, schema(json!({"enum": [null], "title": null})), schema(json!({"enum": [null]})));
}

#[test]
fn of_duplicate_list_keys_the_last_wins_with_a_warning() {
    let (fields, warnings) = cleaned(DEPLOYMENT, with_env(&[("A", "1"), ("B", "2"), ("A", "3")]));
    assert_eq!(fields, with_env(&[("B", "2"), ("A", "3")]));
    let cause = "spec.template.spec.containers[0].env has name \"A\" more than once; the last is used";
    assert_eq!(warnings, [format!("a.json:1: Deployment a: {cause}")]);
}

#[test]
fn a_port_without_protocol_is_tcp() {
    let ports = [json!({"port": 53}), json!({"port": 53, "protocol": "UDP"}), json!({"port": 53, "protocol": "TCP"})];
    let (fields, warnings) = cleaned(("v1", "Service"), json!({"spec": {"ports": ports}}));
    assert_eq!((fields, warnings.len()), (json!({"spec": {"ports": ports[1..]}}), 1));
}

#[test]
fn a_variable_stays_ahead_of_those_that_refer_to_it() {
    let (fields, _) = cleaned(DEPLOYMENT, with_env(&[("A", "1"), ("E", "$$(A)"), ("B", "$(A)"), ("A", "2")]));
    assert_eq!(fields, with_env(&[("E", "$$(A)"), ("A", "2"), ("B", "$(A)")]));
    let (fields, warnings) = cleaned(DEPLOYMENT, with_env(&[("A", "1"), ("A", "$(A):2")]));
    assert_eq!(fields, with_env(&[("A", "$(A):2")]));
    assert!(warnings[1].contains("stays unexpanded"));
}

#[test]
fn fields_of_the_wrong_type_are_left_for_the_server_to_refuse() {
    for wrong in [json!(1), json!("text"), json!([1, 1, [], []]), json!({"a": true})] {
        assert_untouched(DEPLOYMENT, json!({"spec": {"template": wrong}}));
        assert_untouched(DEPLOYMENT, with_container(json!({"env": wrong, "ports": wrong})));
        assert_untouched(("v1", "Service"), json!({"spec": wrong}));
        assert_untouched((ADMISSION, "MutatingWebhookConfiguration"), json!({"webhooks": wrong}));
        assert_untouched(CRD, json!({"spec": {"scope": "Cluster", "names": wrong}}));
    }
}
