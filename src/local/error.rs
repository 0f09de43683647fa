//! Why a bundle on this machine cannot be read or pushed.

use std::io;
use std::path::{Path, PathBuf};

use crate::source;

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Source(#[from] source::Error),
    #[error("cannot read {path}: {1}", path = .0.display())]
    Unreadable(PathBuf, io::Error),
    #[error("the name {0:?} is not UTF-8; rename it")]
    Name(PathBuf),
    #[error("{path} is larger than {1} MiB; make it smaller", path = .0.display())]
    LargeIgnoreFile(PathBuf, u64),
    #[error("the folder has more than {0} entries; list what is no part of the bundle in .davitignore")]
    TooMany(usize),
    #[error(
        "the bundle may not render the same without these files, and they may be private: {listed}; in .davitignore, \
         write /{first} to leave that one out, or !/{first} to push it"
    )]
    Undecided { listed: String, first: String },
}

pub fn unreadable(path: &Path) -> impl Fn(io::Error) -> Error {
    |error| Error::Unreadable(path.into(), error)
}
