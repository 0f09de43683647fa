//! The objects so far, shipped and generated, each of them once.

use std::collections::HashMap;

use serde_json::{Map, Value};

use super::shape;
use crate::api::ObjectKey;
use crate::limits::Limits;
use crate::memory::allowance;
use crate::render::manifest::Manifest;
use crate::render::object::Object;
use crate::render::report::{Error, Warnings};
use crate::render::validate;

/// Keys name no namespace for what is cluster-scoped or in the install namespace; scope is settled later.
pub struct Output<'a> {
    pub namespace: &'a str,
    pub warnings: &'a mut Warnings,
    objects: Vec<Object>,
    index: HashMap<ObjectKey, usize>,
    limits: &'a Limits,
    generated_bytes: u64,
}

impl<'a> Output<'a> {
    pub fn new(namespace: &'a str, limits: &'a Limits, warnings: &'a mut Warnings) -> Self {
        Self { namespace, warnings, objects: Vec::new(), index: HashMap::new(), limits, generated_bytes: 0 }
    }

    /// As under OLM, which applies them in turn, the last of two wins.
    pub fn ship(&mut self, manifest: Manifest) -> Result<&mut Object, Error> {
        let object = self.identify(manifest)?;
        self.put(object)
    }

    /// Adds a generated object, in the place of any with its name.
    pub fn replace(&mut self, body: Value, origin: &str) -> Result<&mut Object, Error> {
        let object = self.generate(body, origin)?;
        self.put(object)
    }

    /// Adds a generated object, unless there is one with its name.
    pub fn supply(&mut self, body: Value, origin: &str) -> Result<&mut Object, Error> {
        let object = self.generate(body, origin)?;
        match self.index.get(&object.key) {
            Some(&at) => Ok(&mut self.objects[at]),
            None => self.put(object),
        }
    }

    pub fn get(&mut self, kind: (&str, &str), name: &str) -> Option<&mut Object> {
        self.objects.get_mut(*self.index.get(&ObjectKey::new(kind, "", name))?)
    }

    pub fn objects(&self) -> &[Object] {
        &self.objects
    }

    /// To change bodies, but not keys.
    pub fn edit(&mut self) -> (&mut [Object], &mut Warnings) {
        (&mut self.objects, self.warnings)
    }

    pub fn into_objects(self) -> Vec<Object> {
        self.objects
    }

    /// Generating copies parts of the bundle many times, so its result is bounded too.
    fn generate(&mut self, body: Value, origin: &str) -> Result<Object, Error> {
        self.generated_bytes += body.to_string().len() as u64;
        if self.generated_bytes > self.limits.bundle_bytes() {
            let most = self.limits.max_bundle_mib;
            return Err(Error::at(origin, format_args!("this expands to over {most} MiB; raise --max-bundle-mib")));
        }
        let fields = if let Value::Object(fields) = body { fields } else { Map::new() };
        self.identify(Manifest { fields, origin: origin.into() })
    }

    fn identify(&mut self, mut manifest: Manifest) -> Result<Object, Error> {
        let findings = shape::conform(&mut manifest.fields);
        let mut object = validate::identify(manifest, self.warnings)?;
        if object.key.namespace == self.namespace {
            object.key.namespace.clear();
        }
        findings.warn(&object.origin, &object.key, self.warnings);
        Ok(object)
    }

    fn put(&mut self, object: Object) -> Result<&mut Object, Error> {
        allowance::check().map_err(|stop| Error::at(&object.origin, stop))?;
        let at = *self.index.entry(object.key.clone()).or_insert(self.objects.len());
        if let Some(old) = self.objects.get_mut(at) {
            self.warnings.add(&object.origin, format_args!("{} replaces the one at {}", object.key, old.origin));
            *old = object;
        } else if at < self.limits.max_objects {
            self.objects.push(object);
        } else {
            let most = self.limits.max_objects;
            return Err(Error::at(&object.origin, format_args!("this makes over {most} objects; raise --max-objects")));
        }
        Ok(&mut self.objects[at])
    }
}

/// The mapping at a path, made where it is missing or something else.
pub fn map_at<'a>(value: &'a mut Value, path: &[&str]) -> &'a mut Map<String, Value> {
    match (value, path.split_first()) {
        (Value::Object(fields), None) => fields,
        (Value::Object(fields), Some((name, rest))) => map_at(fields.entry(*name).or_insert(Value::Null), rest),
        (other, _) => {
            *other = Map::new().into();
            map_at(other, path)
        }
    }
}

/// Edits a list, which is absent while it is empty.
pub fn edit_list(fields: &mut Map<String, Value>, name: &str, edit: impl FnOnce(&mut Vec<Value>)) {
    let mut items = if let Some(Value::Array(items)) = fields.remove(name) { items } else { Vec::new() };
    edit(&mut items);
    if !items.is_empty() {
        fields.insert(name.into(), items.into());
    }
}

/// The mappings in a list.
pub fn maps_in(list: Option<&mut Value>) -> impl Iterator<Item = &mut Map<String, Value>> {
    list.and_then(Value::as_array_mut).into_iter().flatten().filter_map(Value::as_object_mut)
}

/// Replaces the items of the same `name`, or appends.
pub fn upsert(items: &mut Vec<Value>, item: &Value) {
    let mut found = false;
    for old in items.iter_mut().filter(|old| old["name"] == item["name"]) {
        *old = item.clone();
        found = true;
    }
    if !found {
        items.push(item.clone());
    }
}
