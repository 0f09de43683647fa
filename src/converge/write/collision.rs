//! Finds the object that is in the way of another of its bundle, such as a renamed Service that has its node port.

use serde_json::Value;

use super::requests::Write;
use crate::api::ObjectKey;
use crate::cluster::{ApiError, Apply, View};
use crate::converge::immutable;
use crate::converge::outcome::Failure;
use crate::converge::past::Past;
use crate::converge::session::Session;
use crate::json;
use crate::revision::Item;

const MOST_SUSPECTS: usize = 50;

/// Whether a refusal quotes a text that both specs hold, such as a host.
fn quotes_shared_text(error: &ApiError, body: &Value, other: &Value) -> bool {
    let theirs = json::texts(&other["spec"]);
    json::texts(&body["spec"]).intersection(&theirs).any(|text| text.len() > 3 && error.mentions(text))
}

/// The resources of the quota that was exceeded, if the end of so many objects would make room in each.
fn exceeded_quota(message: &str, dropped: usize) -> Option<Vec<&str>> {
    let (requested, rest) =
        message.split_once("exceeded quota: ")?.1.split_once("requested: ")?.1.split_once(", used: ")?;
    let (used, limited) = rest.split_once(", limited: ")?;
    let count = |list: &str, name: &str| {
        list.split(',').find_map(|one| one.strip_prefix(name)?.strip_prefix('=')?.parse::<usize>().ok())
    };
    let names = Vec::from_iter(requested.split(',').filter_map(|one| Some(one.split_once('=')?.0)));
    // A dropped object is taken to use as much as its successor asks for.
    let would_fit = |name: &&str| match [requested, used, limited].map(|list| count(list, name)) {
        [Some(more), Some(used), Some(most)] => {
            more <= most && used.saturating_add(more) <= most.saturating_add(more.saturating_mul(dropped))
        }
        _ => true,
    };
    names.iter().all(would_fit).then_some(names)
}

fn counts_against(resource: &str, live: &Value) -> bool {
    match resource {
        "services.loadbalancers" => live["spec"]["type"] == "LoadBalancer",
        "services.nodeports" => json::items(&live["spec"]["ports"]).any(|port| port["nodePort"].is_number()),
        _ => true,
    }
}

impl Session {
    /// The one of the `changed` objects that has what was refused to another, and gives it up in the same revision.
    pub async fn vacating(
        &self,
        error: &ApiError,
        mut changed: Vec<(Item, Past)>,
    ) -> Result<Option<ObjectKey>, Failure> {
        let (mut error, mut first) = (error.clone(), None);
        // The holder may in turn want what a third gives up. Each is asked once, so a ring finds none.
        'chain: while immutable::is_taken(&error) {
            for (index, (item, past)) in changed.iter().enumerate() {
                let live = self.client.get_value(&*self.resource(&item.api()).await?, &item.key).await?;
                let Some(live) = live.filter(|live| immutable::has_taken(&error, live)) else { continue };
                let first = first.get_or_insert_with(|| item.key.clone());
                let (next, refusal) = match self.dry_run_write(item, past, &live).await {
                    Ok(next) => (next, None),
                    Err(failure) => (self.shared.store.body(item).await?, Some(failure)),
                };
                match refusal {
                    _ if immutable::has_taken(&error, &next) => return Ok(None),
                    Some(Failure::Api(refusal)) if immutable::is_taken(&refusal) => error = refusal,
                    _ => return Ok(Some(first.clone())),
                }
                changed.swap_remove(index);
                continue 'chain;
            }
            break;
        }
        Ok(None)
    }
}

impl Write<'_> {
    pub(super) async fn blocker(&self, error: &ApiError) -> Result<Option<&Item>, ApiError> {
        let alike = self.past.dropped.iter().filter(|other| other.key.kind == self.item.key.kind);
        let mut suspects: Vec<_> = alike.filter(|other| self.session.caches.get(&other.key).is_some()).collect();
        let key = &self.item.key;
        let neighbours = suspects.iter().filter(|other| other.key.namespace == key.namespace).count();
        // Nobody is to be advised to delete a claim to make room.
        let quota = exceeded_quota(error.server_message(), neighbours).filter(|_| !key.kind.holds_data());
        if !error.is_from_policy() && !immutable::is_taken(error) && quota.is_none() {
            return Ok(None);
        }
        suspects.sort_by_key(|other| !error.mentions(&other.key.name));
        for suspect in suspects.into_iter().take(MOST_SUSPECTS) {
            let Some(live) = self.client.get_value(&self.resource, &suspect.key).await? else { continue };
            let is_in_the_way = if error.is_from_policy() {
                (error.mentions(&suspect.key.name) || quotes_shared_text(error, &self.body, &live))
                    && self.passes_in_place_of(suspect, &live).await
            } else if let Some(resources) = &quota {
                suspect.key.namespace == key.namespace && resources.iter().all(|it| counts_against(it, &live))
            } else {
                immutable::has_taken(error, &live)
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn dropped_objects_are_blamed_for_a_quota_only_if_their_end_would_make_room() {
        let blames = |used: u32, most: u32, dropped| {
            let message =
                format!("exceeded quota: q, requested: services=1, used: services={used}, limited: services={most}");
            exceeded_quota(&message, dropped).is_some_and(|resources| resources == ["services"])
        };
        assert!(blames(1, 1, 1) && blames(3, 2, 2));
        assert!(!blames(3, 2, 1) && !blames(1, 0, 5) && exceeded_quota("forbidden", 1).is_none());
    }
}
