//! Feeds a blob to a blocking reader while it downloads.

use std::io::{self, BufRead, BufReader, Read};

use bytes::{Buf, Bytes};
use tokio::sync::mpsc;
use tokio::task::JoinError;

use crate::source::digest::Hasher;
use crate::source::error::Error;
use crate::source::image::Descriptor;
use crate::source::registry::Repository;

const CHUNKS_IN_FLIGHT: usize = 4;
pub const BUFFER_BYTES: usize = 64 << 10;

/// `reader` sees bytes that are not yet verified. Its result, or its error, is returned only if the digest matches.
pub async fn read<T: Send + 'static>(
    repository: &Repository<'_>,
    blob: &Descriptor,
    reader: impl FnOnce(&mut dyn BufRead) -> Result<T, Error> + Send + 'static,
) -> Result<T, Error> {
    let (sender, chunks) = mpsc::channel(CHUNKS_IN_FLIGHT);
    let digest = blob.digest.clone();
    let reading = tokio::task::spawn_blocking(move || {
        let incoming = Incoming { chunks, chunk: Bytes::new(), hasher: digest.hasher() };
        let mut stream = BufReader::with_capacity(BUFFER_BYTES, incoming);
        let outcome = reader(&mut stream);
        io::copy(&mut stream, &mut io::sink()).map_err(|error| Error::transient(error.to_string()))?;
        digest.check(stream.into_inner().hasher)?;
        outcome
    });
    repository.stream_blob(&blob.digest, blob.size, sender).await?;
    reading.await.map_err(stopped)?
}

pub fn stopped(error: JoinError) -> Error {
    Error::transient(format!("indexing stopped: {error}"))
}

struct Incoming {
    chunks: mpsc::Receiver<Bytes>,
    chunk: Bytes,
    hasher: Hasher,
}

impl Read for Incoming {
    /// Fills the buffer if it can, so that telling the compression does not depend on how the bytes arrive.
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut filled = 0;
        while filled < buffer.len() {
            if self.chunk.is_empty() {
                let Some(chunk) = self.chunks.blocking_recv() else { break };
                self.hasher.update(&chunk);
                self.chunk = chunk;
            }
            let count = self.chunk.len().min(buffer.len() - filled);
            self.chunk.copy_to_slice(&mut buffer[filled..filled + count]);
            filled += count;
        }
        Ok(filled)
    }
}
