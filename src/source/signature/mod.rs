//! cosign's signatures, by key and keyless.

mod backend;
mod keyless;
mod keys;
mod search;
mod signers;

pub use keyless::{KeylessSigners, Root};
pub use keys::PublicKeys;
pub use signers::Signers;
