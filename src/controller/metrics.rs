//! Prometheus metrics.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::{ConstCounter, Counter};
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;
use tokio::time::Instant;

use super::bundle_deployment::BundleDeployment;
use super::fetch::{Content, Fetched};
use super::readiness::Readiness;
use crate::converge::Activity;

const PULL_RESULTS: [&str; 4] = ["success", "unchanged", "invalid", "error"];

pub struct Metrics {
    registry: Registry,
    repairs: Counter,
    pulls: Family<[(&'static str, &'static str); 1], Counter>,
    pull_seconds: Histogram,
    pass_seconds: Histogram,
}

impl Metrics {
    pub fn new(readiness: Arc<Readiness>) -> Self {
        let mut metrics = Self {
            registry: Registry::with_prefix("davit"),
            repairs: Counter::default(),
            pulls: Family::default(),
            pull_seconds: Histogram::new(exponential_buckets(0.025, 2.0, 14)),
            pass_seconds: Histogram::new(exponential_buckets(0.001, 2.0, 15)),
        };
        let Self { registry, repairs, pulls, pull_seconds, pass_seconds } = &mut metrics;
        // A series that appears with its first count hides that count from `increase`.
        PULL_RESULTS.into_iter().for_each(|result| drop(pulls.get_or_create(&[("result", result)])));
        registry.register("repairs", "Objects restored after drift", repairs.clone());
        registry.register("pulls", "Fetches and polls of sources", pulls.clone());
        registry.register("pull_duration_seconds", "Time to fetch and render a source", pull_seconds.clone());
        registry.register("pass_duration_seconds", "Time of one pass over a BundleDeployment", pass_seconds.clone());
        registry.register_collector(Box::new(Snapshot(readiness)));
        metrics
    }

    pub fn count(&self, notes: &[Activity]) {
        self.repairs.inc_by(notes.iter().filter(|note| matches!(note, Activity::Repaired(_))).count() as u64);
    }

    pub fn passed(&self, duration: Duration) {
        self.pass_seconds.observe(duration.as_secs_f64());
    }

    pub async fn pull<E>(&self, fetch: impl Future<Output = Result<Fetched, E>>) -> Result<Fetched, E> {
        let (began, outcome) = (Instant::now(), fetch.await);
        let [success, unchanged, invalid, error] = PULL_RESULTS;
        let result = match outcome.as_ref().map(|fetched| &fetched.content) {
            Ok(Content::Revision(_)) => success,
            Ok(Content::Known) => unchanged,
            Ok(Content::Invalid(_) | Content::Unrendered(_) | Content::Unreadable(_)) => invalid,
            Err(_) => error,
        };
        self.pulls.get_or_create(&[("result", result)]).inc();
        self.pull_seconds.observe(began.elapsed().as_secs_f64());
        outcome
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        // Writing to a string cannot fail.
        let _ = prometheus_client::encoding::text::encode(&mut text, &self.registry);
        text
    }
}

/// What is read at each scrape, so that nothing has to be kept in step or removed.
struct Snapshot(Arc<Readiness>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Snapshot")
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let context = self.0.context();
        let waiting = context.as_ref().map_or(0, |context| context.first_tries.waiting() + context.retries.waiting());
        for (name, help, value) in [
            ("leader", "Whether this process is the one that acts.", i64::from(context.is_some())),
            ("queue_depth", "Fetches and checks that wait for their turn.", waiting as i64),
        ] {
            ConstGauge::new(value).encode(encoder.encode_descriptor(name, help, None, MetricType::Gauge)?)?;
        }
        let errors = ConstCounter::new(context.as_ref().map_or(0, |context| context.shared.cluster.watcher.errors()));
        let help = "Lists and watches that failed or stalled.";
        errors.encode(encoder.encode_descriptor("watch_errors", help, None, MetricType::Counter)?)?;

        let all = context.iter().flat_map(|context| context.deployments.starting_with("", ""));
        let ours: Vec<_> = all.map(|(_, bd)| bd).filter(|bd| bd.is_ours()).collect();
        describe(&ours, &mut encoder)
    }
}

fn describe(deployments: &[Arc<BundleDeployment>], encoder: &mut DescriptorEncoder) -> fmt::Result {
    let help = "Whether a condition is True.";
    let mut conditions = encoder.encode_descriptor("bundledeployment_condition", help, None, MetricType::Gauge)?;
    for bd in deployments {
        // Others can add conditions, and the encoder escapes nothing.
        for found in bd.status.conditions.iter().filter(|found| found.kind.chars().all(char::is_alphanumeric)) {
            let labels = [("name", bd.name.as_str()), ("type", found.kind.as_str())];
            ConstGauge::new(i64::from(found.is_true())).encode(conditions.encode_family(&labels)?)?;
        }
    }
    let mut holds =
        encoder.encode_descriptor("bundledeployment_hold", "A hold that stands.", None, MetricType::Gauge)?;
    for bd in deployments {
        let readiness = bd.status.pending.iter().flat_map(|pending| &pending.holds);
        for reason in readiness.map(|hold| hold.reason.as_str()).collect::<BTreeSet<_>>() {
            ConstGauge::new(1i64).encode(holds.encode_family(&[("name", bd.name.as_str()), ("reason", reason)])?)?;
        }
    }
    Ok(())
}
