//! The holds that time lifts: `TooRecent` and `OutsideWindow`. The caller supplies the time.

use super::windows::{self, Opening};
use crate::api::{Hold, HoldReason, Spec, Upgrade, id_of, timestamp};
use crate::resolve::is_polled;
use crate::revision::{Origin, State};

/// How a candidate came about, which decides what it has to wait for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Arrival {
    FirstInstall,
    /// An edit that goes back to an older revision which was healthy.
    Rollback,
    Edit,
    /// A poll found it, at this time if that is on record.
    Offer(Option<i64>),
}

impl Arrival {
    pub fn of(state: &State, spec: &Spec, id: &str, origin: &Origin) -> Self {
        let Some(current) = state.current().filter(|_| state.installed.is_some()) else { return Self::FirstInstall };
        let known = if current.origin.source_key == origin.source_key {
            Some(current.origin.source.identity())
        } else {
            state
                .sightings
                .as_ref()
                .filter(|all| all.source_key == origin.source_key)
                .and_then(|all| all.asked_for.clone())
        };
        let has_moved = known.is_some_and(|known| known != origin.source.identity());
        if has_moved && is_polled(&spec.source) {
            Self::Offer(state.first_seen(&origin.source))
        } else if state.renderings(id).any(|record| record.is_way_back_from(current)) {
            Self::Rollback
        } else {
            Self::Edit
        }
    }
}

pub fn holds(upgrade: &Upgrade, id: &str, arrival: Arrival, unix_ms: i64) -> Vec<Hold> {
    let id = id_of(id);
    let found = match arrival {
        Arrival::FirstInstall | Arrival::Rollback => [None, None],
        Arrival::Edit => [None, outside_window(upgrade, id, unix_ms)],
        Arrival::Offer(seen) => {
            [too_recent(upgrade, id, seen.unwrap_or(unix_ms), unix_ms), outside_window(upgrade, id, unix_ms)]
        }
    };
    found.into_iter().flatten().filter(|hold| !upgrade.waives(hold.reason, id)).collect()
}

fn too_recent(upgrade: &Upgrade, id: &str, seen: i64, unix_ms: i64) -> Option<Hold> {
    let end = upgrade.old_enough_at(seen).filter(|end| unix_ms < *end)?;
    let (age, seen) = (upgrade.minimum_age.as_deref()?, timestamp(seen));
    let cause = format!(
        "the upgrade waits until {}, which is {age} after davit first saw this version at {seen}",
        timestamp(end)
    );
    Some(until(HoldReason::TooRecent, id, &cause, end))
}

fn outside_window(upgrade: &Upgrade, id: &str, unix_ms: i64) -> Option<Hold> {
    let start = match windows::opening(&upgrade.windows, unix_ms) {
        Opening::Now => return None,
        Opening::At(start) => start,
        Opening::Never => {
            let faults = windows::faults(&upgrade.windows, unix_ms);
            return Some(Hold::of_lines(HoldReason::OutsideWindow, &faults, usize::MAX, 6000));
        }
    };
    let end = start.timestamp().as_millisecond();
    let zone = start.time_zone().iana_name().filter(|zone| *zone != "UTC");
    let local = zone.map(|zone| format!(" ({} in {zone})", start.strftime("%A %H:%M"))).unwrap_or_default();
    let cause = format!("the upgrade waits until the next window opens at {}{local}", timestamp(end));
    Some(until(HoldReason::OutsideWindow, id, &cause, end))
}

fn until(reason: HoldReason, id: &str, cause: &str, end: i64) -> Hold {
    let waiver = format!("{{reason: {}, revision: \"{id}\"}}", reason.as_str());
    let message = format!("{cause}; to skip the wait, add {waiver} to spec.upgrade.waive");
    Hold { until: Some(timestamp(end)), ..Hold::new(reason, message) }
}
