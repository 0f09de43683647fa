//! The file system that layers build up, and its links.

use std::collections::BTreeMap;

use bytes::Bytes;

use super::entry::{Data, Entry, Kind};
use super::quota::{ENTRY_BYTES, Quota};
use crate::source::error::Error;
use crate::source::files::Files;
use crate::text::quoted;

pub const WHITEOUT: &str = ".wh.";
pub const OPAQUE: &str = ".wh..wh..opq";

/// An empty `manifests` folder gets a placeholder file. Otherwise the files beside it would be read as manifests.
const MANIFESTS: &str = "manifests";
const PLACEHOLDER: &str = ".keep";

/// As on Linux.
pub const LONGEST_PATH: usize = 4096;
const MOST_LINKS: u32 = 40;
/// Listing recurses once for each level.
const DEEPEST: usize = 128;

type Id = usize;
const ROOT: Id = 0;

/// What a listing does with a path, and with all below it if it is skipped.
#[derive(Clone, Copy, PartialEq)]
pub enum Treatment {
    /// A broken link is an error.
    Strict,
    /// A broken link is left out.
    Lenient,
    Skipped,
}

enum Node<D> {
    File(D),
    Folder { parent: Id, children: BTreeMap<String, Id> },
    Symlink(String),
}

/// Nodes are never removed, only unlinked, so every `Id` stays valid.
pub struct Tree<D = Bytes> {
    nodes: Vec<Node<D>>,
}

impl<D> Default for Tree<D> {
    fn default() -> Self {
        Self { nodes: vec![Node::Folder { parent: ROOT, children: BTreeMap::new() }] }
    }
}

impl Tree {
    /// Every file, under each path that leads to it.
    pub fn into_files(self, quota: &Quota) -> Result<Files, Error> {
        Ok(self.list(&|_| Treatment::Strict, quota)?.into_iter().collect())
    }
}

impl<D: Data> Tree<D> {
    /// Whiteouts go first, wherever they stand in the layer: they hide only what lower layers made.
    pub fn apply_layer(&mut self, mut entries: Vec<Entry<D>>, quota: &Quota) -> Result<(), Error> {
        for entry in &entries {
            self.white_out(&entry.path).map_err(|error| error.context(quoted(&entry.path)))?;
        }
        entries.retain(|entry| !entry.path.split('/').any(|name| name.starts_with(WHITEOUT)));
        entries.into_iter().try_for_each(|entry| self.add(entry, quota))
    }

    pub fn add(&mut self, entry: Entry<D>, quota: &Quota) -> Result<(), Error> {
        self.place(&entry.path, entry.kind, quota).map_err(|error| error.context(quoted(&entry.path)))
    }

    /// The files that `treatment` does not skip, under each path that leads to them.
    pub fn list(&self, treatment: &dyn Fn(&str) -> Treatment, quota: &Quota) -> Result<Vec<(String, D)>, Error> {
        let mut listing = Listing { tree: self, quota, treatment, open: Vec::new(), files: Vec::new() };
        listing.folder(ROOT, "", false)?;
        Ok(listing.files)
    }

    /// A broken link counts too.
    pub fn has(&self, path: &str, quota: &Quota) -> bool {
        self.walk(ROOT, path, &mut 0, quota).is_ok()
    }

    /// Follows no link: a link that a lower layer has on this path is about to be replaced by a folder.
    fn white_out(&mut self, path: &str) -> Result<(), Error> {
        let names = components(path)?;
        let Some((name, parents)) = names.split_last() else { return Ok(()) };
        let Some(hidden) = name.strip_prefix(WHITEOUT) else { return Ok(()) };
        let folder = parents.iter().try_fold(ROOT, |folder, name| self.child(folder, name));
        match folder.and_then(|folder| self.children_mut(folder)) {
            Some(children) if *name == OPAQUE => children.clear(),
            Some(children) => drop(children.remove(hidden)),
            None => {}
        }
        Ok(())
    }

