//! A changed CRD is judged by its live resources.

use crate::lab::*;

const UNSAFE: &str = "UnsafeCRDChange";

/// The CRD with more constraints on `size`.
fn sized(lab: &Lab, constraints: Value) -> Value {
    lab.widgets_with(json!({"size": constraints.with(json!({"type": "integer"}))}))
}

fn with_spec_schema(mut crd: Value, patch: Value) -> Value {
    let schema = crd.pointer_mut("/spec/versions/0/schema/openAPIV3Schema/properties/spec").unwrap();
    *schema = schema.with(patch);
    crd
}

fn checks_disabled(disabled: bool) -> Value {
    json!({"preflight": {"crdUpgradeSafety": {"disabled": disabled}}})
}

#[test]
fn dropping_a_stored_version_holds_with_the_remedy_even_with_the_checks_disabled() {
    let lab = Lab::shared();
    let crd = lab.widgets_in(&["v1alpha1", "v1"]);
    let bd = lab.install_with([&crd, &settings("1")], checks_disabled(true));
    lab.apply(&lab.widget("users"));
    let before = lab.get(&crd);

    let steps = "https://shop.example/upgrading";
    bd.change_to([&lab.widgets().annotated("davit.dev/manual-steps-url", steps), &settings("2")]);
    assert_mentions(&bd.held(UNSAFE), &[crd.name(), "v1alpha1", "storageMigration"]);
    assert_eq!(bd.pending(UNSAFE)["manualStepsURL"], steps);
    assert_eq!((lab.get(&crd), lab.version()), (before, json!("1")));
}

#[test]
fn a_migration_by_hand_lifts_the_hold() {
    let lab = Lab::shared();
    let crd = lab.widgets_in(&["v1alpha1", "v1"]);
    let bd = lab.install([&crd]);
    bd.change_to([&lab.widgets()]);
    bd.held(UNSAFE);

    lab.patch(&crd, json!({"spec": lab.widgets_in(&["v1", "v1alpha1"])["spec"]}));
    lab.patch_as("lab", &crd, "/status", json!({"status": {"storedVersions": ["v1"]}}));
    bd.ready();
    assert_eq!(items(&lab.field(&crd, "/spec/versions")).len(), 1);
}

#[test]
fn a_version_that_was_never_stored_may_go() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets_in(&["v1", "v1alpha1"])]);
    lab.apply(&lab.widget("users"));
    bd.upgrade([&lab.widgets()]);
    assert_eq!(items(&lab.field(&lab.widgets(), "/spec/versions")).len(), 1);
}

#[test]
fn a_changed_scope_holds_whatever_may_be_recreated() {
    let lab = Lab::shared();
    let bd = lab.install_with([&lab.widgets()], json!({"upgrade": {"recreate": "Workloads"}}));
    let uid = lab.uid(&lab.widgets());
    bd.change_to([&lab.widgets().with(json!({"spec": {"scope": "Cluster"}}))]);
    assert_mentions(&bd.held(UNSAFE), &[lab.widgets().name(), "scope"]);
    assert_eq!(lab.uid(&lab.widgets()), uid);
}

#[test]
fn a_field_may_go_once_no_resource_has_a_value_in_it() {
    let lab = Lab::shared();
    let (number, text) = (json!({"type": "integer"}), json!({"type": "string"}));
    let bd = lab.install([&lab.widgets_with(json!({"size": number, "colour": text, "unused": text}))]);
    let painted = lab.apply(&lab.widget("painted").with(json!({"spec": {"colour": "red"}})));
    lab.apply(&lab.widget("bystander"));
    bd.upgrade([&lab.widgets_with(json!({"size": number, "colour": text}))]);

    bd.change_to([&lab.widgets()]);
    let message = bd.held(UNSAFE);
    assert_mentions(&message, &["painted", "colour"]);
    assert!(!message.contains("bystander"), "{message}");
    assert_eq!(lab.field(&painted, "/spec/colour"), "red");

    lab.patch(&painted, json!({"spec": {"colour": null}}));
    bd.ready();
}

