//! Redirects, rate limits and silence.

use std::time::Duration;

use serde_json::json;

use super::layer::one_file;
use super::logins::{access, require_password};
use super::mock::{Mock, TAR, authorization, endless, hanging, reply};
use super::*;
use crate::net::proxy::Proxies;
use crate::source::digest::Digest;

#[tokio::test]
async fn retry_after_is_passed_on_and_nothing_is_retried_meanwhile() {
    let mock = Mock::start().await;
    let pinned = mock.image(&[one_file("a", "1")]);
    let pause = Retry::After(Duration::from_secs(90));
    for (part, status, requests) in [("blobs", 429, 2), ("blobs", 503, 2), ("manifests", 429, 1)] {
        mock.on(part, move || reply(status, &[("retry-after", "90")], ""));
        assert_fails(pull(&pinned).await, pause, &[&status.to_string()]);
        assert_eq!(mock.take_log().len(), requests);
    }
    assert_fails(sources().resolve_image(&mock.name(), &Access::default()).await, pause, &["429"]);
    assert_eq!(mock.take_log().len(), 1);

    mock.on("manifests", || reply(429, &[], ""));
    assert_fails(pull(&pinned).await, Retry::Backoff, &["rate"]);
}

#[tokio::test]
async fn a_redirect_is_followed_without_credentials() {
    let (mock, storage) = (Mock::start().await, Mock::start().await);
    let layer = one_file("a", "1");
    storage.put("object", layer.clone());
    let pinned = mock.image(&[layer]);
    for status in [301, 302, 303, 307, 308] {
        let location = format!("http://{}/object?signature=MARKER", storage.host);
        mock.on("blobs", move || reply(status, &[("location", &location)], "<a>moved</a>"));
        require_password(&mock);
        assert_eq!(listing(&sources().pull_image(&pinned, &access("secret")).await.unwrap()), "a=1");
    }
    let challenge = format!(r#"Bearer realm="http://{}/token""#, storage.host);
    storage.on("object", move || reply(401, &[("www-authenticate", &challenge)], ""));
    let message = assert_fails(sources().pull_image(&pinned, &access("secret")).await, Retry::Backoff, &["log in"]);
    assert!(!message.contains("MARKER"), "{message}");

    assert!(storage.take_requests().iter().all(|request| authorization(request).is_empty()));
}

#[tokio::test]
async fn a_redirect_inside_the_registry_keeps_credentials_and_a_loop_ends() {
    let mock = Mock::start().await;
    let layer = one_file("a", "1");
    mock.put("object", layer.clone());
    let pinned = mock.image(&[layer]);
    mock.on("blobs", || reply(307, &[("location", "/object")], ""));
    require_password(&mock);
    assert_eq!(listing(&sources().pull_image(&pinned, &access("secret")).await.unwrap()), "a=1");

    mock.on("object", || reply(307, &[("location", "/object")], ""));
    assert_fails(sources().pull_image(&pinned, &access("secret")).await, Retry::Backoff, &["more than 10 times"]);
}

#[tokio::test]
async fn the_urls_of_a_layer_are_ignored() {
    let (mock, elsewhere) = (Mock::start().await, Mock::start().await);
    let layer = one_file("a", "1");
    let mut descriptor = elsewhere.blob(TAR, &layer);
    descriptor["urls"] = json!([format!("http://{}/{}", elsewhere.host, Digest::of(&layer))]);
    let pinned = mock.pinned(&mock.image_of(&[descriptor]));
    assert_fails(pull(&pinned).await, Retry::Backoff, &["404"]);
    mock.blob(TAR, &layer);
    assert_eq!(listing(&pull(&pinned).await.unwrap()), "a=1");
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn an_error_body_is_bounded_and_cannot_drive_a_terminal() {
    let mock = Mock::start().await;
    let pinned = mock.image(&[one_file("a", "1")]);
    let body = json!({"errors": [{"code": "DENIED", "message": "\u{1b}[2J\n".repeat(500)}]}).to_string();
    mock.on("manifests", move || reply(500, &[], body.clone()));
    let message = assert_fails(pull(&pinned).await, Retry::Backoff, &["500", "DENIED"]);
    assert!(message.len() < 600 && !message.contains(char::is_control), "{message}");

    mock.on("manifests", || {
        let mut response = endless();
        *response.status_mut() = http::StatusCode::BAD_GATEWAY;
        response
    });
    assert_fails(pull(&pinned).await, Retry::Backoff, &["502"]);
}

#[tokio::test]
async fn silence_ends_a_request_or_a_download() {
    let mut sources = sources();
    sources.registries.transport.silence = Duration::from_millis(100);
    let access = Access { plain_http: true, ..Access::default() };
    let mute = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let outcome = sources.resolve_image(&format!("{}/shop", mute.local_addr().unwrap()), &access).await;
    assert_fails(outcome, Retry::Backoff, &["timed out", "no answer"]);

    let mock = Mock::start().await;
    mock.on("blobs", hanging);
    assert_fails(sources.pull_image(&mock.image(&[one_file("a", "1")]), &access).await, Retry::Backoff, &["timed out"]);
}

#[tokio::test]
async fn a_pull_has_a_deadline_of_its_own() {
    let (mock, mut sources) = (Mock::start().await, sources());
    sources.registries.deadline = Duration::from_millis(100);
    mock.on("blobs", hanging);
    let outcome = sources.pull_image(&mock.image(&[one_file("a", "1")]), &Access::default()).await;
    assert_fails(outcome, Retry::Backoff, &["not done after"]);
}

#[tokio::test]
async fn a_remote_registry_cannot_refer_to_a_name_that_resolves_to_this_machine() {
    // Through a proxy the registry counts as remote, although the proxy is on loopback.
    let (proxy, local, mut sources) = (Mock::start().await, Mock::start().await, sources());
    sources.registries.transport.proxies = Proxies::new(|name| (name == "HTTP_PROXY").then(|| proxy.host.clone()));
    let pinned = proxy.image(&[one_file("a", "1")]).replace(&proxy.host, "registry.invalid");
    let access = Access { plain_http: true, ..Access::default() };
    assert_eq!(listing(&sources.pull_image(&pinned, &access).await.unwrap()), "a=1");

    let url = format!("http://{}/object", local.host.replace("127.0.0.1", "localhost"));
    let challenge = format!(r#"Bearer realm="{url}""#);
    for (status, name, value) in [(307, "location", url), (401, "www-authenticate", challenge)] {
        proxy.on("blobs", move || reply(status, &[(name, &value)], ""));
        assert_fails(
            sources.pull_image(&pinned, &access).await,
            Retry::Backoff,
            &["localhost", "resolves to a loopback"],
        );
    }
    assert_eq!(local.connections(), 0);
}
