//! What an admin sees of the controller: Events, metrics and probes.

pub mod metrics;
pub mod readiness;
pub mod recorder;
pub mod server;
pub mod snapshot;
