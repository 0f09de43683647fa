//! Applies a plan phase by phase, and repairs what it has applied.
//!
//! A survey compares the plan with the watches and lists the writes that are due, without I/O. The runner sends them.

mod displace;
mod followers;
mod health;
mod phases;
mod repair;
mod runner;
mod survey;
#[cfg(test)]
mod tests;
mod webhooks;
mod yielding;

pub use runner::Rollout;
pub use survey::Goal;
