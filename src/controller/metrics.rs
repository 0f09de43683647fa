//! Prometheus metrics.

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::registry::Registry;

use crate::cluster::Watcher;
use crate::converge::Note;

pub struct Metrics {
    registry: Registry,
    repairs: Counter,
}

struct WatchErrors(Watcher);

impl std::fmt::Debug for WatchErrors {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("WatchErrors")
    }
}

impl Collector for WatchErrors {
    fn encode(&self, mut encoder: DescriptorEncoder) -> std::fmt::Result {
        let counter = ConstCounter::new(self.0.errors());
        counter.encode(encoder.encode_descriptor(
            "watch_errors",
            "Lists and watches that failed or stalled.",
            None,
            counter.metric_type(),
        )?)
    }
}

impl Metrics {
    pub fn new(watcher: Watcher) -> Self {
        let (mut registry, repairs) = (Registry::with_prefix("davit"), Counter::default());
        registry.register("repairs", "Objects restored after drift", repairs.clone());
        registry.register_collector(Box::new(WatchErrors(watcher)));
        Self { registry, repairs }
    }

    pub fn count(&self, notes: &[Note]) {
        self.repairs.inc_by(notes.iter().filter(|note| matches!(note, Note::Repaired(_))).count() as u64);
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
