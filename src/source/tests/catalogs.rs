//! Catalog images.

use std::sync::Arc;

use futures::future::join_all;
use serde_json::{Value, json};

use super::layer::{Layer, gzip, one_file, zstd};
use super::mock::{Mock, TAR, endless, hanging};
use super::*;
use crate::catalog::Catalog;
use crate::catalog::tests::package;
use crate::limits::CatalogLimits;
use crate::source::Login;
use crate::source::digest::Digest;

const LABEL: &str = "operators.operatorframework.io.index.configs.v1";

fn labelled(mock: &Mock, labels: Value, layers: &[Vec<u8>]) -> String {
    let config = json!({"config": {"Labels": labels}}).to_string();
    let config = mock.blob("application/vnd.oci.image.config.v1+json", config.as_bytes());
    let layers: Vec<_> = layers.iter().map(|layer| mock.blob(TAR, layer)).collect();
    mock.pinned(&mock.manifest(&json!({"schemaVersion": 2, "config": config, "layers": layers})))
}

fn image(mock: &Mock, layers: &[Vec<u8>]) -> String {
    labelled(mock, json!({LABEL: "/srv/configs"}), layers)
}

/// Each path is in the catalog's folder, and holds the package named after the file.
fn with_packages(layer: Layer, version: &str, paths: &[&str]) -> Layer {
    paths.iter().fold(layer, |layer, path| {
        let name = path.rsplit('/').next().unwrap().split('.').next().unwrap();
        layer.file(&format!("./srv/configs/{path}"), package(name, version))
    })
}

fn shop() -> Vec<u8> {
    with_packages(Layer::new(), "1.0.0", &["shop.json"]).tar()
}

async fn read(pinned: &str) -> Result<Arc<Catalog>, Error> {
    sources().catalog(pinned, &Access::default()).await
}

fn heads(catalog: &Catalog) -> String {
    let heads = catalog.packages().map(|(_, package)| package.unwrap().channel(None).unwrap().head.name.clone());
    heads.collect::<Vec<_>>().join(" ")
}

#[tokio::test]
async fn only_the_labelled_folder_is_read() {
    let mock = Mock::start().await;
    let base = Layer::new()
        .symlink("etc/mtab", "../proc/self/mounts")
        .hard_link("bin/sh", "bin/absent")
        .entry(tar::EntryType::Regular, b"usr/\xff", "", b"x")
        .file("bin/opm", noise(0, 3 << 20))
        .file("srv/configs-old/a.json", package("old", "1.0.0"));
    let cache = one_file("tmp/cache/shop.json", package("shop", "9.0.0"));
    let catalog = read(&image(&mock, &[gzip(&base.tar()), zstd(&shop()), cache])).await.unwrap();
    assert_eq!(heads(&catalog), "shop.v1.0.0");
    assert_eq!(catalog.faults(), [""; 0]);
}

#[tokio::test]
async fn later_layers_replace_and_delete() {
    let mock = Mock::start().await;
    let lower = with_packages(Layer::new(), "1.0.0", &["a", "b", "c/c", "d/d", "e/e", "f", "kept/g"]).tar();
    let upper = with_packages(Layer::new(), "2.0.0", &["a", "d/h", "e", "f/f"])
        .folder("srv/configs/kept")
        .file("srv/configs/.wh.b", "")
        .file("srv/configs/.wh.c", "")
        .file("srv/configs/d/.wh..wh..opq", "");
    let catalog = read(&image(&mock, &[lower.clone(), upper.tar()])).await.unwrap();
    assert_eq!(heads(&catalog), "a.v2.0.0 e.v2.0.0 f.v2.0.0 g.v1.0.0 h.v2.0.0");

    for whiteout in [".wh.srv", "srv/.wh.configs", "srv/.wh..wh..opq", ".wh..wh..opq", "srv"] {
        let layers = [lower.clone(), one_file(whiteout, ""), shop()];
        assert_eq!(heads(&read(&image(&mock, &layers)).await.unwrap()), "shop.v1.0.0", "{whiteout}");
    }
}

#[tokio::test]
async fn indexignore_applies_from_any_layer() {
    let mock = Mock::start().await;
    let paths = ["a.json", "b.txt", "x/c.json", "x/objects/d.json", "y/e.txt", "y/f.json", "y/z/f2.json"];
    let files = with_packages(Layer::new(), "1.0.0", &paths).file("srv/configs/README.md", "# Hello\nworld");
    let ignores = Layer::new()
        .file("srv/configs/.indexignore", "# All but JSON\n**/*\n!*.json\nobjects/\n[\n")
        .file("srv/configs/y/.indexignore", "!e.txt\r\n/f*.json\r\n");
    let catalog = read(&image(&mock, &[files.tar(), ignores.tar()])).await.unwrap();
    assert_eq!(heads(&catalog), "a.v1.0.0 c.v1.0.0 e.v1.0.0 f2.v1.0.0");
    assert_eq!(catalog.faults(), [""; 0]);
}

