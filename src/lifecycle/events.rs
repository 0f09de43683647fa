//! Which Kubernetes Events a reconcile gives rise to.

use std::collections::BTreeMap;

use crate::api::kinds::CLAIM;
use crate::api::{HoldReason, RevisionStatus, Status, condition, reason};
use crate::converge::{Activity, Keep};
use crate::revision::{Record, State};
use crate::{hash, text};

#[derive(Debug, PartialEq)]
pub struct Event {
    pub severity: &'static str,
    pub reason: &'static str,
    pub note: String,
    /// The version that is left, and the one that takes its place.
    pub versions: Option<[String; 2]>,
}

impl Event {
    pub fn normal(reason: &'static str, note: String) -> Self {
        Self { severity: "Normal", reason, note, versions: None }
    }

    pub fn warning(reason: &'static str, note: String) -> Self {
        Self { severity: "Warning", reason, note, versions: None }
    }

    fn between(self, from: &str, to: &str) -> Self {
        Self { versions: Some([from.into(), to.into()]), ..self }
    }
}

/// One Event for each kind of thing that a reconcile did, however many objects it touched.
pub fn of_activities(activities: &[Activity]) -> Vec<Event> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for activity in activities {
        let (group, line) = match activity {
            Activity::Repaired(key, fields) if fields.is_empty() => {
                (("Normal", "Repaired", "restored"), key.to_string())
            }
            Activity::Repaired(key, fields) => {
                (("Normal", "Repaired", "restored"), format!("{key} at {}", text::some_of(fields, 5, ", ")))
            }
            Activity::Emptied(key) => {
                let reason = if key.is(CLAIM) { "ClaimLost" } else { "DataLost" };
                (("Warning", reason, "created again without its data, since it had vanished:"), key.to_string())
            }
            Activity::ConversionOff(key) => (
                (
                    "Warning",
                    "ConversionOff",
                    "serves only its storage version, since its conversion webhook is removed:",
                ),
                key.to_string(),
            ),
            Activity::Pruned(key) => (("Normal", "Pruned", "deleted"), key.to_string()),
            Activity::Restarted(key) => {
                (("Normal", "Restarted", "restarted, since its ServiceAccount is new:"), key.to_string())
            }
            Activity::Recreated(key) => {
                (("Normal", "Recreated", "deleted and created again, for an immutable field:"), key.to_string())
            }
            Activity::Released(key, why @ (Keep::Converts(_) | Keep::OwnsData(_))) => {
                (("Warning", "Released", "kept"), format!("{key}, since {why}"))
            }
            Activity::Released(_, Keep::Orphaned) => continue,
            Activity::CertificateRotated(key) => (("Normal", "CertificateRotated", "renewed"), key.to_string()),
            Activity::Released(key, why) => (("Normal", "Released", "kept"), format!("{key}, since {why}")),
            Activity::Exempted(key, what) => (
                ("Warning", "WebhookLifted", "cannot be reached, and blocks its own bundle:"),
                format!("{key} lets {what} through"),
            ),
            Activity::Warning(..) => continue,
        };
        groups.entry(group).or_default().push(line);
    }
    let event = |((severity, reason, verb), lines): ((_, _, &str), Vec<String>)| Event {
        severity,
        reason,
        note: format!("{verb} {}", text::some_of(lines, 8, "; ")),
        versions: None,
    };
    groups.into_iter().map(event).collect()
}

fn span([from, to]: [(&str, &str); 2]) -> String {
    format!("from {} to {} (revision {} to {})", from.0, to.0, from.1, to.1)
}

fn of_step(event: impl FnOnce(String) -> Event, from: &Record, to: &Record) -> Event {
    let span = span([from, to].map(|record| (record.origin.version.as_str(), crate::api::id_of(&record.id))));
    event(span).between(&from.origin.version, &to.origin.version)
}

