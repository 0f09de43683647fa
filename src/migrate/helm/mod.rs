//! Takes a release over from Helm.

mod numbers;
mod retire;
mod values;

pub use numbers::as_installed;
pub use retire::retire;
pub use values::{Split, split};
