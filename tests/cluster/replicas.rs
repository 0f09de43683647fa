//! Who decides how many replicas a workload has.

use crate::lab::*;

fn app(image: &str, replicas: Option<u32>) -> Value {
    deployment("app", image).with(json!({"spec": {"replicas": replicas}}))
}

fn autoscaler(target: &str) -> Value {
    let target = json!({"apiVersion": "apps/v1", "kind": "Deployment", "name": target});
    object("autoscaling/v2", "HorizontalPodAutoscaler", "scaler")
        .with(json!({"spec": {"maxReplicas": 9, "scaleTargetRef": target}}))
}

fn scale(lab: &Lab, replicas: u32) {
    lab.patch_as("kube-controller-manager", &app("", None), "/scale", json!({"spec": {"replicas": replicas}}));
}

fn replicas(lab: &Lab) -> Value {
    lab.field(&app("", None), "/spec/replicas")
}

#[test]
fn an_autoscaler_keeps_its_count_through_repair_and_upgrade_whoever_made_it() {
    for is_shipped in [true, false] {
        let lab = Lab::shared();
        let scaler = autoscaler("app");
        let shipped = is_shipped.then_some(&scaler);
        let bd = lab.install([&app("app:1", Some(2))].into_iter().chain(shipped));
        assert_eq!(replicas(&lab), 2);
        if !is_shipped {
            lab.apply(&scaler);
        }

        scale(&lab, 3);
        lab.patch(&app("", None), json!({"spec": app("edited:1", None)["spec"]}));
        eventually_eq(|| lab.image(&app("", None)), "app:1");
        assert_eq!(replicas(&lab), 3);
        bd.upgrade([&app("app:2", Some(2))].into_iter().chain(shipped));
        assert_eq!((replicas(&lab), bd.condition("Drifted")), (json!(3), Value::Null));
    }
}

#[test]
fn handing_replicas_to_an_autoscaler_keeps_the_live_count() {
    let lab = Lab::shared();
    let bd = lab.install([&app("app:1", Some(3))]);
    for image in ["app:1", "app:2"] {
        bd.upgrade([&app(image, None), &autoscaler("app")]);
        assert_eq!(replicas(&lab), 3);
    }
}

#[test]
fn without_an_autoscaler_of_its_own_a_workload_is_scaled_back() {
    let lab = Lab::shared();
    lab.install([&app("app:1", Some(1)), &autoscaler("other")]);
    scale(&lab, 2);
    eventually_eq(|| replicas(&lab), 1);
}

#[test]
fn an_ignore_rule_cedes_replicas_until_it_is_removed() {
    let lab = Lab::shared();
    let rule = json!({"target": {"group": "apps", "kind": "Deployment"}, "paths": ["/spec/replicas"]});
    let bd = lab.install_with([&app("app:1", Some(2))], json!({"drift": {"ignore": [rule]}}));
    assert_eq!(replicas(&lab), 2);

    scale(&lab, 3);
    bd.upgrade([&app("app:2", Some(2))]);
    assert_eq!(replicas(&lab), 3);
    bd.edit(json!({"drift": null}));
    eventually_eq(|| replicas(&lab), 2);
}
