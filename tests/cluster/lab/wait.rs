//! Waiting for conditions.

use std::fmt::Debug;
use std::sync::LazyLock;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::setting;

/// Long enough for a machine under heavy load. `LAB_PATIENCE=20` makes a test that is being written fail sooner.
pub static PATIENCE: LazyLock<Duration> = LazyLock::new(|| Duration::from_secs(setting("LAB_PATIENCE", 180)));

fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let start = Instant::now();
    loop {
        let found = check();
        if found.is_some() || start.elapsed() > *PATIENCE {
            return found;
        }
        sleep((start.elapsed() / 5).clamp(Duration::from_millis(20), Duration::from_millis(250)));
    }
}

#[track_caller]
pub fn eventually(what: &str, mut check: impl FnMut() -> bool) {
    eventually_some(what, || check().then_some(()));
}

#[track_caller]
pub fn eventually_some<T>(what: &str, check: impl FnMut() -> Option<T>) -> T {
    match poll(check) {
        Some(found) => found,
        None => panic!("never happened: {what}"),
    }
}

/// On failure, shows the last value read.
#[track_caller]
pub fn eventually_eq<T: PartialEq<U> + Debug, U: Debug>(mut read: impl FnMut() -> T, expected: U) {
    if poll(|| (read() == expected).then_some(())).is_none() {
        assert_eq!(read(), expected, "never became equal");
    }
}

/// Checks for a second that something stays true. Prefer a barrier: wait for a later effect, then assert.
#[track_caller]
pub fn steadily(what: &str, mut check: impl FnMut() -> bool) {
    for _ in 0..10 {
        assert!(check(), "did not stay true: {what}");
        sleep(Duration::from_millis(100));
    }
}
