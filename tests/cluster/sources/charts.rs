//! Charts from repositories that the real Helm has made, their dependencies, and their settings.

use std::fs;

use super::git::commit;
use super::*;

/// Packages a chart whose ConfigMap has the chart's name, and indexes the site.
fn publish(site: &Site, name: &str, version: &str) {
    site.folder.write(&format!("{name}/Chart.yaml"), format!("apiVersion: v2\nname: {name}\nversion: {version}"));
    site.folder.write(&format!("{name}/scripts/init"), version);
    let data = json!({"version": "{{ .Files.Get `scripts/init` }}{{ .Values.suffix }}"});
    site.folder.write(&format!("{name}/templates/a.yaml"), format!("{:#}", config(name, data)));
    run("helm", &site.folder, &format!("package {name} --destination charts"));
    run("helm", &site.folder, "repo index charts");
}

fn with_helm(mut command: Command) -> Run {
    Run::of(command.env("PATH", tool("")))
}

#[test]
fn a_range_is_followed_with_conditional_polls_and_a_rollback_pins_the_package() {
    let (lab, site) = (Lab::shared(), Site::start());
    publish(&site, "settings", "1.0.0");
    let login = auth(&lab, &site, Site::PASSWORD);
    let bd = deploy(
        &lab,
        json!({"helm": {"repository": site.url("charts"), "chart": "settings", "version": "^1", "auth": login}}),
    );
    bd.ready();
    let package = fs::read(site.folder.join("charts/settings-1.0.0.tgz")).unwrap();
    let pinned = bd.status()["resolvedSource"]["helm"].clone();
    assert_eq!((&pinned["version"], &pinned["sha256"]), (&json!("1.0.0"), &json!(digest_of(&package)[7..])));
    eventually("it is polled", || site.count(304) >= 2);
    assert_eq!(site.count(200), 2);

    ["2.0.0", "1.2.0-rc.1", "1.1.0"].iter().for_each(|version| publish(&site, "settings", version));
    eventually_eq(|| bd.status()["installed"]["version"].clone(), "1.1.0");
    bd.ready();
    lab.davit(&["rollback", &bd.name]).output();
    assert_eq!((lab.version(), lab.field(&bd.manifest, "/spec/source/helm")), (json!("1.0.0"), pinned));

    for (change, cause) in [
        (json!({"version": "2.0.0"}), "its sha256 is"),
        (json!({"version": "^3", "sha256": null}), "its highest is 2.0.0"),
        (json!({"chart": "other"}), "no chart"),
        (json!({"repository": "oci://r.example/charts"}), "source.image.ref"),
    ] {
        bd.edit(json!({"source": {"helm": change}}));
        bd.wait_for_message("Unpacked", cause);
    }
    assert_hidden(&lab, &bd, "hunter2");
}

#[test]
fn pin_gives_charts_and_downloads_a_checksum_and_updates_them() {
    let (lab, site) = (Lab::shared(), Site::start());
    publish(&site, "settings", "1.0.0");
    let login = auth(&lab, &site, Site::PASSWORD);
    let head = |name| {
        format!(
            "---\napiVersion: core.rukpak.io/v1alpha2\nkind: BundleDeployment\nmetadata: {{name: {name}}}\nspec:\n  source:\n"
        )
    };
    let (repository, url) = (site.url("charts"), site.url("a.yaml"));
    let file = |version: &str, sums: [String; 2]| {
        let [chart, download] = sums.map(|sum| sum.replace("sha256:", "\n      sha256: "));
        format!(
            "{}    helm:\n      repository: {repository}\n      chart: settings\n      version: {version} # ours{chart}\n      auth: {login}\n\
             {}    http:\n      url: {url}{download}\n      auth: {login}\n",
            head("chart"),
            head("download"),
        )
    };
    let pinned = |version| {
        let sum = |name: &str| digest_of(&fs::read(site.folder.join(name)).unwrap());
        file(version, [sum(&format!("charts/settings-{version}.tgz")), sum("a.yaml")])
    };
    site.folder.write("a.yaml", "first");
    let path = site.folder.write("bd.yaml", file("^1", Default::default()));
    let pin = |flags: &[&str]| lab.davit(&[&["pin", &path], flags].concat());
    let check = pin(&["--check"]);
    assert_eq!((check.code, check.stdout.matches("is not pinned").count(), site.count(200)), (Some(1), 2, 0));
    assert_mentions(&pin(&[]).error(), &["--from-cluster"]);
    pin(&["--from-cluster"]).output();
    assert_eq!(fs::read_to_string(&path).unwrap(), pinned("1.0.0"));
    pin(&["--check"]).output();

    ["1.1.0", "2.0.0"].iter().for_each(|version| publish(&site, "settings", version));
    site.folder.write("a.yaml", "second");
    for (flag, version) in [("--update", "1.1.0"), ("--update=>=1", "2.0.0")] {
        pin(&["--from-cluster", flag]).output();
        assert_eq!(fs::read_to_string(&path).unwrap(), pinned(version));
    }
}

