//! The metrics that are read at each scrape, so that nothing has to be kept in step or removed.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::Arc;

use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric};
use prometheus_client::metrics::MetricType;
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;

use super::readiness::Readiness;
use crate::api::BundleDeployment;

pub struct Snapshot(pub Arc<Readiness>);

impl fmt::Debug for Snapshot {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Snapshot")
    }
}

impl Collector for Snapshot {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let context = self.0.context();
        let waiting = context.as_ref().map_or(0, |context| context.first_tries.waiting() + context.retries.waiting());
        let window = context.as_ref().map_or(0, |context| context.shared.cluster.client.width().get());
        for (name, help, value) in [
            ("leader", "Whether this process is the one that acts.", i64::from(context.is_some())),
            ("queue_depth", "Fetches and checks that wait for their turn.", waiting as i64),
            ("request_window", "How many requests of rollouts may be under way at once.", window as i64),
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
