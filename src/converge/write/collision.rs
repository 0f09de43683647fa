//! Finds the dropped object that is in the way of its successor, such as a renamed Service that has its node port.

use serde_json::Value;

use super::requests::Write;
use crate::cluster::{ApiError, Apply, View};
use crate::converge::immutable;
use crate::json;
use crate::revision::Item;

const MOST_SUSPECTS: usize = 50;

/// Whether a refusal quotes a text that both specs hold, such as a host.
fn quotes_shared_text(error: &ApiError, body: &Value, other: &Value) -> bool {
    let theirs = json::texts(&other["spec"]);
    json::texts(&body["spec"]).intersection(&theirs).any(|text| text.len() > 3 && error.mentions(text))
}

impl Write<'_> {
    pub(super) async fn blocker(&self, error: &ApiError) -> Result<Option<&Item>, ApiError> {
        if !error.is_from_policy() && !immutable::is_allocated(error) {
            return Ok(None);
        }
        let alike = self.past.dropped.iter().filter(|other| other.key.kind == self.item.key.kind);
        let mut suspects: Vec<_> = alike.filter(|other| self.session.caches.get(&other.key).is_some()).collect();
        suspects.sort_by_key(|other| !error.mentions(&other.key.name));
        for suspect in suspects.into_iter().take(MOST_SUSPECTS) {
            let Some(live) = self.client.get_value(&self.resource, &suspect.key).await? else { continue };
            let is_in_the_way = if error.is_from_policy() {
                (error.mentions(&suspect.key.name) || quotes_shared_text(error, &self.body, &live))
                    && self.passes_in_place_of(suspect, &live).await
            } else {
                immutable::holds_allocation(error, &live)
            };
            if is_in_the_way {
                return Ok(Some(suspect));
            }
        }
        Ok(None)
    }

    /// A policy that takes the manifest as an update of the suspect objects only to there being two of them.
    async fn passes_in_place_of(&self, suspect: &Item, live: &Value) -> bool {
        let mut body = self.body.clone();
        for field in ["name", "namespace", "uid"].into_iter().filter(|field| live["metadata"][field].is_string()) {
            json::set(&mut body, &["metadata", field], live["metadata"][field].clone());
        }
        self.client.apply(&self.resource, &suspect.key, &body, Apply::dry_run(View::Metadata)).await.is_ok()
    }
}
