//! Which of the files that a push would leave out a bundle needs, in order to render the same.
//!
//! A source's `directory` can choose any chart or kustomization in the folder, so each of them counts.

mod candidates;
mod chart;

use std::collections::BTreeMap;

use bytes::Bytes;
use serde_json::Value;

use super::format::Format;
use super::yaml::read_documents;
use super::{kustomize, plain};
use crate::limits::Limits;
use crate::source::{Files, KUSTOMIZATIONS};
use crate::text;

pub use candidates::{Candidates, Exclusion, Need};

pub fn needs(all: &Candidates, format: Option<Format>, limits: &Limits) -> BTreeMap<String, Need> {
    if all.files.values().all(Option::is_none) {
        return BTreeMap::new();
    }
    // If nothing is kept, the folder is build output that Git ignores as a whole.
    let is_generated = all.files.values().all(Option::is_some);
    // An ignored chart or kustomization elsewhere is someone's local copy, unless a kept one reaches it.
    let counts = |folder: &str, exclusion: Option<Exclusion>| {
        exclusion.is_none() || ["", plain::FOLDER].contains(&folder) || (is_generated && !plain::is_hidden(folder))
    };
    let folders_with = |names: &[&str]| {
        let found = all.files.iter().filter_map(|(path, exclusion)| {
            let (folder, name) = path.split_at(path.rfind('/').map_or(0, |slash| slash + 1));
            (names.contains(&name) && counts(folder, *exclusion)).then_some(folder)
        });
        Vec::from_iter(found)
    };
    let (charts, kustomizations) = (folders_with(&["Chart.yaml"]), folders_with(&KUSTOMIZATIONS));

    let mut found = Vec::from_iter(charts.iter().flat_map(|folder| chart::needs(all, folder, 0, limits)));
    found.extend(of_kustomizations(all, &kustomizations, limits).into_iter().map(|path| (path, Need::Certain)));
    let markers = [(&charts, "Chart.yaml"), (&kustomizations, KUSTOMIZATIONS[0])];
    let markers =
        markers.iter().flat_map(|(folders, name)| folders.iter().map(move |folder| format!("{folder}{name}")));
    let manifests = all.under(plain::FOLDER).map(|(path, ..)| path.to_owned()).take(1);
    let detected = Format::detect(&markers.chain(manifests).map(|path| (path, Bytes::new())).collect());
    if matches!(format.unwrap_or(detected), Format::Plain | Format::Registry) {
        let others = if format.is_none() { [charts, kustomizations].concat() } else { Vec::new() };
        let need = if is_generated { Need::Certain } else { Need::Possible };
        found.extend(manifests_of(all, &others, limits).into_iter().map(|path| (path, need)));
        let metadata = all.under("metadata/").filter(|_| all.files.contains_key("metadata/annotations.yaml"));
        found.extend(
            metadata.filter(|(path, ..)| plain::is_manifest_name(path)).map(|(path, ..)| (path, Need::Certain)),
        );
    }
    // Of two needs for one file, the later and stronger one stays in the map.
    found.sort();
    found.into_iter().filter(|(path, _)| all.is_excluded(path)).map(|(path, need)| (path.to_owned(), need)).collect()
}

/// Starts from empty files, and reads those that are reached until they name no more.
fn of_kustomizations<'a>(all: &Candidates<'a>, folders: &[&str], limits: &Limits) -> Vec<&'a str> {
    let roots = Vec::from_iter(folders.iter().map(|folder| folder.trim_end_matches('/')));
    let mut read = BTreeMap::<&str, Bytes>::new();
    while !roots.is_empty() {
        let files: Files = all.files.keys().map(|path| (*path, read.get(path).cloned().unwrap_or_default())).collect();
        let known = read.len();
        for path in kustomize::reached(&files, &roots, limits) {
            if let Some((path, _)) = all.files.get_key_value(path.as_str()) {
                read.entry(path).or_insert_with(|| (all.read)(path).unwrap_or_default());
            }
        }
        if read.len() == known {
            break;
        }
    }
    read.into_keys().collect()
}

/// The excluded files with objects, where the plain format reads them. `others` are folders of other formats.
fn manifests_of<'a>(all: &Candidates<'a>, others: &[&str], limits: &Limits) -> Vec<&'a str> {
    let folder = if all.under(plain::FOLDER).next().is_some() { plain::FOLDER } else { "" };
    let is_read = |path: &str| match folder {
        "" => plain::is_manifest_name(path) && !others.iter().any(|other| path.starts_with(other)),
        _ => !plain::is_hidden(path) && !plain::is_companion(path),
    };
    let is_object = |document: &Value| {
        document["kind"].is_string() && (document["metadata"]["name"].is_string() || document["items"].is_array())
    };
    let has_objects = |path: &&str| {
        let data = (all.read)(path).unwrap_or_default();
        text::decode(&data).is_ok_and(|text| text.contains("apiVersion"))
            && read_documents(path, &data, limits).is_ok_and(|documents| documents.iter().any(is_object))
    };
    all.under(folder)
        .map(|(path, ..)| path)
        .filter(|path| all.is_excluded(path) && is_read(path))
        .filter(has_objects)
        .collect()
}
