//! A bundle's broken webhook never blocks its own fix, and one that works is never switched off.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::lab::*;

fn operator(lab: &Lab, image: &str, size: usize) -> Vec<Value> {
    vec![lab.widgets(), service("backend"), deployment("backend", image), lab.sized_widget("guarded", size)]
}

fn size(lab: &Lab) -> Value {
    lab.field(&lab.widget("guarded"), "/spec/size")
}

#[test]
fn a_new_backend_is_applied_before_what_its_broken_webhook_guards() {
    let lab = Lab::shared();
    let webhook = lab.widget_webhook();
    let bd = lab.install(operator(&lab, "app:1", 1).iter().chain([&webhook]));
    lab.guard(true);

    assert_mentions(&bd.preview(operator(&lab, "app:2", 2).iter().chain([&webhook])), &["guarded"]);
    bd.approve();
    eventually_eq(|| lab.image(&deployment("backend", "")), "app:2");
    assert_eq!(size(&lab), 1);
    // As if the new backend had begun to answer.
    lab.guard(false);
    bd.ready();
    assert_eq!(size(&lab), 2);
}

#[test]
fn a_revision_may_relax_or_drop_its_broken_webhook() {
    for is_dropped in [false, true] {
        let lab = Lab::shared();
        let mut webhook = lab.widget_webhook();
        let bd = lab.install(operator(&lab, "app:1", 1).iter().chain([&webhook]));
        lab.guard(true);

        webhook["webhooks"][0]["failurePolicy"] = json!("Ignore");
        bd.upgrade(operator(&lab, "app:1", 2).iter().chain((!is_dropped).then_some(&webhook)));
        assert_eq!((size(&lab), lab.exists(&webhook)), (json!(2), !is_dropped));
    }
}

#[test]
fn a_rollback_gets_past_the_webhook_that_the_bad_revision_brought() {
    let lab = Lab::shared();
    let bd = lab.install(&operator(&lab, "app:1", 1));
    let webhook = lab.widget_webhook();
    bd.change_to(operator(&lab, "app:1", 2).iter().chain([&webhook, &deployment("stuck", "broken:1")]));
    bd.installed();
    lab.guard(true);

    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    bd.held("RolledBack");
    eventually_eq(|| size(&lab), 1);
    lab.wait_gone(&webhook);
}

#[test]
fn somebody_elses_broken_webhook_holds_the_upgrade() {
    let lab = Lab::shared();
    let bd = lab.install(&operator(&lab, "app:1", 1));
    lab.apply(&lab.widget_webhook());
    lab.guard(true);

    bd.change_to(&operator(&lab, "app:2", 2));
    assert_mentions(&bd.held("Rejected"), &["guarded", &format!("guard.{}", lab.group())]);
    assert_eq!(lab.image(&deployment("backend", "")), "app:1");
    lab.guard(false);
    bd.ready();
}

#[test]
fn a_broken_conversion_webhook_does_not_block_a_new_backend() {
    let lab = Lab::shared();
    let version = |image| vec![lab.converted_widgets(), service("backend"), deployment("backend", image)];
    let bd = lab.install(&version("app:1"));
    let users = lab.apply(&lab.widget("users"));

    assert_mentions(&bd.preview(version("app:2").iter().chain([&lab.widget_in("v1alpha1", "dated")])), &["dated"]);
    bd.approve();
    eventually_eq(|| lab.image(&deployment("backend", "")), "app:2");
    // Otherwise the API server would go on trying to convert it.
    lab.delete(&users);
}

#[test]
fn a_conversion_webhook_can_be_dropped_though_an_injector_owns_its_ca() {
    let lab = Lab::shared();
    let crd = lab.converted_widgets();
    let bd = lab.install([&crd, &service("backend")]);
    let client = json!({"caBundle": STANDARD.encode(Registry::with_login().authority)});
    lab.patch_as("injector", &crd, "", json!({"spec": {"conversion": {"webhook": {"clientConfig": client}}}}));
    let users = lab.apply(&lab.widget("users"));
    let uids = (lab.uid(&crd), lab.uid(&users));

    bd.upgrade([&crd.with(json!({"spec": {"conversion": {"strategy": "None", "webhook": null}}}))]);
    assert_eq!(lab.field(&crd, "/spec/conversion"), json!({"strategy": "None"}));
    assert_eq!((lab.uid(&crd), lab.uid(&users)), uids);
}

#[test]
fn a_kept_crd_stays_writable_without_its_conversion_webhook_and_can_be_reinstalled() {
    let lab = Lab::shared();
    let objects = [lab.converted_widgets(), service("backend"), deployment("backend", "app:1")];
    let bd = lab.install(&objects);
    let users = lab.apply(&lab.widget("users"));
    let uid = lab.uid(&users);

    bd.uninstall();
    assert_mentions(&bd.event("ConversionOff").to_string(), &["Warning", objects[0].name()]);
    assert_eq!(lab.field(&objects[0], "/spec/versions/1/served"), false);
    assert_eq!(lab.patch(&users, json!({"spec": {"size": 2}}))["spec"]["size"], 2);
    lab.install(&objects);
    assert_eq!(lab.field(&objects[0], "/spec/conversion/strategy"), "Webhook");
    assert_eq!(lab.uid(&users), uid);
    lab.delete(&users);
}

