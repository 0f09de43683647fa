//! davit keeps a Kubernetes cluster converged on bundles of manifests.
//!
//! The supported interfaces are the `BundleDeployment` API and the command line.

mod api;
mod cli;
mod limits;
mod render;
mod source;
mod text;

pub use cli::run;
