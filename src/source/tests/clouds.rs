//! Cloud logins, against a stand-in on loopback that answers for every cloud's hosts.

use std::collections::BTreeMap;
use std::time::SystemTime;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use clap::{Args, FromArgMatches};
use futures::future::BoxFuture;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::layer::one_file;
use super::mock::{Mock, Request, Response, authorization, reply};
use super::*;
use crate::api::CloudProvider::{self, Aws, Azure, Gcp};
use crate::api::RegistryOptions;
use crate::net::proxy::Proxies;
use crate::source::cloud::sigv4;
use crate::source::{Defaults, Identity, Login, ServiceAccount, TokenIssuer};

const ECR: &str = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";
const GAR: &str = "europe-docker.pkg.dev";
const ACR: &str = "shop.azurecr.io";
const SERVICES: [&str; 6] = [
    "sts.eu-west-1.amazonaws.com",
    "api.ecr.eu-west-1.amazonaws.com",
    "sts.googleapis.com",
    "iamcredentials.googleapis.com",
    "login.microsoftonline.com",
    "elsewhere.invalid",
];
const AWS_ROLE: (&str, &str) = ("eks.amazonaws.com/role-arn", "shop");
const AZURE_CLIENT: (&str, &str) = ("azure.workload.identity/client-id", "shop");

/// A Kubernetes token reads `HOLDER for AUDIENCE`, and each password that a cloud gives out ends in its holder.
struct Holder(&'static str);

impl TokenIssuer for Holder {
    fn token<'a>(&'a self, audience: &'a str) -> BoxFuture<'a, Result<String, Error>> {
        Box::pin(async move { Ok(format!("{} for {audience}", self.0)) })
    }
}

fn account(name: &'static str, annotations: &[(&str, &str)]) -> Identity<'static> {
    let annotations = annotations.iter().map(|(key, value)| ((*key).into(), (*value).into())).collect();
    let issuer = Box::new(Holder(name));
    Identity::Account(ServiceAccount { namespace: "n".into(), name: name.into(), uid: "1".into(), annotations, issuer })
}

fn header<'a>(request: &'a Request, name: &str) -> &'a str {
    request.headers().get(name).map_or("", |value| value.to_str().unwrap())
}

fn in_an_hour() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() + 3600
}

/// What each service checks. `None` is a refusal.
fn token_service(request: &Request) -> Option<String> {
    let query = reqwest::Url::parse(&format!("x:?{}", str::from_utf8(request.body()).unwrap())).unwrap();
    let form: BTreeMap<_, _> = query.query_pairs().collect();
    let has = |name: &str, value: &str| (form.get(name)? == value).then_some(());
    let holder = |name: &str, audience: &str| form.get(name)?.strip_suffix(audience)?.strip_suffix(" for ");
    Some(match (header(request, "host"), request.uri().path()) {
        ("sts.eu-west-1.amazonaws.com", "/") => {
            let holder = holder("WebIdentityToken", "sts.amazonaws.com")?;
            has("Action", "AssumeRoleWithWebIdentity").and(has("RoleArn", holder))?;
            format!(
                "<R><AccessKeyId>id</AccessKeyId><SecretAccessKey>key</SecretAccessKey><SessionToken>{holder}</SessionToken></R>"
            )
        }
        ("api.ecr.eu-west-1.amazonaws.com", "/") => {
            let holder = signer(request)?;
            json!({"authorizationData": [{"authorizationToken": STANDARD.encode(format!("AWS:ecr-{holder}")), "expiresAt": in_an_hour() as f64}]}).to_string()
        }
        ("sts.googleapis.com", "/v1/token") => {
            let cluster = "https://container.googleapis.com/v1/projects/project-id/locations/cluster-location/clusters/cluster-name";
            has("audience", &format!("identitynamespace:project-id.svc.id.goog:{cluster}"))?;
            let holder = holder("subject_token", "project-id.svc.id.goog")?;
            json!({"access_token": format!("federated-{holder}"), "expires_in": 3600}).to_string()
        }
        ("iamcredentials.googleapis.com", "/v1/projects/-/serviceAccounts/robot@p.iam:generateAccessToken") => {
            let holder = authorization(request).strip_prefix("Bearer federated-")?;
            json!({"accessToken": format!("robot-{holder}"), "expireTime": "2999-01-01T00:00:00Z"}).to_string()
        }
        ("login.microsoftonline.com", "/tenant/oauth2/v2.0/token") => {
            let holder = holder("client_assertion", "api://AzureADTokenExchange")?;
            has("client_id", holder).and(has("scope", "https://containerregistry.azure.net/.default"))?;
            json!({"access_token": format!("entra-{holder}")}).to_string()
        }
        (ACR, "/oauth2/exchange") => {
            has("service", ACR).and(has("grant_type", "access_token"))?;
            let claims = URL_SAFE_NO_PAD.encode(json!({"exp": in_an_hour()}).to_string());
            json!({"refresh_token": format!("e30.{claims}.{}", form.get("access_token")?)}).to_string()
        }
        _ => return None,
    })
}

