//! A bundle's broken webhook never blocks its own fix.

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
fn a_kept_crd_whose_conversion_webhook_has_gone_is_pointed_out_and_can_be_reinstalled() {
    let lab = Lab::shared();
    let objects = [lab.converted_widgets(), service("backend"), deployment("backend", "app:1")];
    let bd = lab.install(&objects);
    let users = lab.apply(&lab.widget("users"));
    let uid = lab.uid(&users);

    bd.uninstall();
    eventually("conversion is reset, or an Event warns of it", || {
        let warns = |event: &Value| event["type"] == "Warning" && event["note"].to_string().contains(objects[0].name());
        lab.field(&objects[0], "/spec/conversion/strategy") == "None" || bd.events().iter().any(warns)
    });
    lab.install(&objects);
    assert_eq!(lab.field(&objects[0], "/spec/conversion/strategy"), "Webhook");
    assert_eq!(lab.uid(&users), uid);
    lab.delete(&users);
}
