//! The one place where status is written.

use serde_json::json;

use super::bundle_deployment::BundleDeployment;
use super::retry::Retry;
use super::{Context, events};
use crate::api::Status;
use crate::cluster::{Apply, Lane, View};
use crate::hash;
use crate::task::Requeue;

#[derive(Default)]
pub struct StatusWriter {
    retry: Retry,
    /// What was last sent, and the version that came of it. The server may store it differently.
    sent: Option<(u64, String)>,
}

impl StatusWriter {
    pub async fn report(&mut self, context: &Context, bd: &BundleDeployment, status: Status, requeue: &mut Requeue) {
        if status == bd.status || !self.retry.is_due(requeue) {
            return;
        }
        let patch = json!([{"op": "test", "path": "/metadata/uid", "value": bd.uid}, {"op": "add", "path": "/status", "value": status}]);
        let digest = hash::short([patch.to_string()]);
        if self.sent.as_ref().is_some_and(|(sent, version)| *sent == digest && *version == bd.resource_version) {
            return;
        }
        let path = format!("{}/status", bd.path());
        let client = context.shared.cluster.client.in_lane(Lane::Records);
        let outcome = client.patch(path, &patch, Apply::write(View::Full)).await;
        match self.retry.note(outcome.and_then(|reply| context.deployments.insert_reply(&reply.body)), requeue) {
            Some(written) => {
                self.sent = Some((digest, written.resource_version.clone()));
                events::of_status(&bd.status, &status).into_iter().for_each(|event| context.events.send(bd, event));
            }
            None => self
                .retry
                .error
                .iter()
                .filter(|error| !error.is_not_found())
                .for_each(|error| tracing::warn!(name = bd.name, %error, "cannot write the status")),
        }
    }
}
