//! Passwords and tokens.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

use serde_json::json;

use super::layer::one_file;
use super::mock::{Mock, authorization, endless, reply};
use super::*;
use crate::source::Login;

/// For `me:secret`.
const BASIC: &str = "Basic bWU6c2VjcmV0";

pub fn access(password: &str) -> Access {
    Access { login: Some(Login::new("me", password)), ..Access::default() }
}

pub fn require_password(mock: &Mock) {
    let challenge = || reply(401, &[("www-authenticate", r#"Basic realm="r""#)], "");
    mock.rule(move |request| (authorization(request) != BASIC).then(challenge));
}

/// A token service. Only the token of the current generation is good.
pub struct Tokens {
    pub service: Mock,
    generation: Arc<AtomicU32>,
}

impl Tokens {
    /// The registry answers a stale token with `stale_status`, and with a challenge only if that is 401.
    pub async fn guard(registry: &Mock, stale_status: u16) -> Self {
        let (service, generation) = (Mock::start().await, Arc::new(AtomicU32::new(0)));
        let current = generation.clone();
        service.rule(move |request| {
            let token = match authorization(request) {
                BASIC => format!("token-{}", current.load(Relaxed)),
                "" => "anonymous".to_owned(),
                _ => return Some(reply(401, &[], "")),
            };
            Some(reply(200, &[], json!({"token": token, "expires_in": 3600}).to_string()))
        });
        let current = generation.clone();
        let challenge = format!(r#"Bearer realm="http://{}/token",service="a b""#, service.host);
        registry.rule(move |request| match authorization(request).strip_prefix("Bearer token-") {
            Some(number) if number == current.load(Relaxed).to_string() => None,
            Some(_) if stale_status != 401 => Some(reply(stale_status, &[], "")),
            _ => Some(reply(401, &[("www-authenticate", &challenge)], "")),
        });
        Self { service, generation }
    }
}

async fn private_image(stale_status: u16) -> (Mock, Tokens, String) {
    let mock = Mock::start().await;
    let (tokens, pinned) = (Tokens::guard(&mock, stale_status).await, mock.image(&[one_file("a", "1")]));
    (mock, tokens, pinned)
}

#[tokio::test]
async fn a_token_is_scoped_and_reused_and_the_registry_never_sees_the_password() {
    let ((mock, tokens, pinned), sources) = (private_image(401).await, sources());
    sources.pull_image(&pinned, &access("secret")).await.unwrap();
    assert!(mock.take_requests().iter().all(|request| authorization(request) != BASIC));
    sources.resolve_image(&mock.name(), &access("secret")).await.unwrap();
    assert_eq!(mock.take_log(), ["HEAD /v2/shop/manifests/latest"]);
    let logins: Vec<_> = tokens.service.take_requests().iter().map(|request| request.uri().to_string()).collect();
    assert_eq!(logins, ["/token?service=a+b&scope=repository%3Ashop%3Apull"]);
}

#[tokio::test]
async fn an_expired_token_is_renewed_however_it_is_refused() {
    for status in [400, 401, 403] {
        let ((mock, tokens, pinned), sources) = (private_image(status).await, sources());
        sources.pull_image(&pinned, &access("secret")).await.unwrap();
        tokens.generation.fetch_add(1, Relaxed);
        assert_eq!(sources.resolve_image(&mock.name(), &access("secret")).await.unwrap(), pinned);

        // Between a manifest and its layer.
        let generation = tokens.generation.clone();
        mock.rule(move |request| {
            generation.fetch_max(if request.uri().path().contains("blobs") { 2 } else { 0 }, Relaxed);
            None
        });
        assert_eq!(listing(&sources.pull_image(&pinned, &access("secret")).await.unwrap()), "a=1");
        assert_eq!(tokens.service.take_log().len(), 3, "{status}");
    }
}

#[tokio::test]
async fn a_lasting_refusal_costs_one_more_login_and_quotes_no_secret() {
    let ((mock, tokens, pinned), sources) = (private_image(401).await, sources());
    sources.pull_image(&pinned, &access("secret")).await.unwrap();
    tokens.service.take_log();
    mock.rule(|request| {
        let echo = format!("{} {BASIC} secret", authorization(request));
        Some(reply(403, &[], json!({"errors": [{"code": "DENIED", "message": echo}]}).to_string()))
    });
    let outcome = sources.pull_image(&pinned, &access("secret")).await;
    assert_fails(outcome, Retry::Backoff, &["403", "(DENIED: Bearer *** Basic *** ***)", "check the credentials"]);
    assert_eq!(tokens.service.take_log().len(), 1);
}

#[tokio::test]
async fn one_callers_login_serves_no_other() {
    let (with_tokens, with_password) = (private_image(401).await.0, Mock::start().await);
    require_password(&with_password);
    for mock in [with_tokens, with_password] {
        let (sources, pinned) = (sources(), mock.image(&[one_file("a", "1")]));
        for _ in 0..2 {
            assert_fails(sources.pull_image(&pinned, &access("outdated")).await, Retry::Backoff, &["401", "check the"]);
            assert_fails(sources.pull_image(&pinned, &Access::default()).await, Retry::Backoff, &["401", "pullSecret"]);
            assert_eq!(listing(&sources.pull_image(&pinned, &access("secret")).await.unwrap()), "a=1");
        }
    }
}

#[tokio::test]
async fn an_identity_token_is_exchanged_in_a_form_that_follows_no_redirect() {
    let (_mock, tokens, pinned) = private_image(401).await;
    let access = Access { login: Some(Login::new("<token>", "a&b")), ..Access::default() };
    tokens.service.on("token", || reply(200, &[], r#"{"access_token":"token-0"}"#));
    sources().pull_image(&pinned, &access).await.unwrap();
    let login = tokens.service.take_requests().remove(0);
    assert_eq!((login.method().as_str(), login.uri().query(), authorization(&login)), ("POST", None, ""));
    assert!(login.body().ends_with(b"grant_type=refresh_token&client_id=davit&refresh_token=a%26b"));

    let elsewhere = Mock::start().await;
    let location = format!("http://{}/token", elsewhere.host);
    tokens.service.on("token", move || reply(307, &[("location", &location)], ""));
    assert_fails(sources().pull_image(&pinned, &access).await, Retry::Backoff, &["refusing to pass a login"]);
    assert_eq!(elsewhere.connections(), 0);
}

#[tokio::test]
async fn a_faulty_token_service_is_named_as_the_cause() {
    let (_mock, tokens, pinned) = private_image(401).await;
    for (body, cause) in [("<html>", "other than a token"), ("{}", "no token"), (r#"{"token":"a\nb"}"#, "no header")] {
        tokens.service.on("token", move || reply(200, &[], body));
        assert_fails(pull(&pinned).await, Retry::Backoff, &["cannot log in", cause]);
    }
    tokens.service.on("token", endless);
    assert_fails(pull(&pinned).await, Retry::Backoff, &["128 KiB"]);
    tokens.service.on("token", || reply(429, &[("retry-after", "5")], ""));
    assert_fails(pull(&pinned).await, Retry::After(std::time::Duration::from_secs(5)), &["cannot log in", "429"]);
}

#[tokio::test]
async fn the_scope_of_a_challenge_is_asked_for_beside_the_usual_one() {
    let (mock, sources) = (Mock::start().await, sources());
    let pinned = mock.image(&[one_file("a", "1")]);
    mock.put("1.2.3", mock.get("latest"));
    mock.put("list", r#"{"tags":["1.2.3"]}"#);
    let realm = format!("http://{}/token", mock.host);
    // As Azure's registry does.
    mock.rule(move |request| {
        if request.uri().path() == "/token" {
            return Some(reply(200, &[], json!({"token": request.uri().query()}).to_string()));
        }
        let action = if request.uri().path().ends_with("tags/list") { "metadata_read" } else { "pull" };
        let challenge = format!(r#"Bearer realm="{realm}",scope="repository:shop:{action}""#);
        (!authorization(request).contains(action)).then(|| reply(401, &[("www-authenticate", &challenge)], ""))
    });
    sources.pull_image(&pinned, &access("secret")).await.unwrap();
    for _ in 0..2 {
        let resolved = sources.resolve_as(&mock.name(), &mock.name(), Some("^1"), &access("secret")).await.unwrap();
        assert_eq!(resolved, pinned.replace('@', ":1.2.3@"));
    }
    assert_eq!(mock.take_log().iter().filter(|line| *line == "GET /token").count(), 2);
}

#[tokio::test]
async fn a_registry_behind_a_redirect_gets_an_anonymous_token_and_no_credentials() {
    let ((mock, tokens, pinned), vanity) = (private_image(401).await, Mock::start().await);
    let (host, pinned) = (mock.host.clone(), pinned.replace(&mock.host, &vanity.host));
    vanity.rule(move |request| Some(reply(307, &[("location", &format!("http://{host}{}", request.uri()))], "")));
    require_password(&vanity);
    assert_fails(sources().pull_image(&pinned, &access("secret")).await, Retry::Backoff, &["name that registry"]);

    tokens.service.on("token", || reply(200, &[], r#"{"token":"token-0"}"#));
    assert_eq!(listing(&sources().pull_image(&pinned, &access("secret")).await.unwrap()), "a=1");
    assert!(tokens.service.take_requests().iter().all(|request| authorization(request).is_empty()));
    assert!(mock.take_requests().iter().all(|request| authorization(request) != BASIC));
}
