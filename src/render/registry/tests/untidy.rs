//! What OLM accepts though it is wrong.

use super::*;

const RBAC: &str = "rbac.authorization.k8s.io/v1";

#[test]
fn a_wrong_or_missing_api_version_is_corrected() {
    let found = bundle()
        .set("/apiVersion", "v1alpha1")
        .ship("", "ConfigMap", "a", "")
        .ship("v1", "ClusterRole", "a", "")
        .ship("authorization.openshift.io/v1", "Role", "a", "rules: []")
        .ship("rbac.authorization.k8s.io/v1beta1", "RoleBinding", "a", "")
        .ship("policy/v1beta1", "PodDisruptionBudget", "a", "spec: {minAvailable: 1, selector: {matchLabels: {}}}")
        .ship("v1", "ServiceMonitor", "a", "")
        .render();
    let versions = Vec::from_iter(found.objects[..6].iter().map(|object| &object.body["apiVersion"]));
    assert_eq!(versions, ["v1", RBAC, RBAC, RBAC, "policy/v1", "monitoring.coreos.com/v1"]);
    assert_eq!(found.body("PodDisruptionBudget", "a")["spec"], json!({"minAvailable": 1}));
    assert_eq!(found.warnings.len(), 7);
    found.assert_warns("policy/v1beta1 was removed in Kubernetes 1.25");
}

#[test]
fn a_removed_api_that_cannot_be_read_as_its_successor_is_refused() {
    let crd = |spec| bundle().ship("apiextensions.k8s.io/v1beta1", "CustomResourceDefinition", "a", spec);
    crd("spec: {version: v1}").assert_refused("apiextensions.k8s.io/v1beta1 was removed in Kubernetes 1.22");
    crd("spec: {versions: [{name: v1, schema: {}}]}").render().assert_warns("and is read as that");
    bundle().ship("policy/v1beta1", "PodSecurityPolicy", "a", "").assert_refused("1.25, with no successor");
}

#[test]
fn samples_are_skipped_and_integrations_are_optional() {
    let found = bundle()
        .ship("cloud.example/v1", "Service", "sample", "")
        .ship("cloud.example/v1", "Role", "sample", "spec: {}")
        .ship("cloud.example/v1", "Bucket", "a", "spec: {x: null}")
        .ship("monitoring.example/v1", "PodMonitor", "a", "")
        .ship("autoscaling.k8s.io/v1", "VerticalPodAutoscaler", "a", "")
        .ship("console.openshift.io/v1", "ConsoleLink", "a", "")
        .render();
    assert_eq!(
        Vec::from_iter(found.objects[..4].iter().map(|object| format!("{} {}", object.key, object.optional))),
        [
            "Bucket.cloud.example shop/a false",
            "PodMonitor.monitoring.example shop/a true",
            "VerticalPodAutoscaler.autoscaling.k8s.io shop/a true",
            "ConsoleLink.console.openshift.io a true"
        ]
    );
    found.assert_warns("Service \"sample\" is skipped: it is a sample of \"cloud.example\"");
}

#[test]
fn fields_are_fitted_to_their_types() {
    let container = "{name: main, runAsNonRoot: true, ImagePullPolicy: Always, args: [1, true, ~], command: run, stdin: 'true',
        ports: [{containerPort: '80', protocol: ''}], resources: {limits: {cpu: 0.5, memory: ~}}, securityContext: [], tty: ~}";
    let found = bundle().set(&format!("{POD}/containers"), &format!("[{container}]")).render();
    let expected = "{name: main, runAsNonRoot: true, imagePullPolicy: Always, args: ['1', 'true', ''], command: [run], stdin: true,
        ports: [{containerPort: 80}], resources: {limits: {cpu: 0.5}}, env: [{name: OPERATOR_CONDITION_NAME, value: op.v1.2.0}]}";
    assert_eq!(found.template()["spec"]["containers"][0], yaml(expected));
    found.assert_warns("ImagePullPolicy is read as imagePullPolicy");
    found.assert_warns("containerPort must be an integer, not text, and is converted");
    found.assert_warns("securityContext must be a mapping, not a list, and is left out");
}

