//! Runs a chart's hooks as Helm does: one at a time, once for each occasion, and without repair.

mod requests;
mod runner;

pub use requests::postpone_expiry;
pub use runner::{Batch, HookRunner};
