//! Tags, manifests, indexes and layers.

use serde_json::{Value, json};

use super::layer::{Layer, gzip, one_file, zstd};
use super::mock::{Mock, TAR, endless, reply};
use super::*;
use crate::source::digest::Digest;

/// An index entry whose one file tells its platform.
fn built_for(mock: &Mock, os: &str, architecture: &str) -> Value {
    let mut entry = mock.image_of(&[mock.blob(TAR, &one_file(os, architecture))]);
    entry["platform"] = json!({"os": os, "architecture": architecture});
    entry
}

fn attestation(mock: &Mock) -> Value {
    mock.image_of(&[mock.blob("application/vnd.in-toto+json", b"{\"predicate\":{}}")])
}

#[tokio::test]
async fn a_poll_is_one_head_and_a_pull_is_a_manifest_and_its_layers() {
    let (mock, sources, access) = (Mock::start().await, sources(), Access::default());
    let layer = one_file("a", "1");
    let pinned = mock.image(std::slice::from_ref(&layer));
    assert_eq!(sources.resolve_image(&mock.name(), &access).await.unwrap(), pinned);
    assert_eq!(mock.take_log(), ["HEAD /v2/shop/manifests/latest"]);

    assert_eq!(listing(&sources.pull_image(&pinned, &access).await.unwrap()), "a=1");
    let manifest = format!("GET /v2/shop/manifests/{}", Digest::of(&mock.get("latest")));
    assert_eq!(mock.take_log(), [manifest, format!("GET /v2/shop/blobs/{}", Digest::of(&layer))]);

    let moved = mock.image(&[one_file("a", "2")]);
    assert_eq!(sources.resolve_image(&mock.name(), &access).await.unwrap(), moved);
}

#[tokio::test]
async fn a_digest_resolves_without_a_request_and_beats_its_tag() {
    let mock = Mock::start().await;
    let pinned = mock.image(&[one_file("a", "1")]);
    let both = pinned.replace('@', ":other@");
    assert_eq!(sources().resolve_image(&both, &Access::default()).await.unwrap(), pinned);
    assert_eq!(mock.connections(), 0);
    assert_fails(pull(&mock.name()).await, Retry::Never, &["no digest"]);
}

#[tokio::test]
async fn a_tag_resolves_where_head_is_of_no_use() {
    let mock = Mock::start().await;
    let pinned = mock.image(&[one_file("a", "1")]);
    for status in [200, 405, 501] {
        mock.rule(move |request| (request.method() == "HEAD").then(|| reply(status, &[], "")));
        assert_eq!(sources().resolve_image(&mock.name(), &Access::default()).await.unwrap(), pinned);
    }
}

#[tokio::test]
async fn an_image_pushed_late_is_found() {
    let (mock, sources, access) = (Mock::start().await, sources(), Access::default());
    assert_fails(sources.resolve_image(&mock.name(), &access).await, Retry::Backoff, &[&mock.name(), "404", "pushed"]);
    let pinned = mock.image(&[one_file("a", "1")]);
    assert_eq!(sources.resolve_image(&mock.name(), &access).await.unwrap(), pinned);
}

#[tokio::test]
async fn layers_of_each_encoding_apply_in_manifest_order_though_the_first_is_slow() {
    let mock = Mock::start().await;
    let first = gzip(&Layer::new().file("a", "1").file("gone", "1").file("kept", "1").tar());
    let second = zstd(&Layer::new().file("a", "2").file("b", "2").file(".wh.gone", "").tar());
    let layers = [
        mock.blob("application/vnd.docker.image.rootfs.diff.tar.gzip", &first),
        mock.blob(&format!("{TAR}+zstd"), &second),
        mock.blob(TAR, &one_file("b", "3")),
    ];
    mock.on(&Digest::of(&first).to_string(), move || {
        let data = first.clone();
        let pause = tokio::time::sleep(std::time::Duration::from_millis(100));
        mock::streamed(futures::stream::once(futures::FutureExt::map(pause, |()| data.into())))
    });
    assert_eq!(listing(&pull(&mock.pinned(&mock.image_of(&layers))).await.unwrap()), "a=2 b=3 kept=1");
}

#[tokio::test]
async fn the_choice_in_an_index_depends_on_neither_order_nor_host() {
    let mock = Mock::start().await;
    let platforms = [("linux", "amd64"), ("linux", "arm64"), ("linux", "novel"), ("windows", "amd64")];
    let mut random = fastrand::Rng::with_seed(1);
    for (best, (os, architecture)) in platforms.iter().enumerate() {
        let mut entries: Vec<_> = platforms[best..].iter().map(|(os, cpu)| built_for(&mock, os, cpu)).collect();
        for _ in 0..4 {
            random.shuffle(&mut entries);
            let files = pull(&mock.pinned(&mock.index_of(&entries))).await.unwrap();
            assert_eq!(listing(&files), format!("{os}={architecture}"));
        }
    }
}

