//! Drops the fields that the cluster does not know, as it would for any write but an apply.

use serde_json::Value;

use crate::cluster::ApiError;
use crate::json;

const UNDECLARED: &str = ": field not declared in schema";

/// Removes the fields that a refusal names, and returns them.
pub fn drop_undeclared(body: &mut Value, error: &ApiError) -> Vec<String> {
    let named =
        error.server_message().lines().filter_map(|line| line.trim().strip_suffix(UNDECLARED)?.rsplit("): ").next());
    named.filter(|path| remove(body, path).is_some()).map(String::from).collect()
}

/// A path reads `.spec.endpoints[0].field` or `.spec.groups[name="a"].field`.
fn remove(value: &mut Value, path: &str) -> Option<Value> {
    if let Some((selector, rest)) = path.strip_prefix('[').and_then(|inner| inner.split_once(']')) {
        let keys: Vec<(&str, Value)> = selector
            .split(',')
            .filter_map(|pair| pair.split_once('=').and_then(|(name, wanted)| Some((name, wanted.parse().ok()?))))
            .collect();
        // The server names a key by its default where the item has none, as with a port's protocol.
        let matches = |item: &Value, is_exact: bool| {
            keys.iter().all(|(name, wanted)| item.get(name).map_or(!is_exact, |found| found == wanted))
        };
        let find = |is_exact| json::items(value).position(|item| matches(item, is_exact));
        let index = selector.parse().ok().or_else(|| find(true)).or_else(|| find(false))?;
        return remove(value.get_mut::<usize>(index)?, rest);
    }
    let (path, fields) = (path.strip_prefix('.')?, value.as_object_mut()?);
    fields.remove(path).or_else(|| {
        let (name, rest) = path.split_at(path.find(['.', '['])?);
        remove(fields.get_mut(name)?, rest)
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn fields_are_found_by_index_and_by_key() {
        let mut body = json!({"spec": {"a.b": 1, "list": [{"name": "x", "odd": 1}, {"name": "y", "odd": 1}]}});
        let lines = [".spec.a.b", ".spec.list[0].odd", ".spec.list[name=\"y\",protocol=\"TCP\"].odd", ".spec.absent"]
            .map(|path| format!("  {path}{UNDECLARED}"));
        let message = format!("failed to create typed patch object (n/m; g/v1, Kind=K): errors:\n{}", lines.join("\n"));
        let error = ApiError::from_status(Some(500), json!({"message": message}).to_string().as_bytes());
        assert_eq!(drop_undeclared(&mut body, &error).len(), 3);
        assert_eq!(body, json!({"spec": {"list": [{"name": "x"}, {"name": "y"}]}}));
    }
}