#[test]
fn a_tighter_rule_holds_only_while_a_resource_would_break_it() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets()]);
    let large = lab.apply(&lab.sized_widget("large", 9));
    bd.upgrade([&sized(&lab, json!({"maximum": 10}))]);

    let retyped = lab.widgets_with(json!({"size": {"type": "string"}}));
    for crd in [retyped, sized(&lab, json!({"enum": [1, 4]})), sized(&lab, json!({"maximum": 5}))] {
        bd.change_to([&crd]);
        assert_mentions(&bd.held(UNSAFE), &["large", "size"]);
    }
    lab.patch(&large, json!({"spec": {"size": 4}}));
    bd.ready();
}

#[test]
fn a_new_required_field_needs_a_default() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets()]);
    let users = lab.apply(&lab.widget("users"));
    let requiring =
        |colour| with_spec_schema(lab.widgets(), json!({"required": ["colour"], "properties": {"colour": colour}}));

    bd.change_to([&requiring(json!({"type": "string"}))]);
    assert_mentions(&bd.held(UNSAFE), &["users", "colour"]);
    bd.upgrade([&requiring(json!({"type": "string", "default": "grey"}))]);
    eventually_eq(|| lab.field(&users, "/spec/colour"), "grey");
}

#[test]
fn a_resource_that_was_invalid_already_does_not_count() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets()]);
    let large = lab.apply(&lab.sized_widget("large", 9));
    bd.change_to([&sized(&lab, json!({"maximum": 5}))]);
    bd.waive(UNSAFE);
    bd.ready();

    bd.upgrade([&sized(&lab, json!({"maximum": 5, "minimum": 0}))]);
    assert_eq!(lab.field(&large, "/spec/size"), 9);
}

#[test]
fn harmless_edits_pass_and_hundreds_of_harmful_ones_make_a_short_message() {
    let lab = Lab::shared();
    let fields = |value: Value| (0..500).map(|index| (format!("field{index}"), value.clone())).collect::<Value>();
    let allowing = |values: Value, description| {
        lab.widgets_with(fields(json!({"type": "string", "enum": values, "description": description})))
    };
    let bd = lab.install([&allowing(json!(["a"]), "Old.")]);
    lab.apply(&lab.widget("users").with(json!({"spec": null})).with(json!({"spec": fields(json!("a"))})));
    bd.upgrade([&allowing(json!(["a", "b"]), "New.")]);

    bd.change_to([&allowing(json!(["b"]), "New.")]);
    assert_mentions(&bd.held(UNSAFE), &["users", "field"]);
    assert!(bd.status().to_string().len() < 32_000);
    bd.edit(checks_disabled(true));
    bd.ready();
}

#[test]
fn the_resources_of_an_unchanged_crd_are_not_read() {
    // On a shared cluster, another test's purge lists every kind.
    let lab = Lab::private();
    let bd = lab.install([&lab.widgets(), &settings("1")]);
    lab.apply(&lab.widget("users"));
    lab.falls_silent();
    let lists = || lab.requests().iter().filter(|one| one.verb == "list" && one.uri.contains("/widgets?")).count();
    let before = lists();

    bd.upgrade([&lab.widgets(), &settings("2")]);
    lab.falls_silent();
    assert_eq!(lists(), before);
}

#[test]
fn resources_are_read_in_pages_so_their_number_costs_no_memory() {
    const BYTES: usize = 32 << 20;
    let count = setting("LAB_RESOURCES", 4000) as usize;
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    let crd = |size| lab.widgets_with(json!({"size": size, "text": {"type": "string"}}));
    let bd = lab.install([&crd(json!({"type": "integer"}))]);
    let filler = |index| lab.widget(&format!("w{index}")).with(json!({"spec": {"text": "x".repeat(BYTES / count)}}));
    let peak_with = |fillers: std::ops::Range<usize>, maximum: usize| {
        lab.kill_controller();
        lab.create_all("lab", &fillers.map(filler).collect::<Vec<_>>());
        bd.change_to([&crd(json!({"type": "integer", "maximum": maximum}))]);
        lab.start_controller(&[]);
        assert_mentions(&bd.held(UNSAFE), &["z-last"]);
        lab.controller().peak_memory()
    };
    lab.apply(&lab.sized_widget("z-last", 9));

    let (few, many) = (peak_with(0..count / 4, 5), peak_with(count / 4..count, 6));
    assert!(many < few + BYTES / 2, "{few} bytes, then {many}");
}

