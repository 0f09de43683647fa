//! File-based catalogs: their format, their upgrade graphs, and ranges of versions.

mod build;
mod bundle;
mod graph;
mod model;
mod provider;
mod range;
mod read;
#[cfg(test)]
pub mod tests;
mod version;

pub use bundle::{Api, Bundle, Requirement};
pub use graph::{Follow, Installed, Step};
pub use model::{Catalog, Channel, Error, Package};
pub use provider::Provider;
pub use range::Range;
pub use read::{File, Reader};
pub use version::Version;
