//! The members of an archive.

use bytes::Bytes;

use crate::source::error::Error;

/// Its path is as the archive gives it, unchecked.
#[derive(Debug)]
pub struct Entry<D = Bytes> {
    pub path: String,
    pub kind: Kind<D>,
}

#[derive(Debug)]
pub enum Kind<D = Bytes> {
    File(D),
    Folder,
    Symlink(String),
    HardLink(String),
    /// A device or a pipe. It hides what was at its path, and is no part of the bundle.
    Special,
}

/// A file's content, or a note of where to find it. The default is an empty file.
pub trait Data: Clone + Default {
    /// What a copy of it counts against a quota.
    fn weight(&self) -> u64;

    /// What stands for a file that cannot be read, if the fault can wait until it is needed.
    fn unreadable(fault: Error) -> Result<Self, Error> {
        Err(fault)
    }
}

impl Data for Bytes {
    fn weight(&self) -> u64 {
        self.len() as u64
    }
}
