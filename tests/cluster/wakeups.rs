//! Whatever cause can be watched, its removal wakes the worker that waits for it.
//!
//! The controller ignores its longer timers here. Once the short ones have run out, only a watch can wake a worker,
//! so a lost wake-up fails however fast or slow the machine is.

use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::lab::*;

const UNMET: &str = "RequirementsNotMet";
const REQUIRED: &str = "RequiredByOthers";

/// Removes a cause, and waits until its BundleDeployment has gone on.
type Remedy<'lab> = Box<dyn FnOnce() + 'lab>;

macro_rules! named {
    ($($cause:ident),* $(,)?) => { [$((stringify!($cause), $cause as fn(&Lab) -> Remedy<'_>)),*] };
}

#[test]
fn removing_any_watched_cause_wakes_its_worker() {
    let lab = Lab::private_with(&["--longest-timer=5s"]);
    lab.discard_cluster_afterwards();
    assert_mentions(&lab.controller().metrics(), &["davit_requeues"]);
    // Any BundleDeployment's progress wakes those that wait for another. They go first, to be woken less often.
    let causes = named![
        dependency_that_is_not_ready,
        operator_that_is_required,
        user_of_an_api_that_an_upgrade_drops,
        user_of_an_api_that_a_rollback_drops,
        dependent_of_a_deletion,
        missing_right_to_uninstall,
        object_of_another_bundle_deployment,
        missing_account_of_a_pod,
        missing_right_to_install,
        missing_right_to_repair,
        missing_service_account,
        missing_namespace,
        missing_api,
        missing_optional_api,
        object_made_by_hand,
        object_of_olm,
        predecessor_that_is_being_deleted,
        immutable_field,
        resource_that_a_new_schema_refuses,
        stored_version_that_is_dropped,
        policy_against_a_dry_run,
        policy_against_a_write,
        policy_against_a_deletion,
        webhook,
        pod_security_level,
        quota,
        limit_range,
        missing_priority_class,
        node_port_in_use,
        missing_pull_secret,
        missing_values_secret,
        missing_values_config_map,
        busy_helm_release,
        missing_source_config_map,
        operator_condition,
        finalizer_in_a_prune,
        finalizer_in_a_purge,
    ];
    let remedies = causes.map(|(name, set_up)| (name, set_up(&lab)));
    let mut lost = Vec::new();
    for (name, remedy) in remedies {
        wait_until_no_timer_is_set(&lab);
        eprintln!("removing: {name}");
        lost.extend(catch_unwind(AssertUnwindSafe(remedy)).err().map(|_| name));
    }
    assert!(lost.is_empty(), "removing these woke no worker: {lost:?}");
}

/// A worker has no timer while it runs a check either, so one reading is not enough.
fn wait_until_no_timer_is_set(lab: &Lab) {
    let mut in_a_row = 0;
    eventually("no worker has a timer", || {
        in_a_row = if lab.controller().metric("davit_requeues") == 0.0 { in_a_row + 1 } else { 0 };
        in_a_row == 8
    });
}

/// Any change to one of its own objects wakes a worker, which then finds its ignored timer overdue. Using that timer
/// up first keeps it from standing in for the watch of the cause.
fn use_up_the_timer(lab: &Lab, own: &Value) {
    lab.patch(own, json!({"metadata": {"annotations": {"example.com/touched": "yes"}}}));
    wait_until_no_timer_is_set(lab);
}

fn ready_after<'lab, T>(bd: BundleDeployment<'lab>, remove: impl FnOnce() -> T + 'lab) -> Remedy<'lab> {
    Box::new(move || {
        assert!(!bd.is("Ready"), "it went on before its cause was removed");
        remove();
        bd.ready();
    })
}

fn gone_after<'lab, T>(lab: &'lab Lab, bd: BundleDeployment<'lab>, remove: impl FnOnce() -> T + 'lab) -> Remedy<'lab> {
    Box::new(move || {
        assert!(lab.exists(&bd.manifest), "it went before its cause was removed");
        remove();
        lab.wait_gone(&bd.manifest);
    })
}

/// Deploys the objects, and waits for a hold that names the cause.
#[track_caller]
fn held<'lab>(lab: &'lab Lab, objects: &[&Value], spec: Value, reason: &str, cause: &str) -> BundleDeployment<'lab> {
    let bd = lab.deploy_with(&lab.push(objects.iter().copied()), spec);
    assert_mentions(&bd.held(reason), &[cause]);
    bd
}

