//! Keeps each identity's login, and renews it in time.

use std::time::{Duration, Instant};

use quick_cache::sync::Cache;

use super::exchange::{Environment, Exchange, Identity, Issued, ServiceAccount};
use super::hosts::CloudRegistry;
use super::{aws, azure, gcp};
use crate::api::{CloudProvider, RegistryOptions};
use crate::hash;
use crate::source::defaults::Defaults;
use crate::source::error::Error;
use crate::source::flights::Flights;
use crate::source::registry::{Access, Login, Transport};

/// No cloud gives a login for longer, and the bound keeps the arithmetic on instants from overflowing.
const LONGEST_LIFE: Duration = Duration::from_secs(12 * 3600);

/// A registry, and the fingerprint of an identity.
type Key = (CloudRegistry, [u8; 32]);

#[derive(Clone)]
struct Cached {
    login: Login,
    issued: Instant,
    lifetime: Duration,
}

pub struct CloudLogins {
    pub(in crate::source) environment: Box<Environment>,
    cache: Cache<Key, Cached>,
    renewals: Flights<Key, Result<Login, Error>>,
}

impl Default for CloudLogins {
    fn default() -> Self {
        Self {
            environment: Box::new(|name| std::env::var(name).ok()),
            cache: Cache::new(1024),
            renewals: Flights::default(),
        }
    }
}

impl CloudLogins {
    /// `None` unless the image is in a registry of `provider`. Only then is `identity` awaited.
    pub async fn login<'a>(
        &self,
        transport: &Transport,
        defaults: &Defaults,
        provider: CloudProvider,
        options: &RegistryOptions,
        reference: &str,
        identity: impl Future<Output = Result<Identity<'a>, Error>>,
    ) -> Result<Option<Login>, Error> {
        let Some(registry) = CloudRegistry::of(provider, reference) else { return Ok(None) };
        if options.plain_http || options.insecure_skip_tls_verify || !options.certificate_data.is_empty() {
            return Err(Error::transient(
                "provider cannot be combined with plainHTTP, insecureSkipTLSVerify or certificateData, since another \
                 server could then take the cloud's token; remove them",
            ));
        }
        let identity = identity.await?;
        let key = (registry, fingerprint(&identity));
        let cached = self.cache.get(&key);
        if let Some(fresh) = cached.as_ref().filter(|cached| cached.issued.elapsed() < cached.lifetime / 2) {
            return Ok(Some(fresh.login.clone()));
        }
        let access = Access { certificate_data: defaults.certificates_with("")?, ..Access::default() };
        let exchange = Exchange { transport, access: &access, environment: &*self.environment };
        let renewed = self.renewals.share(&key, || self.renew(&exchange, &key, &identity)).await;
        // The second half of a login's life bridges an outage of the token service.
        let valid = cached.filter(|cached| cached.issued.elapsed() < cached.lifetime);
        renewed.or_else(|error| valid.map(|cached| cached.login).ok_or(error)).map(Some)
    }

    async fn renew(&self, exchange: &Exchange<'_>, key: &Key, identity: &Identity<'_>) -> Result<Login, Error> {
        let issued = Instant::now();
        let (cloud, outcome) = match &key.0 {
            CloudRegistry::Aws(registry) => ("AWS", aws::log_in(exchange, registry, identity).await),
            CloudRegistry::Gcp => ("Google Cloud", gcp::log_in(exchange, identity).await),
            CloudRegistry::Azure { host } => ("Azure", azure::log_in(exchange, host, identity).await),
        };
        let Issued { username, password, lifetime } = outcome.map_err(|error| match identity {
            Identity::Controller => error.context(format!("cannot log in to {cloud} as the controller")),
            Identity::Account(ServiceAccount { namespace, name, .. }) => {
                error.context(format!("cannot log in to {cloud} as the ServiceAccount {namespace}/{name}"))
            }
        })?;
        let login = Login::of_cloud(username, password, key.1);
        self.cache.insert(key.clone(), Cached { login: login.clone(), issued, lifetime: lifetime.min(LONGEST_LIFE) });
        Ok(login)
    }

    /// Leaves each login that share of its life.
    #[cfg(test)]
    pub fn age(&self, left: f64) {
        for (key, cached) in self.cache.iter().collect::<Vec<_>>() {
            // An instant cannot lie before the machine's start, so the life is shortened instead.
            let (issued, lifetime) =
                (Instant::now() - Duration::from_secs(20), Duration::from_secs(20).div_f64(1.0 - left));
            self.cache.insert(key, Cached { issued, lifetime, ..cached });
        }
    }
}

/// An account that is made anew, or given another role, gets no login of the old one.
fn fingerprint(identity: &Identity) -> [u8; 32] {
    let Identity::Account(ServiceAccount { namespace, name, uid, annotations, .. }) = identity else { return [0; 32] };
    hash::of_parts([namespace, name, uid].into_iter().chain(annotations.iter().flat_map(|(key, value)| [key, value])))
}
