//! The catalog's folder as layers build it up. Each file is reduced to its part of the graph as it passes.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, BufRead, BufReader, Read};
use std::ops::Range;

use tar::EntryType;

use super::download::BUFFER_BYTES;
use super::ignores::{self, Ignores};
use crate::catalog::{Catalog, File, Reader};
use crate::limits::CatalogLimits;
use crate::source::archive::{self, ENTRY_BYTES, LONGEST_PATH, Member, OPAQUE, WHITEOUT, malformed};
use crate::source::error::Error;
use crate::text::quoted;

const IGNORE_FILE_BYTES: u64 = 64 << 10;

enum Node {
    File(File),
    Ignores(String),
}

/// By absolute path. The root is the empty path.
type Nodes = BTreeMap<String, Node>;

pub struct Overlay {
    folder: String,
    limits: CatalogLimits,
    reader: Reader,
    nodes: Nodes,
    unpacked: u64,
    kept: u64,
}

impl Overlay {
    pub fn new(folder: &str, limits: CatalogLimits) -> Self {
        Self { folder: absolute(folder), limits, reader: Reader::default(), nodes: Nodes::new(), unpacked: 0, kept: 0 }
    }

    pub fn apply(&mut self, blob: &mut dyn BufRead) -> Result<(), Error> {
        let (limits, mut unpacked) = (self.limits, self.unpacked);
        let count = |bytes| {
            unpacked += bytes;
            if unpacked > limits.bytes() { Err(too_large(limits)) } else { Ok(()) }
        };
        // Kept apart until the end, since a whiteout hides only what lower layers made.
        let mut added = Nodes::new();
        archive::each_member(archive::decompress(blob).map_err(malformed)?, count, |member| {
            let path = absolute(&String::from_utf8_lossy(&member.path_bytes()));
            let matters = is_within(&path, &self.folder) || self.is_hidden_by(&path);
            if matters { self.take(path, member, &mut added) } else { Ok(()) }
        })?;
        self.unpacked = unpacked;
        self.nodes.extend(added);
        Ok(())
    }

    /// Whether an entry outside the folder can replace or delete it.
    fn is_hidden_by(&self, path: &str) -> bool {
        is_within(&self.folder, path) || hidden_by(path).is_some_and(|hidden| is_within(&self.folder, &hidden))
    }

    fn take(&mut self, path: String, member: &mut Member, added: &mut Nodes) -> Result<(), Error> {
        if path.len() > LONGEST_PATH {
            return Err(Error::permanent(format!("{} is longer than {LONGEST_PATH} bytes", quoted(&path))));
        }
        if let Some(hidden) = hidden_by(&path) {
            remove(&mut self.nodes, &hidden);
            return Ok(());
        }
        let kind = member.header().entry_type();
        for (at, _) in path.match_indices('/') {
            self.nodes.remove(&path[..at]);
        }
        if kind.is_dir() || member.path_bytes().ends_with(b"/") {
            self.nodes.remove(&path);
            return Ok(());
        }
        remove(&mut self.nodes, &path);
        let (kept, limits) = (&mut self.kept, self.limits);
        let mut keep = |bytes: usize| {
            *kept += bytes as u64;
            if *kept > limits.graph_bytes() { Err(io::Error::other(graph_too_large(limits))) } else { Ok(()) }
        };
        keep(ENTRY_BYTES as usize + path.len()).map_err(malformed)?;
        let unreadable = |why| Node::File(File::unreadable(&path, why));
        let node = match kind {
            EntryType::Symlink | EntryType::Link => unreadable("it is a link, which is not followed"),
            EntryType::Regular | EntryType::Continuous if path.rsplit('/').next() == Some(ignores::NAME) => {
                let mut text = Vec::new();
                member.take(IGNORE_FILE_BYTES + 1).read_to_end(&mut text).and_then(keep).map_err(malformed)?;
                match text.len() as u64 {
                    ..=IGNORE_FILE_BYTES => Node::Ignores(String::from_utf8_lossy(&text).into_owned()),
                    _ => unreadable("it is larger than 64 KiB"),
                }
            }
            EntryType::Regular | EntryType::Continuous if is_within(&path, &self.folder) => {
                // The first bytes tell the format, and a decoder may yield few at a time.
                let mut start = Vec::new();
                member.take(4096).read_to_end(&mut start).map_err(malformed)?;
                let input = start.chain(BufReader::with_capacity(BUFFER_BYTES, member));
                Node::File(self.reader.read(&path, input, keep).map_err(malformed)?)
            }
            _ => unreadable("it is not a file of the catalog"),
        };
        added.insert(path, node);
        Ok(())
    }

    pub fn into_catalog(self) -> Result<Catalog, Error> {
        let ignored = ignored(&self.nodes);
        let files = self.nodes.into_iter().filter_map(|(path, node)| match node {
            Node::File(file) if !ignored.contains(&path) => Some(file),
            _ => None,
        });
        let catalog = Catalog::new(files);
        if catalog.packages().next().is_none() {
            let fault = catalog.faults().first().map(|fault| format!("; {fault}")).unwrap_or_default();
            let folder = quoted(&format!("{}/", self.folder));
            return Err(Error::permanent(format!("it has no package in {folder}, the folder of its label{fault}")));
        }
        Ok(catalog)
    }
}

/// A deeper `.indexignore` overrules those above it.
fn ignored(nodes: &Nodes) -> BTreeSet<String> {
    let lists = nodes.iter().filter_map(|(path, node)| match node {
        Node::Ignores(text) => Some((path.rsplit_once('/')?.0, text)),
        Node::File(_) => None,
    });
    let mut ignored = BTreeSet::new();
    for (folder, text) in lists.collect::<BTreeMap<_, _>>() {
        let ignores = Ignores::parse(text);
        for (path, _) in nodes.range(below(folder)) {
            match ignores.excludes(&path[folder.len() + 1..]) {
                Some(true) => ignored.insert(path.clone()),
                Some(false) => ignored.remove(path),
                None => false,
            };
        }
    }
    ignored
}

/// Nothing is written anywhere, so a path that climbs past the root just stays there.
fn absolute(path: &str) -> String {
    let mut clean = String::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." => clean.truncate(clean.rfind('/').unwrap_or(0)),
            _ => clean.extend(["/", name]),
        }
    }
    clean
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

/// What a whiteout deletes. Folders have no nodes, so emptying one is deleting it.
fn hidden_by(path: &str) -> Option<String> {
    match path.rsplit_once('/')? {
        (folder, OPAQUE) => Some(folder.to_owned()),
        (folder, name) => Some(format!("{folder}/{}", name.strip_prefix(WHITEOUT)?)),
    }
}

/// The range of the paths in a folder. `0` is the character after `/`.
fn below(folder: &str) -> Range<String> {
    format!("{folder}/")..format!("{folder}0")
}

fn remove(nodes: &mut Nodes, path: &str) {
    nodes.remove(path);
    nodes.extract_if(below(path), |_, _| true).for_each(drop);
}

pub fn too_large(limits: CatalogLimits) -> Error {
    let mib = limits.max_catalog_mib;
    Error::permanent(format!("the image is larger than {mib} MiB; use a smaller one or raise --max-catalog-mib"))
}

fn graph_too_large(limits: CatalogLimits) -> Error {
    let kib = limits.graph_bytes() >> 10;
    Error::permanent(format!("its graph takes more than {kib} KiB; use a smaller one or raise --max-catalog-mib"))
}
