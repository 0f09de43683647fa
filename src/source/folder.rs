//! Reads the chosen files of a folder, under the rules that hold for an image.

use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use super::archive::{self, ENTRY_BYTES, Entry, Kind, Quota, Tree};
use super::error::Error;
use super::files::Files;
use crate::limits::Limits;
use crate::text::quoted;

/// Reads `paths`, which start at the folder. A link to a file in the folder becomes a copy of it.
///
/// The caller resolves links to folders: it lists their files, and ends a folder's path in a slash.
pub fn read_folder<'a>(
    folder: &Path,
    paths: impl IntoIterator<Item = &'a str>,
    limits: &Limits,
) -> Result<Files, Error> {
    let read = || {
        let (root, quota) = (fs::canonicalize(folder).map_err(unreadable)?, Quota::new(limits, None));
        let mut tree = Tree::default();
        for path in paths {
            let kind = read_item(&root, path, &quota).map_err(|error| error.context(quoted(path)))?;
            tree.add(Entry { path: path.into(), kind }, &quota)?;
        }
        tree.into_files(&quota)
    };
    read().map_err(|error| error.context(format!("cannot read {}", folder.display())))
}

fn read_item(root: &Path, path: &str, quota: &Quota) -> Result<Kind, Error> {
    quota.take(ENTRY_BYTES)?;
    let path = root.join(path);
    let is_inside =
        |real: &PathBuf| real.strip_prefix(root).is_ok_and(|inside| inside.iter().all(|name| name != ".git"));
    let path = fs::canonicalize(&path).ok().filter(|real| is_inside(real) && real.is_file()).unwrap_or(path);
    let metadata = fs::symlink_metadata(&path).map_err(unreadable)?;
    if metadata.is_dir() {
        Ok(Kind::Folder)
    } else if metadata.is_symlink() {
        // It is broken, loops or leaves the folder. The tree tells which.
        link_target(root, &fs::read_link(&path).map_err(unreadable)?).map(Kind::Symlink)
    } else if metadata.is_file() {
        quota.take(metadata.len())?;
        let mut data = Vec::with_capacity(metadata.len() as usize);
        fs::File::open(&path).and_then(|file| file.take(metadata.len()).read_to_end(&mut data)).map_err(unreadable)?;
        Ok(Kind::File(data.into()))
    } else {
        Ok(Kind::Special)
    }
}

/// On disk an absolute link starts at the machine's root, but in a tree at the bundle's.
fn link_target(root: &Path, target: &Path) -> Result<String, Error> {
    if target.is_relative() {
        return utf8(target);
    }
    let real = fs::canonicalize(target).unwrap_or_else(|_| target.to_owned());
    match real.strip_prefix(root) {
        Ok(inside) => Ok(format!("/{}", utf8(inside)?)),
        Err(_) => Err(Error::permanent(format!(
            "the link to {} leaves the bundle; copy its target in",
            quoted(&target.to_string_lossy())
        ))),
    }
}

fn utf8(path: &Path) -> Result<String, Error> {
    archive::utf8(path.as_os_str().as_encoded_bytes())
}

fn unreadable(error: std::io::Error) -> Error {
    Error::transient(error.to_string())
}
