//! Writes files as a tar archive that depends on their paths and contents alone.

use std::collections::BTreeSet;

use tar::{Builder, EntryType, Header};

use super::tree::WHITEOUT;
use crate::source::Files;
use crate::source::error::Error;
use crate::text::quoted;

pub fn pack(files: &Files) -> Result<Vec<u8>, Error> {
    let mut archive = Builder::new(Vec::new());
    let mut folders = BTreeSet::new();
    for (path, data) in files.iter() {
        let unfit = |cause: &str| Error::permanent(format!("{}: {cause}", quoted(path)));
        if path.split('/').any(|name| name.starts_with(WHITEOUT)) {
            return Err(unfit("in an image, a name that starts with .wh. marks a deletion; rename it"));
        }
        // Some unpackers do not make missing parents.
        let parents = path.match_indices('/').filter_map(|(at, _)| path.get(..=at));
        let parents = parents.filter(|folder| folders.insert(*folder));
        let members = parents.map(|folder| (folder, EntryType::Directory, 0o755, &[][..]));
        for (path, kind, mode, data) in members.chain([(path, EntryType::Regular, 0o644, data.as_ref())]) {
            let mut header = Header::new_gnu();
            header.set_entry_type(kind);
            header.set_mode(mode);
            header.set_uid(0);
            header.set_gid(0);
            header.set_mtime(0);
            header.set_size(data.len() as u64);
            archive.append_data(&mut header, path, data).map_err(|error| unfit(&error.to_string()))?;
        }
    }
    archive.into_inner().map_err(|error| Error::permanent(error.to_string()))
}
