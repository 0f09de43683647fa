//! Which Kubernetes Events a reconcile gives rise to.

use std::collections::BTreeMap;

use crate::api::{Status, condition, reason};
use crate::converge::{Activity, Keep};
use crate::text;

#[derive(Debug, PartialEq)]
pub struct Event {
    pub severity: &'static str,
    pub reason: &'static str,
    pub note: String,
}

impl Event {
    pub fn normal(reason: &'static str, note: String) -> Self {
        Self { severity: "Normal", reason, note }
    }

    pub fn warning(reason: &'static str, note: String) -> Self {
        Self { severity: "Warning", reason, note }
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
                (("Warning", "ClaimLost", "created again without its data, since it had vanished:"), key.to_string())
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
    };
    groups.into_iter().map(event).collect()
}

pub fn of_status(old: &Status, new: &Status) -> Vec<Event> {
    let subject = |status: &Status| status.pending.as_ref().map(|pending| pending.revision.revision.clone());
    let began = |kind: &str, test: &dyn Fn(&crate::api::Condition) -> bool| {
        let found = new.condition(kind).filter(|found| test(found))?;
        let is_same = old.observed_generation == new.observed_generation && subject(old) == subject(new);
        (!is_same || old.condition(kind).is_none_or(|before| before.reason != found.reason))
            .then(|| found.message.clone())
    };
    let installed = new
        .installed
        .as_ref()
        .filter(|installed| old.installed.as_ref().is_none_or(|before| before.revision != installed.revision));
    let events = [
        installed.map(|installed| {
            Event::normal("Installed", format!("revision {} ({}) is applied", installed.revision, installed.version))
        }),
        began(condition::UNPACKED, &|found| !found.is_true()).map(|note| Event::warning("UnpackFailed", note)),
        began(condition::INSTALLED, &|found| found.reason == reason::INSTALL_FAILED)
            .map(|note| Event::warning("InstallFailed", note)),
        began(condition::HELD, &|found| found.is_true()).map(|note| Event::warning("Held", note)),
        began(condition::READY, &|found| found.reason == reason::TIMED_OUT)
            .map(|note| Event::warning("TimedOut", note)),
    ];
    events.into_iter().flatten().collect()
}
