//! Moving from OLM, and living beside it. The tests play OLM themselves.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::lab::*;

const ENV: &str = "/spec/template/spec/containers/0/env";

fn uids(lab: &Lab, objects: &[Value]) -> Vec<String> {
    objects.iter().map(|object| lab.uid(object)).collect()
}

/// The command lists every Subscription of its cluster.
fn own_cluster(lab: Lab) -> Lab {
    lab.discard_cluster_afterwards();
    lab
}

fn migrate(lab: &Lab, args: &[&str]) -> Run {
    lab.davit(&[&["migrate", "olm"], args].concat())
}

#[track_caller]
fn assert_moved(lab: &Lab, olms: &Subscribed, before: &[String]) {
    assert_eq!(uids(lab, &olms.kept), before);
    assert!(olms.replaced.iter().chain([&olms.csv, &olms.subscription]).all(|object| !lab.exists(object)));
    for object in &olms.kept {
        let metadata = lab.field(object, "/metadata");
        assert!(
            metadata["ownerReferences"].is_null() && !metadata["labels"].to_string().contains("olm."),
            "{metadata}"
        );
    }
}

#[test]
fn an_operator_moves_with_its_objects_settings_and_override_and_is_not_upgraded() {
    let lab = Lab::shared();
    let [old, new] = ["1.0.0", "1.1.0"].map(|version| lab.operator("op", version).owning(&lab.widgets()));
    lab.catalog_source(&[&old, &new]);
    let config = json!({"env": [{"name": "PROXY", "value": "proxy.example"}]});
    let olms = lab.subscribe(&old, &[&lab.widgets()], json!({"installPlanApproval": "Manual", "config": config}));
    let overrides = json!([{"type": "Upgradeable", "status": "False", "reason": "Freeze", "message": "until Monday"}]);
    lab.patch(&old.condition(), json!({"spec": {"overrides": overrides}}));
    let before = uids(&lab, &olms.kept);

    let versions = || {
        Vec::from_iter(
            olms.kept[..3].iter().step_by(2).chain([&olms.csv]).map(|it| lab.field(it, "/metadata/resourceVersion")),
        )
    };
    let untouched = versions();
    assert_mentions(&migrate(&lab, &[&olms.id, "--dry-run"]).output(), &["channel stable", olms.replaced[2].name()]);
    let exported = migrate(&lab, &[&olms.id, "--export"]).output();
    assert_mentions(&exported, &["startingVersion: 1.0.0", "approval: Manual", "approvedRevisions", "proxy.example"]);
    assert_mentions(&migrate(&lab, &[&olms.id]).error(), &["nothing was changed", "--yes"]);
    assert_eq!(versions(), untouched);

    let [own, others] =
        [&*old.package, "other"].map(|package| format!("operators.coreos.com/{package}.{}", lab.namespace));
    let plan = olm_object("InstallPlan", "shared").with(json!({"metadata": {"labels": {own: "", &others: ""}}}));
    lab.apply(&plan);

    migrate(&lab, &[&olms.id, "--yes"]).output();
    assert_eq!(lab.field(&plan, "/metadata/labels"), json!({others: ""}));
    let bd = lab.created(&old.package);
    assert_moved(&lab, &olms, &before);
    assert!(!lab.exists(&olm_object("OperatorGroup", "group")));
    assert_eq!(lab.field(&old.condition(), "/spec/overrides"), overrides);
    assert_eq!(lab.field(&old.deployment(), "/metadata/generation"), 2);
    assert_mentions(&bd.held("NotUpgradeable"), &["until Monday"]);
    assert_eq!(bd.status()["installed"]["version"], "1.0.0");
    assert_mentions(&migrate(&lab, &[&olms.id, "--yes"]).output(), &["already"]);

    let saved =
        object("v1", "Secret", &format!("olm.{}.{}", lab.namespace, old.package)).in_namespace(&lab.system_namespace);
    let saved = BASE64_STANDARD.decode(lab.field(&saved, "/data/subscription.json").as_str().unwrap()).unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&saved).unwrap()["spec"]["startingCSV"], old.csv.name());

    bd.edit(json!({"config": {"deploymentConfig": null}, "upgrade": {"approval": "Automatic"}}));
    eventually("OLM's fields are davit's", || !lab.field(&old.deployment(), ENV).to_string().contains("PROXY"));
}

