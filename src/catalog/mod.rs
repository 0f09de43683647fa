//! Versions and ranges of them.

mod range;
mod version;

pub use range::Range;
pub use version::Version;