#[test]
fn install_takes_a_repository_or_an_oci_reference_with_values() {
    let (lab, site, registry) = (Lab::shared(), Site::start(), Registry::open());
    for version in ["1.0.0", "1.1.0+a"] {
        publish(&site, "settings", version);
        run(
            "helm",
            &site.folder,
            &format!("push --plain-http charts/settings-{version}.tgz oci://{}/charts", registry.host),
        );
    }
    let (name, login) = (lab.unique("shop"), auth(&lab, &site, Site::PASSWORD));
    let [first, second] =
        [("1", "suffix: -x\nother: 1"), ("2", "suffix: -y")].map(|(name, text)| site.folder.write(name, text));
    let install = |args: &[&str]| lab.davit(&[&["install", &name, "-n", &lab.namespace], args].concat()).output();
    let secret = login["secret"]["name"].as_str().unwrap();
    install(&[
        &site.url("charts"),
        "--chart=settings",
        "--version=~1.0",
        "--auth-secret",
        secret,
        "--values",
        &first,
        "-f",
        &second,
    ]);
    let bd = lab.created(&name);
    assert_eq!((lab.version(), lab.field(&bd.manifest, "/spec/config/values/other")), (json!("1.0.0-y"), json!(1)));
    assert!(lab.field(&bd.manifest, "/spec/source/helm/sha256").is_string());

    let reference = format!("oci://{}/charts/settings", registry.host);
    assert_mentions(&install(&[&reference]), &["settings:1.1.0_a@sha256:"]);
    assert_eq!(lab.version(), "1.1.0+a-y");
    assert_mentions(&with_helm(davit(&["render", &format!("{reference}:1.0.0")])).output(), &["version: 1.0.0"]);
}

