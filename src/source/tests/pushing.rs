//! Pushing.

use serde_json::Value;

use super::logins::{Tokens, access, require_password};
use super::mock::{Mock, authorization, reply};
use super::*;
use crate::source::digest::Digest;

fn bundle() -> Files {
    Files::from_iter([("manifests/a.yaml", "a: 1\n"), ("manifests/sub/b.yaml", "b: 2\n")])
}

#[tokio::test]
async fn a_pushed_bundle_pulls_back_and_its_digest_is_frozen() {
    let mock = Mock::start().await;
    let pinned = sources().push_image(&bundle(), &format!("{}:v1", mock.name()), &Access::default()).await.unwrap();
    assert_eq!(pinned, format!("{}@{}", mock.name(), Digest::of(&mock.get("v1"))));
    assert_eq!(pull(&pinned).await.unwrap().digest(), bundle().digest());
    // A change here, as from a new compressor, changes the digest of every bundle that is pushed again.
    assert_eq!(
        pinned.split_once('@').unwrap().1,
        "sha256:a49aa74c4d7c0d8457cb1811f2408022b63abba39f0bfa39ecacb0bb1e8c6d05"
    );

    let manifest: Value = serde_json::from_slice(&mock.get("v1")).unwrap();
    let config: Value = serde_json::from_slice(&mock.get(manifest["config"]["digest"].as_str().unwrap())).unwrap();
    let tar = crate::source::archive::pack(&bundle()).unwrap();
    assert_eq!(config["rootfs"]["diff_ids"][0], Digest::of(&tar).to_string());
}

#[tokio::test]
async fn a_second_push_uploads_no_blob_and_a_token_asks_for_push_rights() {
    let (mock, sources) = (Mock::start().await, sources());
    let tokens = Tokens::guard(&mock, 401).await;
    let first = sources.push_image(&bundle(), &mock.name(), &access("secret")).await.unwrap();
    assert!(tokens.service.take_requests()[0].uri().to_string().ends_with("shop%3Apull%2Cpush"));
    mock.take_log();
    assert_eq!(sources.push_image(&bundle(), &mock.name(), &access("secret")).await.unwrap(), first);
    let writes: Vec<_> = mock.take_log().into_iter().filter(|line| !line.starts_with("HEAD")).collect();
    assert_eq!(writes, ["PUT /v2/shop/manifests/latest"]);
}

#[tokio::test]
async fn an_upload_to_another_server_carries_no_credentials() {
    let (mock, storage) = (Mock::start().await, Mock::start().await);
    let location = format!("http://{}/upload?state=a", storage.host);
    mock.on("uploads", move || reply(202, &[("location", &location)], ""));
    require_password(&mock);
    sources().push_image(&bundle(), &mock.name(), &access("secret")).await.unwrap();
    let uploads = storage.take_requests();
    assert_eq!(uploads.len(), 2);
    for upload in uploads {
        let digest = Digest::of(upload.body()).to_string().replace(':', "%3A");
        assert_eq!(upload.uri().query().unwrap(), format!("state=a&digest={digest}"));
        assert_eq!(authorization(&upload), "");
    }
}

#[tokio::test]
async fn a_failed_upload_moves_no_tag() {
    let mock = Mock::start().await;
    for (part, status, cause) in [("uploads/1", 507, "507"), ("uploads", 202, "address that is not valid")] {
        mock.on(part, move || reply(status, &[], ""));
        assert_fails(sources().push_image(&bundle(), &mock.name(), &Access::default()).await, Retry::Backoff, &[cause]);
    }
    assert!(mock.take_log().iter().all(|line| !line.contains("manifests")));
}

#[tokio::test]
async fn what_could_not_be_pulled_back_is_not_pushed() {
    let mock = Mock::start().await;
    for (files, reference, cause) in [
        (Files::from_iter([(".wh.a", "")]), mock.name(), "marks a deletion"),
        (Files::from_iter([("a", vec![0; (1 << 20) - 600])]), mock.name(), "--max-bundle-mib"),
        (bundle(), format!("{}@{}", mock.name(), Digest::of(b"")), "give a tag"),
    ] {
        let outcome = Sources::new(mib(1)).push_image(&files, &reference, &Access::default()).await;
        assert_fails(outcome, Retry::Never, &[cause]);
    }
    assert_eq!(mock.connections(), 0);
}
