//! Prometheus metrics.

use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

use crate::converge::Activity;
use crate::resolve::{Content, Resolution};

const PULL_RESULTS: [&str; 4] = ["success", "unchanged", "invalid", "error"];

pub struct Metrics {
    registry: Registry,
    repairs: Counter,
    requeues: Gauge,
    pulls: Family<[(&'static str, &'static str); 1], Counter>,
    pull_seconds: Histogram,
    reconcile_seconds: Histogram,
}

impl Metrics {
    pub fn new(snapshot: Box<dyn Collector>) -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("davit"),
            repairs: Counter::default(),
            requeues: Gauge::default(),
            pulls: Family::default(),
            pull_seconds: Histogram::new(exponential_buckets(0.025, 2.0, 14)),
            reconcile_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
        };
        let Self { registry, repairs, requeues, pulls, pull_seconds, reconcile_seconds } = &mut metrics;
        // A series that appears with its first count hides that count from `increase`.
        PULL_RESULTS.into_iter().for_each(|result| drop(pulls.get_or_create(&[("result", result)])));
        registry.register("repairs", "Objects restored after drift", repairs.clone());
        registry.register("requeues", "Workers that sleep with a timer set", requeues.clone());
        registry.register("pulls", "Fetches and polls of sources", pulls.clone());
        registry.register("pull_duration_seconds", "Time to fetch and render a source", pull_seconds.clone());
        registry.register(
            "pass_duration_seconds",
            "Time of one reconcile of a BundleDeployment",
            reconcile_seconds.clone(),
        );
        registry.register_collector(snapshot);
        metrics
    }

    pub fn count(&self, activities: &[Activity]) {
        self.repairs.inc_by(
            activities
                .iter()
                .filter(|activity| matches!(activity, Activity::Repaired(..) | Activity::Emptied(_)))
                .count() as u64,
        );
    }

    pub fn reconciled(&self, duration: Duration) {
        self.reconcile_seconds.observe(duration.as_secs_f64());
    }

    /// Counts a worker as waiting for a timer, until the result is dropped.
    pub fn requeued(&self) -> impl Drop {
        struct Counted(Gauge);
        impl Drop for Counted {
            fn drop(&mut self) {
                self.0.dec();
            }
        }
        self.requeues.inc();
        Counted(self.requeues.clone())
    }

    pub fn pulled(&self, resolution: &Resolution, duration: Duration) {
        let [success, unchanged, invalid, error] = PULL_RESULTS;
        let result = match resolution.result.as_ref().map(|resolved| &resolved.content) {
            Ok(Content::Revision(..)) => success,
            Ok(Content::Known) => unchanged,
            Ok(Content::Flawed(_)) => invalid,
            Err(_) => error,
        };
        self.pulls.get_or_create(&[("result", result)]).inc();
        self.pull_seconds.observe(duration.as_secs_f64());
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}
