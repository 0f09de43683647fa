//! The fields of a spec that a revision was rendered from. They are stored with it, for `davit rollback`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::api::Spec;
use crate::json;

/// All that [`super::SpecHash`] depends on, but for the source.
const FIELDS: [&str; 6] =
    ["installNamespace", "createNamespace", "provisionerClassName", "config", "patches", "images"];

/// JSON text, which takes a fraction of the memory that its tree would.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RenderedFrom(Box<str>);

impl RenderedFrom {
    pub fn of(spec: &Spec) -> Self {
        let mut spec = json!(spec);
        let fields: Map<_, _> =
            FIELDS.iter().filter_map(|name| Some((name.to_string(), json::remove(&mut spec, &[name])?))).collect();
        Self(Value::from(fields).to_string().into())
    }

    /// Puts the fields back into a spec, and returns the names of those that had changed.
    pub fn restore(&self, spec: &mut Value) -> serde_json::Result<Vec<&'static str>> {
        // Through the type, so that a default which is written out counts as no change.
        let present: Value = serde_json::from_str(&Self::of(&Spec::deserialize(&*spec)?).0)?;
        let stored: Value = serde_json::from_str(&self.0)?;
        let changed: Vec<_> = FIELDS.into_iter().filter(|name| stored[name] != present[name]).collect();
        for name in &changed {
            match stored.get(name) {
                Some(value) => json::set(spec, &[name], value.clone()),
                None => _ = json::remove(spec, &[name]),
            }
        }
        Ok(changed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::revision::SpecHash;

    #[test]
    fn restoring_brings_back_the_hash_and_leaves_the_policy() {
        let old =
            json!({"installNamespace": "a", "source": {}, "config": {"values": {"a": 1}}, "createNamespace": true});
        let mut spec = json!({
            "installNamespace": "b", "source": {}, "suspend": true, "provisionerClassName": "core-rukpak-io-helm",
            "patches": [{"patch": {}}], "images": [{"name": "a", "newTag": "2"}],
        });
        let old = Spec::deserialize(&old).unwrap();
        assert_eq!(RenderedFrom::of(&old).restore(&mut spec).unwrap(), FIELDS);
        let restored = Spec::deserialize(&spec).unwrap();
        assert!(restored.suspend && SpecHash::of(&restored, None) == SpecHash::of(&old, None));
    }
}
