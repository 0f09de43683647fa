//! Turns what a pass found into a status, without I/O.

use std::collections::BTreeSet;
use std::time::Duration;

use super::seen::Seen;
use crate::api::condition::*;
use crate::api::{Condition, HistoryEntry, HoldReason, Pending, RevisionStatus, Source, Status, reason};
use crate::converge::Progress;
use crate::preflight::Verdict;
use crate::revision::{Origin, Record, State};
use crate::text;

pub const HEALTHY_OUTCOME: &str = "Healthy";
const MESSAGE_BYTES: usize = 4000;
const MOST_NAMED: usize = 5;
const MOST_HISTORY: usize = 10;
const MOST_WARNINGS: usize = 20;

/// What is to come after the current revision.
#[derive(Debug, Default)]
pub enum Next {
    #[default]
    Nothing,
    Suspended,
    /// The outcome is not known yet, so an earlier status for the same generation still stands.
    Working(String),
    Delayed(String),
    Unfetched {
        cause: String,
        permanent: bool,
    },
    Failed(String),
    Held {
        pending: Box<Pending>,
        needs_person: bool,
    },
    Uninstalling(Box<Progress>),
}

#[derive(Debug, Default)]
pub struct Outlook {
    /// The current revision is what the spec asks for, so whatever is next is only an offer.
    pub satisfied: bool,
    pub next: Next,
    pub resolved: Option<Source>,
    /// What a catalog has to say: deprecations, and why there is no upgrade.
    pub notes: Vec<String>,
    pub fetch_error: Option<String>,
    pub progress: Progress,
    pub pruning: Option<Progress>,
    pub unpruned: bool,
    pub timed_out: Option<Duration>,
    pub watch_errors: BTreeSet<String>,
    pub warnings: Vec<String>,
    pub strays: Vec<String>,
}

/// A condition without its times.
#[derive(Clone)]
struct Finding {
    holds: bool,
    reason: String,
    message: String,
    needs_person: bool,
}

fn finding(holds: bool, reason: &str, message: impl Into<String>) -> Finding {
    Finding { holds, reason: reason.into(), message: message.into(), needs_person: false }
}

fn stuck(reason: &str, message: impl Into<String>) -> Finding {
    Finding { needs_person: true, ..finding(false, reason, message) }
}

fn lines(lines: &[String]) -> String {
    text::some_of(lines, MOST_NAMED, "; ")
}

pub fn timestamp(milliseconds: i64) -> String {
    jiff::Timestamp::from_second(milliseconds / 1000).unwrap_or_default().to_string()
}

fn revision(id: &str, origin: &Origin) -> RevisionStatus {
    RevisionStatus {
        revision: id.into(),
        version: origin.version.clone(),
        source: Some(origin.source.clone()).filter(|source| *source != Source::default()),
    }
}

pub fn pending(id: &str, origin: &Origin, verdict: &Verdict) -> Pending {
    let (holds, unchecked, changes) = (verdict.holds.clone(), verdict.unchecked.clone(), Some(verdict.changes.clone()));
    Pending { revision: revision(id, origin), holds, unchecked, changes, manual_steps_url: None }
}

