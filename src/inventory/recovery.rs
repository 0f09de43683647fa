//! Rebuilds a BundleDeployment's state from what is left of it, without I/O.

use std::collections::BTreeSet;

use super::revisions::Inventory;
use crate::api::{BundleDeployment, condition, outcome, timestamp};
use crate::revision::{Record, SpecHash, State};

/// `ids` are those of the revisions in the store. The result has yet to be given the revisions themselves.
pub fn recover(bd: &BundleDeployment, stored: Option<State>, ids: BTreeSet<String>, unix_ms: i64) -> Inventory {
    let mut inventory = match stored {
        Some(state) => Inventory::stored(state),
        None => Inventory::unstored(state_from_status(bd, unix_ms)),
    };
    recall_health(&mut inventory.state, bd);
    ids.iter().for_each(|id| inventory.state.inherit(id));
    inventory
}

/// Enough to go on repairing after the loss of the state.
fn state_from_status(bd: &BundleDeployment, unix_ms: i64) -> State {
    let Some(current) = &bd.status.current else { return State::default() };
    let applied = bd.status.installed.as_ref().is_some_and(|installed| installed.key() == current.key());
    let spec = bd.spec.as_deref().ok().filter(|_| bd.is(condition::INSTALLED));
    let spec_hash = spec.map(|spec| SpecHash::of(spec, None)).unwrap_or_default();
    let healthy = bd.status.history.first().is_some_and(|entry| entry.outcome == outcome::HEALTHY);
    let record = Record {
        id: current.key(),
        origin: spec_hash.origin(current.version.clone(), current.source.clone().unwrap_or_default()),
        started: unix_ms,
        applied,
        healthy,
        proven: healthy,
        upgrade: bd.status.history.len() > 1,
        ..Record::default()
    };
    State { installed: applied.then(|| record.id.clone()), records: vec![record], ..State::default() }
}

/// That the current revision has turned healthy is written to the status alone, which saves a request for each
/// revision. No decision rests on it unsaved: pruning and the next start both save the state first.
fn recall_health(state: &mut State, bd: &BundleDeployment) {
    if let Some((record, entry)) = state.current_mut().zip(bd.status.history.first())
        && (&entry.revision.key(), &entry.started) == (&record.id, &timestamp(record.started))
        && record.applied
        && entry.outcome == outcome::HEALTHY
    {
        (record.healthy, record.proven) = (true, true);
    }
}
