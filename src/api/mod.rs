//! The `BundleDeployment` API and the names that davit puts on objects.

pub mod crd;
mod duration;
mod edits;
mod health;
mod key;
pub mod kinds;
pub mod names;
mod rendering;
mod source;
mod spec;
mod status;
mod upgrade;
mod watched;

use serde_json::{Value, json};

pub use edits::*;
pub use health::HealthRule;
pub use key::{GroupKind, ObjectKey};
pub use rendering::{id_of, rendering_key, rendering_of};
pub use source::*;
pub use spec::*;
pub use status::*;
pub use upgrade::*;
pub use watched::BundleDeployment;

pub fn manifest(metadata: Value, spec: Value) -> Value {
    json!({"apiVersion": names::API_VERSION, "kind": names::OWNER_KIND, "metadata": metadata, "spec": spec})
}

/// Keeps defaults out of stored objects and out of the schema.
pub fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
