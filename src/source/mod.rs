//! Fetches, verifies and unpacks a bundle into memory, and reads catalog images.

pub mod archive;
mod budget;
mod catalog;
mod defaults;
mod digest;
mod error;
mod files;
mod flights;
mod folder;
mod git;
mod image;
mod registry;
#[cfg(test)]
mod tests;
mod web;

pub use defaults::{Defaults, read_certificates};
pub use error::{Error, Retry};
pub use files::{Files, folder_prefix};
pub use folder::read_folder;
pub use git::{Remote, Wanted};
pub use image::{PublicKeys, is_pinned, reference_parts};
pub use registry::{Access, Login};
pub use web::{Credentials, Download};

use std::sync::Arc;

use crate::limits::{CatalogLimits, Limits};

/// What all fetches of a process share: connections, tokens, catalogs and the memory budget.
pub struct Sources {
    pub defaults: Defaults,
    limits: Limits,
    validators: web::Validators,
    registries: registry::Registries,
    budget: budget::Budget,
    unpackers: image::Unpackers,
    catalogs: catalog::Catalogs,
}

impl Sources {
    pub fn new(limits: Limits) -> Self {
        Self {
            defaults: Defaults::default(),
            limits,
            validators: web::Validators::default(),
            registries: registry::Registries::default(),
            budget: budget::Budget::new(&limits),
            unpackers: image::Unpackers::default(),
            catalogs: catalog::Catalogs::new(CatalogLimits::default()),
        }
    }

    pub fn with_defaults(self, defaults: Defaults) -> Self {
        Self { defaults, ..self }
    }

    pub fn check_size(&self, bytes: u64) -> Result<(), Error> {
        archive::Quota::new(&self.limits, None).check(bytes)
    }

    /// Starts `work` again with a larger reservation for as long as it runs short of memory.
    async fn within_budget<T, F>(&self, work: impl Fn(Arc<budget::Lease>) -> F) -> Result<T, Error>
    where
        F: Future<Output = Result<T, Error>>,
    {
        let mut reservation = 0;
        loop {
            let lease = self.budget.reserve(reservation).await;
            let outcome = work(lease.clone()).await;
            match lease.wanted() {
                Some(more) => reservation = more,
                None => return outcome,
            }
        }
    }
}
