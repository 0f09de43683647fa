//! Lists a folder without reading its files.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use super::error::{Error, unreadable};
use super::ignores::{Ignores, Reason, Rules};

const MOST_ENTRIES: usize = 1_000_000;

/// Each path from the root, with why it is excluded, if it is. A folder's path ends in a slash.
pub type Listing = BTreeMap<String, Option<Reason>>;

struct Folder {
    path: String,
    reason: Option<Reason>,
    /// Where it and the folders above it really are, the root first.
    real: Vec<PathBuf>,
}

/// Follows links to folders inside the root. `.git` is never listed, nor is the content of a folder that is excluded
/// for good.
pub fn list(folder: &Path, rules: Rules) -> Result<Listing, Error> {
    let root = fs::canonicalize(folder).map_err(unreadable(folder))?;
    let (mut listing, mut ignores) = (Listing::new(), Ignores::new(&root, rules));
    let mut open = vec![Folder { path: String::new(), reason: None, real: vec![root.clone()] }];
    while let Some(Folder { path: prefix, reason: inherited, real }) = open.pop() {
        let (here, really) = (root.join(&prefix), real.last().unwrap_or(&root));
        let entries = match fs::read_dir(really) {
            Err(_) if inherited.is_some() => continue,
            entries => entries.map_err(unreadable(&here))?,
        };
        for entry in entries {
            let name = entry.map_err(unreadable(&here))?.file_name();
            if name == ".git" {
                continue;
            }
            let target = inner_folder(&really.join(&name), &root).filter(|target| !real.contains(target));
            // Behind a link, a pattern may name either path of the entry.
            let mut reason = |parent: &Path| ignores.reason(&parent.join(&name), target.is_some(), inherited);
            let by_real_path = if *really == here { None } else { reason(really)? };
            let reason = reason(&here)?.into_iter().chain(by_real_path).min();
            let path = match name.to_str() {
                Some(name) => format!("{prefix}{name}{}", if target.is_some() { "/" } else { "" }),
                None if reason.is_some() => continue,
                None => return Err(Error::Name(here.join(name))),
            };
            if let Some(target) = target.filter(|_| !reason.is_some_and(Reason::is_final)) {
                open.push(Folder { path: path.clone(), reason, real: [&real[..], &[target]].concat() });
            }
            listing.insert(path, reason);
            if listing.len() > MOST_ENTRIES {
                return Err(Error::TooMany(MOST_ENTRIES));
            }
        }
    }
    Ok(listing)
}

/// The folder that `path` is or leads to, if that is inside the root and outside `.git`.
fn inner_folder(path: &Path, root: &Path) -> Option<PathBuf> {
    let real = fs::canonicalize(Some(path).filter(|path| path.is_dir())?).ok()?;
    let is_inside = real.strip_prefix(root).ok()?.iter().all(|name| name != ".git");
    is_inside.then_some(real)
}
