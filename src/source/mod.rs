//! Fetches, verifies and unpacks a bundle into memory, and reads catalog images.

pub mod archive;
mod budget;
mod catalog;
mod digest;
mod error;
mod files;
mod flights;
mod folder;
mod image;
mod registry;
#[cfg(test)]
mod tests;

pub use error::{Error, Retry};
pub use files::Files;
pub use folder::read_folder;
pub use image::is_pinned;
pub use registry::{Access, Login};

use crate::limits::{CatalogLimits, Limits};

/// What all fetches of a process share: connections, tokens, catalogs and the memory budget.
pub struct Sources {
    limits: Limits,
    registries: registry::Registries,
    budget: budget::Budget,
    unpackers: image::Unpackers,
    catalogs: catalog::Catalogs,
}

impl Sources {
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            registries: registry::Registries::default(),
            budget: budget::Budget::new(&limits),
            unpackers: image::Unpackers::default(),
            catalogs: catalog::Catalogs::new(CatalogLimits::default()),
        }
    }
}
