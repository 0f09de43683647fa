//! An unpacked bundle.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::budget::Lease;
use super::error::Error;
use crate::hash;
use crate::text::quoted;

/// Regular files by their clean, relative, slash-separated path.
#[derive(Clone, Debug, Default)]
pub struct Files {
    files: BTreeMap<String, Bytes>,
    /// The bundle's folder with a slash after it, or nothing for the root.
    prefix: String,
    /// What `digest` takes in place of a file that davit made itself, by its path.
    stand_ins: BTreeMap<String, Bytes>,
    /// What the source has and davit did not fetch: each path, with the cause and its remedy.
    gaps: Arc<[(String, &'static str)]>,
    /// These files' part of the shared memory budget, given back on drop.
    _lease: Option<Arc<Lease>>,
}

impl Files {
    /// Keeps as much of the lease as the files take up.
    pub(super) fn holding(self, lease: Arc<Lease>) -> Self {
        lease.settle(self.whole().map(|(path, data)| (path.len() + data.len()) as u64).sum());
        Self { _lease: Some(lease), ..self }
    }

    pub(super) fn lacking(self, gaps: Vec<(String, &'static str)>) -> Self {
        Self { gaps: gaps.into(), ..self }
    }

    /// Refuses a folder of which a part was not fetched, since the objects in that would be pruned.
    pub fn check_complete(&self, prefix: &str) -> Result<(), Error> {
        match self.gaps.iter().find(|(path, _)| path.starts_with(prefix) || prefix.starts_with(&format!("{path}/"))) {
            Some((path, cause)) => {
                Err(Error::permanent(format!("{} {cause}, or move it out of the bundle's folders", quoted(path))))
            }
            None => Ok(()),
        }
    }

    /// Narrows `iter`, `get` and `digest` to a folder. The other files stay within reach of `whole`.
    pub fn within(mut self, directory: &str) -> Result<Self, Error> {
        let before = self.prefix.len();
        self.prefix += &folder_prefix(directory)?;
        if self.prefix.len() > before && self.iter().next().is_none() {
            let directory = quoted(directory);
            return Err(Error::permanent(format!(
                "the directory {directory} does not exist in the source, or holds no file"
            )));
        }
        Ok(self)
    }

    /// The bundle's folder, from the source's root, with no slash at either end. Empty for the root.
    pub fn directory(&self) -> &str {
        self.prefix.trim_end_matches('/')
    }

    /// In path order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        let from_folder = self.files.range(self.prefix.clone()..);
        from_folder.map_while(|(path, data)| Some((path.strip_prefix(&self.prefix)?, data)))
    }

    /// Every file of the source, by its path from the root.
    pub fn whole(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.files.iter().map(|(path, data)| (path.as_str(), data))
    }

    pub fn size(&self) -> u64 {
        self.iter().map(|(_, data)| data.len() as u64).sum()
    }

    pub fn get(&self, path: &str) -> Option<&Bytes> {
        self.files.get(&format!("{}{path}", self.prefix))
    }

    /// A hash of paths and contents alone, so that repacking a bundle makes no new revision.
    pub fn digest(&self) -> String {
        let stand_in = |path: &str| self.stand_ins.get(&format!("{}{path}", self.prefix));
        digest(self.iter().flat_map(|(path, data)| [path.as_bytes(), stand_in(path).unwrap_or(data)]))
    }

    /// Adds an archive that davit has packed. It counts by the digest of its content, which no compressor changes.
    pub fn add_archive(&mut self, path: &str, archive: Bytes, content_digest: String) {
        let path = format!("{}{path}", self.prefix);
        self.stand_ins.insert(path.clone(), content_digest.into());
        self.files.insert(path, archive);
    }

    /// The same files without their lease. `contents` holds those of `whole`, one after another.
    pub fn moved_to(&self, mut contents: Bytes) -> Self {
        let files = self.files.iter().map(|(path, data)| (path.clone(), contents.split_to(data.len()))).collect();
        Self {
            files,
            prefix: self.prefix.clone(),
            stand_ins: self.stand_ins.clone(),
            gaps: self.gaps.clone(),
            _lease: None,
        }
    }
}

/// What the paths in a folder start with.
pub fn folder_prefix(directory: &str) -> Result<String, Error> {
    let mut names = Vec::new();
    for name in directory.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name != ".." {
            names.push(name);
        } else if names.pop().is_none() {
            return Err(Error::permanent(format!("the directory {} leaves the source", quoted(directory))));
        }
    }
    Ok(names.into_iter().flat_map(|name| [name, "/"]).collect())
}

fn digest<'a>(parts: impl Iterator<Item = &'a [u8]>) -> String {
    format!("sha256:{}", hex::encode(hash::of_parts(parts)))
}

impl<P: Into<String>, D: Into<Bytes>> FromIterator<(P, D)> for Files {
    fn from_iter<I: IntoIterator<Item = (P, D)>>(files: I) -> Self {
        Self { files: files.into_iter().map(|(path, data)| (path.into(), data.into())).collect(), ..Self::default() }
    }
}
