//! Carries out what `lifecycle` decides: one worker for each BundleDeployment. Start reading at `reconcile.rs`.

mod admin;
mod admission;
mod applier;
mod check;
mod context;
mod dispatch;
mod executor;
mod handlers;
mod jobs;
mod providers;
mod reconcile;
mod start;
mod status_writer;
mod worker;

pub use admin::server::Address;
pub use start::{Options, run};
