//! The plain format: files of manifests.

use super::manifest::{Collector, Manifest};
use super::object::Object;
use super::report::{Error, Warnings};
use super::schemas::Packed;
use super::{removed, validate};
use crate::limits::Limits;
use crate::source::Files;

pub const FOLDER: &str = "manifests/";
const VERSION_LABEL: &str = "app.kubernetes.io/version";
const LONGEST_LABEL_VALUE: usize = 63;

/// Files of these names accompany manifests.
const COMPANIONS: [&str; 10] = [
    "readme",
    "license",
    "licence",
    "copying",
    "notice",
    "changelog",
    "owners",
    "dockerfile",
    "containerfile",
    "makefile",
];

pub fn read(files: &Files, limits: &Limits, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
    let (manifests, schemas): (_, Vec<_>) = manifests(files, limits, warnings)?.into_iter().unzip();
    Ok(identify(manifests, warnings)?
        .into_iter()
        .zip(schemas)
        .map(|(object, schemas)| Object { schemas, ..object })
        .collect())
}

pub fn identify(manifests: Vec<Manifest>, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
    let identify = |manifest| {
        let object = validate::identify(manifest, warnings)?;
        let Object { key, version, origin, .. } = &object;
        if let Some(removed) = removed::find(&key.kind.api_version(version), &key.kind.kind) {
            warnings.add(origin, format_args!("{key}: {removed}"));
        }
        Ok(object)
    };
    manifests.into_iter().map(identify).collect()
}

/// Reads every file not known to be something else: skipping one by mistake would prune its objects.
fn manifests(
    files: &Files,
    limits: &Limits,
    warnings: &mut Warnings,
) -> Result<Vec<(Manifest, Option<Packed>)>, Error> {
    let folder = if files.iter().any(|(path, _)| path.starts_with(FOLDER)) { FOLDER } else { "" };
    let mut collector = Collector::packing(limits);
    for (path, data) in files.iter().filter(|(path, _)| path.starts_with(folder) && !is_hidden(path)) {
        if !is_companion(path) {
            collector.add(path, data, warnings).map_err(|error| advise(path, error))?;
        } else if data.starts_with(b"apiVersion:") || data.starts_with(b"---\napiVersion:") {
            warnings.add(path, "skipped because of its name; if it is a manifest, end its name in .yaml");
        }
    }
    let manifests = collector.into_packed();
    if manifests.is_empty() {
        let place = if folder.is_empty() { "its root, and it has no manifests/" } else { folder };
        return Err(Error::new(format_args!("the bundle has no objects in {place}; add at least one manifest")));
    }
    Ok(manifests)
}

pub fn is_hidden(path: &str) -> bool {
    path.split('/').any(|part| part.starts_with('.'))
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

fn has_extension(path: &str, extensions: &[&str]) -> bool {
    file_name(path).rsplit_once('.').is_some_and(|(_, found)| extensions.iter().any(|e| found.eq_ignore_ascii_case(e)))
}

/// Whether the path is a manifest's by its name alone.
pub fn is_manifest_name(path: &str) -> bool {
    has_manifest_extension(path) && !is_hidden(path)
}

fn has_manifest_extension(path: &str) -> bool {
    has_extension(path, &["yaml", "yml", "json"])
}

pub fn is_companion(path: &str) -> bool {
    let name = file_name(path);
    let stem = name.split('.').next().unwrap_or(name);
    let is_named = COMPANIONS.iter().any(|known| stem.eq_ignore_ascii_case(known))
        || ["LICENSE-", "LICENCE-", "README-", "README_"].iter().any(|prefix| stem.starts_with(prefix));
    has_extension(path, &["md", "markdown"]) || (is_named && !has_manifest_extension(path))
}

fn advise(path: &str, error: Error) -> Error {
    if has_manifest_extension(path) {
        return error;
    }
    Error::new(format_args!(
        "{error} (if this file is no manifest, keep it outside manifests/, and the manifests inside)"
    ))
}

/// The version label, if all objects that have one agree.
pub fn version(objects: &[Object]) -> Option<String> {
    let mut versions = objects.iter().filter_map(|object| object.body["metadata"]["labels"][VERSION_LABEL].as_str());
    let first = versions.next()?;
    let is_usable = (1..=LONGEST_LABEL_VALUE).contains(&first.len()) && first.bytes().all(|b| b.is_ascii_graphic());
    (is_usable && versions.all(|other| other == first)).then(|| first.to_owned())
}
