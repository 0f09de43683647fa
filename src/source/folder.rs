//! Reads a bundle from a folder, under the rules that hold for an image.

use std::fs;
use std::io::Read;
use std::path::Path;

use super::archive::{ENTRY_BYTES, Entry, Kind, Quota, Tree};
use super::error::quoted;
use super::{Error, Files};
use crate::limits::Limits;

/// Every regular file, with links resolved. `.git` is left out.
pub fn read_folder(path: &Path, limits: &Limits) -> Result<Files, Error> {
    read(path, &Quota::new(limits, None)).map_err(|error| error.context(format!("cannot read {}", path.display())))
}

fn read(path: &Path, quota: &Quota) -> Result<Files, Error> {
    let root = fs::canonicalize(path).map_err(unreadable)?;
    let mut tree = Tree::default();
    let mut folders = vec![String::new()];
    while let Some(folder) = folders.pop() {
        let listing = fs::read_dir(root.join(&folder)).map_err(|error| match folder.as_str() {
            "" => unreadable(error),
            _ => unreadable(error).context(quoted(&folder)),
        })?;
        for item in listing {
            let name = item.map_err(unreadable)?.file_name();
            if name == ".git" {
                continue;
            }
            let path = utf8(&Path::new(&folder).join(name))?;
            let kind = read_item(&root, &path, quota).map_err(|error| error.context(quoted(&path)))?;
            if matches!(kind, Kind::Folder) {
                folders.push(path.clone());
            }
            tree.add(Entry { path, kind }, quota)?;
        }
    }
    tree.into_files(quota)
}

fn read_item(root: &Path, path: &str, quota: &Quota) -> Result<Kind, Error> {
    quota.take(ENTRY_BYTES)?;
    let path = root.join(path);
    let metadata = fs::symlink_metadata(&path).map_err(unreadable)?;
    if metadata.is_dir() {
        Ok(Kind::Folder)
    } else if metadata.is_symlink() {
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
    let text = path.to_str().map(str::to_owned);
    text.ok_or_else(|| {
        Error::permanent(format!("the name {} is not UTF-8; rename it", quoted(&path.to_string_lossy())))
    })
}

fn unreadable(error: std::io::Error) -> Error {
    Error::transient(error.to_string())
}