/// The session of a request to ECR, if its signature covers what was really sent, and is recent.
fn signer(request: &Request) -> Option<&str> {
    let time = jiff::civil::DateTime::strptime("%Y%m%dT%H%M%SZ", header(request, "x-amz-date")).ok()?;
    let time = jiff::tz::Offset::UTC.to_timestamp(time).ok()?;
    let headers = ["content-type", "x-amz-security-token", "x-amz-target"].map(|name| (name, header(request, name)));
    let url = &format!("https://{}/", header(request, "host")).parse().ok()?;
    let message =
        sigv4::Message { url, headers: &headers, body: request.body(), region: "eu-west-1", service: "ecr", time };
    let key = sigv4::Credentials { access_key: "id".into(), secret_key: "key".into(), session_token: String::new() };
    let is_recent = jiff::Timestamp::now().duration_since(time).abs().as_mins() < 15;
    let is_for_a_token = headers[2].1 == "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken";
    (is_recent && is_for_a_token && message.authorization(&key) == authorization(request)).then_some(headers[1].1)
}

/// The Pod Identity agent, and Google's metadata server.
fn node_service(request: &Request) -> Option<String> {
    let path = request.uri().path();
    if path == "/v1/credentials" {
        let holder = authorization(request).strip_suffix(" for pods.eks.amazonaws.com")?;
        return Some(json!({"AccessKeyId": "id", "SecretAccessKey": "key", "Token": holder}).to_string());
    }
    match path.strip_prefix("/computeMetadata/v1/").filter(|_| header(request, "metadata-flavor") == "Google")? {
        "instance/service-accounts/default/token" => {
            Some(json!({"access_token": "gke-controller", "expires_in": 3600}).to_string())
        }
        path => Some(path.rsplit('/').next()?.into()),
    }
}

/// A refusal repeats what it was sent, as AWS's do.
fn answer(request: &Request, body: Option<String>) -> Response {
    let sent = percent_encoding::percent_decode(request.body()).decode_utf8_lossy().replace('+', " ");
    let refusal = || reply(403, &[], json!({"error": "denied", "error_description": sent}).to_string());
    body.map_or_else(refusal, |body| reply(200, &[], body))
}

struct Cloud {
    services: Mock,
    node: Mock,
    sources: Sources,
    folder: TempDir,
}

impl Cloud {
    async fn start() -> Self {
        let (services, node, folder) = (Mock::start().await, Mock::start().await, TempDir::new().unwrap());
        let names: Vec<_> = SERVICES.iter().chain(&[ECR, GAR, ACR]).map(|name| (*name).to_owned()).collect();
        let authority = tls::secure(&services, &rcgen::CertificateParams::new(names).unwrap()).certificate_data;
        services.rule(|request| (request.method() == "POST").then(|| answer(request, token_service(request))));
        node.rule(|request| Some(answer(request, node_service(request))));
        let path = folder.path().join("ca.crt");
        std::fs::write(&path, authority.unwrap()).unwrap();
        let flags = Defaults::augment_args(clap::Command::new("davit")).get_matches_from([
            "davit",
            "--ca-file",
            path.to_str().unwrap(),
        ]);
        let mut sources = sources().with_defaults(Defaults::from_arg_matches(&flags).unwrap());
        // Every name leads to the stand-in, so nothing leaves this machine.
        let tunnel = services.tunnel().await;
        sources.registries.transport.proxies = Proxies::new(|name| name.starts_with("HTTP").then(|| tunnel.clone()));
        let mut cloud = Self { services, node, sources, folder };
        cloud.set_variables(json!({}));
        cloud
    }

