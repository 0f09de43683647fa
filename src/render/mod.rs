//! Turns the files of a bundle into objects, without I/O.
//!
//! A format reads files into validated objects. Every format's objects are then cleaned and finished alike.

mod clean;
mod finish;
mod format;
mod manifest;
mod manual;
mod operator;
mod plain;
mod registry;
mod removed;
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
pub use operator::{Certificate, Operator, Requirement};
pub use report::Error;
pub use yaml::{decode_base64, to_yaml};

/// The inputs of rendering, besides the files.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The BundleDeployment that the owner labels name.
    pub name: Option<String>,
    /// For namespaced objects that name none.
    pub namespace: String,
    pub create_namespace: bool,
    /// Detected from the content when absent.
    pub format: Option<Format>,
    /// For an operator. `[""]` stands for all; absent or empty, all if it supports that, or else its own.
    pub watch_namespaces: Option<Vec<String>>,
    /// For an operator: changes to its Deployments.
    pub deployment_config: Option<Value>,
}

impl Options {
    /// The settings that are set, as the parts of a hash. One that is added later changes no earlier hash.
    pub fn settings(&self) -> Vec<String> {
        let mut parts = Vec::from_iter(self.create_namespace.then(|| "createNamespace".to_owned()));
        let values = [
            ("watchNamespaces", self.watch_namespaces.clone().into()),
            ("deploymentConfig", self.deployment_config.clone().into()),
        ];
        for (name, mut value) in values.into_iter().filter(|(_, value): &(_, Value)| !value.is_null()) {
            value.sort_all_objects();
            parts.extend([name.into(), value.to_string()]);
        }
        parts
    }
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
    /// To be skipped while the cluster does not serve its kind.
    pub optional: bool,
}

#[derive(Debug)]
pub struct Rendered {
    pub format: Format,
    /// In the order of the bundle.
    pub objects: Vec<Object>,
    pub warnings: Vec<String>,
    /// The version of the application, if the bundle tells it.
    pub version: Option<String>,
    pub operator: Option<Operator>,
    pub manual_steps_url: Option<String>,
    /// The range of installed versions from which an upgrade needs approval.
    pub manual_steps_from: Option<String>,
}

pub fn render(files: &Files, options: &Options, limits: &Limits) -> Result<Rendered, Error> {
    let format = options.format.map_or_else(|| Format::detect(files), Ok)?;
    validate::namespace(&options.namespace).map_err(Error::new)?;
    let (mut warnings, mut steps) = (report::Warnings::default(), manual::Steps::default());
    let (mut objects, version, operator) = match format {
        Format::Plain => {
            let objects = plain::read(files, options, limits, &mut warnings)?;
            let version = plain::version(&objects);
            (objects, version, None)
        }
        Format::Registry => {
            let bundle = registry::read(files, options, limits, &mut steps, &mut warnings)?;
            (bundle.objects, bundle.version, Some(bundle.operator))
        }
    };
    for object in &mut objects {
        clean::clean(object, &mut warnings);
        steps.note(&object.body["metadata"]["annotations"], &object.origin)?;
    }
    finish::finish(&mut objects, options)?;
    let (manual_steps_from, manual_steps_url) = (steps.range(), steps.url);
    let warnings = warnings.into_lines();
    Ok(Rendered { format, objects, warnings, version, operator, manual_steps_url, manual_steps_from })
}

/// The warnings of a bundle that renders for some installer. Namespaces are the installer's choice.
pub fn check(files: &Files, format: Option<Format>, limits: &Limits) -> Result<Vec<String>, Error> {
    let watching = |names: &[&str]| {
        let watch_namespaces = (!names.is_empty()).then(|| names.iter().map(ToString::to_string).collect());
        render(files, &Options { namespace: "default".into(), format, watch_namespaces, ..Options::default() }, limits)
    };
    let rendered =
        watching(&[]).or_else(|error| watching(&["a"]).or_else(|_| watching(&["a", "b"])).map_err(|_| error));
    Ok(rendered?.warnings)
}

/// Reads a file of settings: one document of YAML or JSON, or null if it is empty.
pub fn read_value(path: &str, data: &[u8], limits: &Limits) -> Result<Value, Error> {
    let mut value = Value::Null;
    yaml::Reader::new(limits).read(
        path,
        data,
        &mut report::Warnings::default(),
        |document| match std::mem::replace(&mut value, document.value) {
            Value::Null => Ok(()),
            _ => Err(Error::at(&report::place(path, document.line), "the file must hold only one document")),
        },
    )?;
    Ok(value)
}