pub fn build(seen: &Seen, state: &State, mut outlook: Outlook) -> Status {
    let old = &seen.status;
    let is_undecided = matches!(outlook.next, Next::Working(_)) || (outlook.satisfied && outlook.resolved.is_none());
    let stands = is_undecided
        && old.observed_generation == seen.generation
        && old.current.as_ref().map(|current| &current.revision) == state.current().map(|record| &record.id);
    if let Some(pending) = old.pending.clone().filter(|_| stands) {
        let needs_person = old.condition(STALLED).is_some();
        outlook.next = Next::Held { pending: Box::new(pending), needs_person };
    }
    let earlier = |kind| {
        old.condition(kind).map(|old| Finding {
            needs_person: seen.is(STALLED),
            ..finding(old.is_true(), &old.reason, old.message.clone())
        })
    };
    let unpacked = match (&outlook.fetch_error, &outlook.resolved) {
        (Some(cause), _) => Some(finding(false, reason::UNPACK_FAILED, cause)),
        (None, Some(source)) => {
            let lines = [format!("unpacked {}", source.identity())].into_iter().chain(outlook.notes.iter().cloned());
            Some(finding(true, reason::UNPACK_SUCCESSFUL, Vec::from_iter(lines).join("; ")))
        }
        (None, None) => earlier(UNPACKED)
            .filter(|_| old.observed_generation == seen.generation || seen.deleting || outlook.satisfied),
    };
    let held = match &outlook.next {
        Next::Held { pending, .. } => pending.holds.first().map(|hold| {
            let others = pending.holds.iter().skip(1).map(|hold| hold.reason.as_str()).collect::<Vec<_>>().join(", ");
            let others = if others.is_empty() { others } else { format!(" (see status.pending for {others})") };
            finding(
                true,
                hold.reason.as_str(),
                format!("{}{others}", text::bounded(&hold.message, MESSAGE_BYTES - 200)),
            )
        }),
        Next::Uninstalling(progress) if progress.forbidden => {
            Some(finding(true, HoldReason::Forbidden.as_str(), lines(&progress.failures)))
        }
        _ => None,
    };
    let failed_before = earlier(INSTALLED)
        .filter(|old| stands && !outlook.satisfied && !old.holds && old.reason != reason::PROGRESSING);
    let installed = failed_before.unwrap_or_else(|| installed(state, &outlook, held.as_ref()));
    let healthy = healthy(state, &outlook);
    let ready = ready(&outlook, &installed, &healthy);
    let stalled = (!ready.holds && ready.needs_person).then(|| Finding { holds: true, ..ready.clone() });
    let watching = (!outlook.watch_errors.is_empty()).then(|| {
        finding(
            false,
            reason::WATCH_FAILED,
            format!("drift may go unseen: {}", text::some_of(&outlook.watch_errors, MOST_NAMED, "; ")),
        )
    });
    let conditions = [
        (UNPACKED, unpacked),
        (INSTALLED, Some(installed)),
        (HEALTHY, Some(healthy)),
        (HELD, Some(held.unwrap_or_else(|| finding(false, reason::NOT_HELD, "nothing waits")))),
        (READY, Some(ready)),
        (DRIFTED, drifted(&outlook.progress)),
        (STALLED, stalled),
        (WATCHING, watching),
    ];
    let suspended = outlook
        .progress
        .suspended
        .iter()
        .map(|key| format!("{key} is not repaired while it has the annotation davit.dev/suspend"));
    let describe = |record: &Record| revision(&record.id, &record.origin);
    Status {
        observed_generation: seen.generation,
        conditions: conditions.into_iter().filter_map(|(kind, found)| Some(condition(seen, kind, found?))).collect(),
        resolved_source: outlook.resolved.or_else(|| old.resolved_source.clone()),
        installed: state.installed().map(describe),
        current: state.current().map(describe),
        history: history(state),
        warnings: if stands || seen.deleting {
            old.warnings.clone()
        } else {
            text::listed(suspended.chain(outlook.notes).chain(outlook.warnings), MOST_WARNINGS)
        },
        skipped: text::listed(&outlook.progress.skipped, MOST_WARNINGS),
        strays: outlook.strays,
        pending: match outlook.next {
            Next::Held { pending, .. } => Some(*pending),
            _ => None,
        },
    }
}

/// The status of a BundleDeployment that davit cannot work on at all.
pub fn of_breakdown(seen: &Seen, cause: &str) -> Status {
    let failed = |holds| finding(holds, reason::INSTALL_FAILED, cause);
    let conditions =
        [(INSTALLED, failed(false)), (READY, failed(false))].map(|(kind, found)| condition(seen, kind, found));
    Status { observed_generation: seen.generation, conditions: conditions.into(), ..seen.status.clone() }
}

fn condition(seen: &Seen, kind: &str, found: Finding) -> Condition {
    let status = if found.holds { "True" } else { "False" };
    let unchanged = seen.status.condition(kind).filter(|old| old.status == status);
    Condition {
        kind: kind.into(),
        status: status.into(),
        reason: found.reason,
        message: text::bounded(&found.message, MESSAGE_BYTES),
        last_transition_time: unchanged
            .map_or_else(|| timestamp(super::inventory::now()), |old| old.last_transition_time.clone()),
        observed_generation: Some(seen.generation),
    }
}

