//! Reads the entries of a tar stream within bounds.

use std::cell::Cell;
use std::io::{self, Read};

use bytes::Bytes;
use tar::EntryType;

use super::entry::{Entry, Kind};
use super::quota::Quota;
use crate::source::error::Error;
use crate::text;
use crate::text::quoted;

/// The tar crate reads long names and PAX records whole, so the stream is cut off between entries.
const HEADER_BYTES: u64 = 1 << 20;

pub type Member<'a, 'b> = tar::Entry<'a, &'b mut dyn Read>;

struct Metered<'a, R, F> {
    stream: R,
    count: F,
    allowance: &'a Cell<u64>,
}

impl<R: Read, F: FnMut(u64) -> Result<(), Error>> Read for Metered<'_, R, F> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(64 << 10);
        let count = self.stream.read(&mut buffer[..most])?;
        (self.count)(count as u64).map_err(io::Error::other)?;
        let left = self.allowance.get().checked_sub(count as u64);
        self.allowance.set(left.ok_or_else(|| io::Error::other("an entry has more than 1 MiB of headers"))?);
        Ok(count)
    }
}

/// `count` is told of every byte that passes, headers included. Content that `visit` does not read is skipped.
pub fn each_member(
    stream: impl Read,
    count: impl FnMut(u64) -> Result<(), Error>,
    mut visit: impl FnMut(&mut Member) -> Result<(), Error>,
) -> Result<(), Error> {
    let allowance = Cell::new(HEADER_BYTES);
    let mut metered = Metered { stream, count, allowance: &allowance };
    let mut archive = tar::Archive::new(&mut metered as &mut dyn Read);
    for member in archive.entries().map_err(malformed)? {
        let mut member = member.map_err(malformed)?;
        let kind = member.header().entry_type();
        // The size of a sparse file includes its holes, which the stream does not hold.
        allowance.set(if kind.is_gnu_sparse() {
            member.header().entry_size().map_err(malformed)?
        } else {
            member.size()
        });
        if !kind.is_pax_global_extensions() {
            visit(&mut member)?;
        }
        allowance.set(allowance.get().saturating_add(HEADER_BYTES));
    }
    Ok(())
}

/// Every entry, with its content.
pub fn read_entries(stream: impl Read, quota: &Quota) -> Result<Vec<Entry>, Error> {
    let mut entries = Vec::new();
    let visit = |member: &mut Member| {
        let path = path_of(member)?;
        let kind = kind_of(member, |member| quota.check(member.size()).and_then(|()| read_file(member.size(), member)));
        entries.push(Entry { kind: kind.map_err(|error| error.context(quoted(&path)))?, path });
        Ok(())
    };
    each_member(stream, |bytes| quota.take(bytes), visit)?;
    Ok(entries)
}

pub fn path_of(member: &Member) -> Result<String, Error> {
    utf8(&member.path_bytes())
}

/// `data` is asked only about a regular file.
pub fn kind_of<D>(member: &mut Member, data: impl FnOnce(&mut Member) -> Result<D, Error>) -> Result<Kind<D>, Error> {
    if is_sparse(member)? {
        return Err(Error::permanent("sparse files are not supported; build the archive without --sparse"));
    }
    let target = || utf8(&member.link_name_bytes().unwrap_or_default());
    Ok(match member.header().entry_type() {
        EntryType::Directory => Kind::Folder,
        // Old archives mark a folder only by the slash.
        EntryType::Regular if member.path_bytes().ends_with(b"/") => Kind::Folder,
        EntryType::Regular | EntryType::Continuous => Kind::File(data(member)?),
        EntryType::Symlink => Kind::Symlink(target()?),
        EntryType::Link => Kind::HardLink(target()?),
        EntryType::Char | EntryType::Block | EntryType::Fifo => Kind::Special,
        other => return Err(malformed(io::Error::other(format!("unknown entry type {:?}", other.as_byte() as char)))),
    })
}

/// The caller has checked `size` against its quota.
pub fn read_file(size: u64, mut content: impl Read) -> Result<Bytes, Error> {
    let mut data = Vec::new();
    data.try_reserve_exact(size as usize).map_err(|error| Error::transient(error.to_string()))?;
    if content.read_to_end(&mut data).map_err(malformed)? as u64 != size {
        return Err(malformed(io::Error::other("it ends in the middle of this file")));
    }
    Ok(data.into())
}

fn is_sparse(member: &mut Member) -> Result<bool, Error> {
    if member.header().entry_type().is_gnu_sparse() {
        return Ok(true);
    }
    let records = member.pax_extensions().map_err(malformed)?;
    Ok(records.into_iter().flatten().flatten().any(|record| record.key_bytes().starts_with(b"GNU.sparse.")))
}

pub fn utf8(name: &[u8]) -> Result<String, Error> {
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
