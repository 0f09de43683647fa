//! The roles of `deploy/`, and the admission policy of its multi-tenant overlay.

use crate::lab::*;

const SYSTEM: &str = "davit-system";
const COLLECTOR: &str = "system:serviceaccount:kube-system:generic-garbage-collector";

/// A cluster with the overlay and no controller. Ann may use the account `ann`, and the sources called `mine`.
struct Tenants {
    lab: Lab,
    scratch: Scratch,
}

impl Tenants {
    fn start() -> Self {
        let tenants = Self { lab: Lab::private(), scratch: Scratch::new() };
        let lab = &tenants.lab;
        lab.discard_cluster_afterwards();
        lab.kill_controller();
        lab.apply(&tenants.bd("older", json!({"serviceAccountName": null})));
        lab.shell(&format!(
            "kubectl apply --server-side -k '{}'",
            repository("deploy/overlays/multi-tenant").display()
        ))
        .output();
        for (user, role) in [("ann", "davit-admin"), ("bob", "davit-admin"), ("vic", "davit-view")] {
            lab.kubectl(&["create", "clusterrolebinding", user, "--clusterrole", role, "--user", user]).output();
            tenants.grant(user, &lab.namespace, "impersonate", &["serviceaccounts"], &[user]);
        }
        tenants.grant("ann", SYSTEM, "get", &["secrets", "configmaps"], &["mine"]);
        eventually("the policy is in force", || !tenants.try_as("ann", json!({"serviceAccountName": "bob"})).succeeded);
        tenants
    }

    fn grant(&self, user: &str, namespace: &str, verb: &str, resources: &[&str], names: &[&str]) {
        let rules = json!([{"apiGroups": [""], "resources": resources, "verbs": [verb], "resourceNames": names}]);
        let role = role(user, rules).in_namespace(namespace);
        let subjects = json!({"subjects": [{"kind": "User", "name": user}]});
        self.lab.apply(&role);
        self.lab.apply(&binding(user, &role, "").with(subjects).in_namespace(namespace));
        let target = format!("{}/{}", resources[0], names.first().unwrap_or(&"any"));
        eventually("the right holds", || {
            self.kubectl(user, &["auth", "can-i", verb, &target, "-n", namespace]).succeeded
        });
    }

    fn bd(&self, name: &str, spec: Value) -> Value {
        let source = json!({"image": {"ref": "127.0.0.1:1/shop:v1"}});
        let usual = json!({"installNamespace": self.lab.namespace, "serviceAccountName": "ann", "source": source});
        object("core.rukpak.io/v1alpha2", "BundleDeployment", name).with(json!({"spec": usual.with(spec)}))
    }

    fn kubectl(&self, user: &str, args: &[&str]) -> Run {
        self.lab.kubectl(&[&["--as", user], args].concat())
    }

    /// A dry run of creating a BundleDeployment.
    fn try_as(&self, user: &str, spec: Value) -> Run {
        let file = self.scratch.write("bd.json", self.bd("new", spec).to_string());
        self.kubectl(user, &["create", "--dry-run=server", "-f", &file])
    }

    fn patch(&self, user: &str, name: &str, patch: Value) -> Run {
        self.kubectl(user, &["patch", "bd", name, "--type", "merge", "-p", &patch.to_string()])
    }

    /// Lets the CRD take any spec, so that the policy meets every kind of source.
    fn widen_crd(&self) {
        let open = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "bundledeployments.core.rukpak.io");
        let mut versions = self.lab.field(&crd, "/spec/versions");
        versions[0]["schema"]["openAPIV3Schema"]["properties"]["spec"] = open;
        self.lab.patch(&crd, json!({"spec": {"versions": versions}}));
        eventually("the CRD is wide", || self.try_as("ann", json!({"unheardOf": true})).succeeded);
    }
}