/// Deploys an object, once the API server refuses it for this cause.
#[track_caller]
fn rejected<'lab>(lab: &'lab Lab, object: &Value, cause: &str) -> BundleDeployment<'lab> {
    eventually("the API server refuses it", || lab.dry_run(object).body["message"].to_string().contains(cause));
    held(lab, &[object], json!({}), "Rejected", cause)
}

/// A namespace for one cause, so that it touches no other.
fn own_namespace(lab: &Lab, name: &str, labels: Value) -> String {
    lab.apply(&namespace(&lab.unique(name)).with(json!({"metadata": {"labels": labels}}))).name().into()
}

/// A CRD in an API group for one cause, and a resource of it.
fn own_api(lab: &Lab, name: &str, crd: Value) -> (Value, Value) {
    let regrouped = |object: Value| object.to_string().replace(&lab.group(), &format!("{name}.{}", lab.group()));
    (regrouped(crd).parse().unwrap(), regrouped(lab.widget(name)).parse().unwrap())
}

fn dependency_that_is_not_ready(lab: &Lab) -> Remedy<'_> {
    let database = deployment("database", "broken:1");
    let base = lab.deploy(&lab.push([&database]));
    let bd = held(lab, &[&marker("client")], json!({"dependsOn": [{"name": base.name}]}), UNMET, &base.name);
    ready_after(bd, move || lab.set_pods_ready(&database, true))
}

fn operator_that_is_required(lab: &Lab) -> Remedy<'_> {
    let provider = lab.operator("provider", "1.0.0");
    let bd = lab.deploy(&lab.push_operator(&lab.operator("consumer", "1.0.0").requiring_package(&provider, "1.0.0")));
    assert_mentions(&bd.held(UNMET), &[&provider.package]);
    ready_after(bd, move || lab.install_operator(&provider))
}

fn user_of_an_api_that_an_upgrade_drops(lab: &Lab) -> Remedy<'_> {
    let (crd, resource) = own_api(lab, "upgrade", lab.widgets());
    let (bd, user) = (lab.install([&crd]), lab.install([&resource]));
    bd.change_to([&marker("no-api")]);
    bd.held(REQUIRED);
    ready_after(bd, move || user.upgrade([&marker("no-resource")]))
}

fn user_of_an_api_that_a_rollback_drops(lab: &Lab) -> Remedy<'_> {
    let (crd, resource) = own_api(lab, "rollback", lab.widgets());
    let bd = lab.install([&marker("rolled-back")]);
    bd.change_to([&crd, &deployment("rolled-back", "broken:1")]);
    bd.installed();
    let user = lab.install([&resource]);
    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    bd.wait("Held", true, REQUIRED);
    Box::new(move || {
        user.uninstall();
        bd.held("RolledBack");
    })
}

fn dependent_of_a_deletion(lab: &Lab) -> Remedy<'_> {
    let bd = lab.install([&marker("needed")]);
    let dependent = lab.install_with([&marker("dependent")], json!({"dependsOn": [{"name": bd.name}]}));
    lab.delete(&bd.manifest);
    bd.wait("Held", true, REQUIRED);
    gone_after(lab, bd, move || dependent.edit(json!({"dependsOn": null})))
}

