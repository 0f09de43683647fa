//! Bundles on base images.

use tar::EntryType;

use super::layer::{Layer, gzip, one_file, unpack, unpack_folder};
use super::mock::Mock;
use super::*;
use crate::source::budget::Budget;

/// Holds everything that a bundle may not, and more than the limit of these tests.
fn base() -> Vec<u8> {
    let layer = Layer::new().symlink("etc/mtab", "../proc/self/mounts").symlink("usr/bin/X11", ".");
    let layer = layer.file("usr/lib/big", vec![0; 2 << 20]).hard_link("bin/sh", "usr/lib/big");
    let layer =
        layer.entry(EntryType::Char, b"dev/null", "", b"").hard_link("dev/void", "dev/null").symlink("tmp/a", "gone");
    let layer = layer.entry(EntryType::Regular, b"usr/share/\xff", "", b"").file("usr/share/shop.yaml", "shared");
    layer.entry(EntryType::XHeader, "h", "", b"22 GNU.sparse.major=1\n").file("var/log/lastlog", "").tar()
}

fn on_base(prefix: &str, bundle: Layer) -> Result<String, Error> {
    unpack_folder(&[base(), bundle.tar()], prefix, &mib(1)).map(|files| listing(&files))
}

#[test]
fn only_what_the_format_reads_is_kept() {
    let operator = Layer::new().file("manifests/a", "1").file("metadata/b", "2").file("root/buildinfo", "3");
    assert_eq!(on_base("", operator).unwrap(), "manifests/a=1 metadata/b=2");
    let linked = Layer::new().symlink("manifests/a", "/usr/share/shop.yaml");
    assert_eq!(on_base("", linked).unwrap(), "manifests/a=shared");
    let chart = Layer::new().file("opt/shop/Chart.yaml", "1").file("opt/shop/etc/a", "2").file("opt/shop2", "3");
    assert_eq!(on_base("opt/shop/", chart).unwrap(), "opt/shop/Chart.yaml=1 opt/shop/etc/a=2");
    let overlay = Layer::new().file("prod/kustomization.yaml", "1").file("base/a", "2").symlink("base/b", "gone");
    assert_eq!(on_base("prod/", overlay).unwrap(), "base/a=2 prod/kustomization.yaml=1");
    assert_eq!(on_base("", Layer::new().file("kustomization.yaml", "1")).unwrap(), "kustomization.yaml=1");
}

#[test]
fn what_is_read_is_held_to_every_rule() {
    for (target, cause) in
        [("/etc/mtab", "leads to nothing"), ("/usr/lib/big", "--max-bundle-mib"), ("/var/log/lastlog", "sparse")]
    {
        assert_fails(on_base("", Layer::new().symlink("manifests/a", target)), Retry::Never, &["manifests/a", cause]);
    }
    // A chart can read any file, and without manifests/ every file is a manifest.
    for bundle in [Layer::new().file("Chart.yaml", "").file("manifests/a", ""), Layer::new().file("a.yaml", "")] {
        assert_fails(on_base("", bundle), Retry::Never, &["etc/mtab", "set directory"]);
    }
}

#[test]
fn an_image_that_can_be_kept_whole_keeps_its_files_and_so_its_revision() {
    let layers = [one_file("etc/passwd", "1"), Layer::new().file("manifests/a", "2").file("tests/b", "3").tar()];
    assert_eq!(listing(&unpack(&layers, &mib(1)).unwrap()), "etc/passwd=1 manifests/a=2 tests/b=3");
}

#[test]
fn a_base_has_a_limit_of_its_own() {
    let mut header = tar::Header::new_gnu();
    header.set_path("usr/huge").unwrap();
    header.set_size(1 << 30);
    header.set_cksum();
    let layers = [header.as_bytes().to_vec(), one_file("manifests/a", "1")];
    assert_fails(unpack(&layers, &mib(1)), Retry::Never, &["usr/huge", "image is larger than 1024 MiB"]);
}

#[tokio::test]
async fn a_base_takes_none_of_the_memory_budget() {
    let (mock, mut sources) = (Mock::start().await, sources());
    sources.memory = Budget::new(1 << 10, 256 << 10);
    let pinned = mock.image(&[base(), gzip(&one_file("manifests/a", "1"))]);
    assert_eq!(listing(&sources.pull_image(&pinned, &Access::default()).await.unwrap()), "manifests/a=1");
}
