//! Amazon ECR, through IAM roles for service accounts or EKS Pod Identity.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use bytes::Bytes;
use http::Method;

use super::exchange::{Exchange, Identity, Issued, element, field, lacks, request, until};
use super::hosts::Ecr;
use super::sigv4::{Credentials, Message};
use crate::source::error::Error;
use crate::source::registry::{Request, Route};

const ROLE_ANNOTATION: &str = "eks.amazonaws.com/role-arn";

pub async fn log_in(exchange: &Exchange<'_>, registry: &Ecr, identity: &Identity<'_>) -> Result<Issued, Error> {
    let credentials = match identity {
        Identity::Account(account) => {
            let role = account.required_annotation(ROLE_ANNOTATION)?;
            let audience = account.annotation("eks.amazonaws.com/audience").unwrap_or("sts.amazonaws.com");
            assume_role(exchange, registry, role, &account.issuer.token(audience).await?).await?
        }
        Identity::Controller => {
            match exchange.variable("AWS_ROLE_ARN").zip(exchange.token_file("AWS_WEB_IDENTITY_TOKEN_FILE")?) {
                Some((role, token)) => assume_role(exchange, registry, &role, &token).await?,
                None => pod_identity(exchange).await?,
            }
        }
    };
    authorization_token(exchange, registry, &credentials).await
}

async fn assume_role(exchange: &Exchange<'_>, registry: &Ecr, role: &str, token: &str) -> Result<Credentials, Error> {
    // A private cluster may reach only the STS of its own region.
    let region = exchange.variable("AWS_REGION").unwrap_or_else(|| registry.region.clone());
    let url =
        exchange.variable("AWS_ENDPOINT_URL_STS").unwrap_or(format!("https://sts.{region}.{}", registry.api_domain));
    let request = request(Method::POST, &url, &[])?.with_form([
        ("Action", "AssumeRoleWithWebIdentity"),
        ("Version", "2011-06-15"),
        ("RoleArn", role),
        ("RoleSessionName", "davit"),
        ("WebIdentityToken", token),
    ]);
    let xml = exchange.call(&request, &[token], "check that the role's trust policy names this ServiceAccount").await?;
    let text = |name| element(&xml, name).map(String::from).ok_or_else(|| lacks(name));
    Ok(Credentials {
        access_key: text("AccessKeyId")?,
        secret_key: text("SecretAccessKey")?,
        session_token: text("SessionToken")?,
    })
}

async fn pod_identity(exchange: &Exchange<'_>) -> Result<Credentials, Error> {
    let url = exchange.variable("AWS_CONTAINER_CREDENTIALS_FULL_URI");
    let Some((url, token)) = url.zip(exchange.token_file("AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE")?) else {
        return Err(Error::transient(format!(
            "its pod has no AWS identity; annotate its ServiceAccount with {ROLE_ANNOTATION} or give that a Pod \
             Identity association, and restart the pod"
        )));
    };
    let request = Request { route: Route::Direct, ..request(Method::GET, &url, &[("authorization", &token)])? };
    let reply = exchange.call_json(&request, &[&token], "check the Pod Identity association and its role").await?;
    let text = |name| field(&reply, name).map(String::from);
    Ok(Credentials {
        access_key: text("AccessKeyId")?,
        secret_key: text("SecretAccessKey")?,
        session_token: text("Token")?,
    })
}

async fn authorization_token(
    exchange: &Exchange<'_>,
    registry: &Ecr,
    credentials: &Credentials,
) -> Result<Issued, Error> {
    const MEDIA_TYPE: &str = "application/x-amz-json-1.1";
    const BODY: &[u8] = b"{}";
    let Ecr { region, api_domain, fips } = registry;
    let service = if *fips { "ecr-fips" } else { "api.ecr" };
    let url = exchange.variable("AWS_ENDPOINT_URL_ECR").unwrap_or(format!("https://{service}.{region}.{api_domain}"));
    let token = ("x-amz-security-token", &*credentials.session_token);
    let target = ("x-amz-target", "AmazonEC2ContainerRegistry_V20150921.GetAuthorizationToken");
    let message = Message {
        url: &request(Method::POST, &url, &[])?.url,
        headers: &[("content-type", MEDIA_TYPE), token, target],
        body: BODY,
        region,
        service: "ecr",
        time: jiff::Timestamp::now(),
    };
    let headers =
        [token, target, ("x-amz-date", &message.date()), ("authorization", &message.authorization(credentials))];
    let request =
        Request { body: Some((MEDIA_TYPE, Bytes::from_static(BODY))), ..request(Method::POST, &url, &headers)? };
    let reply = exchange.call_json(&request, &[token.1], "allow the role ecr:GetAuthorizationToken").await?;

    let data = &reply["authorizationData"][0];
    let login =
        STANDARD.decode(field(data, "authorizationToken")?).ok().and_then(|login| String::from_utf8(login).ok());
    let (username, password) =
        login.as_deref().and_then(|login| login.split_once(':')).ok_or_else(|| lacks("login"))?;
    let lifetime = until(data["expiresAt"].as_f64().ok_or_else(|| lacks("expiresAt"))?);
    Ok(Issued { username: username.into(), password: password.into(), lifetime })
}