fn object_of_another_bundle_deployment(lab: &Lab) -> Remedy<'_> {
    let owner = lab.install([&marker("contested")]);
    let bd = held(lab, &[&marker("contested")], json!({}), "OwnershipConflict", &owner.name);
    ready_after(bd, move || owner.upgrade([&marker("uncontested")]))
}

/// Lets the account of this name do anything to ConfigMaps, or only read them. Returns the spec that uses it.
fn grant(lab: &Lab, name: &str, may_write: bool) -> Value {
    let verb = if may_write { "*" } else { "get" };
    let rights = role(name, json!([{"apiGroups": [""], "resources": ["configmaps"], "verbs": [verb]}]));
    lab.apply(&rights);
    lab.apply(&binding(name, &rights, name));
    let user = format!("--as=system:serviceaccount:{}:{name}", lab.namespace);
    let may = || lab.kubectl(&["auth", "can-i", "delete", "configmaps", &user]).succeeded;
    eventually("the rights are in force", || may() == may_write);
    json!({"serviceAccountName": name})
}

/// Installs a ConfigMap as an account of the same name, which then loses the right to write.
fn install_and_revoke<'lab>(lab: &'lab Lab, name: &str) -> BundleDeployment<'lab> {
    lab.apply(&account(name));
    let bd = lab.install_with([&marker(name)], grant(lab, name, true));
    grant(lab, name, false);
    bd
}

fn missing_right_to_uninstall(lab: &Lab) -> Remedy<'_> {
    let bd = install_and_revoke(lab, "uninstaller");
    lab.delete(&bd.manifest);
    bd.wait("Held", true, "Forbidden");
    gone_after(lab, bd, || grant(lab, "uninstaller", true))
}

fn missing_right_to_install(lab: &Lab) -> Remedy<'_> {
    lab.apply(&account("installer"));
    let bd = held(lab, &[&marker("installer")], grant(lab, "installer", false), "Forbidden", "configmaps");
    ready_after(bd, || grant(lab, "installer", true))
}

fn missing_right_to_repair(lab: &Lab) -> Remedy<'_> {
    let bd = install_and_revoke(lab, "repairer");
    lab.delete(&marker("repairer"));
    bd.wait("Drifted", true, "RepairFailed");
    ready_after(bd, || grant(lab, "repairer", true))
}

fn missing_service_account(lab: &Lab) -> Remedy<'_> {
    let bd = held(lab, &[&marker("latecomer")], grant(lab, "latecomer", true), "Forbidden", "latecomer");
    ready_after(bd, || lab.apply(&account("latecomer")))
}

fn missing_namespace(lab: &Lab) -> Remedy<'_> {
    let late = namespace(&lab.unique("late"));
    let bd = held(lab, &[&marker("housed").in_namespace(late.name())], json!({}), UNMET, late.name());
    ready_after(bd, move || lab.apply(&late))
}

fn missing_api(lab: &Lab) -> Remedy<'_> {
    let (crd, resource) = own_api(lab, "late", lab.widgets());
    ready_after(held(lab, &[&resource], json!({}), UNMET, "Widget"), move || lab.apply(&crd))
}

fn missing_optional_api(lab: &Lab) -> Remedy<'_> {
    let rule = object("monitoring.coreos.com/v1", "PrometheusRule", "alerts");
    let bd = lab.install_operator(&lab.operator("monitored", "1.0.0").ship(&rule));
    assert_mentions(&bd.status()["skipped"].to_string(), &["PrometheusRule"]);
    Box::new(move || {
        lab.apply(&loose_crd("monitoring.coreos.com", "v1", "PrometheusRule", json!({"type": "object"})));
        lab.wait_for(&rule);
    })
}

fn object_made_by_hand(lab: &Lab) -> Remedy<'_> {
    let theirs = lab.apply(&marker("by-hand"));
    let bd = held(lab, &[&marker("by-hand")], json!({}), "OwnershipConflict", "by-hand");
    ready_after(bd, move || lab.delete(&theirs))
}

