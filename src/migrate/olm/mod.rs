//! Takes an operator from a running OLM, which would delete its objects together with its ClusterServiceVersion.

mod dependencies;
mod manifest;
mod marks;
mod objects;
mod obstacle;
mod record;
mod scan;
mod snapshot;
mod steps;

pub use dependencies::{blockers, in_order};
pub use manifest::{MOVING, free_name, manifest, source_of};
pub use marks::Marked;
pub use objects::{Id, Install};
pub use record::Record;
pub use scan::scan;
pub use snapshot::Snapshot;
pub use steps::{Move, STEPS};