/// Each way in which a spec names a Secret or a ConfigMap.
fn ways_to_name(name: &str) -> [(&'static str, Value); 12] {
    let (auth, verify) = (json!({"auth": {"secret": {"name": name}}}), json!({"verify": {"publicKeySecret": name}}));
    let keyless = json!({"verify": {"keyless": {"trustedRootSecret": name}}});
    let source = |member: &str, value: Value| json!({"source": {member: value}});
    [
        ("secrets", source("image", json!({"pullSecret": name}))),
        ("secrets", source("image", verify.clone())),
        ("secrets", source("catalog", json!({"pullSecret": name}))),
        ("secrets", source("catalog", verify)),
        ("secrets", source("image", keyless.clone())),
        ("secrets", source("catalog", keyless)),
        ("secrets", source("git", auth.clone())),
        ("secrets", source("http", auth.clone())),
        ("secrets", source("helm", auth)),
        ("configmaps", json!({"config": {"valuesFrom": [{"configMap": {"name": name}}]}})),
        ("secrets", json!({"config": {"valuesFrom": [{"secret": {"name": "mine"}}, {"secret": {"name": name}}]}})),
        ("configmaps", config_maps(&["mine", name])),
    ]
}

fn config_maps(names: &[&str]) -> Value {
    let entries: Vec<_> = names.iter().map(|name| json!({"configMap": {"name": name}})).collect();
    json!({"source": {"configMaps": entries}})
}

#[test]
fn a_tenant_uses_only_their_own_account_and_leaves_others_alone() {
    let tenants = Tenants::start();
    let lab = &tenants.lab;
    let policy = object("admissionregistration.k8s.io/v1", "ValidatingAdmissionPolicy", "davit-tenants");
    eventually_eq(|| lab.field(&policy, "/status/typeChecking"), json!({}));
    tenants.try_as("ann", json!({})).output();
    assert_mentions(&tenants.try_as("bob", json!({})).error(), &["impersonate", &format!("{}/ann", lab.namespace)]);
    assert_mentions(&tenants.try_as("ann", json!({"installNamespace": "default"})).error(), &["default/ann"]);
    let unnamed = json!({"serviceAccountName": null});
    assert_mentions(&tenants.try_as("ann", unnamed.clone()).error(), &["serviceAccountName"]);
    assert_mentions(&lab.dry_run(&tenants.bd("new", unnamed.clone())).refusal(), &["serviceAccountName"]);
    assert_mentions(&tenants.try_as("vic", json!({"serviceAccountName": "vic"})).error(), &["cannot create"]);

    lab.apply(&tenants.bd("anns", json!({})).with(json!({"metadata": {"finalizers": ["example.com/hold"]}})));
    tenants.kubectl("vic", &["get", "bd", "anns"]).output();
    let (note, to_bob) = (json!({"metadata": {"labels": {"a": "b"}}}), json!({"spec": {"serviceAccountName": "bob"}}));
    tenants.patch("ann", "anns", json!({"spec": {"suspend": true}})).output();
    assert_mentions(&tenants.patch("ann", "anns", json!({"spec": unnamed})).error(), &["serviceAccountName"]);
    assert_mentions(&tenants.patch("ann", "anns", to_bob.clone()).error(), &["/bob"]);
    assert_mentions(&tenants.patch("bob", "anns", to_bob.clone()).error(), &["/ann"]);
    assert_mentions(&tenants.patch("bob", "anns", note.clone()).error(), &["/ann"]);
    assert_mentions(&tenants.kubectl("bob", &["delete", "bd", "anns", "--wait=false"]).error(), &["/ann"]);
    assert_mentions(
        &tenants.kubectl("bob", &["delete", "--raw", &lab.collection(&tenants.bd("", json!({})))]).error(),
        &["impersonate"],
    );
    lab.uid(&tenants.bd("anns", json!({})));
    tenants.kubectl("ann", &["delete", "bd", "anns", "--wait=false"]).output();
    tenants.patch(COLLECTOR, "anns", json!({"metadata": {"finalizers": null}})).output();

    // An account creates the dependencies of its own BundleDeployment.
    let account = format!("system:serviceaccount:{}:ann", lab.namespace);
    lab.kubectl(&["create", "clusterrolebinding", "account", "--clusterrole", "davit-admin", "--user", &account])
        .output();
    tenants.grant(&account, &lab.namespace, "impersonate", &["serviceaccounts"], &["ann"]);
    tenants.try_as(&account, json!({})).output();

    assert_mentions(&tenants.patch("bob", "older", to_bob).error(), &["names no service account"]);
    tenants.patch("system:serviceaccount:davit-system:davit", "older", note).output();
}

#[test]
fn a_tenant_names_only_secrets_and_config_maps_that_they_may_read() {
    let tenants = Tenants::start();
    let pull_secret = |name| json!({"source": {"image": {"pullSecret": name}}});
    tenants.try_as("ann", pull_secret("mine")).output();
    assert_mentions(&tenants.try_as("ann", pull_secret("theirs")).error(), &["secrets/theirs", SYSTEM]);
    tenants.lab.apply(&tenants.bd("anns", json!({})));
    assert_mentions(&tenants.patch("ann", "anns", json!({"spec": pull_secret("theirs")})).error(), &["secrets/theirs"]);

    tenants.widen_crd();
    for ((_, allowed), (resource, refused)) in ways_to_name("mine").into_iter().zip(ways_to_name("theirs")) {
        tenants.try_as("ann", allowed).output();
        assert_mentions(&tenants.try_as("ann", refused).error(), &[&format!("{resource}/theirs")]);
    }

    tenants.try_as("ann", config_maps(&["mine"; 16])).output();
    for position in 0..16 {
        let mut names = ["mine"; 16];
        names[position] = "theirs";
        assert_mentions(&tenants.try_as("ann", config_maps(&names)).error(), &["configmaps/theirs"]);
    }
    let many = config_maps(&["mine"; 17]);
    assert_mentions(&tenants.try_as("ann", many.clone()).error(), &["more than 16"]);
    tenants.grant("ann", SYSTEM, "get", &["configmaps"], &[]);
    tenants.try_as("ann", many).output();
    assert_mentions(&tenants.try_as("ann", pull_secret("mine")).error(), &["secrets/mine"]);
}
