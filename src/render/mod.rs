//! Turns the files of a bundle into objects, without I/O.
//!
//! A format reads files into manifests. Every format's manifests are then validated, cleaned and finished alike.

mod clean;
mod finish;
mod format;
mod manifest;
mod plain;
mod report;
mod scope;
#[cfg(test)]
pub mod tests;
mod validate;
mod yaml;

use serde_json::Value;

use crate::api::ObjectKey;
use crate::limits::Limits;
use crate::source::Files;

pub use format::Format;
pub use report::Error;
pub use yaml::{decode_base64, to_yaml};

/// The inputs of rendering, besides the files.
#[derive(Clone, Debug)]
pub struct Options {
    /// The BundleDeployment that the owner labels name.
    pub name: Option<String>,
    /// For namespaced objects that name none.
    pub namespace: String,
    pub create_namespace: bool,
    /// Detected from the content when absent.
    pub format: Option<Format>,
}

#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    /// The API version without its group.
    pub version: String,
    pub body: Value,
    /// Where the bundle defines it, such as `manifests/a.yaml:12`.
    pub origin: String,
    /// To be created if missing, and otherwise left as it is.
    pub if_absent: bool,
}

#[derive(Debug)]
pub struct Rendered {
    pub format: Format,
    /// In the order of the bundle.
    pub objects: Vec<Object>,
    pub warnings: Vec<String>,
    /// The version of the application, if the bundle tells it.
    pub version: Option<String>,
}

pub fn render(files: &Files, options: &Options, limits: &Limits) -> Result<Rendered, Error> {
    let format = options.format.map_or_else(|| Format::detect(files), Ok)?;
    let mut warnings = report::Warnings::default();
    let manifests = match format {
        Format::Plain => plain::read(files, limits, &mut warnings)?,
    };
    let mut objects = Vec::with_capacity(manifests.len());
    for manifest in manifests {
        let mut object = validate::identify(manifest, &mut warnings)?;
        clean::clean(&mut object, &mut warnings);
        objects.push(object);
    }
    let version = match format {
        Format::Plain => plain::version(&objects),
    };
    finish::finish(&mut objects, options)?;
    Ok(Rendered { format, objects, warnings: warnings.into_lines(), version })
}
