//! A client for the OCI distribution API.
//!
//! It is built on reqwest and not on `oci_client::Client`, which reads manifests, tokens and error bodies without a
//! bound, hides `Retry-After`, panics on a malformed token or upload location and on a machine without system
//! roots, and needs a client of its own, with its own roots and connections, for each set of credentials.

mod access;
mod address;
mod auth;
mod client;
mod failure;
mod login;
mod reply;
mod repository;
mod tls;
mod transport;

pub use access::Access;
pub use address::{Origin, Route, host};
pub use auth::credential;
pub use client::{Registries, Repository};
pub use failure::Failure;
pub use login::Login;
pub use reply::Reply;
pub use transport::{Request, Transport};
