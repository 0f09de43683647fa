//! The CEL rules of a new CRD are evaluated before it is written.

use crate::lab::*;

fn ruled(schema: Value, rule: &str) -> Value {
    schema.with(json!({"x-kubernetes-validations": [{"rule": rule}]}))
}

fn sized(lab: &Lab, rule: &str) -> Value {
    lab.widgets_with(json!({"size": ruled(json!({"type": "integer"}), rule), "note": {"type": "string"}}))
}

#[test]
fn a_new_rule_holds_while_a_live_resource_breaks_it() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets()]);
    let large = lab.apply(&lab.sized_widget("large", 9));
    bd.upgrade([&sized(&lab, "self > oldSelf || self < 0")]);
    bd.upgrade([&sized(&lab, "self < 10")]);
    bd.change_to([&sized(&lab, "self < 5")]);
    assert_mentions(&bd.held("UnsafeCRDChange"), &["large", "size", "self < 5"]);
    lab.patch(&large, json!({"spec": {"size": 4}}));
    bd.ready();

    let unchecked = bd.preview([&sized(&lab, "isURL('a') || self < 2")]);
    assert_mentions(&unchecked, &[lab.widgets().name(), "no function isURL"]);
}

#[test]
fn a_resource_that_was_invalid_already_holds_nothing() {
    let lab = Lab::shared();
    let bd = lab.install([&lab.widgets()]);
    lab.apply(&lab.sized_widget("large", 9));
    bd.change_to([&sized(&lab, "self < 8")]);
    bd.waive("UnsafeCRDChange");
    bd.ready();
    bd.upgrade([&sized(&lab, "self < 7")]);
}

#[test]
fn a_shipped_resource_is_judged_as_the_write_would_be() {
    let lab = Lab::shared();
    let bd = lab.deploy(&lab.push([&sized(&lab, "self < 5"), &lab.sized_widget("main", 9)]));
    assert_mentions(&bd.held("Rejected"), &["main", "self < 5"]);
    assert!(!lab.exists(&lab.widgets()));
    bd.upgrade([&sized(&lab, "self >= oldSelf + 1"), &lab.sized_widget("main", 6)]);

    // The size does not change, so the API server lets it stay too large.
    let noted = lab.sized_widget("main", 6).with(json!({"spec": {"note": "n"}}));
    bd.upgrade([&lab.widgets(), &lab.sized_widget("main", 6)]);
    bd.upgrade([&sized(&lab, "self < 5"), &noted]);

    bd.change_to([&sized(&lab, "self >= oldSelf"), &lab.sized_widget("main", 3)]);
    assert_mentions(&bd.held("Rejected"), &["main", "oldSelf"]);
    assert_eq!(lab.field(&noted, "/spec/size"), 6);
}

#[test]
fn a_shipped_value_that_does_not_change_may_stay_past_a_new_maximum() {
    let lab = Lab::shared();
    let crd =
        |most: u8| lab.widgets_with(json!({"size": {"type": "integer", "maximum": most}, "note": {"type": "string"}}));
    let bd = lab.install([&crd(9), &lab.sized_widget("main", 9)]);
    bd.change_to([&crd(5), &lab.sized_widget("main", 8)]);
    assert_mentions(&bd.held("Rejected"), &["main", "maximum"]);
    bd.upgrade([&crd(5), &lab.sized_widget("main", 9).with(json!({"spec": {"note": "n"}}))]);
}

/// Each case is a schema, a rule and a value. The API server itself says whether the value is valid.
fn cases() -> Vec<(Value, &'static str, Value)> {
    let text = || json!({"type": "string", "maxLength": 60});
    let formatted = |format: &str| text().with(json!({"format": format}));
    let numbers = || json!({"type": "array", "maxItems": 9, "items": {"type": "integer"}});
    let number = json!({"type": "integer"});
    let pair = || {
        let properties = json!({"a-b": number, "namespace": number, "gone": number.with(json!({"nullable": true})), "low": number.with(json!({"default": 3}))});
        json!({"type": "object", "properties": properties})
    };
    let mut cases = vec![
        (formatted("date-time"), "self > timestamp('2030-01-01T00:00:00Z')", json!("9999-12-31T23:59:59Z")),
        (formatted("date-time"), "self > timestamp('2030-01-01T00:00:00Z')", json!("2030-01-01T01:00:00+02:00")),
        (formatted("duration"), "self > duration('1h')", json!("1h30m")),
        (formatted("byte"), "size(self) == 4", json!("aGk=")),
        (json!({"type": "number"}), "self / 2.0 > 0.4", json!(1)),
        (json!({"x-kubernetes-int-or-string": true}), "type(self) == string ? self == '1%' : self > 1", json!(1)),
        (pair(), "has(self.a__dash__b) && self.__namespace__ == 1", json!({"a-b": 1, "namespace": 1})),
        (pair(), "self.low == 3", json!({})),
        (pair(), "self.a__dash__b > 0", json!({})),
        (pair(), "has(self.gone)", json!({"gone": null})),
        (numbers(), "self.isSorted() && self.sum() == 3 && self.max() == 2", json!([1, 2])),
        (numbers(), "self.all(a, self.exists_one(b, a == b))", json!([1, 1])),
    ];
    for rule in [
        r"self.matches('^\\w+$')",
        "isQuantity(self) && quantity(self).isLessThan(quantity('1Gi'))",
        "isIP(self) || isCIDR(self)",
        "self.split('.').size() == 4 && self.indexOf('.') == 2",
    ] {
        cases.extend(["é", "1025Mi", "1G", "10.0.0.1/8", "010.0.0.1"].map(|value| (text(), rule, json!(value))));
    }
    cases
}

#[test]
fn davit_refuses_just_what_the_api_server_refuses() {
    let lab = Lab::shared();
    for (round, cases) in cases().chunks(8).enumerate() {
        let crd = |kind: &str| {
            let fields = cases.iter().enumerate().map(|(at, case)| (format!("f{at}"), ruled(case.0.clone(), case.1)));
            let spec = json!({"type": "object", "properties": Value::from_iter(fields)});
            loose_crd(&lab.group(), "v1", kind, json!({"type": "object", "properties": {"spec": spec}}))
        };
        let resources = |kind: &str| {
            Vec::from_iter(cases.iter().enumerate().map(|(at, case)| {
                let mut resource = object(&format!("{}/v1", lab.group()), kind, &format!("case{at}"));
                resource["spec"] = json!({format!("f{at}"): case.2});
                resource
            }))
        };
        let (real, shipped) = (format!("Real{round}"), format!("Shipped{round}"));
        lab.apply(&crd(&real));
        lab.apply(&object(&format!("{}/v1", lab.group()), &real, "served"));
        let bd = lab.deploy(&lab.push(resources(&shipped).iter().chain([&crd(&shipped)])));
        let held = bd.held("Rejected");
        for (resource, case) in resources(&real).iter().zip(cases) {
            assert_eq!(!held.contains(resource.name()), lab.dry_run(resource).is_ok(), "{case:?}: {held}");
        }
    }
}
