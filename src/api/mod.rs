//! The `BundleDeployment` API and the names that davit puts on objects.

mod key;
pub mod names;

pub use key::{GroupKind, ObjectKey};
