//! Checks a revision before its first write. Each check reads or dry-runs, and returns holds.

mod approval;
mod changes;
mod crd_safety;
mod declared;
mod dependents;
mod dry_run;
mod findings;
mod health_rules;
mod input;
pub mod least;
mod olm;
mod operator;
mod requirements;
mod rights;
pub mod risk;
pub mod rules;
mod run;
mod schema;
mod sharing;
mod shipped;
mod takeover;
mod tenancy;
pub mod timing;
mod validations;
pub mod windows;

pub use approval::with_command;
pub use changes::Diff;
pub use dependents::against_rollback;
pub use findings::PreflightResult;
pub use input::Input;

pub use run::{check, check_uninstall};