#[test]
fn a_move_that_is_cut_off_after_each_write_carries_on() {
    let lab = own_cluster(Lab::private());
    let operator = lab.operator("op", "1.0.0");
    lab.catalog_source(&[&operator]);
    let olms = lab.subscribe(&operator, &[], json!({}));
    let (before, gateway, seen) = (uids(&lab, &olms.kept), lab.second_gateway(), Arc::new(Mutex::new(HashSet::new())));
    let user = format!("--as=system:serviceaccount:{}:{}", lab.namespace, operator.package);
    let mut interruptions = 0;
    loop {
        // One write gets through that no earlier run got as far as, and nothing after it.
        let (seen, run) = (seen.clone(), Mutex::new((Vec::new(), false)));
        gateway.refuse(403, move |method, uri| {
            let (writes, is_over) = &mut *run.lock().unwrap();
            if *is_over || method == "GET" || uri.contains("dryRun") {
                return *is_over;
            }
            writes.push(format!("{method} {uri}"));
            let repeats = writes.iter().filter(|write| Some(*write) == writes.last()).count();
            *is_over = seen.lock().unwrap().insert((format!("{method} {uri}"), repeats));
            false
        });
        if Run::of(&mut lab.cli_through(&gateway, &["migrate", "olm", &olms.id, "--yes"])).succeeded {
            break;
        }
        interruptions += 1;
        assert!(interruptions < 40);
        assert_eq!(uids(&lab, &olms.kept), before);
        assert!(lab.kubectl(&["auth", "can-i", &user, "get", "pods"]).succeeded);
    }
    assert!(interruptions > 12, "{interruptions}");
    assert_moved(&lab, &olms, &before);
    let bd = lab.get(&lab.created(&operator.package).manifest);
    assert!(bd["spec"]["upgrade"]["approval"] != "Manual" && bd["metadata"]["annotations"].is_null(), "{bd}");
}

#[test]
fn dependents_move_first_and_what_cannot_move_says_why() {
    let lab = own_cluster(Lab::private());
    let provider = lab.operator("a-provider", "1.0.0").owning(&lab.widgets());
    let (user, failed) = (lab.operator("user", "1.0.0").requiring(&lab.widgets()), lab.operator("failed", "1.0.0"));
    let refused = lab.operator("refused", "1.0.0").spec(json!({"minKubeVersion": "9.0.0"}));
    lab.catalog_source(&[&provider, &user, &failed, &refused]);
    let providing = lab.subscribe(&provider, &[&lab.widgets()], json!({}));
    let [using, failing, refusing] = [&user, &failed, &refused].map(|it| lab.subscribe(it, &[], json!({})));
    lab.patch(&failing.csv, json!({"status": {"phase": "Failed"}}));
    let needs = format!("{} requires it", using.id);
    assert_mentions(&migrate(&lab, &[]).output(), &[&needs, "is Failed", "Kubernetes 9.0.0", "yes"]);
    assert_mentions(&migrate(&lab, &[&providing.id, "--yes"]).error(), &[&needs]);
    assert_mentions(&migrate(&lab, &[&using.id, &refusing.id, "--yes"]).error(), &["nothing was changed"]);
    assert_mentions(&migrate(&lab, &["no/such", "--yes"]).error(), &["no such Subscription"]);

    let run = migrate(&lab, &["--all", "--yes"]);
    let moved = |olms: &Subscribed| run.stdout.find(&format!("{} has moved", olms.id)).expect(&run.stderr);
    assert!(moved(&using) < moved(&providing));
    assert_mentions(&run.error(), &["2 of 4 stay with OLM"]);
    assert!(
        [&failing.csv, &refusing.subscription, &olm_object("OperatorGroup", "group")].iter().all(|it| lab.exists(it))
    );
}

#[test]
fn olm_keeps_an_operator_that_no_controller_takes_up() {
    let lab = own_cluster(Lab::private());
    let operator = lab.operator("op", "1.0.0");
    lab.catalog_source(&[&operator]);
    let olms = lab.subscribe(&operator, &[], json!({}));
    lab.kill_controller();
    assert_mentions(&migrate(&lab, &[&olms.id, "--yes", "--timeout=1s"]).error(), &["OLM still has it"]);
    assert!(
        lab.exists(&olms.subscription)
            && !lab.exists(&object("core.rukpak.io/v1alpha2", "BundleDeployment", &operator.package))
    );
}