    fn place(&mut self, path: &str, kind: Kind<D>, quota: &Quota) -> Result<(), Error> {
        let names = components(path)?;
        let Some((name, parents)) = names.split_last() else {
            return match kind {
                Kind::Folder => Ok(()),
                _ => Err(Error::permanent("the entry has no name")),
            };
        };
        let folder = parents.iter().try_fold(ROOT, |folder, name| self.enter(folder, name, quota))?;
        let node = match kind {
            Kind::Folder if self.child(folder, name).is_some_and(|id| self.children(id).is_some()) => return Ok(()),
            Kind::Folder => Node::Folder { parent: folder, children: BTreeMap::new() },
            Kind::File(data) => Node::File(data),
            Kind::Symlink(target) => Node::Symlink(target),
            Kind::HardLink(target) => {
                self.hard_link(&target, quota).or_else(|fault| D::unreadable(fault).map(Node::File))?
            }
            Kind::Special => {
                self.children_mut(folder).and_then(|children| children.remove(*name));
                return Ok(());
            }
        };
        self.insert(folder, name, node);
        Ok(())
    }

    /// The folder of that name, made if the archive has no entry for it.
    fn enter(&mut self, folder: Id, name: &str, quota: &Quota) -> Result<Id, Error> {
        if let Some(child) = self.child(folder, name) {
            let id = self.follow(folder, child, &mut 0, quota)?;
            if self.children(id).is_some() {
                return Ok(id);
            }
        }
        quota.take(ENTRY_BYTES)?;
        Ok(self.insert(folder, name, Node::Folder { parent: folder, children: BTreeMap::new() }))
    }

    /// A copy of the target as it is now, which later layers do not change.
    fn hard_link(&self, target: &str, quota: &Quota) -> Result<Node<D>, Error> {
        match &self.nodes[self.walk(ROOT, target, &mut 0, quota)?] {
            Node::File(data) => quota.take(data.weight()).map(|()| Node::File(data.clone())),
            Node::Symlink(target) => quota.take(target.len() as u64).map(|()| Node::Symlink(target.clone())),
            Node::Folder { .. } => Err(bad_link(target, "is a hard link to a folder")),
        }
    }

    /// Follows `id`, a child of `folder`, to the file or folder that it leads to.
    fn follow(&self, folder: Id, id: Id, links: &mut u32, quota: &Quota) -> Result<Id, Error> {
        let Node::Symlink(target) = &self.nodes[id] else { return Ok(id) };
        *links += 1;
        if *links > MOST_LINKS {
            return Err(bad_link(target, "makes a loop"));
        }
        // The final dot has the last name followed too.
        self.walk(folder, &format!("{target}/."), links, quota)
    }

    /// Resolves a link's target as the kernel would, but does not follow its last name.
    fn walk(&self, from: Id, target: &str, links: &mut u32, quota: &Quota) -> Result<Id, Error> {
        // Charged, so that chains of long links cannot buy unbounded work.
        quota.take(target.len() as u64)?;
        let fault = |fault| bad_link(target.strip_suffix("/.").unwrap_or(target), fault);
        let mut at = if target.starts_with('/') { ROOT } else { from };
        let mut folder = at;
        for name in target.split('/').filter(|name| !name.is_empty()) {
            folder = self.follow(folder, at, links, quota)?;
            at = match (name, &self.nodes[folder]) {
                (".", _) => folder,
                ("..", _) if folder == ROOT => return Err(fault("leaves the bundle")),
                ("..", Node::Folder { parent, .. }) => *parent,
                _ => self.child(folder, name).ok_or_else(|| fault("leads to nothing inside the bundle"))?,
            };
        }
        Ok(at)
    }

    fn insert(&mut self, folder: Id, name: &str, node: Node<D>) -> Id {
        let id = self.nodes.len();
        self.nodes.push(node);
        self.children_mut(folder).and_then(|children| children.insert(name.to_owned(), id));
        id
    }

