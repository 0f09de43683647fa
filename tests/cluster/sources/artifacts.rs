use super::*;

#[test]
fn what_flux_oras_and_crane_push_installs() {
    let (lab, folder) = (Lab::shared(), Scratch::new());
    let name = format!("{}/{}", lab.registry.host, lab.namespace);
    let bd = lab.install([&settings("none")]);
    for (tag, program, line) in [
        ("flux", "flux", "push artifact oci://REF --path manifests --source lab --revision 1 --insecure-registry"),
        ("files", "oras", "push --plain-http REF manifests/a.json manifests/b.json:application/json"),
        ("folder", "oras", "push --plain-http REF manifests"),
        ("archive", "oras", "push --plain-http REF bundle.tgz"),
        ("crane", "crane", "append --oci-empty-base --new_layer bundle.tgz --new_tag REF"),
    ] {
        folder.write("manifests/a.json", settings(tag).to_string());
        folder.write("manifests/b.json", marker(tag).to_string());
        folder.write("bundle.tgz", Layer::of([&settings(tag), &marker(tag)]).gzip().bytes);
        run(program, &folder, &line.replace("REF", &format!("{name}:{tag}")));
        bd.pin(&format!("{name}:{tag}"));
        bd.ready();
        assert!(lab.version() == tag && lab.exists(&marker(tag)), "{tag}");
    }
}

#[test]
fn a_folder_of_what_helm_pushes_is_followed_by_version() {
    let (lab, folder) = (Lab::shared(), Scratch::new());
    let registry = format!("{}/{}", lab.registry.host, lab.namespace);
    let push = |version: &str| {
        folder.write("shop/Chart.yaml", format!("{{apiVersion: v2, name: shop, version: {version}}}"));
        folder.write("shop/templates/a.yaml", settings(version).to_string());
        run("helm", &folder, "package shop");
        run("helm", &folder, &format!("push --plain-http shop-{version}.tgz oci://{registry}"));
    };
    ["1.9.0", "2.0.0", "1.11.0-rc.1"].into_iter().for_each(push);
    let image = json!({"ref": format!("{registry}/shop"), "version": "^1", "directory": "shop/templates"});
    let bd = deploy(&lab, json!({"image": image}));
    bd.ready();
    assert_eq!((lab.version(), &bd.status()["installed"]["version"]), (json!("1.9.0"), &json!("1.9.0")));
    push("1.10.0+7");
    eventually_eq(|| lab.version(), "1.10.0+7");

    for (range, cause) in [("^3", "no tag of"), ("newest", "not a version range")] {
        bd.edit(json!({"source": {"image": {"version": range}}}));
        bd.wait_for_message("Unpacked", cause);
    }
}

#[test]
fn every_page_of_tags_is_read() {
    let (lab, registry) = (Lab::shared(), Registry::open());
    let front = Front::of(&registry);
    for version in ["1.0.0", "1.1.0"] {
        registry.push("shop", version, &[Layer::of([&settings(version)])]);
    }
    front.set_rule(|seen| match seen.path.as_str() {
        "/v2/shop/tags/list" => Reply::Page(json!({"tags": ["1.0.0"]}), "/v2/shop/more"),
        "/v2/shop/more" => Reply::Body(json!({"tags": ["1.1.0", "latest"]}).to_string().into()),
        _ => Reply::Forward,
    });
    deploy(&lab, json!({"image": {"ref": format!("{}/shop", front.host), "version": "*"}})).ready();
    assert_eq!(lab.version(), "1.1.0");
}
