//! The server's dry run, and how holds are reported.

use crate::lab::*;

fn portless() -> Value {
    service("portless").with(json!({"spec": {"type": "NodePort", "ports": null}}))
}

fn pod(name: &str, account: &str) -> Value {
    let spec = json!({"serviceAccountName": account, "containers": [{"name": "main", "image": "app:1"}]});
    object("v1", "Pod", name).with(json!({"spec": spec}))
}

#[test]
fn one_invalid_object_holds_the_whole_upgrade_while_what_runs_is_repaired() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1")]);
    let (current, stored) = (bd.status()["current"].clone(), bd.stored("davit."));

    bd.change_to([&account("earlier"), &settings("2"), &portless()]);
    assert_mentions(&bd.held("Rejected"), &["portless", "spec.ports"]);
    bd.wait("Installed", false, "Rejected");
    assert!(!bd.is("Ready") && bd.is("Healthy"));
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.version(), "1");
    assert!(!lab.exists(&account("earlier")));
    assert_eq!((&bd.status()["current"], bd.stored("davit.")), (&current, stored));

    bd.upgrade([&settings("3")]);
    assert_eq!(bd.status()["pending"], Value::Null);
}

#[test]
fn a_misspelt_field_is_an_error_in_a_new_object_and_in_a_changed_one() {
    let lab = Lab::shared();
    let bd = lab.install([&deployment("known", "app:1")]);
    bd.change_to([
        &deployment("known", "app:1").with(json!({"spec": {"replcas": 2}})),
        &marker("fresh").with(json!({"imutable": true})),
    ]);
    assert_mentions(&bd.held("Rejected"), &["known", "replcas", "fresh", "imutable"]);
}

#[test]
fn all_holds_are_reported_together_with_what_would_change() {
    let lab = Lab::shared();
    let bd = lab.install([&settings("1"), &marker("leaving"), &marker("constant")]);
    lab.apply(&marker("theirs"));
    bd.edit(json!({"upgrade": {"approval": "Manual"}, "dependsOn": [{"name": lab.unique("absent")}]}));
    bd.change_to([&settings("2"), &marker("constant"), &marker("arriving"), &marker("theirs"), &portless()]);

    let pending = bd.pending("ApprovalRequired");
    assert_eq!(bd.hold_reasons(), ["ApprovalRequired", "OwnershipConflict", "Rejected", "RequirementsNotMet"]);
    assert_eq!(bd.condition("Held")["reason"], pending["holds"][0]["reason"]);
    for (list, name) in [("create", "arriving"), ("change", "settings"), ("delete", "leaving")] {
        assert_mentions(&pending["changes"][list].to_string(), &[name]);
    }
    assert!(!pending["changes"].to_string().contains("constant"), "{pending}");
}

#[test]
fn hundreds_of_refusals_make_a_small_status() {
    let lab = Lab::shared();
    let invalid: Vec<_> = (0..300).map(|index| config(&format!("bad{index}"), json!({"no spaces": ""}))).collect();
    let bd = lab.deploy(&lab.push(&invalid));
    assert_mentions(&bd.pending("Rejected")["changes"]["summary"].to_string(), &["300"]);
    assert!(bd.status().to_string().len() < 32_000);
}

#[test]
fn a_refusal_costs_no_writes_and_lifts_when_its_cause_goes() {
    let lab = Lab::shared();
    let enforce = |level| {
        let labels = json!({"pod-security.kubernetes.io/enforce": level});
        lab.patch(&namespace(&lab.namespace), json!({"metadata": {"labels": labels}}));
    };
    let lax = pod("lax", "runner");
    lab.apply(&account("runner"));
    enforce("restricted");
    eventually("the policy is in force", || lab.dry_run(&lax).body.to_string().contains("PodSecurity"));
    let bd = lab.deploy(&lab.push([&lax]));
    assert_mentions(&bd.held("Rejected"), &["lax", "PodSecurity"]);
    bd.event("Held");
    lab.falls_silent();

    let dry_runs = || lab.requests().iter().filter(|request| request.uri.contains("dryRun")).count();
    let (writes, tries) = (lab.writes().len(), dry_runs());
    eventually("it is checked again", || dry_runs() > tries);
    lab.falls_silent();
    assert_eq!(lab.writes()[writes..], []);

    enforce("privileged");
    bd.ready();
}

#[test]
fn what_only_a_sibling_makes_checkable_is_listed_and_then_installed() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets()]);
    let fresh = namespace(&lab.unique("fresh"));
    let waiting = [marker("housed").in_namespace(fresh.name()), lab.widget_in("v2", "modern"), pod("driven", "runner")];
    let siblings = [fresh, lab.widgets_in(&["v1", "v2"]), account("runner")];

    assert_mentions(&bd.preview(waiting.iter().chain(&siblings)), &["housed", "modern", "driven"]);
    assert!(!lab.exists(&siblings[0]));
    bd.approve();
    bd.ready();
    assert!(waiting.iter().all(|object| lab.exists(object)));
}

#[test]
fn a_resource_may_use_a_field_that_its_own_revision_adds_to_the_crd() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets(), &lab.widget("shipped")]);
    let crd = lab.widgets_with(json!({"size": {"type": "integer"}, "colour": {"type": "string"}}));
    let widget = lab.widget("shipped").with(json!({"spec": {"colour": "red"}}));
    bd.upgrade([&crd, &widget]);
    assert_eq!(lab.field(&widget, "/spec/colour"), "red");
}

#[test]
fn an_unchecked_object_that_proves_invalid_is_named_and_nothing_is_pruned() {
    let lab = Lab::shared();
    let bd = lab.install([&marker("old")]);
    bd.change_to([&lab.widgets(), &lab.widget("wrong").with(json!({"spec": {"size": "large"}}))]);
    assert_eq!(bd.wait_for_message("Installed", "spec.size")["status"], "False");
    bd.wait_for_message("Installed", "wrong");
    lab.assert_repaired(&marker("old"));

    bd.upgrade([&lab.widgets(), &lab.widget("wrong")]);
    assert!(!lab.exists(&marker("old")));
}

#[test]
fn the_servers_warnings_reach_the_user() {
    let lab = Lab::shared();
    let mut crd = lab.widgets();
    crd["spec"]["versions"][0]["deprecated"] = json!(true);
    crd["spec"]["versions"][0]["deprecationWarning"] = json!("widgets are passé");
    lab.apply(&crd);
    let bd = lab.install([&lab.widget("dated")]);
    assert_mentions(&bd.status()["warnings"].to_string(), &["widgets are passé"]);
}
