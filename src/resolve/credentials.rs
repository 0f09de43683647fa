//! What it takes to reach a source: logins, certificates, keys and mirrors. All are read anew for each attempt.

use std::collections::BTreeMap;

use super::identity;
use super::resolver::{Resolver, failure};
use crate::api::{Auth, RegistryOptions, Spec, Verify};
use crate::source::{Access, Credentials, Error, KeylessSigners, Login, PublicKeys, Retry, Root, Signers};

type Data = BTreeMap<String, Vec<u8>>;

/// Runs `attempt` on each mirror of an image and then on the image itself, until one works.
pub async fn registry<T, F: Future<Output = Result<T, Error>>>(
    resolver: &Resolver,
    spec: &Spec,
    options: &RegistryOptions,
    reference: &str,
    attempt: impl Fn(String, Access) -> F,
) -> Result<T, Error> {
    let mut failures = Vec::new();
    for (mirrored, plain_http) in resolver.sources.defaults.mirrors_of(reference) {
        // Trust in the registry is no reason to drop the checks for its mirror.
        let options = RegistryOptions { plain_http, insecure_skip_tls_verify: false, ..options.clone() };
        let outcome = match access(resolver, spec, &options, &mirrored).await {
            Ok(access) => attempt(mirrored, access).await,
            Err(error) => Err(error),
        };
        match outcome {
            Ok(done) => return Ok(done),
            Err(error) if error.retry == Retry::Never => return Err(error),
            Err(error) => failures.push(format!("mirror: {error}; then ")),
        }
    }
    let outcome = attempt(reference.into(), access(resolver, spec, options, reference).await?).await;
    outcome.map_err(|error| failure(failures.concat() + &error.message, error.retry))
}

async fn access(resolver: &Resolver, spec: &Spec, options: &RegistryOptions, reference: &str) -> Result<Access, Error> {
    let mut login = None;
    // The CLI has no workload identity. Its user's credential helpers log in to clouds.
    if let Some(provider) = spec.source.provider().filter(|_| !resolver.settings.docker_login) {
        login =
            resolver.sources.cloud_login(provider, options, reference, Box::pin(identity::of(resolver, spec))).await?;
    }
    if login.is_none() {
        login = stored_login(resolver, options, reference).await?;
    }
    Ok(Access {
        login,
        certificate_data: resolver.sources.defaults.certificates_with(&options.certificate_data)?,
        insecure_skip_tls_verify: options.insecure_skip_tls_verify,
        plain_http: options.plain_http,
        remote_only: false,
    })
}

async fn stored_login(resolver: &Resolver, options: &RegistryOptions, reference: &str) -> Result<Option<Login>, Error> {
    let mut login = None;
    let find = |data: Data| Login::from_pull_secret(&data, reference);
    if !options.pull_secret.is_empty() {
        login = secret(resolver, "pull Secret", &options.pull_secret, |data| find(required(data)?))
            .await
            .or_else(|error| if resolver.settings.docker_login { Ok(None) } else { Err(error) })?;
    }
    if resolver.settings.docker_login && login.is_none() {
        login = Login::from_docker_config(reference)?;
    }
    // Public images must not wait for this one to be created.
    if let Some(name) = resolver.sources.defaults.pull_secret.as_ref().filter(|_| login.is_none()) {
        login = secret(resolver, "cluster-wide pull Secret", name, |data| data.map_or(Ok(None), find)).await?;
    }
    Ok(login)
}

pub async fn credentials(resolver: &Resolver, auth: &Auth) -> Result<Credentials, Error> {
    let mut credentials = match auth.secret.name.as_str() {
        "" => Credentials::default(),
        name => secret(resolver, "Secret", name, |data| Credentials::from_secret(&required(data)?)).await?,
    };
    let access = &mut credentials.access;
    access.insecure_skip_tls_verify = auth.insecure_skip_verify;
    access.certificate_data =
        resolver.sources.defaults.certificates_with(access.certificate_data.as_deref().unwrap_or_default())?;
    Ok(credentials)
}

pub async fn signers(resolver: &Resolver, verify: &Verify) -> Result<Signers, Error> {
    let Some(keyless) = &verify.keyless else {
        let read = |data| PublicKeys::from_secret(&required(data)?);
        return secret(resolver, "public key Secret", &verify.public_key_secret, read).await.map(Signers::Keys);
    };
    let root = match verify.secret() {
        Some(name) => secret(resolver, "trusted root Secret", name, |data| Root::from_secret(&required(data)?)).await?,
        None => Root::of_sigstore()?,
    };
    Ok(Signers::Keyless(KeylessSigners::new(&keyless.identities, root)?.into()))
}

fn required(data: Option<Data>) -> Result<Data, Error> {
    data.ok_or_else(|| failure("it does not exist; create it in that namespace".into(), Retry::Backoff))
}

/// Whatever is wrong with a Secret can be fixed without a change to the spec, so it is tried again.
async fn secret<T>(
    resolver: &Resolver,
    role: &str,
    name: &str,
    read: impl FnOnce(Option<Data>) -> Result<T, Error>,
) -> Result<T, Error> {
    let namespace = &resolver.settings.system_namespace;
    let unusable = |cause: String| failure(format!("{role} {namespace}/{name}: {cause}"), Retry::Backoff);
    let data = resolver.secret(name).await.map_err(|error| unusable(error.to_string()))?;
    read(data).map_err(|error| unusable(error.message))
}
