//! Runs decompression off the async threads.

use std::sync::Arc;

use tokio::sync::Semaphore;

use super::error::Error;

/// Runs a few jobs at a time. Small layers do not queue behind large ones.
pub struct Unpackers {
    small: Arc<Semaphore>,
    large: Arc<Semaphore>,
}

impl Default for Unpackers {
    fn default() -> Self {
        Self { small: Arc::new(Semaphore::new(2)), large: Arc::new(Semaphore::new(2)) }
    }
}

impl Unpackers {
    pub async fn run<T: Send + 'static>(
        &self,
        compressed_bytes: u64,
        job: impl FnOnce() -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let lane = if compressed_bytes <= 64 << 10 { &self.small } else { &self.large };
        let permit = lane.clone().acquire_owned().await;
        let running = tokio::task::spawn_blocking(move || {
            let _permit = permit;
            job()
        });
        running.await.map_err(|error| Error::transient(format!("unpacking stopped: {error}")))?
    }
}