/// For the rollback that davit starts after a timeout.
pub fn of_rollback(failed: &Record, target: &Record, cause: &str) -> Event {
    let note = |span| format!("rolled back {span}, since the upgrade was not healthy in time: {cause}");
    of_step(|span| Event::warning("RolledBack", note(span)), failed, target)
}

/// For a current revision that has just turned healthy. davit's own rollback was announced when it started.
pub fn of_finish(state: &State) -> Option<Event> {
    let (from, to) = state.previous().zip(state.current()).filter(|(_, to)| !to.rollback)?;
    let is_return = to.first_started.is_some() && to.is_way_back_from(from);
    let (reason, verb) = if is_return { ("RolledBack", "rolled back") } else { ("Upgraded", "upgraded") };
    Some(of_step(|span| Event::normal(reason, format!("{verb} {span}, and healthy")), from, to))
}

/// A hash of the id of the last upgrade that status has offered. Status drops an offer while it checks an edit, so the
/// status before does not tell whether the offer is news.
#[derive(Default)]
pub struct LastOffer(Option<u64>);

/// A held deletion or rollback has no changes, and a revision that was rolled back is no news.
fn of_offer(old: &Status, new: &Status, LastOffer(last): &mut LastOffer) -> Option<Event> {
    let id = |revision: &RevisionStatus| hash::short([&revision.revision]);
    let is_on_same_revision = old.current.as_ref().map(id) == new.current.as_ref().map(id);
    *last = old.pending.as_ref().map(|pending| id(&pending.revision)).or(last.filter(|_| is_on_same_revision));
    let (from, pending) = new.current.as_ref().zip(new.pending.as_ref().filter(|it| it.changes.is_some()))?;
    let (to, reasons) = (&pending.revision, Vec::from_iter(pending.holds.iter().map(|hold| hold.reason.as_str())));
    let is_known = *last == Some(id(to)) || reasons.contains(&HoldReason::RolledBack.as_str());
    let span = span([from, to].map(|side| (side.version.as_str(), side.revision.as_str())));
    let note = format!("an upgrade {span} is held for {}", reasons.join(", "));
    (!is_known).then(|| Event::normal("UpgradeOffered", note).between(&from.version, &to.version))
}

pub fn of_status(old: &Status, new: &Status, last_offer: &mut LastOffer) -> Vec<Event> {
    let subject = |status: &Status| status.pending.as_ref().map(|pending| pending.revision.revision.clone());
    let began = |kind: &str, test: &dyn Fn(&crate::api::Condition) -> bool| {
        let found = new.condition(kind).filter(|found| test(found))?;
        let is_same = old.observed_generation == new.observed_generation && subject(old) == subject(new);
        (!is_same || old.condition(kind).is_none_or(|before| before.reason != found.reason))
            .then(|| found.message.clone())
    };
    // Later revisions are announced once they are healthy, by `of_finish`.
    let installed = new.installed.as_ref().filter(|_| old.installed.is_none());
    let events = [
        installed.map(|installed| {
            Event::normal("Installed", format!("revision {} ({}) is applied", installed.revision, installed.version))
        }),
        began(condition::UNPACKED, &|found| !found.is_true()).map(|note| Event::warning(reason::UNPACK_FAILED, note)),
        began(condition::INSTALLED, &|found| found.reason == reason::INSTALL_FAILED)
            .map(|note| Event::warning(reason::INSTALL_FAILED, note)),
        of_offer(old, new, last_offer),
        began(condition::HELD, &|found| found.is_true()).map(|note| {
            let only_waits = new.pending.as_ref().is_some_and(|it| it.holds.iter().all(|hold| hold.until.is_some()));
            if only_waits { Event::normal("Held", note) } else { Event::warning("Held", note) }
        }),
        began(condition::READY, &|found| found.reason == reason::TIMED_OUT)
            .map(|note| Event::warning("TimedOut", note)),
    ];
    events.into_iter().flatten().collect()
}
