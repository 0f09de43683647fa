//! Tar archives to files and back.

mod compression;
mod entry;
mod pack;
mod quota;
mod read;
mod tree;

pub use compression::decompress;
pub use entry::{Data, Entry, Kind};
pub use pack::pack;
pub use quota::{ENTRY_BYTES, Quota, too_large};
pub use read::{Member, each_member, kind_of, malformed, path_of, read_entries, read_file, utf8};
pub use tree::{LONGEST_PATH, OPAQUE, Treatment, Tree, WHITEOUT};

use super::error::Error;
use super::files::Files;

/// The files of a tar stream that is no layer, and so has no whiteouts. Links must be sound under `prefix`.
pub fn unpack(tar: impl std::io::Read, prefix: &str, quota: &Quota) -> Result<Files, Error> {
    files_of(read_entries(tar, quota)?, prefix, quota)
}

pub fn files_of(entries: Vec<Entry>, prefix: &str, quota: &Quota) -> Result<Files, Error> {
    let mut tree = Tree::default();
    for entry in entries {
        tree.add(entry, quota)?;
    }
    let treatment = |path: &str| if path.starts_with(prefix) { Treatment::Strict } else { Treatment::Lenient };
    Ok(tree.list(&treatment, quota)?.into_iter().collect())
}