#[test]
fn a_rollback_leaves_the_resources_of_a_newer_crd_writable() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets(), &settings("1")]);
    let users = lab.apply(&lab.widget("users"));
    let backend = [service("backend"), deployment("backend", "broken:1")];
    bd.change_to([&lab.converted_widgets(), &settings("2")].into_iter().chain(&backend));
    bd.installed();

    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    bd.held("RolledBack");
    eventually_eq(|| lab.version(), "1");
    let is_converted = || lab.field(&lab.widgets(), "/spec/conversion/strategy") == "Webhook";
    eventually("it has settled", || !is_converted() || bd.status().to_string().contains("needs it"));
    assert!(!is_converted() || backend.iter().all(|object| lab.exists(object)));
    lab.delete(&users);
}

fn refusing_large(widget: &Value) -> Verdict {
    if widget["spec"]["size"].as_u64() > Some(5) { Verdict::Deny(403, "too large".into()) } else { Verdict::Allow }
}

#[test]
fn a_webhook_that_answers_is_obeyed_even_by_its_own_bundle() {
    let lab = Lab::shared();
    let own = lab.admission(&["widgets"], refusing_large);
    let bd = lab.install(operator(&lab, "app:1", 1).iter().chain([&own.manifest]));
    lab.await_admission();
    let before = lab.get(&own.manifest);

    bd.change_to(operator(&lab, "broken:2", 9).iter().chain([&own.manifest]));
    eventually("the refusal shows", || bd.status().to_string().contains("too large"));
    steadily("the webhook stays in force", || lab.get(&own.manifest) == before && size(&lab) == 1);
}

#[test]
fn a_dropped_webhook_that_answers_stays_until_the_rest_is_healthy() {
    let lab = Lab::shared();
    let own = lab.admission(&["widgets"], refusing_large);
    let bd = lab.install(operator(&lab, "app:1", 1).iter().chain([&own.manifest]));
    lab.await_admission();

    bd.change_to(&operator(&lab, "broken:2", 9));
    eventually_eq(|| lab.image(&deployment("backend", "")), "broken:2");
    steadily("the webhook stays in force", || lab.exists(&own.manifest) && size(&lab) == 1);
    bd.upgrade(&operator(&lab, "app:3", 9));
    assert_eq!((size(&lab), lab.exists(&own.manifest)), (json!(9), false));
}

#[test]
fn a_dropped_webhook_does_not_wait_for_a_workload_that_needs_what_it_refuses() {
    let lab = Lab::shared();
    let own = lab.admission(&[], |object| match object.name() {
        "refused" => Verdict::Deny(403, "not this one".into()),
        _ => Verdict::Allow,
    });
    let bd = lab.install([&own.manifest]);
    lab.await_admission();

    let needy =
        deployment_with("needy", json!({"image": "broken:1", "envFrom": [{"configMapRef": {"name": "refused"}}]}));
    bd.change_to([&marker("refused"), &needy]);
    lab.wait_for(&marker("refused"));
    lab.set_pods_ready(&needy, true);
    bd.ready();
    assert!(!lab.exists(&own.manifest));
}

#[test]
fn an_unreachable_webhook_lets_only_its_own_repair_through_and_is_put_back_after_a_crash() {
    let lab = Lab::private_behind_gateway(&[]);
    let (backend, mut webhook) = (service("backend"), lab.webhook());
    webhook["webhooks"][0]["rules"][0]["resources"] = json!(["services", "widgets"]);
    let bd = lab.install([&lab.widgets(), &backend, &deployment("backend", "app:1"), &webhook]);
    lab.guard(true);
    let (uid, conditions) = (lab.uid(&webhook), || lab.field(&webhook, "/webhooks/0/matchConditions"));

    // The write that the exemption is for never arrives.
    let is_exempt = AtomicBool::new(false);
    lab.gateway().delay(move |verb, path| {
        is_exempt.fetch_or(verb == "PATCH" && path.contains("webhookconfigurations"), Relaxed);
        verb != "GET" && path.contains("/services") && is_exempt.load(Relaxed)
    });
    lab.delete(&backend);
    bd.event("WebhookLifted");
    eventually("status tells", || bd.status().to_string().contains("through unchecked"));
    lab.kill_controller();
    eventually("the Service may pass", || lab.dry_run(&backend).is_ok());
    assert!(!lab.dry_run(&service("other")).is_ok() && !lab.dry_run(&lab.widget("other")).is_ok());

    lab.gateway().restore();
    lab.start_controller(&[]);
    lab.wait_for(&backend);
    eventually_eq(conditions, Value::Null);
    assert_eq!(lab.uid(&webhook), uid);
    lab.guard(false);
}
