//! The cluster, and not davit, says which fields of an operator's Deployment exist.

use crate::lab::*;

#[test]
fn a_deployment_loses_only_the_fields_that_the_cluster_lacks() {
    let lab = Lab::shared();
    let mut operator = lab.operator("op", "1.0.0");
    let pod = &mut operator.csv["spec"]["install"]["spec"]["deployments"][0]["spec"]["template"]["spec"];
    pod["futureField"] = json!({"name": "a"});
    pod["containers"][0]["ports"] = json!([{"containerPort": 80, "futurePort": true}]);
    pod["containers"][0]["WorkingDir"] = "/work".into();
    let bd = lab.install_operator(&operator);
    assert_mentions(
        &bd.status()["warnings"].to_string(),
        &["futureField is left out, since the cluster", "futurePort"],
    );
    assert_eq!(lab.field(&operator.deployment(), "/spec/template/spec/containers/0/workingDir"), "/work");
    lab.assert_repaired(&operator.deployment());
    lab.falls_silent();
}
