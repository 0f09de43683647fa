//! Delays between tries.

use std::time::Duration;

/// The longest that anything waits before it is tried again.
pub const LONGEST: Duration = Duration::from_secs(60);

/// Doubles from `first` up to `most`. Jitter only shortens it, so `most` is a promise.
pub fn delay(failures: u32, first: Duration, most: Duration) -> Duration {
    let doubled = first.saturating_mul(1 << failures.saturating_sub(1).min(20));
    doubled.min(most).mul_f64(1.0 - fastrand::f64() / 4.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn grows_and_never_passes_its_ceiling() {
        let second = Duration::from_secs(1);
        assert!(delay(1, second, LONGEST) <= second);
        assert!(delay(4, second, LONGEST) >= 6 * second);
        assert!((45..=60).contains(&delay(u32::MAX, second, LONGEST).as_secs()));
    }
}
