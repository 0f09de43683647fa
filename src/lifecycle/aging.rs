//! Keeps the state's record of what polls have found, which `minimumAge` counts from.

use super::candidate::Candidate;
use super::context::Input;
use crate::resolve::{Aging, Poll, is_polled};
use crate::revision::{Origin, Sightings, SpecHash, State};

/// Nothing is kept, and so nothing is written, unless the spec has a minimum age.
pub fn take_in(
    input: &Input<'_>,
    state: &mut State,
    spec_hash: &SpecHash,
    poll: Option<&Poll>,
    candidate: Option<&Candidate>,
) {
    let applies = input.spec.upgrade.minimum_age().is_some() && is_polled(&input.spec.source);
    let Some(Origin { source: running, source_key, .. }) =
        state.current().filter(|_| applies).map(|it| it.origin.clone())
    else {
        state.sightings = None;
        return;
    };
    state.sightings.take_if(|sightings| sightings.source_key != spec_hash.source_key);
    let Some(Poll { latest, flawed }) = poll else { return };
    let is_edited = source_key != spec_hash.source_key;
    if state.sightings.is_none() && !is_edited && latest.has_content_of(&running) {
        return;
    }
    let first_seen = state.first_seen(&latest.pinned).unwrap_or(input.unix_ms);
    let rolled_back = state.rolled_back.as_ref().and_then(|it| Some(state.record(&it.id)?.origin.source.clone()));
    let sightings = state.sightings.get_or_insert_with(|| Sightings::of(&spec_hash.source_key).into());
    if is_edited {
        sightings.asked_for.get_or_insert_with(|| latest.pinned.identity());
    }
    for source in flawed.iter().chain(&rolled_back) {
        sightings.get_mut(source).into_iter().for_each(|sighting| sighting.withdrawn = true);
    }
    sightings.see(latest.sighted(first_seen), &running);
    if let Some(Candidate { revision, origin, .. }) = candidate
        && let Some(sighting) = sightings.get_mut(&origin.source)
    {
        sighting.revision.clone_from(&revision.id);
    }
}

pub fn for_request(input: &Input<'_>, state: &State) -> Option<Box<Aging>> {
    let (sightings, running) = (state.sightings.as_deref()?.clone(), state.current()?.origin.source.clone());
    Some(Box::new(Aging { sightings, running, unix_ms: input.unix_ms }))
}

/// When the newest content that may start was first seen. A change of this calls for a poll.
pub fn newest_old_enough(input: &Input<'_>, state: &State) -> Option<i64> {
    Some(state.sightings.as_ref()?.old_enough(&input.spec.upgrade, input.unix_ms).next()?.first_seen)
}
