//! Takes a BundleDeployment over from rukpak, which left uninstalling to the garbage collector.

mod owner_references;
mod renamed_roles;
mod takeover;

pub use owner_references::DependentScan;
pub use takeover::{Site, Takeover};
