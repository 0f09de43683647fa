//! Bundles as container images.

mod manifest;
mod pull;
mod push;
mod reference;

pub use pull::Unpackers;
pub use reference::{ImageRef, is_pinned};
