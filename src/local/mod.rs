//! A bundle on this machine: a folder, a file of manifests, or an archive such as a packaged chart.

mod error;
mod ignores;
mod listing;
mod selection;
#[cfg(test)]
mod tests;

use std::path::Path;

use crate::limits::Limits;
use crate::source::archive::{self, Quota};
use crate::source::{self, Files};

pub use error::Error;
pub use selection::select;

const GZIP: &[u8] = &[0x1f, 0x8b];
/// For a file whose own name would not be read as a manifest's.
const PLAIN_NAME: &str = "manifests.yaml";

/// A folder as it is rendered: all but `.git` and what `.davitignore` lists.
pub fn read(folder: &Path, limits: &Limits) -> Result<Files, Error> {
    selection::read_kept(folder, &listing::list(folder, ignores::Rules::DavitIgnore)?, limits)
}

pub fn is_archive(path: &Path, data: &[u8]) -> bool {
    data.starts_with(GZIP) || path.extension().is_some_and(|end| end == "tar")
}

/// The bundle that one file is: the files in it if it is an archive, or else itself.
pub fn of_file(path: &Path, data: Vec<u8>, limits: &Limits) -> Result<Files, Error> {
    let quota = Quota::new(limits, None);
    if is_archive(path, &data) {
        return Ok(source::files_in(archive::decompress(&data[..]).map_err(archive::malformed)?, &quota)?);
    }
    quota.take(data.len() as u64)?;
    let name = path.file_name().and_then(|name| name.to_str()).filter(|name| crate::render::is_manifest_name(name));
    Ok(Files::from_iter([(name.unwrap_or(PLAIN_NAME), data)]))
}