fn object_of_olm(lab: &Lab) -> Remedy<'_> {
    let csv = lab.apply(&lab.cluster_service_version("olms"));
    let labels =
        json!({"olm.owner": "olms", "olm.owner.kind": "ClusterServiceVersion", "olm.owner.namespace": lab.namespace});
    lab.apply(&marker("of-olm").with(json!({"metadata": {"labels": labels}})));
    let bd = held(lab, &[&marker("of-olm")], json!({"adoption": "Unowned"}), "OwnershipConflict", "OLM");
    ready_after(bd, move || lab.delete(&csv))
}

fn predecessor_that_is_being_deleted(lab: &Lab) -> Remedy<'_> {
    let going = marker("going");
    lab.delete(&lab.apply(&going.with(finalizers(true))));
    let bd = lab.deploy(&lab.push([&going]));
    bd.wait_for_message("Ready", "example.com/slow");
    ready_after(bd, move || lab.patch(&going, finalizers(false)))
}

fn immutable_field(lab: &Lab) -> Remedy<'_> {
    let theirs = lab.apply(&deployment("other-selector", "app:1").with(json!({"metadata": {"name": "fixed"}})));
    let bd = held(lab, &[&deployment("fixed", "app:1")], json!({"adoption": "Unowned"}), "Rejected", "selector");
    ready_after(bd, move || lab.delete(&theirs))
}

fn resource_that_a_new_schema_refuses(lab: &Lab) -> Remedy<'_> {
    let (crd, resource) = own_api(lab, "schema", lab.widgets());
    let bd = lab.install([&crd]);
    lab.apply(&resource);
    bd.change_to([&own_api(lab, "schema", lab.widgets_with(json!({"size": {"type": "integer", "minimum": 2}}))).0]);
    bd.held("UnsafeCRDChange");
    ready_after(bd, move || lab.patch(&resource, json!({"spec": {"size": 2}})))
}

fn stored_version_that_is_dropped(lab: &Lab) -> Remedy<'_> {
    let serving = |versions: &[&str]| own_api(lab, "versions", lab.widgets_in(versions)).0;
    let bd = lab.install([&serving(&["v1alpha1", "v1"])]);
    bd.upgrade([&serving(&["v1", "v1alpha1"])]);
    let crd = serving(&["v1"]);
    bd.change_to([&crd]);
    bd.held("UnsafeCRDChange");
    ready_after(bd, move || {
        use_up_the_timer(lab, &crd);
        lab.patch_as("lab", &crd, "/status", json!({"status": {"storedVersions": ["v1"]}}));
    })
}

fn policy_against_a_dry_run(lab: &Lab) -> Remedy<'_> {
    let home = own_namespace(lab, "dry-run", json!({}));
    let denial = lab.deny("CREATE", &marker("unused").in_namespace(&home));
    // The policy's probe is the one object that it refuses in a dry run too.
    let bd = rejected(lab, &marker("denial-probe").in_namespace(&home), "denied by the lab");
    ready_after(bd, move || lab.delete(&denial))
}

fn policy_against_a_write(lab: &Lab) -> Remedy<'_> {
    let refused = marker("unwritable").in_namespace(&own_namespace(lab, "write", json!({})));
    let denial = lab.deny("CREATE", &refused);
    let bd = lab.deploy(&lab.push([&refused]));
    bd.wait("Installed", false, "InstallFailed");
    ready_after(bd, move || lab.delete(&denial))
}

fn policy_against_a_deletion(lab: &Lab) -> Remedy<'_> {
    let stubborn = marker("stubborn").in_namespace(&own_namespace(lab, "deletion", json!({})));
    let bd = lab.install([&stubborn]);
    let denial = lab.deny("DELETE", &stubborn);
    lab.delete(&bd.manifest);
    bd.wait_for_message("Ready", "denied by the lab");
    gone_after(lab, bd, move || lab.delete(&denial))
}

