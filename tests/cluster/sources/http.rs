use super::*;

/// Returns its SHA-256.
fn publish(site: &Site, version: &str) -> String {
    let archive = Layer::of([&settings(version)]).gzip().bytes;
    std::fs::rename(site.folder.write("next", &archive), site.folder.join("shop.tgz")).unwrap();
    digest_of(&archive).replace("sha256:", "")
}

#[test]
fn an_archive_is_polled_with_conditional_requests_and_can_be_pinned() {
    let (lab, site) = (Lab::shared(), Site::start());
    let first = publish(&site, "1");
    let bd = deploy(&lab, json!({"http": {"url": site.url("shop.tgz"), "auth": auth(&lab, &site, Site::PASSWORD)}}));
    bd.ready();
    assert_eq!(bd.status()["resolvedSource"]["http"]["sha256"], first);
    eventually("it is polled", || site.count(304) >= 2);
    assert_eq!(site.count(200), 1);
    publish(&site, "2");
    eventually_eq(|| lab.version(), "2");

    bd.edit(json!({"source": {"http": {"sha256": "0".repeat(64)}}}));
    bd.wait_for_message("Unpacked", "its sha256 is");
    let third = publish(&site, "3");
    bd.wait_for_message("Unpacked", &third);
    assert_eq!(lab.version(), "2");
    bd.edit(json!({"source": {"http": {"sha256": third}}}));
    bd.ready();
    assert_eq!(lab.version(), "3");
}

#[test]
fn each_fault_is_named_and_no_password_or_query_is_shown() {
    let (lab, site) = (Lab::shared(), Site::start());
    publish(&site, "1");
    site.folder.write("page.html", "<html>");
    let url = |path| format!("https://{}:{}@{}/{path}?token=hunter2", Site::USER, Site::PASSWORD_IN_URL, site.host);
    let bd = deploy(&lab, json!({"http": {"url": site.url("shop.tgz")}}));
    bd.wait_for_message("Unpacked", "ca.crt");
    for (change, cause) in [
        (json!({"auth": {"insecureSkipVerify": true}}), "401"),
        (json!({"url": url("missing")}), "404"),
        (json!({"url": url("page.html")}), "it is a web page"),
        (json!({"url": "ftp://me:hunter2@files.example/a"}), "must start with https://"),
    ] {
        bd.edit(json!({"source": {"http": change}}));
        bd.wait_for_message("Unpacked", cause);
        assert_hidden(&lab, &bd, "hunter2");
    }
    bd.edit(json!({"source": {"http": {"url": url("shop.tgz")}}}));
    bd.ready();
    assert_hidden(&lab, &bd, "hunter2");
}

#[test]
fn a_single_file_of_manifests_is_a_bundle() {
    let (lab, site) = (Lab::shared(), Site::start());
    site.folder.write("install.yaml", format!("{}\n---\n{}\n", settings("1"), marker("second")));
    let http = json!({"url": site.url("install.yaml"), "auth": auth(&lab, &site, Site::PASSWORD)});
    deploy(&lab, json!({"http": http})).ready();
    assert!(lab.version() == "1" && lab.exists(&marker("second")));
}

#[test]
fn the_chart_that_helm_creates_installs_as_rukpak_spells_it() {
    let (lab, site) = (Lab::shared(), Site::start());
    run("helm", &site.folder, "create shop");
    run("helm", &site.folder, "package shop");
    let http = json!({"url": site.url("shop-0.1.0.tgz"), "auth": auth(&lab, &site, Site::PASSWORD)});
    let spec = json!({
        "provisionerClassName": "core-rukpak-io-helm",
        "source": {"type": "http", "http": http, "image": null},
        "config": {"values": "fullnameOverride: front\nreplicaCount: 2\n"},
    });
    lab.deploy_with("", spec).ready();
    assert_eq!(lab.field(&deployment("front", ""), "/status/availableReplicas"), 2);
}
