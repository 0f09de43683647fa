//! A client for the OCI distribution API.
//!
//! It is built on reqwest and not on `oci_client::Client`, which reads manifests, tokens and error bodies without a
//! bound, hides `Retry-After`, panics on a malformed token or upload location and on a machine without system
//! roots, and needs a client of its own, with its own roots and connections, for each set of credentials.

mod auth;
mod cache;
mod client;
mod login;
mod reply;
mod repository;
mod tls;
mod transport;

pub use cache::Cache;
pub use client::{Registries, Repository};
pub use login::Login;
pub use reply::Reply;
pub use transport::{Request, host, is_loopback};

/// How one caller reaches a registry.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub login: Option<Login>,
    /// PEM certificates to trust besides the system's.
    pub certificate_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub plain_http: bool,
}
