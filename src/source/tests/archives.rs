//! Whiteouts, links and hostile archives.

use tar::EntryType;

use super::layer::{Layer, gzip, one_file, unpack, zstd};
use super::*;

fn unpacked<const N: usize>(layers: [Layer; N]) -> String {
    listing(&unpack(&layers.map(Layer::tar), &mib(1)).unwrap())
}

#[track_caller]
fn refused(layer: Layer, words: &[&str]) {
    assert_fails(unpack(&[layer.tar()], &mib(1)), Retry::Never, words);
}

#[test]
fn whiteouts_hide_lower_layers_only_wherever_they_stand() {
    let lower = || Layer::new().file("d/a", "1").file("d/s/b", "1").file("dd", "1");
    assert_eq!(unpacked([lower(), Layer::new().file(".wh.d", "")]), "dd=1");
    assert_eq!(unpacked([lower(), Layer::new().file("d/a", "2").file("d/.wh.a", "")]), "d/a=2 d/s/b=1 dd=1");
    assert_eq!(unpacked([lower(), Layer::new().file("d/c", "2").file("d/.wh..wh..opq", "")]), "d/c=2 dd=1");
    assert_eq!(unpacked([lower(), Layer::new().file("./.wh..wh..opq", "").file("x/.wh.y", "")]), "");
}

#[test]
fn files_folders_and_devices_replace_each_other_but_folders_merge() {
    let lower = Layer::new().file("d/a", "1").file("f", "1").file("m/a", "1").file("p", "1");
    let upper = Layer::new().file("d", "2").file("f/a", "2").folder("m/").entry(EntryType::Fifo, "p", "", b"");
    assert_eq!(unpacked([lower, upper]), "d=2 f/a=2 m/a=1");
}

#[test]
fn an_empty_manifests_folder_stays_visible() {
    assert_eq!(unpacked([Layer::new().folder("manifests/").folder("other/").file("a", "1")]), "a=1 manifests/.keep=");
    let lower = || Layer::new().file("manifests/a", "1");
    assert_eq!(unpacked([lower()]), "manifests/a=1");
    assert_eq!(unpacked([lower(), Layer::new().file("manifests/.wh.a", "")]), "manifests/.keep=");
}

#[test]
fn paths_are_cleaned_and_pax_names_are_read() {
    let layer = Layer::new().folder("./").file("./a", "1").file("/b//c", "2").file("b/../d", "3");
    let layer = layer.entry(EntryType::XGlobalHeader, "pax_global_header", "", b"13 comment=x\n");
    let layer = layer.entry(EntryType::XHeader, "header", "", b"13 path=long\n").file("short", "4");
    assert_eq!(unpacked([layer]), "a=1 b/c=2 d=3 long=4");
}

#[test]
fn a_symlink_sees_later_layers_and_a_hard_link_does_not() {
    let lower = Layer::new().file("d/a", "1").symlink("d/soft", "../d/a").hard_link("hard", "d/a").symlink("e", "/d");
    assert_eq!(unpacked([lower, Layer::new().file("d/a", "2")]), "d/a=2 d/soft=2 e/a=2 e/soft=2 hard=1");
}

#[test]
fn a_path_or_link_that_leaves_the_archive_is_refused_by_name() {
    refused(Layer::new().file("a/../../x", ""), &["a/../../x", "leaves the bundle"]);
    refused(Layer::new().file("../.wh.x", ""), &["../.wh.x", "leaves the bundle"]);
    refused(Layer::new().symlink("d/link", "../../x"), &["d/link", "leaves the bundle"]);
    refused(Layer::new().symlink("up", "..").file("up/x", ""), &["up/x", "leaves the bundle"]);
    refused(Layer::new().hard_link("link", "../x"), &["link", "leaves the bundle"]);
    let on_disk = tempfile::NamedTempFile::new().unwrap();
    refused(Layer::new().symlink("link", on_disk.path().to_str().unwrap()), &["link", "nothing inside the bundle"]);
}

#[test]
fn loops_are_refused() {
    refused(Layer::new().symlink("a", "b").symlink("b", "a"), &["loop"]);
    refused(Layer::new().symlink("d/up", ".."), &["d/up", "loop"]);
    refused(Layer::new().folder("d").hard_link("link", "d"), &["hard link to a folder"]);
}

#[test]
fn every_way_to_multiply_content_counts_against_the_limit() {
    let big = || Layer::new().file("big", vec![0; 400 << 10]);
    refused(big().hard_link("a", "big").hard_link("b", "big"), &["--max-bundle-mib"]);
    refused(big().symlink("a", "big").symlink("b", "big"), &["--max-bundle-mib"]);
    refused((0..3000).fold(Layer::new(), |layer, n| layer.file(&n.to_string(), "")), &["--max-bundle-mib"]);
    let doubling = (0..30).fold(Layer::new().folder("30"), |layer, n| {
        let next = format!("/{}", n + 1);
        layer.symlink(&format!("{n}/a"), &next).symlink(&format!("{n}/b"), &next)
    });
    refused(doubling, &["--max-bundle-mib"]);
    let layers = ["a", "b", "c"].map(|name| one_file(name, vec![0; 400 << 10]));
    assert_fails(unpack(&layers, &mib(1)), Retry::Never, &["--max-bundle-mib"]);
}

#[test]
fn oversized_names_and_headers_are_refused() {
    refused(Layer::new().file(&"a".repeat(5000), ""), &["4096 bytes"]);
    refused(Layer::new().file(&format!("{}a", "a/".repeat(200)), ""), &["128 levels"]);
    let long = Layer::new().file(&"a".repeat(2 << 20), "").tar();
    assert_fails(unpack(&[long], &mib(128)), Retry::Never, &["1 MiB of headers"]);
}

#[test]
fn what_cannot_be_read_faithfully_is_refused() {
    refused(Layer::new().entry(EntryType::Regular, b"a\xff", "", b""), &["not UTF-8"]);
    refused(Layer::new().entry(EntryType::new(b'Z'), "a", "", b""), &["unknown entry type"]);
    refused(Layer::new().entry(EntryType::XHeader, "h", "", b"22 GNU.sparse.major=1\n").file("a", ""), &["sparse"]);
    let tar = one_file("a", noise(0, 4000));
    for blob in [&tar[..2000], &gzip(&tar)[..2000], &zstd(&tar)[..2000], &noise(1, 2000)] {
        assert_fails(unpack(&[blob.to_vec()], &mib(1)), Retry::Never, &["not a readable tar archive"]);
    }
}

#[test]
fn a_stream_may_have_many_frames_but_no_huge_window() {
    let tar = Layer::new().file("a", "1").file("b", "2").tar();
    for compress in [gzip, zstd] {
        let blob = tar.chunks(700).flat_map(compress).collect();
        assert_eq!(listing(&unpack(&[blob], &mib(1)).unwrap()), "a=1 b=2");
    }
    // A frame header that asks for a window of 128 MiB, and an empty last block.
    let greedy = vec![0x28, 0xb5, 0x2f, 0xfd, 0, 17 << 3, 1, 0, 0];
    assert_fails(unpack(&[greedy], &mib(1)), Retry::Never, &["too much memory"]);
}