#[test]
fn a_bundle_is_pinned_where_the_catalog_is_no_image_and_a_taken_name_gets_the_namespace() {
    let lab = Lab::shared();
    let operator = lab.operator("op", "1.0.0");
    lab.catalog_source(&[]);
    lab.patch(&olm_object("CatalogSource", "lab"), json!({"spec": {"image": null, "address": "catalog:50051"}}));
    let olms = lab.subscribe(&operator, &[], json!({}));
    let spec = json!({"installNamespace": lab.namespace, "source": {"image": {"ref": lab.push([&marker("other")])}}});
    lab.apply(&object("core.rukpak.io/v1alpha2", "BundleDeployment", &operator.package).with(json!({"spec": spec})));
    lab.created(&operator.package).ready();
    assert_mentions(&migrate(&lab, &[&olms.id, "--yes"]).error(), &["--image"]);
    let newer = lab.push_operator(&lab.operator("op", "2.0.0"));
    assert_mentions(&migrate(&lab, &[&olms.id, "--yes", "--image", &newer]).error(), &["OLM runs", "v2.0.0"]);

    let (before, image) = (uids(&lab, &olms.kept), lab.push_operator(&operator));
    migrate(&lab, &[&olms.id, "--yes", "--image", &format!("oci://{image}")]).output();
    assert_moved(&lab, &olms, &before);
    let bd = lab.created(&format!("{}-{}", operator.package, lab.namespace));
    assert_eq!(lab.field(&bd.manifest, "/spec/source/image/ref"), image);
}

#[test]
fn a_bundle_deployment_from_git_waits_for_the_move_and_olms_certificate_goes_on_serving() {
    let lab = Lab::shared();
    let rules =
        json!([{"apiGroups": [lab.group()], "apiVersions": ["*"], "resources": ["widgets"], "operations": ["DELETE"]}]);
    let (operator, name) = (lab.operator("op", "1.0.0"), format!("v.{}", lab.group()));
    let webhook = json!({"type": "ValidatingAdmissionWebhook", "generateName": name, "deploymentName": operator.package, "rules": rules});
    let operator = operator.spec(json!({"webhookdefinitions": [webhook]}));
    lab.catalog_source(&[&operator]);
    let mut olms = lab.subscribe(&operator, &[], json!({}));
    let issued =
        rcgen::generate_simple_self_signed([format!("{}-service.{}.svc", operator.package, lab.namespace)]).unwrap();
    let files = json!({"tls.crt": issued.cert.pem(), "olmCAKey": issued.cert.pem(), "tls.key": issued.signing_key.serialize_pem()});
    let owners = json!({"type": "kubernetes.io/tls", "metadata": {"ownerReferences": olms.kept[0]["metadata"]["ownerReferences"]}});
    let tls = secret(&format!("{}-service-cert", operator.package), files).with(owners);
    let configuration = |name: &str| object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", name);
    let generated = configuration(&format!("{name}-p4nk6"))
        .with(json!({"metadata": {"labels": olms.replaced[2]["metadata"]["labels"]}}));
    [&tls, &generated].into_iter().for_each(|made| lab.create_all("olm", std::slice::from_ref(made)));
    olms.replaced.push(generated);
    let (before, served) = (uids(&lab, &olms.kept), lab.field(&tls, "/data"));

    let spec = json!({"adoption": "Unowned", "config": {"watchNamespaces": [lab.namespace]}});
    let bd = lab.deploy_with(&lab.push_operator(&operator), spec);
    assert_mentions(&bd.held("OwnershipConflict"), &["davit migrate olm"]);
    assert_mentions(&migrate(&lab, &[&olms.id, "--yes"]).output(), &[&bd.name]);
    assert_moved(&lab, &olms, &before);
    assert_eq!(lab.field(&tls, "/data/tls.key"), served["tls.key"]);
    assert_eq!(lab.field(&configuration(&name), "/webhooks/0/clientConfig/caBundle"), served["olmCAKey"]);
    assert_eq!(lab.field(&bd.manifest, "/metadata/generation"), 1);
}

