//! Charts whose CRDs are another's too, or nobody's.

use crate::lab::*;

const METADATA: &str = "apiVersion: v2\nname: shop\nversion: 1.0.0\n";

fn push(lab: &Lab, crd: &Value) -> String {
    let role = lab.cluster_role("app").with(json!({"metadata": {"labels": {"release": "{{ .Release.Name }}"}}}));
    lab.push_layers(&[Layer::files([
        ("Chart.yaml", METADATA),
        ("crds/widgets.yaml", &crd.to_string()),
        ("templates/role.yaml", &format!("{role:#}")),
        ("templates/widget.yaml", &format!("{:#}", lab.widget("shipped"))),
    ])])
}

fn newer(lab: &Lab) -> Value {
    lab.widgets_with(json!({"size": {"type": "integer"}, "weight": {"type": "integer"}}))
}

#[test]
fn one_chart_runs_in_two_namespaces_beside_the_bundle_of_its_crd() {
    let lab = Lab::shared();
    let (crd, image, other) = (newer(&lab), push(&lab, &lab.widgets()), lab.unique("other"));
    let owner = lab.install([&crd]);
    let charts = [json!({}), json!({"installNamespace": other, "createNamespace": true})]
        .map(|spec| lab.deploy_with(&image, spec));
    charts.iter().for_each(BundleDeployment::ready);
    charts[0].uninstall();
    assert!(lab.exists(&lab.cluster_role("app")) && lab.exists(&lab.widget("shipped").in_namespace(&other)));
    charts[1].uninstall();
    assert_eq!((lab.holder(&crd), lab.field(&crd, "/metadata/generation")), (owner.name.clone(), json!(1)));
}

#[test]
fn a_subchart_under_two_aliases_has_its_crd_once() {
    let lab = Lab::shared();
    let alias = |alias| json!({"name": "shop", "version": "1.0.0", "alias": alias});
    let parent =
        json!({"apiVersion": "v2", "name": "parent", "version": "1.0.0", "dependencies": [alias("a"), alias("b")]});
    let bd = lab.deploy(&lab.push_layers(&[Layer::files([
        ("Chart.yaml", &*parent.to_string()),
        ("charts/shop/Chart.yaml", METADATA),
        ("charts/shop/crds/widgets.yaml", &lab.widgets().to_string()),
        ("charts/shop/templates/common.yaml", &format!("{:#}", marker("common"))),
        ("charts/shop/templates/own.yaml", &format!("{:#}", marker("{{ .Chart.Name }}"))),
    ])]));
    bd.ready();
    assert!(bd.config_names() == ["a", "b", "common"] && lab.holder(&lab.widgets()) == bd.name);
}

#[test]
fn a_crd_that_is_nobodys_is_used_and_left_alone_unless_it_is_adopted() {
    let lab = Lab::shared();
    let (crd, image) = (newer(&lab), push(&lab, &lab.widgets()));
    lab.apply(&crd);
    let bd = lab.deploy_with(&image, json!({"deletionPolicy": "Purge"}));
    bd.ready();
    lab.falls_silent();
    assert_mentions(&lab.davit(&["status", &bd.name]).output(), &["left as it is"]);
    bd.uninstall();
    assert!(lab.exists(&crd) && lab.writes_to(&crd) == 0);

    let bd = lab.deploy(&image);
    bd.ready();
    bd.edit(json!({"adoption": "Unowned"}));
    eventually_eq(|| lab.holder(&crd), bd.name.clone());
    assert_eq!(lab.field(&crd, "/spec/versions"), crd["spec"]["versions"]);
}

#[test]
fn a_crd_that_was_nobodys_is_restored_from_the_chart() {
    let lab = Lab::shared();
    lab.apply(&lab.widgets());
    let bd = lab.deploy(&push(&lab, &lab.widgets()));
    bd.ready();
    lab.falls_silent();
    lab.assert_repaired(&lab.widgets());
    assert_eq!(lab.holder(&lab.widgets()), bd.name);
}

#[test]
fn a_hook_never_replaces_what_another_ships() {
    let lab = Lab::shared();
    let role = lab.cluster_role("app");
    let owner = lab.install([&role]);
    let chart = lab.deploy(&lab.push_chart(&[SETTINGS, &hook(&role, "pre-install")]));
    assert_mentions(&chart.held("OwnershipConflict"), &[&owner.name, role.name()]);
}
