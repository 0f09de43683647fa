//! Follows a kustomization to every file that it names.
//!
//! Kustomize has no switch that keeps it from URLs, or from folders outside its root. So each reference is checked here.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde_json::Value;

use crate::json::{items, members, string};
use crate::limits::Limits;
use crate::render::report::{Error, Warnings};
use crate::render::yaml::{Reader, to_yaml};
use crate::source::{Files, KUSTOMIZATIONS};
use crate::text::quoted;

const DEEPEST: usize = 100;

pub struct Reach {
    /// The folder to build, from the top of the source.
    pub root: String,
    pub files: BTreeMap<String, File>,
}

pub struct File {
    pub original: Bytes,
    /// What Kustomize gets. A file that names others is re-serialised, so that Kustomize reads what davit checked.
    pub checked: Bytes,
}

/// What the documents of a file are to Kustomize.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Role<'a> {
    Objects,
    /// Settings of generators and transformers, whose paths start at this folder.
    Plugins(&'a str),
}

/// A field of a file, and the folder at which its paths start.
#[derive(Clone, Copy)]
struct Place<'a> {
    file: &'a str,
    field: &'a str,
    folder: &'a str,
}

struct Walk<'a> {
    source: BTreeMap<&'a str, &'a Bytes>,
    reader: Reader,
    files: BTreeMap<String, File>,
    entered: BTreeSet<(String, Option<String>)>,
    depth: usize,
}

pub fn of(files: &Files, limits: &Limits) -> Result<Reach, Error> {
    let is_root = |folder: &&str| KUSTOMIZATIONS.iter().any(|name| files.get(&format!("{folder}{name}")).is_some());
    let root = ["", "manifests/"].into_iter().find(is_root).and_then(|folder| join(files.directory(), folder));
    let root = root.ok_or_else(|| Error::new("kustomization.yaml is missing from the bundle's root"))?;
    let mut walk = Walk::new(files, limits);
    if let Some(file) = walk.kustomization_in(&root) {
        walk.enter(&root, &file, Role::Objects)?;
    }
    Ok(Reach { root, files: walk.files })
}

/// The files that the kustomizations in the folders `roots` reach, each up to its first fault.
pub fn reached(source: &Files, roots: &[&str], limits: &Limits) -> Vec<String> {
    let mut walk = Walk::new(source, limits);
    for root in roots {
        if let Some(file) = walk.kustomization_in(root) {
            walk.depth = 0;
            // The fault is reported when that kustomization is rendered.
            let _ = walk.enter(root, &file, Role::Objects);
        }
    }
    walk.files.into_keys().collect()
}

/// A clean path from the top of the source. `None` if it leaves the source, even for a moment.
pub fn join(folder: &str, path: &str) -> Option<String> {
    let mut parts = Vec::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => _ = parts.pop()?,
            _ => parts.push(part),
        }
    }
    (!path.starts_with('/')).then(|| parts.join("/"))
}

/// Go matches field names in any case.
fn fold(name: &str) -> String {
    name.to_uppercase().to_lowercase()
}

fn looks_inline(entry: &str) -> bool {
    entry.contains('\n') || entry.trim_start().starts_with('{')
}

fn write_out(documents: &[Value]) -> String {
    documents.iter().map(to_yaml).collect::<Vec<_>>().join("---\n")
}

/// A text, or the texts in a list.
fn texts(value: &Value) -> impl Iterator<Item = &str> {
    items(value).chain([value]).filter_map(Value::as_str).filter(|text| !text.is_empty())
}

impl Place<'_> {
    fn refuse(&self, cause: impl std::fmt::Display) -> Error {
        Error::at(self.file, format_args!("{} {cause}", self.field))
    }

    fn resolve(&self, path: &str) -> Result<String, Error> {
        let lower = path.to_ascii_lowercase();
        if ["http:", "https:", "ssh:", "file:", "git@", "git::", "github.com"]
            .iter()
            .any(|start| lower.starts_with(start))
        {
            // The URL is not quoted, since it may hold a login.
            return Err(self.refuse("names a URL, and Kustomize gets no network; copy the files into the source"));
        }
        join(self.folder, path)
            .ok_or_else(|| self.refuse(format_args!("names {}, which is outside the source", quoted(path))))
    }

    fn missing(&self, path: &str) -> Error {
        let shown = if path.contains(['@', '?', '\n']) { "something".into() } else { quoted(path) };
        self.refuse(format_args!("names {shown}, which is no file or kustomization in the source"))
    }
}

impl<'a> Walk<'a> {
    fn new(files: &'a Files, limits: &Limits) -> Self {
        let (source, reader) = (files.whole().collect(), Reader::new(limits));
        Self { source, reader, files: BTreeMap::new(), entered: BTreeSet::new(), depth: 0 }
    }

    fn kustomization_in(&self, folder: &str) -> Option<String> {
        KUSTOMIZATIONS.iter().filter_map(|name| join(folder, name)).find(|path| self.source.contains_key(path.as_str()))
    }

    fn documents(&mut self, place: &str, data: &[u8]) -> Result<Vec<Value>, Error> {
        self.reader.values(place, data, &mut Warnings::default())
    }

    fn read(&mut self, path: &str) -> Result<Vec<Value>, Error> {
        let original = self.source.get(path).map(|data| (*data).clone()).unwrap_or_default();
        let mut documents = self.documents(path, &original)?;
        // Inline settings are written out again too, so that Kustomize cannot read in them what davit did not.
        for (field, value) in documents.iter_mut().filter_map(Value::as_object_mut).flatten() {
            let is_plugin = matches!(fold(field).as_str(), "generators" | "transformers" | "validators");
            for entry in value.as_array_mut().filter(|_| is_plugin).into_iter().flatten() {
                if let Some(inline) = entry.as_str().filter(|text| looks_inline(text)) {
                    *entry = write_out(&self.documents(path, inline.as_bytes())?).into();
                }
            }
        }
        let checked = write_out(&documents).into();
        self.files.insert(path.into(), File { original, checked });
        Ok(documents)
    }

