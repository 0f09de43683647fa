//! Bundles as container images.

mod layers;
mod manifest;
mod pull;
mod push;
mod selection;
mod tags;

#[cfg(test)]
pub use layers::unpack;
pub use manifest::{Descriptor, find_image};
pub use selection::KUSTOMIZATIONS;
