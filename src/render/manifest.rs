//! Collects the manifests of a bundle from its files, taking Lists apart.

use serde_json::{Map, Value};

use super::report::{Error, Warnings, place};
use super::schemas::Packed;
use super::yaml::{Budget, Reader, type_name};
use crate::limits::Limits;

/// What is meant to be one object, not yet checked.
pub struct Manifest {
    pub fields: Map<String, Value>,
    pub origin: String,
}

pub struct Collector {
    reader: Reader,
    found: Found,
}

struct Found {
    manifests: Vec<(Manifest, Option<Packed>)>,
    most: usize,
    packs_schemas: bool,
}

impl Collector {
    pub fn new(limits: &Limits) -> Self {
        let found = Found { manifests: Vec::new(), most: limits.max_objects, packs_schemas: false };
        Self { reader: Reader::new(limits), found }
    }

    /// One whose result is taken with [`Collector::into_packed`].
    pub fn packing(limits: &Limits) -> Self {
        let mut collector = Self::new(limits);
        collector.found.packs_schemas = true;
        collector
    }

    pub fn add(&mut self, path: &str, data: &[u8], warnings: &mut Warnings) -> Result<(), Error> {
        self.reader.read(path, data, warnings, |document, budget| {
            let mut item_lines = document.item_lines.into_iter();
            let mut item_origins = std::iter::from_fn(|| item_lines.next().map(|line| place(path, line)));
            self.found.add(document.value, place(path, document.line), &mut item_origins, budget)
        })
    }

    pub fn into_manifests(self) -> Vec<Manifest> {
        self.into_packed().into_iter().map(|(manifest, _)| manifest).collect()
    }

    pub fn into_packed(self) -> Vec<(Manifest, Option<Packed>)> {
        self.found.manifests
    }
}

impl Found {
    fn add(
        &mut self,
        mut value: Value,
        origin: String,
        item_origins: &mut dyn Iterator<Item = String>,
        budget: &mut Budget,
    ) -> Result<(), Error> {
        let schemas = self.packs_schemas.then(|| Packed::take_from(&mut value)).flatten().map(|(packed, parsed)| {
            budget.exchange(&parsed, packed.bytes());
            packed
        });
        let Value::Object(mut fields) = value else {
            let found = type_name(&value);
            return Err(Error::at(&origin, format_args!("expected an object with apiVersion and kind, found {found}")));
        };
        let Some(item_kind) = item_kind(&fields) else { return self.push(Manifest { fields, origin }, schemas) };
        let items = match fields.remove("items") {
            Some(Value::Array(items)) => items,
            Some(Value::Null) => Vec::new(),
            _ => return Err(Error::at(&origin, "a List needs `items`, a list of objects")),
        };
        for (index, mut item) in items.into_iter().enumerate() {
            // The API server leaves the type out of the items of a typed list.
            if let (Some(item), Some(api_version)) = (item.as_object_mut(), fields.get("apiVersion"))
                && !item_kind.is_empty()
                && !item.contains_key("kind")
                && !item.contains_key("apiVersion")
            {
                item.insert("kind".into(), item_kind.as_str().into());
                item.insert("apiVersion".into(), api_version.clone());
            }
            let origin = item_origins.next().unwrap_or_else(|| format!("{origin} items[{index}]"));
            self.add(item, origin, &mut std::iter::empty(), budget)?;
        }
        Ok(())
    }

    fn push(&mut self, manifest: Manifest, schemas: Option<Packed>) -> Result<(), Error> {
        if self.manifests.len() >= self.most {
            let cause = format!("the bundle has more than {} objects; split it, or raise --max-objects", self.most);
            return Err(Error::at(&manifest.origin, cause));
        }
        self.manifests.push((manifest, schemas));
        Ok(())
    }
}

/// For a list, the kind of its items: empty for `List`. A custom kind such as `AllowList` is no list.
fn item_kind(fields: &Map<String, Value>) -> Option<String> {
    const LONGEST_TYPE: usize = 512;
    let text = |key| fields.get(key).and_then(Value::as_str);
    let kind = text("kind")?.strip_suffix("List")?;
    let is_named =
        fields.get("metadata").and_then(|metadata| metadata["name"].as_str()).is_some_and(|name| !name.is_empty());
    // Each item gets a copy of the type, so a huge one would multiply.
    let is_typed = text("apiVersion").is_some_and(|version| version.len() + kind.len() <= LONGEST_TYPE);
    (kind.is_empty() || (is_typed && !is_named && fields.contains_key("items"))).then(|| kind.to_owned())
}