#[tokio::test]
async fn attestations_are_skipped_marked_or_not_and_indexes_may_nest() {
    let mock = Mock::start().await;
    let mut marked = built_for(&mock, "linux", "amd64");
    marked["annotations"] = json!({"vnd.docker.reference.type": "attestation-manifest"});
    let inner = mock.index_of(&[marked.clone(), attestation(&mock), built_for(&mock, "linux", "s390x")]);
    assert_eq!(listing(&pull(&mock.pinned(&mock.index_of(&[inner]))).await.unwrap()), "linux=s390x");

    let hollow = mock.index_of(&[marked, attestation(&mock)]);
    assert_fails(pull(&mock.pinned(&hollow)).await, Retry::Never, &["no image"]);
}

#[tokio::test]
async fn the_search_through_indexes_is_bounded() {
    let mock = Mock::start().await;
    let deep = (0..40).fold(built_for(&mock, "linux", "amd64"), |inner, _| mock.index_of(&[inner]));
    assert_fails(pull(&mock.pinned(&deep)).await, Retry::Never, &["16 manifests"]);
    assert_eq!(mock.take_log().len(), 16);
}

#[tokio::test]
async fn manifests_that_describe_no_bundle_are_refused_for_good() {
    let mock = Mock::start().await;
    let layer = |digest: &str, size: i64| json!({"mediaType": TAR, "digest": digest, "size": size});
    let sound = Digest::of(b"").to_string();
    let mut missized = built_for(&mock, "linux", "amd64");
    missized["size"] = json!(1);
    for (descriptor, cause) in [
        (mock.blob(TAR, b"<html>"), "not an OCI or Docker manifest"),
        (mock.manifest(&json!({"schemaVersion": 1, "fsLayers": []})), "schema version 1"),
        (mock.image_of(&[mock.blob("application/wasm", b"x")]), "application/wasm"),
        (mock.image_of(&[layer("sha256:../../other", 1)]), "not a digest"),
        (mock.image_of(&[layer(&sound, -1)]), "negative size"),
        (mock.image_of(&[layer(&sound, i64::MAX), layer(&sound, i64::MAX), layer(&sound, 9)]), "--max-bundle-mib"),
        (mock.image_of(&vec![layer(&sound, 0); 1001]), "1000 layers"),
        (mock.index_of(&[missized]), "gives the size 1"),
    ] {
        assert_fails(pull(&mock.pinned(&descriptor)).await, Retry::Never, &[cause]);
    }
    assert!(mock.take_log().iter().all(|line| !line.contains("blobs")));
}

#[tokio::test]
async fn a_manifest_is_verified_whatever_the_header_claims() {
    let mock = Mock::start().await;
    let pinned = mock.image(&[one_file("a", "1")]);
    let digest = Digest::of(&mock.get("latest")).to_string();
    mock.image(&[one_file("a", "2")]);
    let other = mock.get("latest");
    mock.on("manifests", move || reply(200, &[("docker-content-digest", &digest)], other.clone()));
    assert_fails(pull(&pinned).await, Retry::Backoff, &["manifest sha256:", "corrupt"]);
    mock.on("manifests", endless);
    assert_fails(pull(&pinned).await, Retry::Backoff, &["4 MiB"]);
}

#[tokio::test]
async fn a_blob_of_the_wrong_content_or_size_is_refused_until_it_is_mended() {
    let (mock, sources, access) = (Mock::start().await, sources(), Access::default());
    let layer = one_file("a", "1");
    let digest = Digest::of(&layer).to_string();
    let pinned = mock.image(std::slice::from_ref(&layer));
    let longer = [layer.as_slice(), b"x"].concat();
    for (served, cause) in [(one_file("a", "2"), "its digest is"), (layer[1..].to_vec(), "only"), (longer, "more")] {
        mock.put(&digest, served);
        assert_fails(sources.pull_image(&pinned, &access).await, Retry::Backoff, &[&digest, "corrupt", cause]);
    }
    mock.on("blobs", endless);
    assert_fails(sources.pull_image(&pinned, &access).await, Retry::Backoff, &[&digest, "sent more"]);

    mock.clear_rules();
    mock.put(&digest, layer);
    assert_eq!(listing(&sources.pull_image(&pinned, &access).await.unwrap()), "a=1");
}

#[tokio::test]
async fn a_bomb_names_its_layer_its_file_and_the_flag() {
    let mock = Mock::start().await;
    let tar = one_file("big.yaml", vec![0; 2 << 20]);
    for layer in [gzip(&tar), zstd(&tar)] {
        let digest = Digest::of(&layer).to_string();
        let outcome = Sources::new(mib(1)).pull_image(&mock.image(&[layer]), &Access::default()).await;
        assert_fails(outcome, Retry::Never, &[&digest, "big.yaml", "1 MiB", "--max-bundle-mib"]);
    }
}
