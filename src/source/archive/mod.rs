//! Tar archives to files and back, in memory.

mod compression;
mod pack;
mod quota;
mod read;
mod tree;

use std::io::BufRead;

use bytes::Bytes;

pub use compression::decompress;
pub use pack::pack;
pub use quota::{ENTRY_BYTES, Quota, too_large};
pub use read::{HEADER_BYTES, malformed, read_entries};
pub use tree::{LONGEST_PATH, OPAQUE, Tree, WHITEOUT};

use super::{Error, Files};

/// The files of an archive that is no layer, and so has no whiteouts. Links must be sound under `prefix`.
pub fn unpack(archive: impl BufRead, prefix: &str, quota: &Quota) -> Result<Files, Error> {
    let mut tree = Tree::default();
    for entry in read_entries(decompress(archive).map_err(malformed)?, quota)? {
        tree.add(entry, quota)?;
    }
    tree.into_files_for(prefix, quota)
}

/// One member of an archive. Its path is as the archive gives it, unchecked.
#[derive(Debug)]
pub struct Entry {
    pub path: String,
    pub kind: Kind,
}

#[derive(Debug)]
pub enum Kind {
    File(Bytes),
    Folder,
    Symlink(String),
    HardLink(String),
    /// A device or a pipe. It hides what was at its path, and is no part of the bundle.
    Special,
}
