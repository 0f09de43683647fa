//! Keeps the controller and its programs within the container's memory limit.
//!
//! The budget is divided among unpacking, rendering and checking. Work waits for its share of a pool, and never waits
//! for a pool while it holds part of it, which rules out deadlock.

mod allocator;
pub mod allowance;
mod budget;
mod limit;
mod pool;
mod spill;

pub use allocator::{adopt, favour_size, give_back};
pub use budget::{Budget, budget, set_limit};
pub use limit::Limit;
pub use pool::{Pool, Share};
pub use spill::{SpillError, spill};
