//! Unpacks downloaded layers in two passes: the first builds the tree of names, and the second reads the content of
//! the files that were selected from it. A base image is therefore streamed past, and never held in memory.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{BufRead, Read};
use std::sync::Arc;

use bytes::Bytes;

use super::manifest::Descriptor;
use super::selection::Selection;
use crate::limits::Limits;
use crate::source::archive::{self, Data, ENTRY_BYTES, Entry, Kind, Member, Quota, Treatment, Tree, malformed};
use crate::source::budget::{Lease, image_bytes};
use crate::source::error::Error;
use crate::source::files::Files;
use crate::source::spool::Spool;
use crate::text::quoted;

/// Where a file's content is.
#[derive(Clone, Default)]
struct Location {
    layer: usize,
    /// Counts the members of the layer.
    position: usize,
    size: u64,
    /// Why the entry cannot be read. That is an error only if it turns out to be part of the bundle.
    fault: Option<Arc<Error>>,
}

impl Data for Location {
    fn weight(&self) -> u64 {
        0
    }

    fn unreadable(fault: Error) -> Result<Self, Error> {
        Ok(Self { fault: Some(fault.into()), ..Self::default() })
    }
}

struct Layers<'a> {
    layers: &'a [Descriptor],
    /// Holds the layers one after the other.
    spool: &'a Spool,
    prefix: &'a str,
    limits: &'a Limits,
    lease: Option<Arc<Lease>>,
}

/// `prefix` is the bundle's folder with a slash after it, or nothing for the root.
pub fn unpack(
    layers: &[Descriptor],
    spool: &Spool,
    prefix: &str,
    limits: &Limits,
    lease: Option<Arc<Lease>>,
) -> Result<Files, Error> {
    let layers = Layers { layers, spool, prefix, limits, lease };
    let selected = layers.select(&layers.tree()?)?;
    layers.read(selected)
}

pub fn too_large(limits: &Limits) -> Error {
    Error::permanent(format!(
        "the image is larger than {} MiB; use a smaller base, or raise --max-bundle-mib to half the image's size",
        image_bytes(limits) >> 20
    ))
}

