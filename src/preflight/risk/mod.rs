//! What an upgrade does that a person should see first. Only `gather` does I/O.

mod admission;
mod crds;
mod gather;
mod list;
mod objects;
mod pod_specs;
mod pods;
mod removals;
mod rights;
#[cfg(test)]
mod tests;

pub use crds::lost as crd_losses;
pub use gather::{effects, of_candidate};
pub use list::{Risk, downgrade, list};
pub use objects::{Effects, Objects, Upgrade};
pub use rights::gained as rights_gained;
