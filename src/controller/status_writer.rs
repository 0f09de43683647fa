//! The one place where status is written.

use std::time::Instant;

use super::context::Context;
use crate::api::{BundleDeployment, Status};
use crate::backoff::Requeue;
use crate::cluster::Lane;
use crate::hash;
use crate::lifecycle::{self, LastOffer, Retry};

#[derive(Default)]
pub struct StatusWriter {
    retry: Retry,
    /// A hash of what was last sent, and the resource version that came of it. The server may store it differently.
    sent: Option<(u64, String)>,
    last_offer: LastOffer,
}

impl StatusWriter {
    pub async fn write(&mut self, context: &Context, bd: &BundleDeployment, status: Status, requeue: &mut Requeue) {
        if status == bd.status || !self.retry.backoff.is_due(Instant::now(), requeue) {
            return;
        }
        let digest = hash::short(serde_json::to_vec(&status));
        if self.sent.as_ref().is_some_and(|(sent, version)| *sent == digest && *version == bd.resource_version) {
            return;
        }
        let reply = context.shared.cluster.client.in_lane(Lane::Records).set_status(bd, &status).await;
        let outcome = reply.and_then(|reply| context.deployments.insert_reply(&reply.body));
        if let Some(written) = self.retry.record(outcome, Instant::now()) {
            self.sent = Some((digest, written.resource_version.clone()));
            lifecycle::events_of_status(&bd.status, &status, &mut self.last_offer)
                .into_iter()
                .for_each(|event| context.events.send(bd, event));
        } else if let Some(error) = self.retry.error.as_ref().filter(|error| !error.is_not_found()) {
            tracing::warn!(name = bd.name, %error, "cannot write the status");
        }
        requeue.at(self.retry.backoff.next());
    }
}
