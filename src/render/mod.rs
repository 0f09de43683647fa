//! Turns the files of a bundle into objects, with no I/O but to run Helm and Kustomize.
//!
//! A format reads files into validated objects. Every format's objects are then patched, cleaned and finished alike.

mod chart;
pub mod clean;
mod complete;
mod copies;
mod finish;
mod footprint;
mod format;
mod helm;
mod hidden;
mod hook;
mod images;
mod kustomize;
mod lookup;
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
mod process;
mod program;
mod registry;
mod removed;
mod renaming;
mod report;
mod schemas;
mod scope;
#[cfg(test)]
pub mod tests;
mod unchanged;
mod validate;
mod yaml;

use crate::limits::Limits;
use crate::source::{Files, KUSTOMIZATIONS};
use complete::complete;

pub use crate::catalog::Requirement;
pub use clean::nulls::{drop_nulls, has_nulls};
pub use copies::{essence, essence_hash};
pub use footprint::of_bundle as footprint;
pub use format::Format;
pub use helm::{StandIn, dependencies, merge_values};
pub use hidden::{HIDDEN, Hidden};
pub use hook::{Event as HookEvent, Hook};
pub use lookup::{Cluster, Lookup, LookupError, Reader, Release, ServedKind};
pub use needs::{Candidates, Exclusion, Need, needs};
pub use object::{Object, Order};
pub use operator::{Certificate, Operator, Watch};
pub use options::{Capabilities, Options, SecretValues};
pub use plain::is_manifest_name;
pub use report::Error;
pub use unchanged::is_unchanged;
pub use yaml::{read_documents, read_value, to_yaml};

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
    /// The texts in the objects that depend on Secrets. [`Hidden`] finds them.
    pub secrets: Vec<String>,
    /// What a chart's NOTES.txt says, with secrets hidden.
    pub notes: String,
    /// With [`Options::finds_lookups`].
    pub lookups: Vec<Lookup>,
}

impl Rendered {
    /// Objects about which nothing else is known.
    pub fn of(format: Format, objects: Vec<Object>) -> Self {
        let (warnings, version, operator, manual_steps_url, manual_steps_from, secrets, notes, lookups) =
            Default::default();
        Self {
            format,
            objects,
            warnings,
            version,
            operator,
            manual_steps_url,
            manual_steps_from,
            secrets,
            notes,
            lookups,
        }
    }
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
    let (mut operator, mut secrets, mut notes, mut lookups) = (None, Vec::new(), String::new(), Vec::new());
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
            let mut bundle = registry::read(files, options, limits, &mut steps, &mut warnings)?;
            let objects = complete(bundle.objects, format, options, limits, &mut warnings)?;
            bundle.operator.tenancy.renaming = renaming::Renaming::of(&objects, &bundle.roles, &options.namespace);
            operator = Some(bundle.operator);
            (objects, bundle.version)
        }
        Format::Helm => {
            let chart = chart::render(files, options, limits, &mut warnings)?;
            (secrets, notes, lookups) = (chart.secrets, chart.notes, chart.lookups);
            (chart.objects, chart.version)
        }
    };
    for object in &objects {
        steps.note(&object.body["metadata"]["annotations"], &object.origin)?;
    }
    let (manual_steps_from, manual_steps_url) = (steps.range(), steps.url.map(|url| Hidden::new(&secrets).hide(&url)));
    let warnings = warnings.into_lines();
    Ok(Rendered {
        format,
        objects,
        warnings,
        version,
        operator,
        manual_steps_url,
        manual_steps_from,
        secrets,
        notes,
        lookups,
    })
}

/// Checks a bundle before it is pushed, and returns its warnings. A failure that other watch namespaces or values
/// could mend is no error.
pub fn check(files: &Files, format: Option<Format>, limits: &Limits) -> Result<Vec<String>, Error> {
    let watching = |names: &[&str]| {
        let watch_namespaces = (!names.is_empty()).then(|| names.iter().map(ToString::to_string).collect());
        render(files, &Options { namespace: "default".into(), format, watch_namespaces, ..Options::default() }, limits)
    };
    let is_nested = |(path, _): (&str, _)| {
        path.rsplit_once('/').is_some_and(|(_, name)| name == "Chart.yaml" || KUSTOMIZATIONS.contains(&name))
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
