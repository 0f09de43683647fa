//! Logs in to a cloud's registry with a workload identity.
//!
//! The few calls are made here and not by the clouds' SDKs, whose default chains fall back to a node's metadata
//! address, and whose HTTP clients would be a second stack beside davit's. Every address comes from the registry's
//! host or from a variable that the cluster's administrator sets.

mod aws;
mod azure;
mod exchange;
mod gcp;
mod hosts;
mod logins;
pub(super) mod sigv4;

pub use exchange::{Identity, ServiceAccount, TokenIssuer};
pub use hosts::check_provider;
pub use logins::CloudLogins;
