//! A chart's values on their way into a spec.

use serde_json::Value;

use crate::json::{items, members};
use crate::render::to_yaml;

/// What `config.values` is to hold. A null removes one of the chart's defaults, but `kubectl apply` would drop it from a
/// mapping, so values with one become a string of YAML.
pub fn for_spec(values: Value) -> Value {
    fn has_null(value: &Value) -> bool {
        value.is_null() || items(value).chain(members(value).map(|(_, member)| member)).any(has_null)
    }
    if has_null(&values) { to_yaml(&values).into() } else { values }
}