fn installed(state: &State, Outlook { satisfied, next, progress, .. }: &Outlook, held: Option<&Finding>) -> Finding {
    if let Some(record) = state.current().filter(|_| *satisfied) {
        return match progress {
            _ if record.applied => finding(
                true,
                reason::INSTALLATION_SUCCEEDED,
                format!("revision {} ({}) is applied", record.id, record.origin.version),
            ),
            _ if matches!(next, Next::Suspended) => {
                finding(false, reason::SUSPENDED, "spec.suspend has stopped the rollout")
            }
            Progress { failures, .. } if !failures.is_empty() => {
                finding(false, reason::INSTALL_FAILED, lines(failures))
            }
            Progress { waiting, .. } if !waiting.is_empty() => finding(false, reason::PROGRESSING, lines(waiting)),
            _ => finding(false, reason::PROGRESSING, format!("applying revision {}", record.id)),
        };
    }
    match (next, held) {
        (Next::Held { needs_person, .. }, Some(held)) => {
            let mut found = Finding { holds: false, needs_person: *needs_person, ..held.clone() };
            if !progress.failures.is_empty() {
                found.message =
                    format!("the current revision cannot be applied: {}; {}", lines(&progress.failures), held.message);
            }
            found
        }
        (Next::Suspended, _) => finding(false, reason::SUSPENDED, "spec.suspend keeps the change from starting"),
        (Next::Working(activity) | Next::Delayed(activity), _) => finding(false, reason::PROGRESSING, activity),
        (Next::Unfetched { cause, permanent }, _) => {
            Finding { needs_person: *permanent, ..finding(false, reason::UNPACK_FAILED, cause) }
        }
        (Next::Failed(cause), _) => stuck(reason::INSTALL_FAILED, cause),
        (Next::Uninstalling(progress), _) => finding(false, reason::UNINSTALLING, removal(progress)),
        (Next::Nothing | Next::Held { .. }, _) => finding(false, reason::PROGRESSING, "starting"),
    }
}

fn removal(progress: &Progress) -> String {
    text::some_of(progress.failures.iter().chain(&progress.waiting), MOST_NAMED, "; ")
}

fn healthy(state: &State, Outlook { progress, next, .. }: &Outlook) -> Finding {
    if state.installed().is_none() || matches!(next, Next::Uninstalling(_)) {
        return finding(false, reason::NOT_INSTALLED, "no revision is applied in full");
    }
    if progress.unhealthy.is_empty() {
        return finding(true, reason::HEALTHY, "every object is healthy");
    }
    Finding { needs_person: progress.failed, ..finding(false, reason::UNHEALTHY, lines(&progress.unhealthy)) }
}

fn ready(outlook: &Outlook, installed: &Finding, healthy: &Finding) -> Finding {
    let first_lack = [installed, healthy].into_iter().find(|found| !found.holds);
    if let (Some(lack), Some(timeout)) = (first_lack.filter(|_| outlook.satisfied), outlook.timed_out) {
        let unhealthy = if installed.holds || outlook.progress.unhealthy.is_empty() {
            String::new()
        } else {
            format!("; {}", lines(&outlook.progress.unhealthy))
        };
        let timeout = kube::core::Duration::from(timeout);
        return stuck(reason::TIMED_OUT, format!("not healthy within {timeout}: {}{unhealthy}", lack.message));
    }
    match (first_lack, &outlook.pruning) {
        (Some(lack), _) => lack.clone(),
        (None, Some(pruning)) => {
            Finding { needs_person: pruning.forbidden, ..finding(false, reason::PRUNING, removal(pruning)) }
        }
        (None, None) if outlook.unpruned => finding(false, reason::PRUNING, "objects of an older revision remain"),
        (None, None) => finding(true, reason::INSTALLATION_SUCCEEDED, "installed and healthy"),
    }
}

fn drifted(progress: &Progress) -> Option<Finding> {
    let (reason, _) = progress.drifted.first()?;
    Some(finding(true, reason, text::some_of(progress.drifted.iter().map(|(_, line)| line), 2 * MOST_NAMED, "; ")))
}

fn history(state: &State) -> Vec<HistoryEntry> {
    let entry = |record: &Record| {
        let outcome = match record {
            _ if state.rolled_back.as_ref().is_some_and(|rolled_back| rolled_back.id == record.id) => "RolledBack",
            Record { healthy: true, .. } => HEALTHY_OUTCOME,
            Record { applied: true, .. } => "Applied",
            _ => "Started",
        };
        HistoryEntry {
            revision: revision(&record.id, &record.origin),
            started: timestamp(record.started),
            outcome: outcome.into(),
        }
    };
    state.records.iter().rev().filter(|record| record.started != 0).take(MOST_HISTORY).map(entry).collect()
}
