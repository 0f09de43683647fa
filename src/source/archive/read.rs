//! Reads the entries of a tar stream within a quota.

use std::cell::Cell;
use std::io::{self, Read};

use tar::EntryType;

use super::{Entry, Kind, Quota};
use crate::source::error::{Error, quoted};
use crate::text;

/// The tar crate reads long names and PAX records whole, so the stream is cut off between entries.
pub const HEADER_BYTES: u64 = 1 << 20;

/// Counts every byte that is read, headers and padding included.
struct Metered<'a, R> {
    stream: R,
    quota: &'a Quota,
    allowance: &'a Cell<u64>,
}

impl<R: Read> Read for Metered<'_, R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(64 << 10);
        let count = self.stream.read(&mut buffer[..most])?;
        self.quota.take(count as u64).map_err(io::Error::other)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry has more than 1 MiB of headers"))?);
        Ok(count)
    }
}

pub fn read_entries(stream: impl Read, quota: &Quota) -> Result<Vec<Entry>, Error> {
    let allowance = Cell::new(HEADER_BYTES);
    let mut archive = tar::Archive::new(Metered { stream, quota, allowance: &allowance });
    let mut entries = Vec::new();
    for member in archive.entries().map_err(malformed)? {
        let mut member = member.map_err(malformed)?;
        if member.header().entry_type().is_pax_global_extensions() {
            allowance.set(HEADER_BYTES);
            continue;
        }
        let path = utf8(&member.path_bytes())?;
        allowance.set(member.size());
        let kind = read_kind(&mut member, &path, quota).map_err(|error| error.context(quoted(&path)))?;
        entries.push(Entry { path, kind });
        allowance.set(HEADER_BYTES);
    }
    Ok(entries)
}

fn read_kind(member: &mut tar::Entry<impl Read>, path: &str, quota: &Quota) -> Result<Kind, Error> {
    if is_sparse(member)? {
        return Err(Error::permanent("sparse files are not supported; build the archive without --sparse"));
    }
    let target = || utf8(&member.link_name_bytes().unwrap_or_default());
    Ok(match member.header().entry_type() {
        EntryType::Directory => Kind::Folder,
        // Old archives mark a folder only by the slash.
        EntryType::Regular if path.ends_with('/') => Kind::Folder,
        EntryType::Regular | EntryType::Continuous => {
            let size = member.size();
            quota.check(size)?;
            let mut data = Vec::new();
            data.try_reserve_exact(size as usize).map_err(|error| Error::transient(error.to_string()))?;
            if member.read_to_end(&mut data).map_err(malformed)? as u64 != size {
                return Err(malformed(io::Error::other("it ends in the middle of this file")));
            }
            Kind::File(data.into())
        }
        EntryType::Symlink => Kind::Symlink(target()?),
        EntryType::Link => Kind::HardLink(target()?),
        EntryType::Char | EntryType::Block | EntryType::Fifo => Kind::Special,
        other => return Err(malformed(io::Error::other(format!("unknown entry type {:?}", other.as_byte() as char)))),
    })
}

fn is_sparse(member: &mut tar::Entry<impl Read>) -> Result<bool, Error> {
    if member.header().entry_type().is_gnu_sparse() {
        return Ok(true);
    }
    let records = member.pax_extensions().map_err(malformed)?;
    Ok(records.into_iter().flatten().flatten().any(|record| record.key_bytes().starts_with(b"GNU.sparse.")))
}

fn utf8(name: &[u8]) -> Result<String, Error> {
    str::from_utf8(name).map(str::to_owned).map_err(|_| {
        Error::permanent(format!("the name {} is not UTF-8; rename it", quoted(&String::from_utf8_lossy(name))))
    })
}

/// A refusal by the quota travels through the tar crate inside an I/O error.
pub fn malformed(error: io::Error) -> Error {
    error.downcast().unwrap_or_else(|error| {
        let cause = text::bounded(&error.to_string(), 200);
        Error::permanent(format!("not a readable tar archive ({cause}); pack it again"))
    })
}