#[test]
fn a_bundle_deployment_from_git_is_upgraded_only_once_the_move_has_ended() {
    let lab = Lab::shared();
    let [old, new] = ["1.0.0", "1.1.0"].map(|version| lab.operator("op", version).owning(&lab.widgets()));
    lab.catalog_source(&[&old]);
    let olms = lab.subscribe(&old, &[&lab.widgets()], json!({}));
    let spec = json!({"adoption": "Unowned", "config": {"watchNamespaces": [lab.namespace]}});
    let bd = lab.deploy_with(&lab.push_operator(&old), spec);
    bd.held("OwnershipConflict");

    let (gateway, leftover) = (lab.second_gateway(), olms.replaced[2].name().to_owned());
    gateway.refuse(403, move |method, uri| method == "DELETE" && uri.contains(&leftover) && !uri.contains("dryRun"));
    Run::of(&mut lab.cli_through(&gateway, &["migrate", "olm", &olms.id, "--yes"])).error();
    assert!(!lab.exists(&olms.subscription));
    bd.pin(&lab.push_operator(&new));
    assert_mentions(&bd.held("ApprovalRequired"), &["davit migrate olm"]);

    migrate(&lab, &[&olms.id, "--yes"]).output();
    bd.ready();
    assert_eq!(lab.image(&new.deployment()), "operator:1.1.0");
}

#[test]
fn a_constraint_holds_until_it_is_met_and_then_protects_what_meets_it() {
    let lab = Lab::shared();
    let package = |name: &str| json!({"package": {"packageName": lab.unique(name), "versionRange": ">=1.0.0"}});
    let rule =
        format!("properties.exists(p, p.type == '{}' && semver_compare(p.value, '2.0') >= 0)", lab.unique("tier"));
    let constraints = [
        json!({"failureMessage": "it needs a store", "any": {"constraints": [package("absent"), {"cel": {"rule": rule}}]}}),
        json!({"not": {"constraints": [package("rival")]}}),
    ];
    let properties = json!({"properties": constraints.map(|value| json!({"type": "olm.constraint", "value": value}))});
    let rival = lab.install_operator(&lab.operator("rival", "1.0.0"));
    let user =
        lab.deploy(&lab.push_operator(&lab.operator("user", "1.0.0").file("metadata/properties.yaml", &properties)));
    assert_mentions(&user.held("RequirementsNotMet"), &["it needs a store", "rival"]);

    let tier = json!({"properties": [{"type": lab.unique("tier"), "value": "2.1.0"}]});
    let store = lab.install_operator(&lab.operator("store", "1.0.0").file("metadata/properties.yaml", &tier));
    eventually("only the rival is in the way", || !user.held("RequirementsNotMet").contains("it needs a store"));
    rival.uninstall();
    user.ready();
    store.pin(&lab.push_operator(&lab.operator("store", "1.1.0")));
    assert_mentions(&store.held("RequiredByOthers"), &[&user.name, "constraint"]);
}

#[test]
fn olms_spelling_of_the_conditions_binding_is_left_alone() {
    let lab = Lab::shared();
    let operator = lab.operator("op", "1.0.0");
    let (bd, name) = (lab.install_operator(&operator), operator.csv.name());
    let olms = binding(name, &role(name, json!([])), &operator.package);
    // Without it, OLM would replace them whole.
    for object in [&olms, &role(name, json!([]))] {
        assert_eq!(lab.field(object, "/metadata/labels/olm.managed"), "true");
    }
    let written = lab.writes_to(&olms);
    lab.patch_as("olm", &olms, "", json!({"subjects": olms["subjects"]}));
    eventually("davit has seen it", || lab.writes_to(&olms) > written);
    lab.falls_silent();
    assert_eq!(lab.field(&olms, "/subjects"), olms["subjects"]);

    lab.patch(&olms, json!({"subjects": [{"kind": "ServiceAccount", "name": "other"}]}));
    eventually_eq(|| lab.field(&olms, "/subjects/0/name"), json!(operator.package));
    bd.ready();
}

