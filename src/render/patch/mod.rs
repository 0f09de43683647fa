//! `spec.patches`

mod order;
mod strategic;
#[cfg(test)]
mod tests;

use serde_json::Value;

use super::manifest::Manifest;
use super::object::Object;
use super::report::{Error, Warnings};
use super::yaml::{read_value, type_name};
use super::{footprint, validate};
use crate::api::{Patch, Target};
use crate::json;
use crate::limits::Limits;
use crate::memory::allowance::{self, Stop};

/// Bounds a JSON patch, in which each `copy` can double an object. No API server stores a larger one.
const LARGEST_OBJECT: usize = 8 << 20;

enum Change {
    Merge(Value),
    Operations(json_patch::Patch),
    Delete,
}

/// Why a patch does not fit an object. A number is the index of an operation.
#[derive(Debug, thiserror::Error)]
enum Misfit {
    #[error(transparent)]
    Merge(#[from] strategic::Error),
    #[error("operation {0} fails at {path}: {kind}", path = .1.path, kind = .1.kind)]
    Operation(usize, json_patch::PatchError),
    #[error("operation {0} nests it too deeply; raise --max-yaml-depth")]
    TooDeep(usize),
    #[error("operation {0} makes it larger than any cluster stores")]
    TooLarge(usize),
    #[error("the result is no object")]
    NoObject,
    #[error(transparent)]
    Invalid(#[from] Error),
    #[error("a patch cannot change an object's kind or name")]
    Renames,
    #[error(transparent)]
    Memory(#[from] Stop),
}

pub fn apply(objects: &mut Vec<Object>, patches: &[Patch], limits: &Limits) -> Result<(), Error> {
    for (index, patch) in patches.iter().enumerate() {
        let place = format!("patches[{index}]");
        let (target, change) = read(&place, patch, limits)?;
        if !objects.iter().any(|object| target.matches(&object.key)) {
            let target = serde_json::to_string(&target).unwrap_or_default();
            return Err(Error::at(&place, format_args!("the target {target} matches no object; correct or remove it")));
        }
        if matches!(change, Change::Delete) {
            objects.retain(|object| !target.matches(&object.key));
        }
        for object in objects.iter_mut().filter(|object| target.matches(&object.key)) {
            let made = object.edit_whole(|object| change.make(object, limits));
            made.map_err(|cause| Error::at(&place, format_args!("{}: {cause}", object.key)))?;
        }
    }
    Ok(())
}

fn read(place: &str, Patch { target, patch }: &Patch, limits: &Limits) -> Result<(Target, Change), Error> {
    let mut patch = match patch {
        Value::String(text) => read_value(place, text.as_bytes(), limits)?,
        other => other.clone(),
    };
    let refuse = |cause: &str| Error::at(place, cause);
    if let Value::Array(operations) = patch {
        let target = target.clone().ok_or_else(|| refuse("a JSON patch needs a target"))?;
        let read = |(index, operation)| {
            let needs = "needs an op (add, remove, replace, move, copy or test), a path from /, and its value or from";
            serde_json::from_value(operation).map_err(|_| refuse(&format!("operation {index} {needs}")))
        };
        let operations = operations.into_iter().enumerate().map(read).collect::<Result<_, _>>()?;
        return Ok((target, Change::Operations(json_patch::Patch(operations))));
    }
    if !patch.is_object() {
        return Err(refuse(&format!("a patch must be a mapping or a list of operations, not {}", type_name(&patch))));
    }
    // The patch's own kind and name select the object, and are not merged into it.
    let mut take = |path: &[&str]| json::remove(&mut patch, path).and_then(|value| value.as_str().map(String::from));
    let named = Target {
        group: take(&["apiVersion"]).map(|version| version.rsplit_once('/').map_or("", |(group, _)| group).into()),
        kind: take(&["kind"]),
        name: take(&["metadata", "name"]),
        namespace: take(&["metadata", "namespace"]),
    };
    let target = target.clone().or((named.kind.is_some() && named.name.is_some()).then_some(named));
    let target = target.ok_or_else(|| refuse("give it a target, or a kind and a metadata.name"))?;
    Ok((target, if patch["$patch"] == "delete" { Change::Delete } else { Change::Merge(patch) }))
}

impl Change {
    fn make(&self, object: &mut Object, limits: &Limits) -> Result<(), Misfit> {
        match self {
            Self::Merge(patch) => strategic::merge(&object.key.kind, &mut object.body, patch)?,
            Self::Operations(operations) => {
                for (index, operation) in operations.iter().enumerate() {
                    if let json_patch::PatchOperation::Copy(copy) = operation {
                        allowance::check_with(object.body.pointer(copy.from.as_str()).map_or(0, footprint::of_value))?;
                    }
                    json_patch::patch(&mut object.body, std::slice::from_ref(operation))
                        .map_err(|error| Misfit::Operation(index, error))?;
                    if depth(&object.body) > limits.max_yaml_depth.into() {
                        return Err(Misfit::TooDeep(index));
                    }
                    if matches!(operation, json_patch::PatchOperation::Copy(_))
                        && object.body.to_string().len() > LARGEST_OBJECT
                    {
                        return Err(Misfit::TooLarge(index));
                    }
                }
            }
            Self::Delete => {}
        }
        allowance::check()?;
        let Value::Object(fields) = object.body.take() else { return Err(Misfit::NoObject) };
        let patched = validate::identify(Manifest { fields, origin: "the result".into() }, &mut Warnings::default())?;
        if (&patched.key.kind, &patched.key.name) != (&object.key.kind, &object.key.name) {
            return Err(Misfit::Renames);
        }
        (object.key, object.version, object.body) = (patched.key, patched.version, patched.body);
        Ok(())
    }
}

fn depth(value: &Value) -> usize {
    let children = json::items(value).chain(json::members(value).map(|(_, member)| member));
    children.map(|child| depth(child) + 1).max().unwrap_or(0)
}