fn webhook(lab: &Lab) -> Remedy<'_> {
    let home = own_namespace(lab, "guarded", json!({"guarded-by": lab.namespace}));
    let webhook = lab.apply(&lab.webhook());
    ready_after(rejected(lab, &marker("guarded").in_namespace(&home), "webhook"), move || lab.delete(&webhook))
}

fn pod(name: &str, spec: Value) -> Value {
    let containers = json!({"containers": [{"name": "main", "image": "app:1"}]});
    object("v1", "Pod", name).with(json!({"spec": containers.with(spec)}))
}

fn pod_security_level(lab: &Lab) -> Remedy<'_> {
    let home = own_namespace(lab, "restricted", json!({"pod-security.kubernetes.io/enforce": "restricted"}));
    let bd = rejected(lab, &pod("lax", json!({})).in_namespace(&home), "PodSecurity");
    ready_after(bd, || own_namespace(lab, "restricted", json!({"pod-security.kubernetes.io/enforce": "baseline"})))
}

fn quota(lab: &Lab) -> Remedy<'_> {
    let home = own_namespace(lab, "quota", json!({}));
    let allowing = |count: &str| json!({"spec": {"hard": {"services": count}}});
    let quota = lab.apply(&object("v1", "ResourceQuota", "few").in_namespace(&home).with(allowing("0")));
    let bd = rejected(lab, &service("surplus").in_namespace(&home), "exceeded quota");
    ready_after(bd, move || lab.patch(&quota, allowing("1")))
}

fn limit_range(lab: &Lab) -> Remedy<'_> {
    let home = own_namespace(lab, "limits", json!({}));
    let at_most =
        |size: &str| json!({"spec": {"limits": [{"type": "PersistentVolumeClaim", "max": {"storage": size}}]}});
    let range = lab.apply(&object("v1", "LimitRange", "small").in_namespace(&home).with(at_most("1Mi")));
    let large = claim("large").in_namespace(&home).annotated("davit.dev/ignore-health", "true");
    ready_after(rejected(lab, &large, "maximum storage"), move || lab.patch(&range, at_most("1Ti")))
}

fn missing_priority_class(lab: &Lab) -> Remedy<'_> {
    let class = object("scheduling.k8s.io/v1", "PriorityClass", &lab.unique("urgent")).with(json!({"value": 1}));
    let bd = rejected(lab, &pod("urgent", json!({"priorityClassName": class.name()})), "PriorityClass");
    ready_after(bd, move || lab.apply(&class))
}

fn missing_account_of_a_pod(lab: &Lab) -> Remedy<'_> {
    let bd = held(lab, &[&pod("driven", json!({"serviceAccountName": "runner"}))], json!({}), "Rejected", "runner");
    ready_after(bd, || lab.apply(&account("runner")))
}

fn node_port_in_use(lab: &Lab) -> Remedy<'_> {
    let on_port =
        |name| service(name).with(json!({"spec": {"type": "NodePort", "ports": [{"port": 80, "nodePort": 30007}]}}));
    let theirs = lab.apply(&on_port("earlier"));
    let bd = lab.deploy(&lab.push([&on_port("later")]));
    bd.wait_for_message("Ready", "already allocated");
    ready_after(bd, move || lab.delete(&theirs))
}

/// Deploys an image with a spec that names an object of the system namespace, which comes later.
fn lacking<'lab>(lab: &'lab Lab, object: Value, image: &str, spec: Value) -> Remedy<'lab> {
    let bd = lab.deploy_with(image, spec);
    bd.wait_for_message("Unpacked", object.name());
    ready_after(bd, move || lab.apply(&object.in_namespace(&lab.system_namespace)))
}

fn missing_pull_secret(lab: &Lab) -> Remedy<'_> {
    let logins = json!({"auths": {&lab.registry.host: {"username": Registry::USER, "password": Registry::PASSWORD}}});
    let login = secret("login", json!({".dockerconfigjson": logins.to_string()}))
        .with(json!({"type": "kubernetes.io/dockerconfigjson"}));
    lacking(lab, login, &lab.push([&marker("private")]), json!({"source": {"image": {"pullSecret": "login"}}}))
}