    fn enter(&mut self, folder: &str, file: &str, role: Role) -> Result<(), Error> {
        let base = if let Role::Plugins(base) = role { Some(base.to_owned()) } else { None };
        if !self.entered.insert((folder.into(), base)) {
            return Ok(());
        }
        if self.depth >= DEEPEST {
            return Err(Error::at(file, format_args!("kustomizations are nested more than {DEEPEST} deep")));
        }
        self.depth += 1;
        let documents = self.read(file)?;
        for (field, value) in documents.iter().flat_map(members) {
            let place = Place { file, field, folder };
            match fold(field).as_str() {
                "resources" | "bases" => texts(value).try_for_each(|path| self.follow(place, path, role))?,
                "apiversion" | "kind" | "metadata" => {}
                // Any other field could rewrite the paths that have been checked.
                _ if role != Role::Objects => {
                    return Err(
                        place.refuse("is not allowed in a folder of transformers, which may only list resources")
                    );
                }
                "components" => texts(value).try_for_each(|path| self.follow(place, path, role))?,
                "generators" | "transformers" | "validators" => {
                    texts(value).try_for_each(|entry| self.plugin(place, entry))?
                }
                "crds" | "configurations" => texts(value).try_for_each(|path| self.take(place, path))?,
                "patchesstrategicmerge" => texts(value).try_for_each(|entry| self.patch(place, entry))?,
                "openapi" | "patches" | "patchesjson6902" | "replacements" | "configmapgenerator"
                | "secretgenerator" => {
                    items(value).chain([value]).try_for_each(|settings| self.settings(place, settings))?
                }
                "helmcharts" | "helmchartinflationgenerator" if items(value).next().is_some() => {
                    return Err(place.refuse("is not supported; give the chart a BundleDeployment of its own"));
                }
                _ => {}
            }
        }
        self.depth -= 1;
        Ok(())
    }

    /// A file, or a folder with a kustomization.
    fn follow(&mut self, place: Place, entry: &str, role: Role) -> Result<(), Error> {
        let path = place.resolve(entry)?;
        match (self.kustomization_in(&path), role) {
            (Some(file), _) => self.enter(&path, &file, role),
            (None, Role::Plugins(folder)) if self.source.contains_key(path.as_str()) => {
                if !self.entered.insert((path.clone(), Some(folder.into()))) {
                    return Ok(());
                }
                self.read(&path)?
                    .iter()
                    .try_for_each(|config| self.builtin(Place { file: &path, folder, ..place }, config))
            }
            (None, _) => self.take(place, entry),
        }
    }

    fn take(&mut self, place: Place, entry: &str) -> Result<(), Error> {
        let path = place.resolve(entry)?;
        let data = *self.source.get(path.as_str()).ok_or_else(|| place.missing(entry))?;
        self.files.entry(path).or_insert_with(|| File { original: data.clone(), checked: data.clone() });
        Ok(())
    }

    /// Kustomize tries as a path whatever it cannot read as objects, so inline text must be harmless as one too.
    fn is_inline(&self, place: Place, entry: &str) -> Result<bool, Error> {
        if !looks_inline(entry) {
            return Ok(false);
        }
        let path = place
            .resolve(entry)
            .map_err(|_| place.refuse("has inline text that reads as a path outside the source"))?;
        Ok(!self.source.contains_key(path.as_str()) && self.kustomization_in(&path).is_none())
    }

    fn patch(&mut self, place: Place, entry: &str) -> Result<(), Error> {
        if self.is_inline(place, entry)? { Ok(()) } else { self.take(place, entry) }
    }

    fn plugin(&mut self, place: Place, entry: &str) -> Result<(), Error> {
        if looks_inline(entry) {
            self.documents(place.file, entry.as_bytes())?.iter().try_for_each(|config| self.builtin(place, config))?;
        } else if entry.contains(':') {
            // Kustomize tries it as settings first, even if a file has this name.
            place.resolve(entry)?;
            return Err(place.refuse("names a path with a colon, which could be read as inline text"));
        }
        if self.is_inline(place, entry)? { Ok(()) } else { self.follow(place, entry, Role::Plugins(place.folder)) }
    }

    fn builtin(&mut self, place: Place, config: &Value) -> Result<(), Error> {
        let kind = string(&config["kind"]);
        if config["apiVersion"] != "builtin" || kind.ends_with("List") || kind.starts_with("Helm") {
            return Err(place.refuse(format_args!("names the plugin {}, and only built-in ones run", quoted(kind))));
        }
        self.settings(place, config)
    }

    /// The fields by which a patch, a replacement or a generator names files.
    fn settings(&mut self, place: Place, settings: &Value) -> Result<(), Error> {
        for (field, value) in members(settings) {
            match fold(field).as_str() {
                "path" | "env" | "envs" | "targetfilepath" => {
                    texts(value).try_for_each(|path| self.take(place, path))?
                }
                "paths" => texts(value).try_for_each(|entry| self.patch(place, entry))?,
                "files" => texts(value)
                    .try_for_each(|entry| self.take(place, entry.split_once('=').map_or(entry, |(_, path)| path)))?,
                "replacements" => items(value).try_for_each(|replacement| self.settings(place, replacement))?,
                _ => {}
            }
        }
        Ok(())
    }
}
