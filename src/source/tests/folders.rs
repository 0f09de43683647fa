//! Bundles on disk.

use std::fs;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use tempfile::TempDir;

use super::*;
use crate::local;

fn read_folder(root: &Path, limits: &Limits) -> Result<Files, Error> {
    local::read(root, limits).map_err(|error| match error {
        local::Error::Source(error) => error,
        other => panic!("{other}"),
    })
}

/// A bundle with one file, and another file beside the bundle.
fn bundle() -> (TempDir, PathBuf) {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("bundle");
    fs::create_dir_all(root.join("sub")).unwrap();
    fs::write(root.join("sub/a"), "1").unwrap();
    fs::write(outer.path().join("outside"), "MARKER").unwrap();
    (outer, root)
}

#[test]
fn links_inside_are_resolved_and_git_and_sockets_are_left_out() {
    let (_outer, root) = bundle();
    fs::create_dir(root.join(".git")).unwrap();
    fs::write(root.join(".git/config"), "x").unwrap();
    std::os::unix::net::UnixListener::bind(root.join("socket")).unwrap();
    symlink("sub", root.join("relative")).unwrap();
    symlink(root.join("sub/a"), root.join("absolute")).unwrap();
    assert_eq!(listing(&read_folder(&root, &mib(1)).unwrap()), "absolute=1 relative/a=1 sub/a=1");
}

#[test]
fn an_empty_manifests_folder_is_not_mistaken_for_a_missing_one() {
    let (_outer, root) = bundle();
    fs::create_dir_all(root.join("manifests/empty")).unwrap();
    fs::write(root.join("sub/a"), "{apiVersion: v1, kind: ConfigMap, metadata: {name: stray}}").unwrap();
    let files = read_folder(&root, &mib(1)).unwrap();
    let error = crate::render::render(&files, &crate::render::tests::options(), &mib(1)).unwrap_err().to_string();
    assert!(error.contains("no objects in manifests/"), "{error}");
}

#[test]
fn a_link_that_leaves_the_folder_is_refused() {
    let (outer, root) = bundle();
    for target in [PathBuf::from("../../outside"), outer.path().join("outside")] {
        symlink(target, root.join("sub/link")).unwrap();
        assert_fails(read_folder(&root, &mib(1)), Retry::Never, &["sub/link", "leaves the bundle"]);
        fs::remove_file(root.join("sub/link")).unwrap();
    }
}

#[test]
fn a_link_that_loops_or_leads_into_git_is_refused() {
    let (_outer, root) = bundle();
    fs::create_dir(root.join(".git")).unwrap();
    fs::write(root.join(".git/config"), "x").unwrap();
    for (target, cause) in [("..", "loop"), ("link", "loop"), ("../.git", "nothing"), ("../.git/config", "nothing")] {
        symlink(target, root.join("sub/link")).unwrap();
        assert_fails(read_folder(&root, &mib(1)), Retry::Never, &["sub/link", cause]);
        fs::remove_file(root.join("sub/link")).unwrap();
    }
}

#[test]
fn a_missing_or_oversized_folder_is_refused() {
    let (_outer, root) = bundle();
    let missing = local::read(&root.join("absent"), &mib(1)).unwrap_err().to_string();
    assert!(missing.starts_with("cannot read") && missing.contains("absent"), "{missing}");
    fs::File::create(root.join("big")).unwrap().set_len(1 << 30).unwrap();
    assert_fails(read_folder(&root, &mib(1)), Retry::Never, &["big", "--max-bundle-mib"]);
}
