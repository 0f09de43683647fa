//! The schemas of a file-based catalog.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::malformed::Malformed;
use crate::catalog::bundle::{Api, Bundle};
use crate::catalog::requirement::{Requirement, text};
use crate::catalog::version::Version;

/// Names and images end up in a status, whose size is bounded.
const LONGEST_NAME: usize = 253;
const LONGEST_IMAGE: usize = 1024;

/// One document.
#[derive(Debug)]
pub struct Blob {
    pub package: String,
    pub part: Part,
}

#[derive(Debug)]
pub enum Part {
    Package { default_channel: String },
    Channel { name: String, entries: Vec<Edges> },
    Bundle(Box<Bundle>),
    Deprecations(Vec<Notice>),
    Broken(String),
}

#[derive(Debug, Deserialize)]
#[serde(rename_all = "camelCase", expecting = "a channel entry")]
pub struct Edges {
    pub name: String,
    pub replaces: Option<String>,
    #[serde(default)]
    pub skips: Vec<String>,
    pub skip_range: Option<String>,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a deprecation")]
pub struct Notice {
    pub reference: Subject,
    #[serde(default)]
    pub message: String,
}

#[derive(Debug, Deserialize)]
#[serde(expecting = "a reference")]
pub struct Subject {
    pub schema: String,
    #[serde(default)]
    pub name: String,
}

/// `None` for an empty document and for a schema of someone else's. An error if its package cannot be told.
pub fn read(
    document: Value,
    apis: &mut HashSet<Arc<Api>>,
    place: impl Fn() -> String,
) -> Result<Option<Blob>, Malformed> {
    let schema = match document["schema"].as_str() {
        Some(schema @ ("olm.package" | "olm.channel" | "olm.bundle" | "olm.deprecations")) => schema,
        None if !document.is_null() => return Err(Malformed::Missing("schema")),
        _ => return Ok(None),
    };
    let package = required(&document, if schema == "olm.package" { "name" } else { "package" }, LONGEST_NAME)?;
    let part = match schema {
        "olm.package" => Ok(Part::Package { default_channel: text(&document, "defaultChannel").unwrap_or_default() }),
        "olm.channel" => channel(&document),
        "olm.bundle" => bundle(&document, &package, apis).map(|bundle| Part::Bundle(Box::new(bundle))),
        _ => entries(&document).map(Part::Deprecations),
    };
    let broken = |why: Malformed| Part::Broken(format!("{}: {}", place(), crate::text::bounded(&why.to_string(), 300)));
    Ok(Some(Blob { package, part: part.unwrap_or_else(broken) }))
}

fn required(value: &Value, key: &'static str, longest: usize) -> Result<String, Malformed> {
    match text(value, key) {
        None => Err(Malformed::Missing(key)),
        Some(text) if text.len() > longest => Err(Malformed::TooLong(key, longest)),
        Some(text) if text.contains(char::is_control) => Err(Malformed::ControlCharacter(key)),
        Some(text) => Ok(text),
    }
}

fn entries<'a, T: Deserialize<'a>>(document: &'a Value) -> Result<Vec<T>, Malformed> {
    Ok(Option::deserialize(&document["entries"]).map_err(Malformed::Entries)?.unwrap_or_default())
}

fn channel(document: &Value) -> Result<Part, Malformed> {
    Ok(Part::Channel { name: required(document, "name", LONGEST_NAME)?, entries: entries(document)? })
}

fn bundle(document: &Value, package: &str, apis: &mut HashSet<Arc<Api>>) -> Result<Bundle, Malformed> {
    let (mut identities, mut provides, mut labels, mut requires) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for property in document["properties"].as_array().into_iter().flatten() {
        let value = &property["value"];
        match property["type"].as_str().unwrap_or_default() {
            "olm.package" => identities.push(value),
            "olm.gvk" => provides.extend(api(value).map(|api| intern(apis, api))),
            "olm.label" => labels.extend(text(value, "label")),
            "olm.gvk.required" => requires.push(or_opaque(Requirement::api(value), value)),
            "olm.package.required" => requires.push(or_opaque(Requirement::package(value), value)),
            "olm.label.required" => requires.push(or_opaque(text(value, "label").map(Requirement::Label), value)),
            "olm.constraint" => constraint(value, &mut requires),
            _ => {}
        }
    }
    let [identity] = identities[..] else {
        return Err(Malformed::Identities(identities.len()));
    };
    if identity["packageName"] != package {
        return Err(Malformed::OtherPackage);
    }
    let bundle = Bundle {
        package: package.into(),
        name: required(document, "name", LONGEST_NAME)?,
        version: Version::parse(&required(identity, "version", LONGEST_NAME)?)?,
        image: required(document, "image", LONGEST_IMAGE)?,
        provides,
        labels,
        requires: Vec::new(),
        deprecation: None,
    };
    requires.retain(|requirement| !bundle.meets(requirement));
    Ok(Bundle { requires, ..bundle })
}

fn intern(apis: &mut HashSet<Arc<Api>>, api: Api) -> Arc<Api> {
    apis.get(&api).cloned().unwrap_or_else(|| {
        let api = Arc::new(api);
        apis.insert(api.clone());
        api
    })
}

fn api(value: &Value) -> Option<Api> {
    let Requirement::Api { group, version, kind } = Requirement::api(value)? else { return None };
    Some(Api { group, version, kind })
}

/// Keeps a requirement that is not understood as a constraint, so that it is still reported.
fn or_opaque(understood: Option<Requirement>, value: &Value) -> Requirement {
    understood.unwrap_or_else(|| Requirement::Constraint(value.to_string()))
}

/// Splits a constraint into simple requirements, as far as those can express it.
fn constraint(value: &Value, requires: &mut Vec<Requirement>) {
    match value["all"]["constraints"].as_array() {
        Some(parts) => parts.iter().for_each(|part| constraint(part, requires)),
        None => {
            let plain = Requirement::api(&value["gvk"]).or_else(|| Requirement::package(&value["package"]));
            requires.push(or_opaque(plain, value));
        }
    }
}