fn missing_values_secret(lab: &Lab) -> Remedy<'_> {
    let template = format!("{:#}", marker("charted"));
    let chart = [("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n"), ("templates/a.yaml", &template)];
    let spec = json!({"config": {"valuesFrom": [{"secret": {"name": "late-values"}}]}});
    lacking(lab, secret("late-values", json!({"values.yaml": "a: b"})), &lab.push_layers(&[Layer::files(chart)]), spec)
}

fn missing_values_config_map(lab: &Lab) -> Remedy<'_> {
    let template = format!("{:#}", marker("configured"));
    let chart = [("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n"), ("templates/a.yaml", &template)];
    let spec = json!({"config": {"valuesFrom": [{"configMap": {"name": "late-values"}}]}});
    lacking(lab, config("late-values", json!({"values.yaml": "a: b"})), &lab.push_layers(&[Layer::files(chart)]), spec)
}

fn busy_helm_release(lab: &Lab) -> Remedy<'_> {
    let labels = |status| json!({"metadata": {"labels": {"owner": "helm", "name": "busy", "status": status}}});
    let release = BASE64_STANDARD.encode(json!({"namespace": lab.namespace}).to_string());
    let record = config("sh.helm.release.v1.busy.v1", json!({"release": release}));
    lab.apply(&record.with(labels("pending-upgrade")));
    let marked = marker("of-helm").annotated("meta.helm.sh/release-name", "busy");
    lab.apply(&marked.annotated("meta.helm.sh/release-namespace", &lab.namespace));
    let bd = held(lab, &[&marker("of-helm")], json!({"adoption": "Unowned"}), UNMET, "pending-upgrade");
    ready_after(bd, move || lab.patch(&record, labels("deployed")))
}

fn missing_source_config_map(lab: &Lab) -> Remedy<'_> {
    let source = json!({"image": null, "configMaps": [{"configMap": {"name": "late-files"}, "path": "manifests"}]});
    lacking(lab, config("late-files", json!({"a.json": marker("mapped").to_string()})), "", json!({"source": source}))
}

fn operator_condition(lab: &Lab) -> Remedy<'_> {
    let entry = json!({"type": "Upgradeable", "reason": "Test", "message": "by hand"});
    let saying = move |status| json!({"spec": {"overrides": [entry.with(json!({"status": status}))]}});
    let old = lab.operator("busy", "1.0.0");
    let bd = lab.install_operator(&old);
    lab.patch(&old.condition(), saying("False"));
    bd.pin(&lab.push_operator(&lab.operator("busy", "1.1.0")));
    bd.held("NotUpgradeable");
    ready_after(bd, move || {
        use_up_the_timer(lab, &old.condition());
        lab.patch(&old.condition(), saying("True"))
    })
}

fn finalizer_in_a_prune(lab: &Lab) -> Remedy<'_> {
    let slow = marker("slow");
    let bd = lab.install([&slow]);
    lab.patch(&slow, finalizers(true));
    bd.change_to([&marker("quick")]);
    bd.wait_for_message("Ready", "example.com/slow");
    ready_after(bd, move || lab.patch(&slow, finalizers(false)))
}

fn finalizer_in_a_purge(lab: &Lab) -> Remedy<'_> {
    let (crd, resource) = own_api(lab, "purge", lab.widgets());
    let bd = lab.install_with([&crd], json!({"deletionPolicy": "Purge"}));
    lab.apply(&resource.with(finalizers(true)));
    lab.delete(&bd.manifest);
    eventually("the resource is being deleted", || !lab.field(&resource, "/metadata/deletionTimestamp").is_null());
    gone_after(lab, bd, move || lab.patch(&resource, finalizers(false)))
}