impl Layers<'_> {
    fn quota(&self) -> Quota {
        Quota::new(self.limits, self.lease.clone())
    }

    fn blob(&self, layer: usize) -> impl BufRead {
        let start: u64 = self.layers[..layer].iter().map(|below| below.size).sum();
        self.spool.reader(start..start + self.layers[layer].size)
    }

    fn tar(&self, layer: usize) -> Result<impl Read, Error> {
        archive::decompress(self.blob(layer)).map_err(malformed)
    }

    fn in_layer(&self, layer: usize, error: Error) -> Error {
        error.context(format!("layer {}", self.layers[layer].digest))
    }

    fn tree(&self) -> Result<Tree<Location>, Error> {
        let (mut tree, quota, streamed) = (Tree::default(), self.quota(), Cell::new(0));
        for (layer, Descriptor { digest, size, file }) in self.layers.iter().enumerate() {
            // No decoder sees a byte before the digest is verified.
            let applied = digest.verify_stream(self.blob(layer)).and_then(|()| match file {
                Some(path) => {
                    let kind = Kind::File(Location { layer, size: *size, ..Location::default() });
                    tree.add(Entry { path: path.clone(), kind }, &quota)
                }
                None => tree.apply_layer(self.entries(layer, &quota, &streamed)?, &quota),
            });
            applied.map_err(|error| self.in_layer(layer, error))?;
        }
        Ok(tree)
    }

    /// `streamed` counts the decompressed bytes of all layers.
    fn entries(&self, layer: usize, quota: &Quota, streamed: &Cell<u64>) -> Result<Vec<Entry<Location>>, Error> {
        let has_room = |bytes: u64| match streamed.get().saturating_add(bytes) {
            total if total > image_bytes(self.limits) => Err(too_large(self.limits)),
            total => Ok(total),
        };
        let (mut entries, manifests) = (Vec::new(), Quota::new(self.limits, None));
        let folder = format!("{}manifests/", self.prefix);
        let visit = |member: &mut Member| {
            let path = String::from_utf8_lossy(&member.path_bytes()).into_owned();
            let location = Location { layer, position: entries.len(), size: member.size(), fault: None };
            // Manifests are always read, so too many of them are refused without streaming past them first.
            let in_manifests = if path.trim_start_matches("./").starts_with(&folder) { location.size } else { 0 };
            let fits = manifests.take(in_manifests).and_then(|()| has_room(location.size));
            fits.map_err(|error| error.context(quoted(&path)))?;
            let names = path.len() + member.link_name_bytes().map_or(0, |target| target.len());
            quota.take(ENTRY_BYTES.max(names as u64))?;
            let kind = archive::path_of(member).and_then(|_| archive::kind_of(member, |_| Ok(location.clone())));
            let unreadable = |fault: Error| Kind::File(Location { fault: Some(fault.into()), ..location });
            entries.push(Entry { path, kind: kind.unwrap_or_else(unreadable) });
            Ok(())
        };
        archive::each_member(self.tar(layer)?, |bytes| has_room(bytes).map(|total| streamed.set(total)), visit)?;
        Ok(entries)
    }

    /// The files of the first selection that is sound and fits the size limit.
    fn select(&self, tree: &Tree<Location>) -> Result<Vec<(String, Location)>, Error> {
        let names = Quota::new(self.limits, None);
        let (mut outcome, has) = (Ok(Vec::new()), |path: &str| tree.has(&format!("{}{path}", self.prefix), &names));
        let candidates = Selection::candidates(has);
        for selection in candidates {
            outcome = self.list(tree, &|path| selection.treatment(self.prefix, path));
            if outcome.is_ok() {
                break;
            }
        }
        if candidates == [Selection::Folder] && has("etc") && has("usr") {
            let remedy = "the base image counts as part of the bundle, so put the bundle in a folder and set directory";
            return outcome.map_err(|error| error.context(remedy));
        }
        outcome
    }

    fn list(
        &self,
        tree: &Tree<Location>,
        treatment: &dyn Fn(&str) -> Treatment,
    ) -> Result<Vec<(String, Location)>, Error> {
        let quota = self.quota();
        let listed = tree.list(treatment, &quota).and_then(|mut files| {
            files.retain(|(path, location)| location.fault.is_none() || treatment(path) == Treatment::Strict);
            let mut content = 0;
            for (path, Location { layer, size, fault, .. }) in &files {
                content = size.saturating_add(content);
                let fits = fault.as_deref().cloned().map_or_else(|| quota.check(content), Err);
                fits.map_err(|error| self.in_layer(*layer, error.context(quoted(path))))?;
            }
            quota.take(content).map(|()| files)
        });
        listed.inspect_err(|_| quota.give_back())
    }

    fn read(&self, files: Vec<(String, Location)>) -> Result<Files, Error> {
        let mut wanted = vec![BTreeMap::<usize, Bytes>::new(); self.layers.len()];
        for (_, location) in files.iter().filter(|(_, location)| location.size > 0) {
            wanted[location.layer].insert(location.position, Bytes::new());
        }
        for (layer, wanted) in wanted.iter_mut().enumerate().filter(|(_, wanted)| !wanted.is_empty()) {
            self.fill(layer, wanted).map_err(|error| self.in_layer(layer, error))?;
        }
        let content = |at: Location| if at.size > 0 { wanted[at.layer][&at.position].clone() } else { Bytes::new() };
        Ok(files.into_iter().map(|(path, location)| (path, content(location))).collect())
    }

    /// Reads the members at the positions that `wanted` has as keys.
    fn fill(&self, layer: usize, wanted: &mut BTreeMap<usize, Bytes>) -> Result<(), Error> {
        if let Descriptor { file: Some(_), size, .. } = self.layers[layer] {
            wanted.insert(0, archive::read_file(size, self.blob(layer))?);
            return Ok(());
        }
        let mut position = 0;
        let visit = |member: &mut Member| {
            if let Some(data) = wanted.get_mut(&position) {
                *data = archive::read_file(member.size(), member)?;
            }
            position += 1;
            Ok(())
        };
        archive::each_member(self.tar(layer)?, |_| Ok(()), visit)
    }
}