#[test]
fn crd_schemas_lose_unknown_keywords_and_keep_their_users_names_and_values() {
    let schema = |more| {
        format!(
            "{{type: object, {more} default: {{x: ~}}, enum: [~, 1], additionalProperties: true, properties: {{
            deprecated: {{type: array, items: {{{more} type: string}}}}, map: {{additionalProperties: {{{more} minimum: 0.5}}}}}}}}"
        )
    };
    let spec =
        format!("spec: {{version: v1, versions: [{{schema: {{openAPIV3Schema: {}}}}}]}}", schema("deprecated: true,"));
    let found = bundle().ship("apiextensions.k8s.io/v1", "CustomResourceDefinition", "a", &spec).render();
    let expected = json!({"versions": [{"schema": {"openAPIV3Schema": yaml(&schema(""))}}]});
    assert_eq!((&found.body("CustomResourceDefinition", "a")["spec"], found.warnings.len()), (&expected, 4));
}

#[test]
fn warnings_never_show_a_secrets_value() {
    let found =
        bundle().ship("v1", "Secret", "a, labels: {v: 2}", "stringData: {pin: 4711}\npassword: hunter").render();
    assert_eq!(found.body("Secret", "a")["data"], json!({"pin": "NDcxMQ=="}));
    assert_eq!(found.warnings.len(), 3);
    assert!(found.warnings.iter().all(|line| !line.contains("4711") && !line.contains("hunter")));
}

#[test]
fn hard_coded_namespaces_give_way_but_not_those_of_other_peoples_accounts() {
    let subjects = |own, bare| {
        format!(
            "[{{kind: ServiceAccount, name: op, namespace: {own}}}, {{kind: ServiceAccount, name: bare, {bare}}},
            {{kind: ServiceAccount, name: prometheus, namespace: monitoring}}, {{kind: User, name: op}}]"
        )
    };
    let found = bundle()
        .ship("v1", "ConfigMap", "a, namespace: system", "")
        .ship(RBAC, "ClusterRoleBinding", "a", &format!("subjects: {}", subjects("system", "")))
        .render();
    assert_eq!(found.body("ConfigMap", "a")["metadata"]["namespace"], "shop");
    assert_eq!(found.body("ClusterRoleBinding", "a")["subjects"], yaml(&subjects("shop", "namespace: shop")));
    found.assert_warns("the hard-coded namespace \"system\" is ignored");
    found.assert_warns("the ServiceAccount \"op\" is taken to be in shop");
}

#[test]
fn of_two_the_last_wins_and_strays_are_skipped() {
    let found = bundle()
        .ship("v1", "ConfigMap", "a", "data: {n: first}")
        .ship("v1", "ConfigMap", "a", "data: {k: last}")
        .ship("operators.coreos.com/v1alpha1", "ClusterServiceVersion", "older", "")
        .file("manifests/kustomization.yaml", "resources: [a]")
        .file("manifests/old/a.yaml", "not: [yaml")
        .file("tests/scorecard/config.yaml", "not: [yaml")
        .render();
    assert_eq!(found.body("ConfigMap", "a")["data"], json!({"k": "last"}));
    assert_eq!((&*found.operator.unwrap().name, found.warnings.len()), ("op.v1.2.0", 4));
}

#[test]
fn a_bundle_that_describes_no_operator_is_refused() {
    bundle().file("metadata/annotations.yaml", "annotations: {}").assert_refused("must name its package");
    bundle().file("manifests/a.yaml", "a: b: c").assert_refused("manifests/a.yaml:1: invalid YAML");
    bundle().set("/metadata/name", "''").assert_refused("needs a metadata.name");
    bundle().set("/spec/install", "{}").assert_refused("spec.install.spec is missing");
    bundle().set("/spec/install/strategy", "helm").assert_refused("must be deployment");
    bundle().set(&format!("{POD}/containers"), "[]").assert_refused("Deployment \"op\" must have from 1");
    let error = render(&Files::from_iter(bundle().files), &options(), &Limits::default()).unwrap_err().to_string();
    assert!(error.contains("needs a ClusterServiceVersion"), "{error}");
}

#[test]
fn plain_can_be_asked_for() {
    let found = Bundle { options: Options { format: Some(Format::Plain), ..options() }, ..bundle() }.render();
    assert_eq!((found.objects.len(), found.operator), (1, None));
}
