//! Fetches, verifies and unpacks a bundle into memory, and reads catalog images.

pub mod archive;
mod budget;
mod catalog;
mod cloud;
mod credentials;
mod defaults;
mod digest;
mod error;
mod files;
mod flights;
mod folder;
mod git;
mod helm;
mod image;
mod reference;
mod registry;
mod shared;
mod signature;
mod spool;
#[cfg(test)]
mod tests;
mod unpackers;
mod validators;
mod web;

pub use cloud::{Identity, ServiceAccount, TokenIssuer, check_provider};
pub use credentials::{Credentials, Download};
pub use defaults::{Defaults, read_certificates};
pub use error::{Error, Retry};
pub use files::{Files, folder_prefix};
pub use folder::read_folder;
pub use git::{Remote, Wanted};
pub use helm::{ChartRequest, ChartVersion};
pub use image::KUSTOMIZATIONS;
pub use reference::{ImageRef, is_pinned, reference_parts};
pub use registry::{Access, Login};
pub use shared::Sources;
pub use signature::{KeylessSigners, PublicKeys, Root, Signers};
pub use web::files_in;
