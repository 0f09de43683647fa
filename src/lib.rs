//! davit keeps a Kubernetes cluster converged on bundles of manifests.
//!
//! The supported interfaces are the `BundleDeployment` API and the command line.

mod api;
mod backoff;
mod catalog;
mod cel;
mod certificate;
mod cli;
mod cluster;
mod controller;
mod converge;
mod diff;
mod fleet;
#[cfg(fuzzing)]
pub mod fuzzing;
mod hash;
mod helm;
mod inventory;
mod json;
mod lifecycle;
mod limiter;
mod limits;
mod local;
mod memory;
mod migrate;
mod net;
mod olm;
mod pin;
mod preflight;
mod preview;
mod render;
mod resolve;
mod revision;
mod services;
mod settings;
mod source;
mod task;
mod text;

pub use cli::run;