    fn set_variables(&mut self, variables: Value) {
        self.sources.clouds.environment = Box::new(move |name| variables[name].as_str().map(String::from));
    }

    fn token_file(&self, audience: &str) -> String {
        let path = self.folder.path().join(hex::encode(audience));
        std::fs::write(&path, format!("controller for {audience}\n")).unwrap();
        path.to_str().unwrap().into()
    }

    /// Gives the controller an identity in each cloud.
    fn identify_controller(&mut self) {
        self.set_variables(json!({
            "AWS_ROLE_ARN": "controller", "AWS_WEB_IDENTITY_TOKEN_FILE": self.token_file("sts.amazonaws.com"),
            "GCE_METADATA_HOST": self.node.host,
            "AZURE_CLIENT_ID": "controller", "AZURE_TENANT_ID": "tenant",
            "AZURE_FEDERATED_TOKEN_FILE": self.token_file("api://AzureADTokenExchange"),
        }));
    }

    async fn login(&self, provider: CloudProvider, identity: Identity<'_>) -> Result<Login, Error> {
        let (options, host) = (RegistryOptions::default(), [ECR, GAR, ACR][provider as usize]);
        Ok(self
            .sources
            .cloud_login(provider, &options, &format!("{host}/shop"), async { Ok(identity) })
            .await?
            .unwrap())
    }

    #[track_caller]
    fn assert_no_request(&self) {
        assert_eq!([self.services.take_log(), self.node.take_log()].concat(), [""; 0]);
    }
}

#[track_caller]
fn assert_login(login: Result<Login, Error>, username: &str, password_end: &str) {
    let login = login.unwrap();
    assert!(login.parts()[0] == username && login.parts()[1].ends_with(password_end), "{:?}", login.parts());
}

#[tokio::test]
async fn the_controller_and_each_account_log_in_as_themselves() {
    const NOBODY: &str = "00000000-0000-0000-0000-000000000000";
    let mut cloud = Cloud::start().await;
    cloud.identify_controller();
    let robot = ("iam.gke.io/gcp-service-account", "robot@p.iam");
    for (provider, identity, username, password) in [
        (Aws, Identity::Controller, "AWS", "ecr-controller"),
        (Aws, account("shop", &[AWS_ROLE]), "AWS", "ecr-shop"),
        (Gcp, Identity::Controller, "oauth2accesstoken", "gke-controller"),
        (Gcp, account("shop", &[]), "oauth2accesstoken", "federated-shop"),
        (Gcp, account("shop", &[robot]), "oauth2accesstoken", "robot-shop"),
        (Azure, Identity::Controller, NOBODY, "entra-controller"),
        (Azure, account("shop", &[AZURE_CLIENT]), NOBODY, "entra-shop"),
    ] {
        assert_login(cloud.login(provider, identity).await, username, password);
    }
    for (provider, annotation, remedy) in
        [(Aws, AWS_ROLE, "trust policy"), (Azure, AZURE_CLIENT, "federated credential")]
    {
        assert_fails(cloud.login(provider, account("shop", &[])).await, Retry::Backoff, &["n/shop", annotation.0]);
        let refused = cloud.login(provider, account("other", &[annotation])).await;
        let message = assert_fails(refused, Retry::Backoff, &["n/other", "403", "denied", "***", remedy]);
        assert!(!message.contains("other for"), "{message}");
    }
}

#[tokio::test]
async fn pod_identity_is_used_without_a_role() {
    let mut cloud = Cloud::start().await;
    cloud.set_variables(json!({
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": format!("http://{}/v1/credentials", cloud.node.host),
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": cloud.token_file("pods.eks.amazonaws.com"),
    }));
    assert_login(cloud.login(Aws, Identity::Controller).await, "AWS", "ecr-controller");
}

#[tokio::test]
async fn without_an_identity_nothing_is_asked_and_the_remedy_is_named() {
    let cloud = Cloud::start().await;
    for (provider, remedy) in [(Aws, AWS_ROLE.0), (Gcp, "GCE_METADATA_HOST"), (Azure, AZURE_CLIENT.0)] {
        assert_fails(cloud.login(provider, Identity::Controller).await, Retry::Backoff, &["as the controller", remedy]);
    }
    cloud.assert_no_request();
}

