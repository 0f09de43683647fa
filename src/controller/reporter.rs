//! The one place where status is written.

use serde_json::json;

use super::retry::Retry;
use super::seen::Seen;
use super::{Context, events};
use crate::api::Status;
use crate::cluster::{Apply, Lane, View};
use crate::hash;
use crate::task::Alarm;

#[derive(Default)]
pub struct Reporter {
    retry: Retry,
    /// What was last sent, and the version that came of it. The server may store it differently.
    sent: Option<(u64, String)>,
}

impl Reporter {
    pub async fn report(&mut self, context: &Context, seen: &Seen, status: Status, alarm: &mut Alarm) {
        if status == seen.status || !self.retry.is_due(alarm) {
            return;
        }
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": seen.uid}, {"op": "add", "path": "/status", "value": status}]);
        let digest = hash::short([patch.to_string()]);
        if self.sent.as_ref().is_some_and(|(sent, version)| *sent == digest && *version == seen.resource_version) {
            return;
        }
        let path = format!("{}/status", seen.path());
        let client = context.shared.cluster.client.in_lane(Lane::Records);
        let outcome = client.patch(path, &patch, Apply::write(View::Full)).await;
        match self.retry.note(outcome.and_then(|reply| context.deployments.absorb(&reply.body)), alarm) {
            Some(written) => {
                self.sent = Some((digest, written.resource_version.clone()));
                events::of_status(&seen.status, &status).into_iter().for_each(|event| context.events.send(seen, event));
            }
            None => self
                .retry
                .error
                .iter()
                .filter(|error| !error.is_not_found())
                .for_each(|error| tracing::warn!(name = seen.name, %error, "cannot write the status")),
        }
    }
}