#[tokio::test]
async fn unreadable_files_are_named_and_spoil_nothing() {
    let mock = Mock::start().await;
    let junk = Layer::new().file("srv/configs/bank/c.json", "{\"schema\": ").symlink("srv/configs/till", "/absent");
    let catalog = read(&image(&mock, &[junk.tar(), shop()])).await.unwrap();
    assert_eq!(heads(&catalog), "shop.v1.0.0");
    for (package, words) in [("bank", "/srv/configs/bank/c.json"), ("till", "is a link")] {
        let error = catalog.package(package).unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn other_images_are_told_apart() {
    let mock = Mock::start().await;
    let sqlite = json!({"operators.operatorframework.io.index.database.v1": "/database/index.db"});
    assert_fails(read(&labelled(&mock, sqlite, &[shop()])).await, Retry::Never, &["SQLite", "opm migrate"]);
    assert_fails(read(&labelled(&mock, Value::Null, &[shop()])).await, Retry::Never, &[LABEL]);
    assert_eq!(mock.take_log().len(), 4, "no layer is fetched");
    assert_fails(read(&image(&mock, &[one_file("a", "")])).await, Retry::Never, &["no package", "/srv/configs"]);
    assert_fails(read(&image(&mock, &[noise(0, 2000)])).await, Retry::Never, &["tar archive"]);
    assert_fails(read(&mock.name()).await, Retry::Never, &["no digest"]);
}

#[tokio::test]
async fn corrupt_content_is_refused_and_tried_again() {
    let (mock, sources, access) = (Mock::start().await, sources(), Access::default());
    let (pinned, digest) = (image(&mock, &[shop()]), Digest::of(&shop()).to_string());
    let forged = with_packages(Layer::new(), "6.6.6", &["shop.json"]).tar();
    for bytes in [forged, noise(0, shop().len()), shop()[..600].to_vec()] {
        mock.put(&digest, bytes);
        assert_fails(sources.catalog(&pinned, &access).await, Retry::Backoff, &["corrupt", &digest]);
    }
    mock.on(&digest, endless);
    assert_fails(sources.catalog(&pinned, &access).await, Retry::Backoff, &["sent more"]);
    mock.clear_rules();
    mock.put(&digest, shop());
    assert_eq!(heads(&sources.catalog(&pinned, &access).await.unwrap()), "shop.v1.0.0");

    let config = json!({"config": {"Labels": {LABEL: "/srv/configs"}}}).to_string();
    mock.put(Digest::of(config.as_bytes()), config.replace("srv", "etc"));
    assert_fails(read(&pinned).await, Retry::Backoff, &["config", "corrupt"]);
}

#[tokio::test]
async fn the_limit_covers_the_download_the_unpacked_layers_and_the_graph() {
    let (mock, access) = (Mock::start().await, Access::default());
    let sources = sources().with_catalog_limits(CatalogLimits { max_catalog_mib: 1 });
    let zeros = gzip(&one_file("a", vec![0; 600 << 10]));
    let dense: String = (0..300).map(|number| package(&format!("p{number}"), "1.0.0")).collect();
    for (layers, word) in [
        (vec![one_file("a", noise(0, 1 << 20))], "1 MiB"),
        (vec![zeros.clone(), zeros.clone()], "1 MiB"),
        (vec![one_file("srv/configs/a", dense)], "graph"),
    ] {
        let outcome = sources.catalog(&image(&mock, &layers), &access).await;
        assert_fails(outcome, Retry::Never, &[word, "--max-catalog-mib"]);
    }
    sources.catalog(&image(&mock, &[zeros, shop()]), &access).await.unwrap();
}

#[tokio::test]
async fn followers_share_one_poll_one_pull_and_one_index_while_it_is_held() {
    let (mock, sources, access) = (Mock::start().await, sources(), Access::default());
    let (pinned, tag) = (image(&mock, &[shop()]), mock.name());
    for _ in 0..2 {
        let polls = join_all((0..50).map(|_| sources.resolve_catalog(&tag, &access))).await;
        assert!(polls.into_iter().all(|poll| poll.unwrap() == pinned));
        assert_eq!(mock.take_log(), ["HEAD /v2/shop/manifests/latest"]);
    }
    let pulls = join_all((0..50).map(|_| sources.catalog(&pinned, &access))).await;
    let later = sources.catalog(&pinned, &access).await.unwrap();
    assert!(pulls.into_iter().all(|pull| Arc::ptr_eq(&pull.unwrap(), &later)));
    assert_eq!(mock.take_log().len(), 3);

    let other = Access { login: Some(Login::new("other", "secret")), ..Access::default() };
    assert!(!Arc::ptr_eq(&sources.catalog(&pinned, &other).await.unwrap(), &later));
    assert_eq!(mock.take_log().len(), 3);

    let index = Arc::downgrade(&later);
    drop(later);
    assert!(index.upgrade().is_none());
}

#[tokio::test]
async fn a_follower_takes_over_from_one_that_gives_up() {
    let (mock, sources) = (Mock::start().await, Arc::new(sources()));
    let (pinned, digest) = (image(&mock, &[shop()]), Digest::of(&shop()).to_string());
    mock.on(&digest, hanging);
    let follow = || {
        let (sources, pinned) = (sources.clone(), pinned.clone());
        tokio::spawn(async move { sources.catalog(&pinned, &Access::default()).await })
    };
    let (first, second) = (follow(), follow());
    mock.wait_for_requests(&digest, 1).await;
    mock.clear_rules();
    first.abort();
    assert_eq!(heads(&second.await.unwrap().unwrap()), "shop.v1.0.0");
}