#[test]
fn a_shipped_resource_counts_for_what_others_added_and_if_it_is_kept() {
    let lab = Lab::shared();
    let painted = |name| lab.widget(name).with(json!({"spec": {"colour": "red"}}));
    let old = lab.widgets_with(json!({"size": {"type": "integer"}, "colour": {"type": "string"}}));
    let (edited, kept) = (lab.sized_widget("edited", 1), painted("marked"));
    let bd = lab.install([&old, &edited, &kept, &painted("rewritten"), &painted("dropped")]);
    lab.patch(&edited, json!({"spec": {"colour": "blue"}}));
    lab.patch(&kept, json!({"metadata": {"annotations": {"davit.dev/keep": "true"}}}));

    bd.change_to([&lab.widgets(), &lab.sized_widget("edited", 2), &lab.sized_widget("rewritten", 2)]);
    assert_mentions(&bd.held(UNSAFE), &["2 of its resources", "edited", "marked", "colour"]);
    assert_eq!(lab.field(&edited, "/spec/colour"), "blue");

    lab.patch(&edited, json!({"spec": {"colour": null}}));
    lab.patch(&kept, json!({"metadata": {"annotations": null}}));
    bd.ready();
}

#[test]
fn patterns_and_formats_mean_what_they_mean_to_the_api_server() {
    let lab = Lab::shared();
    let cases = [
        (json!({"pattern": r"^[\w-.]+$"}), "a-b.c", "a b"),
        (json!({"pattern": r"^\w+$"}), "e", "é"),
        (json!({"pattern": "^{[a-z]{1,3}}$"}), "{a}", "a"),
        (json!({"format": "hostname"}), "shop.example", "a b"),
        (json!({"format": "duration"}), "1h", "soon"),
        (json!({"format": "cidr"}), "10.0.0.0/8", "a/b"),
        (json!({"format": "mac"}), "00:00:5e:00:53:01", "a"),
    ];
    let crd = |rule: &Value| lab.widgets_with(json!({"text": rule.with(json!({"type": "string"}))}));
    let widget = |name, text: &str| {
        object(lab.widget("any")["apiVersion"].as_str().unwrap(), "Widget", name).with(json!({"spec": {"text": text}}))
    };
    let bd = lab.install([&crd(&json!({}))]);
    for (rule, good, bad) in cases {
        lab.apply(&widget("fitting", good));
        let unfit = lab.apply(&widget("unfit", bad));
        bd.change_to([&crd(&rule)]);
        assert_mentions(&bd.held(UNSAFE), &["1 of its resources", "unfit"]);

        lab.delete(&unfit);
        bd.ready();
        eventually("the server refuses it too", || lab.dry_run(&widget("unfit", bad)).code == 422);
        lab.delete(&widget("fitting", good));
        bd.upgrade([&crd(&json!({}))]);
        eventually("the rule is gone", || lab.dry_run(&widget("unfit", bad)).code < 300);
    }
}

#[test]
fn a_crd_that_a_policy_refuses_is_held() {
    let lab = Lab::shared();
    let version = |name| [lab.widgets().annotated("release", name), settings(name)];
    let bd = lab.install(&version("2"));
    let policy = |kind| object("admissionregistration.k8s.io/v1", kind, &lab.unique("no-downgrade"));
    let rule = json!({"apiGroups": ["apiextensions.k8s.io"], "apiVersions": ["*"], "resources": ["*"], "operations": ["UPDATE"], "resourceNames": [lab.widgets().name()]});
    let validation = json!({"expression": "object.metadata.annotations.release != '1'", "message": "no downgrade"});
    let spec = json!({"matchConstraints": {"resourceRules": [rule]}, "validations": [validation]});
    let name = lab.apply(&policy("ValidatingAdmissionPolicy").with(json!({"spec": spec})))["metadata"]["name"].clone();
    lab.apply(
        &policy("ValidatingAdmissionPolicyBinding")
            .with(json!({"spec": {"policyName": name, "validationActions": ["Deny"]}})),
    );
    let probe = format!("{}?dryRun=All", lab.path(&lab.widgets()));
    eventually("the policy is in force", || {
        !lab.call("PATCH", &probe, Some(&json!({}).annotated("release", "1"))).is_ok()
    });

    bd.change_to(&version("1"));
    assert_mentions(&bd.held("Rejected"), &["no downgrade"]);
    assert_eq!(lab.version(), "2");
}