#[test]
fn a_chart_in_git_or_a_folder_gets_the_dependencies_that_its_lock_names() {
    let (lab, site, registry) = (Lab::shared(), Site::start(), Registry::open());
    ["1.0.0", "1.1.0"].iter().for_each(|version| publish(&site, "settings", version));
    publish(&site, "cache", "2.0.0");
    run("helm", &site.folder, &format!("push --plain-http charts/cache-2.0.0.tgz oci://{}/charts", registry.host));
    let list = |settings: &str, count: usize| {
        let all = [
            json!({"name": "lib", "version": "0.1.0", "repository": "file://../lib"}),
            json!({"name": "cache", "version": "2.0.0", "repository": format!("oci://{}/charts", registry.host)}),
            json!({"name": "settings", "version": settings, "repository": site.url("charts")}),
        ];
        json!({"apiVersion": "v2", "name": "shop", "version": "1.0.0", "dependencies": all[..count]})
    };
    for (path, content) in [
        ("lib/Chart.yaml", "apiVersion: v2\nname: lib\nversion: 0.1.0".into()),
        ("lib/.helmignore", "draft.yaml".into()),
        ("lib/templates/a.yaml", marker("lib").to_string()),
        ("lib/templates/draft.yaml", marker("draft").to_string()),
        ("shop/.helmignore", "scripts/".into()),
    ] {
        site.folder.write(&format!("shop.git/{path}"), content);
    }
    commit(&site, "shop/Chart.yaml", list("^1", 3));
    let login = auth(&lab, &site, Site::PASSWORD);
    let bd = deploy(
        &lab,
        json!({"git": {"repository": site.url("shop.git"), "directory": "shop", "ref": {"branch": "main"}, "auth": login}}),
    );
    bd.wait_for_message("Installed", "no Chart.lock");
    commit(&site, "shop/Chart.lock", json!({"dependencies": list("1.0.0", 3)["dependencies"]}));
    bd.ready();
    assert_eq!((lab.version(), lab.field(&marker("cache"), "/data/version")), (json!("1.0.0"), json!("2.0.0")));
    assert_eq!(bd.config_names(), ["cache", "lib", "settings"]);

    let revision = bd.status()["installed"]["revision"].clone();
    let unrelated = commit(&site, "README.md", "text");
    eventually_eq(|| bd.status()["installed"]["source"]["git"]["ref"]["commit"].clone(), unrelated);
    assert_eq!(bd.status()["installed"]["revision"], revision);
    commit(&site, "lib/templates/b.yaml", marker("added"));
    lab.wait_for(&marker("added"));

    // The image needs none of the repositories.
    let scratch = Scratch::new();
    Run::of(Command::new("cp").args(["-r", &site.folder.join("shop.git/."), &scratch.join("")])).output();
    scratch.write("shop/Chart.yaml", list("", 2).to_string());
    let rendered = with_helm(davit(&["render", &scratch.join("shop")])).output();
    assert_mentions(&rendered, &["name: lib", "name: cache"]);
    let home = Registry::open();
    let image = with_helm(davit(&["push", &scratch.join("shop"), &format!("oci://{}/shop:1", home.host)])).output();
    drop(registry);
    assert_eq!(with_helm(davit(&["render", image.trim()])).output(), rendered);
}

#[test]
fn a_release_has_its_own_name_and_takes_values_from_config_maps_without_hiding_them() {
    let lab = Lab::shared();
    let image = lab.push_layers(&[Layer::files([
        ("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0".to_owned()),
        ("crds/widgets.yaml", lab.widgets().to_string()),
        ("templates/a.yaml", format!("{:#}", settings("{{ .Release.Name }} {{ .Values.a }} {{ .Values.b }}"))),
    ])]);
    let name = lab.unique("values");
    let secret = system_secret(&lab, "values", json!({"values.yaml": "{a: hunter2, b: hunter3}"}));
    let from = json!([{"secret": {"name": secret}}, {"configMap": {"name": name}, "key": "prod"}]);
    let bd = lab.deploy_with(&image, json!({"config": {"releaseName": "db", "skipCRDs": true, "valuesFrom": from}}));
    bd.wait_for_message("Unpacked", "valuesFrom ConfigMap");
    let store = |yaml: &str| lab.apply(&config(&name, json!({"prod": yaml})).in_namespace(&lab.system_namespace));
    store("b: first");
    bd.ready();
    assert!(lab.version() == "db hunter2 first" && !lab.exists(&lab.widgets()));

    bd.set_upgrade(json!({"approval": "Manual"}));
    store("b: second");
    bd.held("ApprovalRequired");
    let diff = with_helm(lab.cli(&["diff", &bd.name])).stdout;
    assert!(diff.contains("second") && !diff.contains("hunter2"), "{diff}");
    let both = json!({"spec": {"config": {"valuesFrom": [{"secret": {"name": "a"}, "configMap": {"name": "a"}}]}}});
    let spec = json!({"spec": {"installNamespace": "a", "source": {"image": {"ref": image}}}});
    let manifest = object("core.rukpak.io/v1alpha2", "BundleDeployment", &name).with(spec).with(both);
    assert_mentions(&lab.dry_run(&manifest).refusal(), &["exactly one of secret and configMap"]);
}