#[test]
fn davit_stops_writing_while_olm_has_installed_over_it() {
    let lab = Lab::shared();
    let operator = lab.operator("op", "1.0.0").ship(&settings("1"));
    let (bd, workload) = (lab.install_operator(&operator), operator.deployment());
    let install_over = || {
        let csv = lab.apply(&lab.cluster_service_version("olms"));
        let labels = json!({"olm.owner": "olms", "olm.owner.kind": csv["kind"], "olm.owner.namespace": lab.namespace});
        let patch = json!({"metadata": {"labels": labels}, "spec": {"revisionHistoryLimit": 7}});
        lab.patch_as("olm", &workload, "", patch);
        let message = bd.wait("Ready", false, "OwnershipConflict");
        assert_mentions(&message, &[&format!("{}/olms", lab.namespace), "davit migrate olm"]);
        csv
    };
    let csv = install_over();
    let written = lab.writes().len();
    lab.delete(&settings("1"));
    lab.falls_silent();
    assert!(
        lab.writes()[written..]
            .iter()
            .all(|write| write.uri.contains("/bundledeployments/") || write.uri.contains("/events"))
    );
    assert!(!lab.exists(&settings("1")) && lab.field(&workload, "/spec/revisionHistoryLimit") == 7);

    lab.delete(&csv);
    lab.wait_for(&settings("1"));
    eventually_eq(|| lab.field(&workload, "/spec/revisionHistoryLimit"), json!(1));
    bd.ready();

    install_over();
    lab.delete(&bd.manifest);
    lab.wait_gone(&bd.manifest);
    assert!(lab.exists(&workload) && !lab.exists(&settings("1")));
}

#[test]
fn a_crd_that_olm_has_for_another_install_is_not_put_back() {
    let lab = Lab::shared();
    let (crd, other) = (lab.widgets(), settings("1"));
    let bd = lab.install([&crd, &other]);
    lab.apply(&lab.cluster_service_version("olms"));
    // OLM replaces the CRD whole, without davit's labels.
    let install = |crd: &Value| {
        let alongside = json!({"operatorframework.io/installed-alongside-1": format!("{}/olms", lab.namespace)});
        let metadata = json!({"annotations": alongside, "labels": {OWNER_KIND: null, OWNER_NAME: null}});
        lab.patch_as("catalog", crd, "", json!({"metadata": metadata, "spec": crd["spec"]}));
        eventually("it is labelled again", || lab.field(crd, "/metadata/labels")[OWNER_NAME] == *bd.name);
    };
    install(&crd);
    lab.falls_silent();
    assert!(bd.is("Ready") && !bd.is("Drifted"));

    let mut newer = crd.clone();
    newer["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["added"] = json!({"type": "string"});
    install(&newer);
    assert_mentions(&bd.wait("Drifted", true, "RepairFailed"), &["olms", "davit migrate olm"]);
    bd.ready();
    lab.assert_repaired(&other);
    lab.delete(&bd.manifest);
    lab.wait_gone(&bd.manifest);
    assert_mentions(&lab.deploy(&lab.push([&crd])).held("OwnershipConflict"), &["also shipped by", "olms"]);
    assert_eq!(lab.field(&crd, "/spec/versions"), newer["spec"]["versions"]);
}

#[test]
fn operators_that_own_one_account_move_only_together() {
    let (lab, common) = (Lab::shared(), account("common"));
    let [one, other] = ["one", "other"].map(|name| lab.operator(name, "1.0.0").ship(&common));
    lab.catalog_source(&[&one, &other]);
    let both = [&one, &other].map(|operator| lab.subscribe(operator, &[], json!({})));
    let owners = both.each_ref().map(|olms| &olms.kept[0]["metadata"]["ownerReferences"][0]);
    lab.create_all("catalog", &[common.with(json!({"metadata": {"ownerReferences": owners}}))]);
    let (uid, before) = (lab.uid(&common), both.each_ref().map(|olms| uids(&lab, &olms.kept)));
    assert_mentions(&migrate(&lab, &[&both[0].id, "--yes"]).error(), &[&both[1].id, "has to move with it"]);

    migrate(&lab, &[&both[0].id, &both[1].id, "--yes"]).output();
    both.iter().zip(&before).for_each(|(olms, before)| assert_moved(&lab, olms, before));
    assert_eq!((lab.uid(&common), lab.field(&common, "/metadata/ownerReferences")), (uid, Value::Null));
}
