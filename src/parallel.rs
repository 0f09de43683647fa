//! Spreads independent work over the cores, for commands that someone waits for.

use std::sync::atomic::{AtomicUsize, Ordering};

/// What a thread needs to recurse through the most deeply nested value.
pub const STACK_BYTES: usize = 8 << 20;
/// A bundle's largest file sets the pace from about here on.
const MOST_THREADS: usize = 4;

pub fn threads() -> usize {
    std::thread::available_parallelism().map_or(1, |cores| cores.get().min(MOST_THREADS))
}

/// The results in the order of `items`. Each thread, the caller's included, gets its own function from `worker`.
pub fn map<T: Sync, R: Send, F: FnMut(&T) -> R>(items: &[T], threads: usize, worker: impl Fn() -> F + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let work = || {
        let (mut function, indices) = (worker(), std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed)));
        Vec::from_iter(indices.map_while(|index| Some((index, function(items.get(index)?)))))
    };
    let mut results = std::thread::scope(|scope| {
        // A thread that cannot start leaves its share to the others.
        let start = |_| std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, work).ok();
        let helpers = Vec::from_iter((1..threads.min(items.len())).filter_map(start));
        let mut results = work();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_unstable_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn results_keep_the_order_of_the_items() {
        for (count, threads) in [(0, 4), (1, 4), (5, 0), (5, 1), (5000, 4)] {
            let items = Vec::from_iter(0..count);
            assert_eq!(map(&items, threads, || |item: &u32| *item), items);
        }
    }

    #[test]
    fn items_are_worked_on_at_the_same_time() {
        let meeting = std::sync::Barrier::new(3);
        let leaders = map(&[(); 3], 3, || |(): &()| meeting.wait().is_leader());
        assert_eq!(leaders.into_iter().filter(|is_leader| *is_leader).count(), 1);
    }
}
