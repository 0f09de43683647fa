//! File-based catalogs: their format, their upgrade graphs, and ranges of versions.

mod build;
mod bundle;
mod constraint;
mod graph;
mod model;
mod provider;
mod range;
mod read;
mod requirement;
#[cfg(test)]
pub mod tests;
mod version;

pub use bundle::Bundle;
pub use constraint::{Constraint, properties_meet};
pub use graph::{Follow, Installed, Step};
pub use model::{Catalog, Error};
pub use provider::Provider;
pub use range::{InvalidRange, Range};
pub use read::{File, Reader};
pub use requirement::Requirement;
pub use version::{InvalidVersion, Version};
