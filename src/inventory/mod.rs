//! One BundleDeployment's stored revisions and state, which are its only inventory.

mod leftovers;
mod load;
mod recovery;
mod revisions;

pub use load::load;
#[cfg(test)]
pub use recovery::recover;
pub use revisions::{Inventory, Stage, Start};
