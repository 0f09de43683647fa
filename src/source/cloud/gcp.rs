//! Google's Artifact Registry, through Workload Identity Federation for GKE.

use std::time::Duration;

use http::Method;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::{Value, json};

use super::exchange::{Exchange, Identity, Issued, ServiceAccount, field, lacks, request, until};
use crate::source::error::Error;
use crate::source::registry::{Request, Route};

const SCOPE: &str = "https://www.googleapis.com/auth/cloud-platform";
const EMAIL: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'@');

pub async fn log_in(exchange: &Exchange<'_>, identity: &Identity<'_>) -> Result<Issued, Error> {
    match identity {
        Identity::Controller => {
            let reply = metadata(exchange, "instance/service-accounts/default/token").await?;
            oauth_token(&serde_json::from_str(&reply).unwrap_or_default())
        }
        Identity::Account(account) => {
            let federated = federate(exchange, account).await?;
            match account.annotation("iam.gke.io/gcp-service-account") {
                Some(email) => impersonate(exchange, email, &federated.password).await,
                None => Ok(federated),
            }
        }
    }
}

/// The server has no default address: without Workload Identity it hands out the node's identity, so using it is the
/// administrator's choice.
async fn metadata(exchange: &Exchange<'_>, path: &str) -> Result<String, Error> {
    let unset = || Error::transient("set GCE_METADATA_HOST=metadata.google.internal in the controller's environment");
    let url = format!("http://{}/computeMetadata/v1/{path}", exchange.variable("GCE_METADATA_HOST").ok_or_else(unset)?);
    let request = Request { route: Route::Direct, ..request(Method::GET, &url, &[("metadata-flavor", "Google")])? };
    exchange
        .call(&request, &[], "check that the node pool has Workload Identity, and the ServiceAccount's binding")
        .await
}

/// Exchanges a token of the account in the cluster's identity pool.
async fn federate(exchange: &Exchange<'_>, account: &ServiceAccount<'_>) -> Result<Issued, Error> {
    let project = metadata(exchange, "project/project-id").await?;
    let location = metadata(exchange, "instance/attributes/cluster-location").await?;
    let cluster = metadata(exchange, "instance/attributes/cluster-name").await?;
    let pool = format!("{project}.svc.id.goog");
    let provider =
        format!("https://container.googleapis.com/v1/projects/{project}/locations/{location}/clusters/{cluster}");
    let token = account.issuer.token(&pool).await?;
    let request = request(Method::POST, "https://sts.googleapis.com/v1/token", &[])?.with_form([
        ("grant_type", "urn:ietf:params:oauth:grant-type:token-exchange"),
        ("audience", &format!("identitynamespace:{pool}:{provider}")),
        ("scope", SCOPE),
        ("requested_token_type", "urn:ietf:params:oauth:token-type:access_token"),
        ("subject_token_type", "urn:ietf:params:oauth:token-type:jwt"),
        ("subject_token", &token),
    ]);
    oauth_token(&exchange.call_json(&request, &[&token], "check that the cluster has Workload Identity").await?)
}

async fn impersonate(exchange: &Exchange<'_>, email: &str, token: &str) -> Result<Issued, Error> {
    let email = utf8_percent_encode(email, EMAIL);
    let url =
        format!("https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{email}:generateAccessToken");
    let body = Some(("application/json", json!({"scope": [SCOPE]}).to_string().into()));
    let request = Request { body, ..request(Method::POST, &url, &[("authorization", &format!("Bearer {token}"))])? };
    let remedy = "grant this ServiceAccount roles/iam.workloadIdentityUser on the Google service account";
    let reply = exchange.call_json(&request, &[token], remedy).await?;
    let expiry: jiff::Timestamp = field(&reply, "expireTime")?.parse().map_err(|_| lacks("expireTime"))?;
    Ok(login(field(&reply, "accessToken")?, until(expiry.as_second() as f64)))
}

fn oauth_token(reply: &Value) -> Result<Issued, Error> {
    let token = field(reply, "access_token")?;
    Ok(login(token, Duration::from_secs(reply["expires_in"].as_u64().ok_or_else(|| lacks("expires_in"))?)))
}

fn login(token: &str, lifetime: Duration) -> Issued {
    Issued { username: "oauth2accesstoken".into(), password: token.into(), lifetime }
}
