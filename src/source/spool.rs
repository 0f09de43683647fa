//! Keeps a download on disk until it is complete, so that a slow server ties up no memory.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use super::budget::Lease;
use super::error::Error;

/// Bytes are written in batches of this size, so a smaller download never touches the disk.
const BATCH_BYTES: usize = 256 << 10;

/// The file has no name, so it goes with the spool, and with the process.
#[derive(Default)]
pub struct Spool {
    file: Option<File>,
    written: u64,
    /// What follows the bytes in the file.
    tail: Vec<u8>,
    lease: Option<Arc<Lease>>,
}

impl Spool {
    /// What is appended is charged to `lease`.
    pub fn new(lease: Arc<Lease>) -> Self {
        Self { lease: Some(lease), ..Self::default() }
    }

    pub fn size(&self) -> u64 {
        self.written + self.tail.len() as u64
    }

    pub async fn append(&mut self, chunk: &[u8]) -> Result<(), Error> {
        self.lease.as_ref().map_or(Ok(()), |lease| lease.grow(chunk.len() as u64))?;
        self.tail.extend_from_slice(chunk);
        if self.tail.len() < BATCH_BYTES {
            return Ok(());
        }
        let (file, batch) = (self.file.take(), std::mem::take(&mut self.tail));
        self.written += batch.len() as u64;
        let writing = tokio::task::spawn_blocking(move || {
            let mut file = file.map_or_else(tempfile::tempfile, Ok)?;
            file.write_all(&batch).map(|()| file)
        });
        self.file = Some(writing.await.unwrap_or_else(|error| Err(error.into())).map_err(disk_error)?);
        Ok(())
    }

    /// Reading blocks, so it belongs on an unpacker's thread.
    pub fn reader(&self, range: Range<u64>) -> impl BufRead {
        BufReader::with_capacity((range.end - range.start).clamp(1, 64 << 10) as usize, Section { spool: self, range })
    }
}

impl From<Vec<u8>> for Spool {
    fn from(tail: Vec<u8>) -> Self {
        Self { tail, ..Self::default() }
    }
}

pub fn disk_error(error: io::Error) -> Error {
    // The error's own text names the file, which would change the status with each attempt.
    Error::transient(format!(
        "cannot keep the download in {}: {}; make that folder writable, or give it more room",
        std::env::temp_dir().display(),
        error.kind()
    ))
}

struct Section<'a> {
    spool: &'a Spool,
    range: Range<u64>,
}

impl Read for Section<'_> {
    /// Fills the buffer across the end of the file, since a format is told from the first read.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let (Spool { file, written, tail, .. }, start) = (self.spool, self.range.start);
        let count = (self.range.end - start).min(buffer.len() as u64);
        let on_disk = written.saturating_sub(start).min(count);
        let (from_file, from_tail) = buffer[..count as usize].split_at_mut(on_disk as usize);
        if let Some(file) = file {
            // A fault of the disk must not pass for a broken archive, which is never tried again.
            file.read_exact_at(from_file, start).map_err(|error| io::Error::other(disk_error(error)))?;
        }
        tail.get(start.saturating_sub(*written) as usize..).unwrap_or_default().read_exact(from_tail)?;
        self.range.start += count;
        Ok(count as usize)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn any_range_reads_back_from_the_file_and_the_tail() {
        let (mut random, mut spool) = (fastrand::Rng::with_seed(1), Spool::default());
        let mut bytes = vec![0; 2 * BATCH_BYTES + 200_000];
        random.fill(&mut bytes);
        for chunk in bytes.chunks(70_001) {
            spool.append(chunk).await.unwrap();
        }
        assert!(spool.written > 0 && (1..BATCH_BYTES).contains(&spool.tail.len()));
        for _ in 0..50 {
            let start = random.usize(..=bytes.len());
            let (end, mut read) = (random.usize(start..=bytes.len()), Vec::new());
            spool.reader(start as u64..end as u64).read_to_end(&mut read).unwrap();
            assert!(read == bytes[start..end], "{start}..{end}");
        }
    }
}
