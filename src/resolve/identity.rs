//! Chooses whose cloud identity pulls for a BundleDeployment.

use futures::future::BoxFuture;
use k8s_openapi::api::core::v1 as core;

use super::resolver::{Resolver, failure};
use crate::api::Spec;
use crate::cluster::{ApiError, Client, Resource};
use crate::source::{Error, Identity, Retry, ServiceAccount, TokenIssuer};

/// An account that cannot be used is an error, and never leads to the controller's identity.
pub async fn of<'a>(resolver: &'a Resolver, spec: &Spec) -> Result<Identity<'a>, Error> {
    let Some(name) = spec.service_account_name.clone() else {
        let refusal = "under --require-service-account, provider needs the identity of a spec.serviceAccountName";
        let is_refused = resolver.settings.require_service_account;
        return if is_refused { Err(failure(refusal.into(), Retry::Backoff)) } else { Ok(Identity::Controller) };
    };
    let namespace = spec.install_namespace.clone();
    let unusable = |cause: String| failure(format!("ServiceAccount {namespace}/{name}: {cause}"), Retry::Backoff);
    let resource = Resource::service_accounts();
    let path = resource.path(&resource.key(&namespace, &name));
    let client = &resolver.connected().map_err(|error| unusable(error.to_string()))?.0.client;
    let account =
        client.get_path::<core::ServiceAccount>(path.clone()).await.map_err(|error| unusable(error.to_string()))?;
    let metadata = account.ok_or_else(|| unusable("it does not exist; create it".into()))?.metadata;
    let (uid, annotations) = (metadata.uid.unwrap_or_default(), metadata.annotations.unwrap_or_default());
    Ok(Identity::Account(ServiceAccount {
        namespace,
        name,
        uid,
        annotations,
        issuer: Box::new(Tokens { client, path }),
    }))
}

struct Tokens<'a> {
    client: &'a Client,
    path: String,
}

impl TokenIssuer for Tokens<'_> {
    fn token<'a>(&'a self, audience: &'a str) -> BoxFuture<'a, Result<String, Error>> {
        let refused = |error: ApiError| failure(format!("cannot get its token: {error}"), Retry::Backoff);
        Box::pin(async move { self.client.request_token(&self.path, audience).await.map_err(refused) })
    }
}