#[tokio::test]
async fn a_login_is_shared_renewed_early_and_never_used_once_expired() {
    for provider in [Aws, Gcp, Azure] {
        let mut cloud = Cloud::start().await;
        cloud.identify_controller();
        let login = || cloud.login(provider, Identity::Controller);
        let requests = || cloud.services.take_log().len() + cloud.node.take_log().len();
        login().await.unwrap();
        let of_one_login = requests();
        login().await.unwrap();
        assert_eq!(requests(), 0);
        cloud.sources.clouds.age(0.49);
        futures::future::try_join_all([login(), login(), login()]).await.unwrap();
        assert_eq!(requests(), of_one_login);

        [&cloud.services, &cloud.node].iter().for_each(|mock| mock.on("/", || reply(503, &[], "")));
        cloud.sources.clouds.age(0.49);
        login().await.unwrap();
        cloud.sources.clouds.age(0.0);
        assert_fails(login().await, Retry::Backoff, &["503"]);
    }
}

#[tokio::test]
async fn no_token_is_got_for_another_host_or_an_unsafe_connection() {
    let mut cloud = Cloud::start().await;
    cloud.identify_controller();
    let login = async |options: Value, host: &str| {
        let options = serde_json::from_value(options).unwrap();
        cloud.sources.cloud_login(Azure, &options, &format!("{host}/shop"), async { Ok(Identity::Controller) }).await
    };
    for host in [GAR, "shop.azurecr.io.invalid"] {
        assert!(login(json!({}), host).await.unwrap().is_none());
    }
    for options in [json!({"plainHTTP": true}), json!({"insecureSkipTLSVerify": true}), json!({"certificateData": "x"})]
    {
        assert_fails(login(options, ACR).await, Retry::Backoff, &["cannot be combined"]);
    }
    cloud.assert_no_request();
}

#[tokio::test]
async fn a_token_follows_neither_a_redirect_nor_a_challenge_to_another_host() {
    let mut cloud = Cloud::start().await;
    cloud.identify_controller();
    let (services, certificate_data) = (&cloud.services, cloud.sources.defaults.certificates_with("").unwrap());
    let pinned = services.image(&[one_file("a", "1")]).replace(&services.host, GAR);
    let access =
        Access { login: cloud.login(Gcp, Identity::Controller).await.ok(), certificate_data, ..Access::default() };
    let challenge = |realm: &'static str| {
        services.rule(move |request| match (header(request, "host"), request.uri().path(), authorization(request)) {
            (GAR, "/token", sent) if sent.starts_with("Basic") => Some(reply(200, &[], r#"{"token":"t"}"#)),
            (GAR, path, "Bearer t") => {
                Some(reply(307, &[("location", &format!("https://elsewhere.invalid{path}"))], ""))
            }
            (GAR, ..) => {
                Some(reply(401, &[("www-authenticate", &format!(r#"Bearer realm="https://{realm}/token""#))], ""))
            }
            _ => None,
        });
    };
    challenge("elsewhere.invalid");
    assert_fails(
        cloud.sources.pull_image(&pinned, &access).await,
        Retry::Backoff,
        &["refusing to pass a cloud's token"],
    );
    challenge(GAR);
    assert_eq!(listing(&cloud.sources.pull_image(&pinned, &access).await.unwrap()), "a=1");

    services.on("/oauth2/exchange", || reply(307, &[("location", "https://elsewhere.invalid/")], ""));
    assert_fails(cloud.login(Azure, Identity::Controller).await, Retry::Backoff, &["307"]);
    let elsewhere =
        services.take_requests().into_iter().filter(|request| header(request, "host") == "elsewhere.invalid");
    let sent: Vec<_> = elsewhere.map(|request| authorization(&request).len() + request.body().len()).collect();
    assert_eq!(sent, [0, 0]);
}

#[test]
fn a_renewed_password_is_the_same_caller_and_another_identity_is_not() {
    let caller = |password: &str, identity| {
        Access { login: Some(Login::of_cloud("AWS".into(), password.into(), [identity; 32])), ..Access::default() }
            .caller()
    };
    assert!(caller("old", 1) == caller("new", 1) && caller("old", 1) != caller("old", 2));
    assert!(logins::access("a").caller() != logins::access("b").caller());
}
