//! What Helm itself keeps in a cluster, and the tools that drive it.

pub mod drivers;
mod records;
mod release;

pub use records::{Records, restore_command};
pub use release::Release;
