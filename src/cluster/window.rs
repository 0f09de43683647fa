//! How many requests the API server takes at once, judged by its replies. It does no I/O.

use std::time::Duration;

/// Slow replies never take the window below this, since they may be one bundle's webhook and not the server.
pub const USUAL: usize = 16;
const WIDEST: usize = 128;
/// Differences this small are noise.
const JITTER: Duration = Duration::from_millis(10);

/// It is judged once for each round, which is as many replies as it is wide.
pub struct Window {
    pub size: usize,
    widest: usize,
    latencies: Vec<Duration>,
    /// The mean latency without a queue of davit's making.
    unloaded: Duration,
    /// The requests of one round are refused together, and count as one refusal.
    was_throttled: bool,
}

impl Window {
    pub fn at_most(cap: usize) -> Self {
        Self {
            size: USUAL.min(cap),
            widest: WIDEST.min(cap),
            latencies: Vec::new(),
            unloaded: Duration::MAX,
            was_throttled: false,
        }
    }

    /// The server has answered 429.
    pub fn throttled(&mut self) {
        if !std::mem::replace(&mut self.was_throttled, true) {
            self.size = self.size.div_ceil(2);
        }
    }

    /// `was_filled` is asked at the end of a round, since only a window that is used up shows what the server takes.
    pub fn replied(&mut self, latency: Duration, was_filled: impl FnOnce() -> bool) {
        self.latencies.push(latency);
        if self.latencies.len() < self.size.max(USUAL) {
            return;
        }
        // The mean grows with the server's queue. The median need not, as a busy server answers some requests first.
        let round = std::mem::take(&mut self.latencies);
        let (mean, was_filled) = (round.iter().sum::<Duration>().div_f64(round.len() as f64), was_filled());
        // It rises only step by step, or one slow round would make any queue look short.
        let rise = if self.size <= USUAL { self.unloaded / 4 + JITTER / 10 } else { Duration::ZERO };
        self.unloaded = self.unloaded.saturating_add(rise).min(mean);
        if std::mem::take(&mut self.was_throttled) {
            return;
        }
        // Past what the server can do, more requests only wait in it, and repairs wait behind them.
        if mean > self.unloaded * 3 / 2 + JITTER {
            self.size = (self.size * 3 / 4).max(USUAL).min(self.widest);
        } else if was_filled || self.size < USUAL {
            self.size = (self.size + self.size.div_ceil(4)).min(self.widest);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The sizes that the window takes, once settled, before a server of that distance and capacity.
    fn settled(distance_ms: u64, per_second: u64, is_filled: bool) -> (usize, usize) {
        let mut window = Window::at_most(usize::MAX);
        let sizes = std::iter::repeat_with(|| {
            let queued = window.size as u64 * 1000 / per_second;
            window.replied(Duration::from_millis(distance_ms.max(queued)), || is_filled);
            window.size
        });
        sizes.take(20_000).skip(10_000).fold((usize::MAX, 0), |(least, most), size| (least.min(size), most.max(size)))
    }

    #[test]
    fn it_widens_until_the_server_queues() {
        assert_eq!(settled(50, 10_000, true), (WIDEST, WIDEST));
        let (least, most) = settled(50, 1000, true);
        assert!(least >= 50 && most <= 110, "{least} to {most}");
        assert!(settled(1, 100, true).1 <= 2 * USUAL);
        assert_eq!(settled(50, 10_000, false), (USUAL, USUAL));
    }

    #[test]
    fn one_slow_round_does_not_open_it_and_a_lasting_delay_does() {
        let mut window = Window::at_most(usize::MAX);
        let mut round = |milliseconds: fn(usize) -> usize| {
            let latency = Duration::from_millis(milliseconds(window.size) as u64);
            (0..window.size).for_each(|_| window.replied(latency, || true));
            window.size
        };
        round(|_| 3);
        round(|_| 2000);
        assert!((0..20).all(|_| round(|size| 10 * size) <= 2 * USUAL));
        round(|_| 3);
        assert_eq!((0..40).map(|_| round(|_| 50)).max(), Some(WIDEST));
    }

    #[test]
    fn it_never_passes_a_cap() {
        for cap in [4, 20] {
            let mut window = Window::at_most(cap);
            (0..1000).for_each(|_| window.replied(JITTER, || true));
            assert_eq!(window.size, cap);
        }
    }

    #[test]
    fn a_round_of_refusals_halves_it_once_and_it_recovers() {
        let mut window = Window::at_most(usize::MAX);
        let mut round = |is_throttled: bool| {
            for _ in 0..USUAL {
                is_throttled.then(|| window.throttled());
                window.replied(JITTER, || false);
            }
            window.size
        };
        assert_eq!([true; 6].map(&mut round), [8, 4, 2, 1, 1, 1]);
        assert!([false; 12].map(round)[11] >= USUAL);
    }
}
