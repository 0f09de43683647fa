//! The memory that a revision takes once it is rendered.

use tokio::sync::{Semaphore, SemaphorePermit};

use super::entry::Entry;
use super::index::Revision;
use crate::memory::{self, Pool, Share, SpillError};
use crate::task::lock;

/// A payload up to this size stays in memory.
const SMALL_PAYLOAD: usize = 256 << 10;
/// An object in hand takes about this many times its JSON: parsed, as a request, and as a reply.
const EXPANSION: u64 = 10;
/// How many objects a check has in hand at once, besides those that it sends.
const AT_ONCE: usize = 2;
/// Work that needs less does not queue, so most bundles never wait behind a check that hangs.
const NEGLIGIBLE: u64 = 512 << 10;
/// The same for a write, of which each owner has many under way.
const NEGLIGIBLE_WRITE: u64 = 96 << 10;
/// One owner's writes take at most one part in this many of their pool, since they may hang in a webhook.
const OWNERS_AT_ONCE: u64 = 4;

impl Revision {
    /// Moves a large unstored payload to disk, since a candidate can be held for weeks. It blocks.
    pub fn spill(&self, disk: &Pool) -> Result<(), SpillError> {
        if let Some(payload) = lock(&self.unstored).as_mut().filter(|payload| payload.len() > SMALL_PAYLOAD) {
            *payload = memory::spill(disk, &[&payload[..]])?;
        }
        Ok(())
    }
}

/// Waits for the memory to have the largest of these objects in hand at once. The caller must hold no other such share.
pub async fn room_for(entries: &[Entry]) -> Option<Share> {
    let bytes = bytes_in_hand(entries);
    if bytes < NEGLIGIBLE { None } else { Some(memory::budget().checking.take(bytes, 0).await) }
}

/// One owner's part of the memory for writes. A permit stands for a KiB.
pub struct WriteRoom {
    pool: Pool,
    own: Semaphore,
    own_bytes: u64,
}

impl Default for WriteRoom {
    fn default() -> Self {
        Self::within(&memory::budget().writing)
    }
}

impl WriteRoom {
    fn within(pool: &Pool) -> Self {
        let own_bytes = (pool.largest() / OWNERS_AT_ONCE).min(u32::MAX.into());
        Self { pool: pool.clone(), own: Semaphore::new((own_bytes >> 10) as usize), own_bytes }
    }

    /// Waits for the memory to send this object. The caller must hold no other such share.
    pub async fn take(&self, entry: &Entry) -> Option<(SemaphorePermit<'_>, Share)> {
        let bytes = (EXPANSION * u64::from(entry.place.2)).min(self.own_bytes);
        if bytes < NEGLIGIBLE_WRITE {
            return None;
        }
        let permit = self.own.acquire_many((bytes >> 10) as u32).await.ok()?;
        Some((permit, self.pool.take(bytes, 0).await))
    }
}

fn bytes_in_hand(entries: &[Entry]) -> u64 {
    let mut sizes = Vec::from_iter(entries.iter().map(|entry| u64::from(entry.place.2)));
    sizes.sort_unstable();
    EXPANSION * sizes.iter().rev().take(AT_ONCE).sum::<u64>()
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::revision::testing;

    fn config(seed: u64, length: usize) -> Value {
        let mut rng = fastrand::Rng::with_seed(seed);
        let text = String::from_iter((0..length).map(|_| rng.alphanumeric()));
        json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": seed.to_string()}, "data": {"k": text}})
    }

    #[test]
    fn a_large_payload_goes_to_disk_and_reads_the_same() {
        let (disk, body) = (Pool::new(500_000, 0, 0), config(0, 500_000));
        let (first, second) = (testing::revision("a", [body.clone()]), testing::revision("b", [body.clone()]));
        first.spill(&disk).unwrap();
        assert_eq!(first.items().next().unwrap().unstored_body(), Some(body));
        assert!(matches!(second.spill(&disk), Err(SpillError::Full)));
        testing::revision("small", [config(0, 200_000)]).spill(&disk).unwrap();
        drop(first);
        second.spill(&disk).unwrap();
    }

    #[test]
    fn only_the_largest_objects_count() {
        let revision = testing::revision("a", (0..100).map(|seed| config(seed, if seed < 20 { 10_000 } else { 100 })));
        assert_eq!(bytes_in_hand(&revision.entries) / 100_000, 2);
    }

    #[tokio::test]
    async fn an_owner_whose_writes_hang_leaves_room_for_others_and_for_its_small_objects() {
        let (pool, revision) = (Pool::new(4 << 20, 0, 0), testing::revision("a", [config(0, 500_000), config(1, 100)]));
        let (hanging, other, large) = (WriteRoom::within(&pool), WriteRoom::within(&pool), &revision.entries[0]);
        let first = hanging.take(large).await;
        let mut second = Box::pin(hanging.take(large));
        assert!(futures::poll!(&mut second).is_pending());
        assert!(other.take(large).await.is_some() && hanging.take(&revision.entries[1]).await.is_none());
        drop(first);
        assert!(second.await.is_some());
    }
}
