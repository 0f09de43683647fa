//! Edits of one BundleDeployment delay no other for long.

use crate::lab::*;

#[test]
fn an_operator_is_upgraded_while_another_bundle_deployment_is_edited_all_the_time() {
    let lab = Lab::private();
    let bd = lab.install_operator(&lab.operator("op", "1.0.0"));
    // Its registry hangs, so what it requires stays unknown from one edit to the next.
    let front = Front::of(lab.registry);
    front.set_rule(|_| Reply::Hang);
    let busy = lab.deploy(&front.route(&lab.push([&marker("busy")])));

    let new = lab.operator("op", "1.1.0");
    bd.pin(&lab.push_operator(&new));
    let mut edits = 0;
    eventually("the operator is upgraded", || {
        edits += 1;
        busy.edit(json!({"pollInterval": format!("{edits}h")}));
        bd.is("Ready")
    });
    assert_eq!(lab.image(&new.deployment()), "operator:1.1.0");
}
