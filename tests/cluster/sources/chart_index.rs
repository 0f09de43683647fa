//! A large index of a Helm repository. `make bench-index` runs this at 50 MB, and holds it to its time too.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ::http::Response;
use bytes::Bytes;

use super::*;

const FOLLOWERS: usize = 5;
const VERSIONS: usize = 300;

/// About 1.2 kB, with the fields that a large public repository has.
fn entry(chart: &str, minor: usize, digest: &str) -> String {
    let images = String::from_iter(["app", "exporter", "shell"].map(|name| {
        format!("        - name: {name}\n          image: registry.example/{chart}/{name}:1.{minor}.0-debian-12-r3\n")
    }));
    format!(
        "  - annotations:\n      category: Database\n      images: |\n{images}      licenses: Apache-2.0\n    apiVersion: v2\n    \
         appVersion: 1.{minor}.0\n    created: \"2025-01-01T00:00:00.000000000Z\"\n    dependencies:\n    - name: common\n      \
         repository: oci://registry.example/charts\n      tags:\n      - common\n      version: 2.x.x\n    \
         description: A database that is known for its reliability and the integrity of its data.\n      It has foreign keys, \
         joins, views, triggers and stored procedures.\n    digest: {digest}\n    home: https://charts.example\n    \
         icon: https://charts.example/assets/{chart}/icon-220x234.png\n    keywords:\n    - database\n    - sql\n    - cluster\n    \
         maintainers:\n    - name: The maintainers\n      url: https://git.example/charts\n    name: {chart}\n    sources:\n    \
         - https://git.example/charts/tree/main/{chart}\n    urls:\n    - {chart}-1.{minor}.0.tgz\n    version: 1.{minor}.0\n"
    )
}

/// The chart `shop` comes last.
fn index(bytes: usize, digest: &str) -> String {
    let mut index = String::from("apiVersion: v1\nentries:\n");
    while index.len() < bytes {
        let chart = format!("chart{}", index.len());
        index += &format!("  {chart}:\n");
        (0..VERSIONS).for_each(|minor| index += &entry(&chart, minor, &digest_of(&index.len().to_le_bytes())[7..]));
    }
    index + "  shop:\n" + &String::from_iter((0..VERSIONS).map(|minor| entry("shop", minor, digest)))
}

#[test]
fn a_large_index_is_read_once_for_all_its_followers_in_little_memory() {
    let (lab, site, megabytes) = (Lab::private(), Site::start(), setting("LAB_INDEX_MB", 4));
    site.folder.write("shop/Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.299.0");
    site.folder.write("shop/templates/a.yaml", format!("{:#}", marker("{{ .Release.Name }}")));
    run("helm", &site.folder, "package shop");
    let package = Bytes::from(std::fs::read(site.folder.join("shop-1.299.0.tgz")).unwrap());
    let index = Bytes::from(index(megabytes as usize * 1_000_000, &digest_of(&package)[7..]));

    let (size, log) = (index.len(), Arc::new(Mutex::new(Vec::new())));
    let answers = log.clone();
    let server = https::serve(&site.folder, move |head, _| {
        let (what, status, body) = match head.uri.path() {
            "/index.yaml" if head.headers.contains_key("If-None-Match") => ("poll", 304, Bytes::new()),
            "/index.yaml" => ("index", 200, index.clone()),
            _ => ("package", 200, package.clone()),
        };
        answers.lock().unwrap().push((what, Instant::now()));
        Response::builder().status(status).header("ETag", "\"1\"").body(body.into()).unwrap()
    });
    let times = |wanted: &str| {
        Vec::from_iter(log.lock().unwrap().iter().filter(|(what, _)| *what == wanted).map(|(_, time)| *time))
    };

    let source =
        json!({"repository": format!("https://{}", server.address), "chart": "shop", "auth": auth(&lab, &site, "")});
    let before = lab.controller().peak_memory();
    let followers = Vec::from_iter((0..FOLLOWERS).map(|_| deploy(&lab, json!({"helm": source}))));
    followers.iter().for_each(BundleDeployment::ready);
    eventually("it is polled", || times("poll").len() >= 2);

    let (took, peak) = (times("package")[0] - times("index")[0], lab.controller().peak_memory());
    println!("an index of {size} bytes took {took:.2?}; peak memory rose from {} to {} MiB", before >> 20, peak >> 20);
    assert_eq!(times("index").len(), 1);
    assert!(peak - before < 64 << 20);
    assert!(took < Duration::from_secs(setting("LAB_INDEX_SECONDS", 180)));
}
