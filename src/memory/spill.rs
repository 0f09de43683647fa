//! Moves bytes that wait from memory to disk.
#![expect(unsafe_code, reason = "mapping a file has no safe binding")]

use std::io::{self, BufWriter, Write};

use bytes::Bytes;
use memmap2::Mmap;

use super::pool::{Pool, Share};

#[derive(Debug, thiserror::Error)]
pub enum SpillError {
    #[error("others take the disk space that is set aside")]
    Full,
    #[error("cannot write to the temporary folder (TMPDIR): {}", .0.kind())]
    Io(#[from] io::Error),
}

struct Spilled {
    map: Mmap,
    _space: Share,
}

impl AsRef<[u8]> for Spilled {
    fn as_ref(&self) -> &[u8] {
        &self.map
    }
}

/// The pieces, joined in a mapped file, whose pages the kernel takes back when memory is short. The file has no name,
/// so it goes with the last copy of the bytes, or with the process. It blocks.
pub fn spill(disk: &Pool, pieces: &[&[u8]]) -> Result<Bytes, SpillError> {
    let space = disk.try_take(pieces.iter().map(|piece| piece.len() as u64).sum(), 0).ok_or(SpillError::Full)?;
    let mut writer = BufWriter::new(tempfile::tempfile()?);
    pieces.iter().try_for_each(|piece| writer.write_all(piece))?;
    let file = writer.into_inner().map_err(io::Error::from)?;
    // SAFETY: nothing can change the file, since it has no name and its only descriptor is closed here.
    let map = unsafe { Mmap::map(&file) }?;
    Ok(Bytes::from_owner(Spilled { map, _space: space }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spilled_bytes_read_back_and_hold_their_space_to_the_last_slice() {
        let disk = Pool::new(8, 0, 0);
        let slice = spill(&disk, &[b"abc", b"", b"def"]).unwrap().slice(2..5);
        assert_eq!(slice, "cde");
        assert!(matches!(spill(&disk, &[b"ghi"]), Err(SpillError::Full)));
        drop(slice);
        assert_eq!(spill(&disk, &[b"ghi"]).unwrap(), "ghi");
    }
}
