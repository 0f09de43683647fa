//! The state that all fetches of a process share. Each kind of source adds its methods in its own file.

use std::sync::Arc;

use super::archive::Quota;
use super::budget::{Budget, Lease};
use super::catalog::Catalogs;
use super::cloud::{CloudLogins, Identity};
use super::defaults::Defaults;
use super::error::Error;
use super::files::Files;
use super::helm::Indexes;
use super::registry::{Login, Registries};
use super::unpackers::Unpackers;
use super::validators::Validators;
use crate::api::{CloudProvider, RegistryOptions};
use crate::limits::{CatalogLimits, Limits};

pub struct Sources {
    pub defaults: Defaults,
    pub(super) limits: Limits,
    pub(super) validators: Validators,
    pub(super) registries: Registries,
    pub(super) clouds: CloudLogins,
    /// For downloads, which may take minutes.
    pub(super) disk: Budget,
    /// For unpacked files. No layer or archive is held here while it downloads.
    pub(super) memory: Budget,
    pub(super) unpackers: Unpackers,
    pub(super) catalogs: Catalogs,
    pub(super) indexes: Indexes,
}

impl Sources {
    pub fn new(limits: Limits) -> Self {
        Self {
            defaults: Defaults::default(),
            limits,
            validators: Validators::default(),
            registries: Registries::default(),
            clouds: CloudLogins::default(),
            disk: Budget::disk(&limits),
            memory: Budget::memory(&limits),
            unpackers: Unpackers::default(),
            catalogs: Catalogs::new(CatalogLimits::default()),
            indexes: Indexes::default(),
        }
    }

    pub fn with_defaults(self, defaults: Defaults) -> Self {
        Self { defaults, ..self }
    }

    pub fn with_catalog_limits(self, limits: CatalogLimits) -> Self {
        Self { catalogs: Catalogs::new(limits), ..self }
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), Error> {
        Quota::new(&self.limits, None).check(bytes)
    }

    /// `None` unless the image is in a registry of `provider`. Only then is `identity` awaited.
    pub async fn cloud_login<'a>(
        &self,
        provider: CloudProvider,
        options: &RegistryOptions,
        reference: &str,
        identity: impl Future<Output = Result<Identity<'a>, Error>>,
    ) -> Result<Option<Login>, Error> {
        // Boxed, since few sources have a provider and every fetch would otherwise hold room for this future.
        Box::pin(self.clouds.login(&self.registries.transport, &self.defaults, provider, options, reference, identity))
            .await
    }

    /// Runs `job` off the async threads, and again if it runs short of memory. The files keep their lease.
    pub(super) async fn unpack(
        &self,
        compressed_bytes: u64,
        job: impl Fn(&Limits, Arc<Lease>) -> Result<Files, Error> + Send + Sync + 'static,
    ) -> Result<Files, Error> {
        let (job, limits) = (Arc::new(job), self.limits);
        let attempt = |lease: Arc<Lease>| {
            let job = job.clone();
            self.unpackers.run(compressed_bytes, move || Ok(job(&limits, lease.clone())?.holding(lease)))
        };
        self.memory.run(attempt).await
    }
}
