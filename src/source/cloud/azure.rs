//! Azure Container Registry, through Microsoft Entra Workload ID.

use base64::Engine;
use base64::engine::general_purpose::URL_SAFE_NO_PAD;
use http::Method;
use serde_json::Value;

use super::exchange::{Exchange, Identity, Issued, field, lacks, request, until};
use crate::source::error::Error;
use crate::text::quoted;

const CLIENT_ANNOTATION: &str = "azure.workload.identity/client-id";
const TENANT_ANNOTATION: &str = "azure.workload.identity/tenant-id";
/// The user name that tells the registry that the password is its own refresh token.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

struct Assertion {
    client: String,
    tenant: String,
    token: String,
}

pub async fn log_in(exchange: &Exchange<'_>, host: &str, identity: &Identity<'_>) -> Result<Issued, Error> {
    let Assertion { client, tenant, token } = assertion(exchange, identity).await?;
    if !tenant.starts_with(|c: char| c.is_ascii_alphanumeric())
        || tenant.contains(|c: char| !c.is_ascii_alphanumeric() && !"-.".contains(c))
    {
        return Err(Error::transient(format!("{} is not the id of a tenant", quoted(&tenant))));
    }
    let authority = exchange.variable("AZURE_AUTHORITY_HOST").unwrap_or_else(|| default_authority(host).into());
    let url = format!("{}/{tenant}/oauth2/v2.0/token", authority.trim_end_matches('/'));
    let to_entra = request(Method::POST, &url, &[])?.with_form([
        ("grant_type", "client_credentials"),
        ("client_id", &client),
        ("client_assertion_type", "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"),
        ("client_assertion", &token),
        ("scope", "https://containerregistry.azure.net/.default"),
    ]);
    let remedy = "check that the identity has a federated credential for this ServiceAccount";
    let reply = exchange.call_json(&to_entra, &[&token], remedy).await?;

    let access_token = field(&reply, "access_token")?;
    let fields =
        [("grant_type", "access_token"), ("service", host), ("tenant", &tenant), ("access_token", access_token)];
    let to_registry = request(Method::POST, &format!("https://{host}/oauth2/exchange"), &[])?.with_form(fields);
    let reply = exchange.call_json(&to_registry, &[access_token], "give the identity the role AcrPull").await?;
    let password = field(&reply, "refresh_token")?;
    let lifetime = until(expiry(password).ok_or_else(|| lacks("token with an expiry"))?);
    Ok(Issued { username: TOKEN_USER.into(), password: password.into(), lifetime })
}

async fn assertion(exchange: &Exchange<'_>, identity: &Identity<'_>) -> Result<Assertion, Error> {
    let tenant = exchange.variable("AZURE_TENANT_ID");
    let Identity::Account(account) = identity else {
        return match (exchange.variable("AZURE_CLIENT_ID"), tenant, exchange.token_file("AZURE_FEDERATED_TOKEN_FILE")?)
        {
            (Some(client), Some(tenant), Some(token)) => Ok(Assertion { client, tenant, token }),
            _ => Err(Error::transient(format!(
                "its pod has no Azure identity; annotate its ServiceAccount with {CLIENT_ANNOTATION}, and label the pod \
                 azure.workload.identity/use=true"
            ))),
        };
    };
    let client = account.required_annotation(CLIENT_ANNOTATION)?.into();
    let tenant =
        account.required_annotation(TENANT_ANNOTATION).map(String::from).or_else(|error| tenant.ok_or(error))?;
    Ok(Assertion { client, tenant, token: account.issuer.token("api://AzureADTokenExchange").await? })
}

fn default_authority(registry: &str) -> &'static str {
    match registry.rsplit('.').next() {
        Some("cn") => "https://login.chinacloudapi.cn",
        Some("us") => "https://login.microsoftonline.us",
        _ => "https://login.microsoftonline.com",
    }
}

/// The `exp` of a JWT.
fn expiry(token: &str) -> Option<f64> {
    let claims = URL_SAFE_NO_PAD.decode(token.split('.').nth(1)?).ok()?;
    serde_json::from_slice::<Value>(&claims).ok()?["exp"].as_f64()
}
