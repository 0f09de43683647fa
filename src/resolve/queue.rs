//! Runs rendering off the async threads, once the memory for it is free.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use super::request::Flaw;
use crate::memory::allowance::{self, Attempt, Demand};
use crate::memory::{self, Budget, Pool};
use crate::source::Files;
use crate::task::lock;

/// Files up to this size wait in memory.
const SMALL_FILES: usize = 32 << 10;
/// Names stay in memory, so files with more than this in names keep their share of the memory for unpacking.
const MOST_NAMES: usize = 512 << 10;
/// What a file costs in memory besides its name and content.
const ENTRY_BYTES: usize = 100;
const MOST_REMEMBERED: usize = 1000;

pub struct Queue {
    memory: Pool,
    disk: Pool,
    /// The level that slow work reached, by its key. Its retries start there, and so delay nothing quicker.
    levels: Mutex<HashMap<String, u8>>,
}

/// A bundle's files between the steps of rendering.
pub struct Input {
    files: Arc<Files>,
    is_spilled: bool,
}

impl From<Files> for Input {
    fn from(files: Files) -> Self {
        Self { files: files.into(), is_spilled: false }
    }
}

impl From<Input> for Files {
    fn from(input: Input) -> Self {
        Arc::unwrap_or_clone(input.files)
    }
}

/// Tells the thread when nobody waits for its result any more.
#[derive(Default)]
struct CancelOnDrop(Arc<AtomicBool>);

impl Drop for CancelOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Relaxed);
    }
}

impl Queue {
    pub fn new(budget: &Budget) -> Self {
        Self { memory: budget.rendering.clone(), disk: budget.waiting_files.clone(), levels: Mutex::default() }
    }

    /// `bytes` is a guess at what `work` needs. It runs again each time that it has to make way.
    pub async fn run<T: Send + 'static>(
        &self,
        input: &mut Input,
        key: Option<&str>,
        bytes: u64,
        work: impl Fn(&Files) -> Result<T, Flaw> + Send + Sync + 'static,
    ) -> Result<T, Flaw> {
        let (work, cancel) = (Arc::new(work), CancelOnDrop::default());
        let level = key.and_then(|key| lock(&self.levels).get(key).copied());
        let mut demand = Demand { bytes, level: level.unwrap_or(0) };
        loop {
            let share = match self.memory.try_take(demand.bytes, demand.level) {
                Some(share) => share,
                None => {
                    self.spill(input).await?;
                    self.memory.take(demand.bytes, demand.level).await
                }
            };
            // The thread owns the share, since it outlives a job that is cancelled.
            let (work, files, is_cancelled) = (work.clone(), input.files.clone(), cancel.0.clone());
            match blocking(move || allowance::within(share, is_cancelled, || work(&files))).await? {
                Attempt::Again(more) => demand = more,
                Attempt::Done(outcome, level) => {
                    key.into_iter().filter(|_| level > 0).for_each(|key| self.remember(key, level));
                    return outcome;
                }
            }
        }
    }

    fn remember(&self, key: &str, level: u8) {
        let mut levels = lock(&self.levels);
        if levels.len() >= MOST_REMEMBERED {
            levels.clear();
        }
        levels.insert(key.into(), level);
    }

    /// Files that wait in memory would keep other bundles from being unpacked.
    pub async fn spill(&self, input: &mut Input) -> Result<(), Flaw> {
        let (files, disk) = (input.files.clone(), self.disk.clone());
        if !input.is_spilled
            && let Some(files) = blocking(move || spilled(&files, &disk)).await?
        {
            *input = Input { files: files.into(), is_spilled: true };
        }
        Ok(())
    }
}

/// `None` if they stay in memory, where they count against the memory for unpacking.
fn spilled(files: &Files, disk: &Pool) -> Option<Files> {
    let pieces = Vec::from_iter(files.whole().map(|(_, data)| &data[..]));
    let names: usize = files.whole().map(|(path, _)| path.len() + ENTRY_BYTES).sum();
    if pieces.iter().map(|piece| piece.len()).sum::<usize>() <= SMALL_FILES || names > MOST_NAMES {
        return None;
    }
    Some(files.moved_to(memory::spill(disk, &pieces).ok()?))
}

