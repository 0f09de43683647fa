//! The `metadata/` folder: the package's name, its dependencies and its properties.

use serde_json::Value;

use super::csv::{Csv, field, list, text};
use crate::limits::Limits;
use crate::render::report::{Error, Warnings};
use crate::render::yaml::Reader;
use crate::source::Files;

const ANNOTATIONS: &str = "metadata/annotations.yaml";
const LARGEST_PROPERTY: usize = 4 << 10;
const MOST_PROPERTIES: usize = 100;
const PACKAGE: &str = "operators.operatorframework.io.bundle.package.v1";

#[derive(Default)]
pub struct Metadata {
    pub package: String,
    /// Each is a `type` and a `value`, with its place.
    pub dependencies: Vec<(String, Value)>,
    pub properties: Vec<(String, Value)>,
}

impl Metadata {
    /// As OLM does, this tells files by their content: `dependency.yaml` counts too.
    pub fn read(files: &Files, csv: &Csv, limits: &Limits, warnings: &mut Warnings) -> Result<Self, Error> {
        let (mut found, mut reader) = (Self::default(), Reader::new(limits));
        let is_metadata = |path: &str| {
            path.strip_prefix("metadata/").is_some_and(|name| !name.contains('/') && !name.starts_with('.'))
                && [".yaml", ".yml", ".json"].iter().any(|extension| path.ends_with(extension))
        };
        for (path, data) in files.iter().filter(|(path, _)| is_metadata(path)) {
            match reader.values(path, data, warnings) {
                Ok(documents) => documents.iter().for_each(|document| found.take(path, document)),
                Err(error) if path == ANNOTATIONS => return Err(error),
                Err(error) => warnings.add(path, format_args!("ignored, with any requirements in it: {error}")),
            }
        }
        if found.package.is_empty() || found.package.len() > 253 || found.package.contains(char::is_control) {
            let cause = format!("a registry+v1 bundle must name its package here, in the annotation {PACKAGE}");
            return Err(Error::at(ANNOTATIONS, cause));
        }
        if let Some(properties) = csv.annotations["olm.properties"].as_str() {
            match serde_json::from_str::<Vec<Value>>(properties) {
                Ok(entries) => found.properties.extend(entries.into_iter().map(|entry| (csv.origin.clone(), entry))),
                Err(_) => warnings.add(&csv.origin, "the annotation olm.properties is no JSON list, and is ignored"),
            }
        }
        Ok(found)
    }

    fn take(&mut self, path: &str, document: &Value) {
        let package = text(field(document, "annotations"), PACKAGE);
        if let Some(package) = package.filter(|_| self.package.is_empty() || path == ANNOTATIONS) {
            self.package = package;
        }
        let place = crate::text::bounded(path, 100);
        let entries = |name| list(document, name).iter().map(|entry| (place.clone(), entry.clone()));
        self.dependencies.extend(entries("dependencies"));
        self.properties.extend(entries("properties"));
    }

    /// The properties that nothing else in a revision tells. A large one is content, such as a manifest.
    pub fn own_properties(&self) -> Vec<Value> {
        let is_own = |entry: &&Value| {
            let kind = text(entry, "type").unwrap_or_default();
            !["olm.package", "olm.gvk", "olm.label"].contains(&kind.as_str())
                && entry.to_string().len() <= LARGEST_PROPERTY
        };
        self.properties.iter().map(|(_, entry)| entry).filter(is_own).take(MOST_PROPERTIES).cloned().collect()
    }

    pub fn labels(&self) -> Vec<String> {
        let labels = self.properties.iter().filter(|(_, entry)| field(entry, "type") == "olm.label");
        labels.filter_map(|(_, entry)| text(field(entry, "value"), "label")).collect()
    }
}