    fn child(&self, folder: Id, name: &str) -> Option<Id> {
        self.children(folder)?.get(name).copied()
    }

    fn children(&self, id: Id) -> Option<&BTreeMap<String, Id>> {
        match &self.nodes[id] {
            Node::Folder { children, .. } => Some(children),
            _ => None,
        }
    }

    fn children_mut(&mut self, id: Id) -> Option<&mut BTreeMap<String, Id>> {
        match &mut self.nodes[id] {
            Node::Folder { children, .. } => Some(children),
            _ => None,
        }
    }
}

/// A walk over the finished tree.
struct Listing<'a, D> {
    tree: &'a Tree<D>,
    quota: &'a Quota,
    treatment: &'a dyn Fn(&str) -> Treatment,
    /// The folders that the walk is inside.
    open: Vec<Id>,
    files: Vec<(String, D)>,
}

impl<D: Data> Listing<'_, D> {
    fn folder(&mut self, folder: Id, prefix: &str, through_link: bool) -> Result<(), Error> {
        self.open.push(folder);
        for (name, &child) in self.tree.children(folder).into_iter().flatten() {
            let path = format!("{prefix}{name}");
            match (self.treatment)(&path) {
                Treatment::Skipped => continue,
                Treatment::Lenient if self.is_broken(folder, child) => continue,
                _ => {}
            }
            let id = self.admit(folder, child, &path, through_link).map_err(|error| error.context(quoted(&path)))?;
            let listed = self.files.len();
            match &self.tree.nodes[id] {
                Node::File(data) => self.files.push((path.clone(), data.clone())),
                _ => self.folder(id, &format!("{path}/"), through_link || id != child)?,
            }
            if name == MANIFESTS && self.files.len() == listed {
                self.files.push((format!("{path}/{PLACEHOLDER}"), D::default()));
            }
        }
        self.open.pop();
        Ok(())
    }

    fn is_broken(&self, folder: Id, child: Id) -> bool {
        self.tree.follow(folder, child, &mut 0, self.quota).ok().is_none_or(|id| self.open.contains(&id))
    }

    /// Resolves a child. What a link leads to counts as if it were stored a second time.
    fn admit(&self, folder: Id, child: Id, path: &str, through_link: bool) -> Result<Id, Error> {
        let id = self.tree.follow(folder, child, &mut 0, self.quota)?;
        if self.open.contains(&id) {
            return Err(Error::permanent("a link to a folder above it makes a loop; remove the link"));
        }
        check_length(path, self.open.len())?;
        let copy = match &self.tree.nodes[id] {
            _ if !through_link && id == child => 0,
            Node::File(data) => ENTRY_BYTES + data.weight(),
            _ => ENTRY_BYTES,
        };
        self.quota.take(copy + path.len() as u64)?;
        Ok(id)
    }
}

/// The names in an entry's path. A leading slash means the image's root, as it does to a container runtime.
fn components(path: &str) -> Result<Vec<&str>, Error> {
    check_length(path, 0)?;
    let mut names = Vec::new();
    for name in path.split('/') {
        match name {
            "" | "." => {}
            ".." if names.pop().is_some() => {}
            ".." => return Err(Error::permanent("the path leaves the bundle; build the image without it")),
            _ => names.push(name),
        }
    }
    check_length(path, names.len())?;
    Ok(names)
}

fn check_length(path: &str, depth: usize) -> Result<(), Error> {
    if path.len() > LONGEST_PATH || depth > DEEPEST {
        return Err(Error::permanent(format!("the path has more than {LONGEST_PATH} bytes or {DEEPEST} levels")));
    }
    Ok(())
}

fn bad_link(target: &str, fault: &str) -> Error {
    Error::permanent(format!("the link to {} {fault}; remove it, or put a copy in its place", quoted(target)))
}