pub async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Flaw> {
    let crashed = |_| Flaw::Invalid("davit failed while rendering; see its log".into());
    tokio::task::spawn_blocking(work).await.map_err(crashed)
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::time::Duration;

    use futures::future::join_all;
    use serde_json::json;

    use super::*;
    use crate::api::{Patch, Target};
    use crate::limits::Limits;
    use crate::render::{self, Options};

    /// Its largest share is 6 MiB.
    fn queue() -> Queue {
        Queue::new(&Budget::of(16))
    }

    /// Each item takes 8 bytes in the file, and about 700 once parsed.
    fn bundle(items: usize) -> Input {
        let spec = vec![json!({"a": 1}); items];
        let object = json!({"apiVersion": "example.com/v1", "kind": "Sample", "metadata": {"name": "a"}, "spec": spec});
        Files::from_iter([("other", "text".into()), ("app/a.json", object.to_string())]).within("app").unwrap().into()
    }

    async fn render(queue: &Queue, mut input: Input, options: Options) -> Result<usize, Flaw> {
        let work = move |files: &Files| {
            let rendered = render::render(files, &options, &Limits::default())?;
            Ok(crate::json::items(&rendered.objects[0].body["spec"]).count())
        };
        queue.run(&mut input, None, 0, work).await
    }

    #[tokio::test]
    async fn renders_that_together_exceed_the_budget_all_finish() {
        let queue = queue();
        let counts = join_all((0..6).map(|_| render(&queue, bundle(6000), render::tests::options()))).await;
        assert_eq!(counts, vec![Ok(6000); 6]);
    }

    #[tokio::test]
    async fn what_parsing_or_patching_expands_past_the_budget_is_refused() {
        let copy = json!({"op": "copy", "from": "/spec", "path": "/spec/0"});
        let patch = Patch { target: Some(Target::default()), patch: vec![copy; 8].into() };
        for (items, patches) in [(12_000, Vec::new()), (100, vec![patch])] {
            let flaw =
                render(&queue(), bundle(items), Options { patches, ..render::tests::options() }).await.unwrap_err();
            assert!(matches!(&flaw, Flaw::Invalid(cause) if cause.contains("more than 6 MiB of memory")), "{flaw}");
        }
    }

    #[tokio::test]
    async fn files_wait_on_disk() {
        let (queue, mut input) = (queue(), bundle(6000));
        let describe = |files: &Files| Ok((files.digest(), files.directory().to_owned(), files.whole().count()));
        let (expected, in_memory) = (describe(&input.files), Arc::downgrade(&input.files));
        let other = queue.memory.take(u64::MAX, 0).await;
        let make_room = async move {
            while in_memory.strong_count() > 0 {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
            drop(other);
        };
        assert_eq!(tokio::join!(queue.run(&mut input, None, u64::MAX, describe), make_room).0, expected);
    }

    #[tokio::test]
    async fn a_cancelled_render_is_stopped_and_holds_its_share_until_then() {
        let (queue, mut input, gate) = (queue(), bundle(1), Arc::new(Barrier::new(2)));
        let entered = gate.clone();
        let endless = move |_: &Files| {
            entered.wait();
            while allowance::check().is_ok() {
                std::thread::yield_now();
            }
            Ok(())
        };
        assert!(futures::poll!(Box::pin(queue.run(&mut input, None, u64::MAX, endless))).is_pending());
        assert!(queue.memory.try_take(u64::MAX, 0).is_none());
        gate.wait();
        queue.memory.take(u64::MAX, 0).await;
    }

    #[tokio::test]
    async fn a_retry_of_slow_work_starts_at_the_level_that_it_reached() {
        let (queue, mut input) = (queue(), bundle(1));
        for level in [1, 2] {
            let slow = |_: &Files| Ok(allowance::check_time(Duration::MAX));
            assert_eq!(queue.run(&mut input, Some("id"), 0, slow).await, Ok(Ok(())));
            assert_eq!(lock(&queue.levels)["id"], level);
        }
    }
}
