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
    let mut body = rendered.objects.remove(0).unpacked().body;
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

fn rendered(objects: &[Value]) -> Result<Vec<Value>, Error> {
    let files = [("a.json", objects.iter().map(Value::to_string).collect::<String>())].into_iter().collect();
    Ok(render(&files, &options(), &Limits::default())?
        .objects
        .into_iter()
        .map(|object| object.unpacked().body)
        .collect())
}

#[test]
fn a_custom_resource_keeps_only_the_nulls_that_its_schema_allows() {
    let open = json!({"x-kubernetes-preserve-unknown-fields": true, "properties": {"known": {"type": "string"}}});
    let properties = json!({
        "tags": {"type": "array"},
        "limit": {"type": "integer", "nullable": true},
        "sizes": {"additionalProperties": {"type": "integer"}},
        "rules": {"items": {"properties": {"a": {"type": "string"}}}},
        "values": open,
        "more": open,
    });
    let schema = json!({"openAPIV3Schema": {"properties": {"spec": {"properties": properties}}}});
    let versions = json!([{"name": "v0"}, {"name": "v1", "schema": schema}]);
    let definition = json!({"group": "x.example", "names": {"kind": "Zone"}, "versions": versions});
    let crd = json!({"apiVersion": CRD.0, "kind": CRD.1, "metadata": {"name": "zones.x.example"}, "spec": definition});
    let spec = json!({
        "tags": null, "limit": null, "unknown": null, "sizes": {"a": null, "b": 1}, "rules": [{"a": null}],
        "values": {"known": null, "free": null, "deep": {"er": null}}, "more": null,
    });
    let zone = json!({"apiVersion": "x.example/v1", "kind": "Zone", "metadata": {"name": "a"}, "spec": spec});
    assert_eq!(
        rendered(&[zone, crd]).unwrap()[0]["spec"],
        json!({"limit": null, "sizes": {"b": 1}, "rules": [{}], "values": {"free": null, "deep": {"er": null}}})
    );
}

#[test]
fn host_aliases_of_one_address_keep_all_names() {
    let alias = |ip: &str, names: &[&str]| json!({"ip": ip, "hostnames": names});
    let pod = |aliases: &[Value]| json!({"spec": {"hostAliases": aliases}});
    let written = pod(&[alias("::1", &["a"]), alias("::2", &["b"]), alias("::1", &["c"]), alias("::1", &["d"])]);
    assert_cleans(("v1", "Pod"), written, pod(&[alias("::2", &["b"]), alias("::1", &["a", "c", "d"])]));
}

#[test]
fn a_repeated_container_port_keeps_its_name_and_host_port() {
    let ports = |ports: Value| with_container(json!({"ports": ports}));
    let written = ports(json!([{"containerPort": 80, "name": "http"}, {"containerPort": 80, "hostPort": 8}]));
    assert_cleans(DEPLOYMENT, written, ports(json!([{"containerPort": 80, "name": "http", "hostPort": 8}])));
}

/// A Deployment whose pods are labelled `app: NAME` and `tier: web`, and that probes its port `http`.
fn server(name: &str, ports: &[(&str, u16)]) -> Value {
    let ports: Value = ports.iter().map(|(name, number)| json!({"name": name, "containerPort": number})).collect();
    let mut server = with_container(json!({"ports": ports, "readinessProbe": {"httpGet": {"port": "http"}}}));
    server["spec"]["template"]["metadata"] = json!({"labels": {"app": name, "tier": "web"}});
    (server["apiVersion"], server["kind"]) = (DEPLOYMENT.0.into(), DEPLOYMENT.1.into());
    server["metadata"] = json!({"name": name});
    server
}

fn service(name: &str, selector: Value, target: &str) -> Value {
    let spec = json!({"selector": selector, "ports": [{"port": 80, "targetPort": target}]});
    json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name, "namespace": "shop"}, "spec": spec})
}

/// The names of the first object's ports, the port that it probes, and each Service's target.
fn wiring(objects: &[Value]) -> Value {
    let objects = rendered(objects).unwrap();
    let container = &objects[0]["spec"]["template"]["spec"]["containers"][0];
    let names: Value = crate::json::items(&container["ports"]).map(|port| port["name"].clone()).collect();
    let services = objects.iter().filter(|object| object["kind"] == "Service");
    let targets: Value = services.map(|service| service["spec"]["ports"][0]["targetPort"].clone()).collect();
    json!([names, container["readinessProbe"]["httpGet"]["port"], targets])
}

#[test]
fn what_refers_to_a_dropped_port_name_gets_the_number() {
    let services = [service("a", json!({"app": "a"}), "http"), service("b", json!({"app": "b"}), "http")];
    for ports in [[("http", 8080), ("metrics", 8080)], [("metrics", 8080), ("http", 8080)]] {
        let objects = [&[server("a", &ports)], &services[..]].concat();
        assert_eq!(wiring(&objects), json!([["metrics"], 8080, [8080, "http"]]));
    }
}

#[test]
fn a_port_name_stays_if_no_number_can_stand_for_it() {
    let (a, b) = (server("a", &[("http", 1), ("metrics", 1)]), server("b", &[("http", 2), ("metrics", 3)]));
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "a"},
        "spec": {"ingress": [{"ports": [{"port": "http"}]}]},
    });
    assert_eq!(wiring(&[a.clone(), policy]), json!([["http"], "http", []]));
    let [http, metrics] = ["http", "metrics"].map(|name| service(name, json!({"tier": "web"}), name));
    assert_eq!(wiring(&[a.clone(), b.clone(), http.clone()]), json!([["http"], "http", ["http"]]));
    assert!(rendered(&[a, b, http, metrics]).unwrap_err().to_string().contains("give the port one name"));
}
