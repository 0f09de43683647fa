//! The one place where status is written.

use std::time::{Duration, Instant};

use super::context::Context;
use crate::api::{BundleDeployment, Status};
use crate::backoff::Requeue;
use crate::cluster::Lane;
use crate::hash;
use crate::lifecycle::{self, LastOffer, Retry};

/// Most steps of a rollout are over by then, and need no write of their own.
const PROGRESS_DELAY: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct StatusWriter {
    retry: Retry,
    /// A hash of what was last sent, and the resource version that came of it. The server may store it differently.
    sent: Option<(u64, String)>,
    last_offer: LastOffer,
    outdated_since: Option<Instant>,
}

impl StatusWriter {
    pub async fn write(&mut self, context: &Context, bd: &BundleDeployment, status: Status, requeue: &mut Requeue) {
        let now = Instant::now();
        self.outdated_since = (status != bd.status).then(|| self.outdated_since.unwrap_or(now));
        let Some(since) = self.outdated_since else { return };
        if (lifecycle::is_mere_progress(&bd.status, &status) && !requeue.unless_reached(since + PROGRESS_DELAY, now))
            || !self.retry.backoff.is_due(now, requeue)
        {
            return;
        }
        let digest = hash::short(serde_json::to_vec(&status));
        if self.sent.as_ref().is_some_and(|(sent, version)| *sent == digest && *version == bd.resource_version) {
            return;
        }
        let reply = context.shared.cluster.client.in_lane(Lane::Records).set_status(bd, &status).await;
        let outcome = reply.and_then(|reply| context.deployments.insert_reply(&reply.body));
        if let Some(written) = self.retry.record(outcome, Instant::now()) {
            (self.sent, self.outdated_since) = (Some((digest, written.resource_version.clone())), None);
            lifecycle::events_of_status(&bd.status, &status, &mut self.last_offer)
                .into_iter()
                .for_each(|event| context.events.send(bd, event));
        } else if let Some(error) = self.retry.error.as_ref().filter(|error| !error.is_not_found()) {
            tracing::warn!(name = bd.name, %error, "cannot write the status");
        }
        requeue.at(self.retry.backoff.next());
    }
}
