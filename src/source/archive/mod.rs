//! Tar archives to files and back, in memory.

mod compression;
mod pack;
mod quota;
mod read;
mod tree;

use bytes::Bytes;

pub use compression::decompress;
pub use pack::pack;
pub use quota::{ENTRY_BYTES, Quota, too_large};
pub use read::{HEADER_BYTES, malformed, read_entries};
pub use tree::Tree;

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
