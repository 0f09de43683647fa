//! Bundles as container images.

mod manifest;
mod pull;
mod push;
mod reference;
mod signature;
mod tags;

pub use manifest::{Content, content};
pub use pull::{Unpackers, find_image};
pub use reference::{ImageRef, is_pinned, reference_parts};
pub use signature::PublicKeys;
