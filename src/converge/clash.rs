//! Finds what has to go from a live object before a manifest can be applied to it.
//!
//! Apply only adds to what others have set. After a port is renumbered by hand, or a volume given another source, the
//! sum is invalid for ever. This works out that sum, and lists its foreign parts near the fields that were refused.

use serde_json::{Value, json};

use super::fields;
use crate::cluster::ApiError;
use crate::json::{items, members};

pub type Path = Vec<String>;

/// What applying a manifest would give, and the parts of that which the manifest does not have.
pub struct Merged {
    object: Value,
    extras: Vec<Path>,
    /// The top-level fields that the apply would remove.
    dropped: Vec<String>,
}

impl Merged {
    pub fn new(live: &Value, body: &Value) -> Self {
        let mut extras = Vec::new();
        let sets: Vec<_> = fields::entries(live).map(|entry| &entry["fieldsV1"]).collect();
        let object = merge(live, body, fields::ours(live), &sets, &mut Vec::new(), &mut extras);
        extras.retain(|path| path.first().is_some_and(|top| top != "metadata" && top != "status"));
        let dropped = members(live).map(|(name, _)| name.clone()).filter(|name| object.get(name).is_none()).collect();
        Self { object, extras, dropped }
    }

    /// The extras that may be behind a refusal, the likeliest first.
    pub fn suspects(&self, error: &ApiError) -> Vec<Path> {
        let refused: Vec<Path> = error.causes().iter().map(|cause| field_path(&cause.field)).collect();
        let closeness = |extra: &Path| {
            let near = refused.iter().filter(|field| extra.starts_with(scope(field)));
            near.map(|field| field.iter().zip(extra).take_while(|(a, b)| a == b).count()).max()
        };
        let mut suspects: Vec<_> =
            self.extras.iter().filter_map(|extra| Some((closeness(extra)?, extra.clone()))).collect();
        suspects.sort_by_key(|(closeness, path)| (std::cmp::Reverse(*closeness), path.len()));
        suspects.into_iter().map(|(_, path)| path).collect()
    }

    /// A JSON patch that gives the object this content, less some extras. It leaves the metadata as it is.
    pub fn patch(&self, removed: &[Path]) -> Vec<Value> {
        let (object, path) = (self.without(removed), |name: &str| format!("/{}", crate::json::escape_step(name)));
        let is_content = |name: &&String| !["apiVersion", "kind", "metadata", "status"].contains(&name.as_str());
        let gone =
            members(&self.object).map(|(name, _)| name).filter(|name| object.get(name).is_none()).chain(&self.dropped);
        let set = members(&object)
            .filter(|(name, _)| is_content(name))
            .map(|(name, value)| json!({"op": "add", "path": path(name), "value": value}));
        set.chain(gone.filter(is_content).map(|name| json!({"op": "remove", "path": path(name)}))).collect()
    }

    fn without(&self, removed: &[Path]) -> Value {
        let mut object = self.object.clone();
        // Extras were found in order, so going backwards keeps list positions true.
        for path in self.extras.iter().rev().filter(|path| removed.contains(path)) {
            crate::json::remove(&mut object, path);
        }
        object
    }
}

pub fn field_path(field: &str) -> Path {
    field.split(['.', '[', ']']).filter(|step| !step.is_empty()).map(String::from).collect()
}

/// The object or list in which a refused field lies.
fn scope(field: &[String]) -> &[String] {
    let is_index = |step: &String| step.parse::<usize>().is_ok();
    match field {
        [list @ .., index, _] if is_index(index) => list,
        [_] | [] => field,
        [parent @ .., _] => parent,
    }
}

fn merge(live: &Value, body: &Value, ours: &Value, sets: &[&Value], path: &mut Path, extras: &mut Vec<Path>) -> Value {
    let at = |path: &Path, step: String| [path.as_slice(), &[step]].concat();
    match (live, body) {
        (Value::Object(live), Value::Object(body)) => {
            let mut merged = body.clone();
            for (name, value) in live {
                let field = format!("f:{name}");
                if let Some(wanted) = body.get(name) {
                    let sets: Vec<_> = sets.iter().map(|set| &set[&field]).collect();
                    merged.insert(
                        name.clone(),
                        merge(value, wanted, &ours[&field], &sets, &mut at(path, name.clone()), extras),
                    );
                } else if ours[&field].is_null() {
                    extras.push(at(path, name.clone()));
                    merged.insert(name.clone(), value.clone());
                }
            }
            merged.into()
        }
        (Value::Array(live), Value::Array(_)) if let Some(keys) = list_keys(sets) => {
            // A key that the manifest leaves out, such as a port's protocol, has its default.
            let same =
                |item: &Value, wanted: &Value| keys.iter().all(|key| wanted[key].is_null() || wanted[key] == item[key]);
            let mut merged = Vec::new();
            for item in live {
                let mut place = at(path, merged.len().to_string());
                if let Some(wanted) = items(body).find(|wanted| same(item, wanted)) {
                    let sets: Vec<_> = sets.iter().map(|set| fields::of_item(set, item)).collect();
                    merged.push(merge(item, wanted, fields::of_item(ours, item), &sets, &mut place, extras));
                } else if fields::of_item(ours, item).is_null() {
                    extras.push(place);
                    merged.push(item.clone());
                }
            }
            merged.extend(items(body).filter(|wanted| !live.iter().any(|item| same(item, wanted))).cloned());
            merged.into()
        }
        _ => body.clone(),
    }
}

/// The fields that identify a list's items; `None` for a list that is replaced whole.
fn list_keys(sets: &[&Value]) -> Option<Vec<String>> {
    let key = sets.iter().flat_map(|set| members(set)).find_map(|(name, _)| name.strip_prefix("k:"))?;
    Some(members(&serde_json::from_str(key).ok()?).map(|(name, _)| name.clone()).collect())
}

#[cfg(test)]
mod tests {

    use super::*;

    #[test]
    fn a_renumbered_port_is_the_suspect_and_the_address_is_not() {
        let entry = json!({"manager": "kubectl", "fieldsV1": {"f:spec": {"f:ports": {"k:{\"port\":81,\"protocol\":\"TCP\"}": {}}}}});
        let live = json!({"metadata": {"managedFields": [entry]}, "spec": {"clusterIP": "a", "ports": [{"port": 81, "protocol": "TCP"}]}});
        let merged = Merged::new(&live, &json!({"spec": {"ports": [{"port": 80}]}}));
        let error = ApiError::from_status(Some(422), br#"{"details": {"causes": [{"field": "spec.ports[1].name"}]}}"#);
        let suspects = merged.suspects(&error);
        assert_eq!(suspects, [["spec", "ports", "0"]]);
        assert_eq!(merged.without(&suspects)["spec"], json!({"clusterIP": "a", "ports": [{"port": 80}]}));
    }
}
