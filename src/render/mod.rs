//! Turns the files of a bundle into objects, with no I/O but to run Helm and Kustomize.
//!
//! A format reads files into validated objects. Every format's objects are then patched, cleaned and finished alike.

pub mod clean;
mod finish;
mod format;
mod helm;
mod images;
mod kustomize;
mod manifest;
mod manual;
mod merge_keys;
mod needs;
mod object;
mod operator;
mod options;
mod patch;
mod paths;
mod plain;
mod program;
mod registry;
mod removed;
mod report;
mod scope;
#[cfg(test)]
pub mod tests;
mod validate;
mod yaml;

use serde_json::Value;

use crate::api::kinds::SECRET;
use crate::limits::Limits;
use crate::source::Files;

pub use crate::catalog::Requirement;
pub use format::Format;
pub use needs::{Candidates, Exclusion, Need, needs};
pub use object::{Hook, Moment, Object};
pub use operator::{Certificate, Operator};
pub use options::{Capabilities, Options, SecretValues};
pub use plain::is_manifest_name;
pub use report::Error;
pub use yaml::{decode_base64, read_documents, read_value, to_yaml};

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
    /// Values from Secrets that the API server might quote when it refuses an object.
    pub secrets: Vec<String>,
}

/// What a revision's id takes from the files.
pub fn digest(files: &Files, format: Format, limits: &Limits) -> Result<String, Error> {
    if format == Format::Kustomize { kustomize::digest(files, limits) } else { Ok(files.digest()) }
}

pub fn render(files: &Files, options: &Options, limits: &Limits) -> Result<Rendered, Error> {
    let format = options.format.unwrap_or_else(|| Format::detect(files));
    validate::namespace(&options.namespace).map_err(Error::new)?;
    let (mut warnings, mut steps) = (report::Warnings::default(), manual::Steps::default());
    options.warn_of_unused(format, &mut warnings);
    let (mut operator, mut secrets) = (None, Vec::new());
    let (objects, version) = match format {
        Format::Plain | Format::Kustomize => {
            let objects = if format == Format::Plain {
                plain::read(files, limits, &mut warnings)?
            } else {
                kustomize::read(files, limits, &mut warnings)?
            };
            let objects = complete(objects, format, options, limits, &mut warnings)?;
            let version = plain::version(&objects);
            (objects, version)
        }
        Format::Registry => {
            let bundle = registry::read(files, options, limits, &mut steps, &mut warnings)?;
            operator = Some(bundle.operator);
            (complete(bundle.objects, format, options, limits, &mut warnings)?, bundle.version)
        }
        Format::Helm => {
            let values = helm::Values::of(options, limits)?;
            let rendered = chart(files, &values, options, limits, &mut warnings);
            let (objects, version) = rendered.map_err(|error| error.reworded(|text| values.hide(text)))?;
            warnings.reword(|text| values.hide(text));
            let outside = objects.iter().filter(|object| !object.key.is(SECRET) && !values.secrets.is_empty());
            let outside: String = outside.map(|object| object.body.to_string()).collect();
            let is_outside = |text: &String| outside.contains(Value::from(text.as_str()).to_string().trim_matches('"'));
            secrets.extend(values.secrets.into_iter().filter(is_outside));
            (objects, version)
        }
    };
    for object in &objects {
        steps.note(&object.body["metadata"]["annotations"], &object.origin)?;
    }
    let (manual_steps_from, manual_steps_url) = (steps.range(), steps.url);
    let warnings = warnings.into_lines();
    Ok(Rendered { format, objects, warnings, version, operator, manual_steps_url, manual_steps_from, secrets })
}

/// A chart's objects and its version.
fn chart(
    files: &Files,
    values: &helm::Values,
    options: &Options,
    limits: &Limits,
    warnings: &mut report::Warnings,
) -> Result<(Vec<Object>, Option<String>), Error> {
    let chart = helm::Chart::open(files, options, limits, warnings)?;
    let run =
        |warnings: &mut _| complete(chart.objects(values, limits, warnings)?, Format::Helm, options, limits, warnings);
    let mut objects = run(warnings)?;
    if objects.iter().any(|object| object.key.is(SECRET)) {
        helm::mark_generated(&mut objects, &run(&mut report::Warnings::default())?, warnings);
    }
    Ok((objects, chart.version))
}

/// The steps that all formats share.
fn complete(
    mut objects: Vec<Object>,
    format: Format,
    options: &Options,
    limits: &Limits,
    warnings: &mut report::Warnings,
) -> Result<Vec<Object>, Error> {
    // Patches, and hooks that repeat another object, are matched by their final namespace.
    if !options.patches.is_empty() || format == Format::Helm {
        finish::place(&mut objects, &options.namespace)?;
    }
    patch::apply(&mut objects, &options.patches, limits)?;
    if format == Format::Helm {
        helm::sort_out(&mut objects, warnings);
    }
    images::apply(&mut objects, &options.images)?;
    clean::clean(&mut objects, &options.namespace, warnings)?;
    finish::finish(&mut objects, options)?;
    Ok(objects)
}

/// Checks a bundle before it is pushed, and returns its warnings. A failure that other watch namespaces or values
/// could mend is no error.
pub fn check(files: &Files, format: Option<Format>, limits: &Limits) -> Result<Vec<String>, Error> {
    let watching = |names: &[&str]| {
        let watch_namespaces = (!names.is_empty()).then(|| names.iter().map(ToString::to_string).collect());
        render(files, &Options { namespace: "default".into(), format, watch_namespaces, ..Options::default() }, limits)
    };
    let is_nested = |(path, _): (&str, _)| {
        path.rsplit_once('/').is_some_and(|(_, name)| name == "Chart.yaml" || kustomize::FILE_NAMES.contains(&name))
    };
    match (watching(&[]), format.unwrap_or_else(|| Format::detect(files))) {
        (Ok(rendered), _) => Ok(rendered.warnings),
        (Err(error), Format::Registry) => {
            Ok(watching(&["a"]).or_else(|_| watching(&["a", "b"])).map_err(|_| error)?.warnings)
        }
        (Err(error), _) if error.may_pass => Ok(vec![format!("the bundle is not checked: {error}")]),
        (Err(_), Format::Plain) if format.is_none() && files.iter().any(is_nested) => {
            Ok(vec!["the root is no bundle, so nothing is checked; choose a folder with the source's directory".into()])
        }
        (Err(error), _) => Err(error),
    }
}
