//! Turns the result of a reconcile into a status.

use std::collections::BTreeSet;
use std::time::Duration;

use crate::api::condition::*;
use crate::api::{
    BundleDeployment, Condition, HistoryEntry, HoldReason, Pending, Source, Status, id_of, outcome, reason, timestamp,
};
use crate::converge::Progress;

use crate::revision::{Record, State};
use crate::text;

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
pub struct ReconcileResult {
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
    is_true: bool,
    reason: String,
    message: String,
    needs_person: bool,
}

fn finding(is_true: bool, reason: &str, message: impl Into<String>) -> Finding {
    Finding { is_true, reason: reason.into(), message: message.into(), needs_person: false }
}

fn stuck(reason: &str, message: impl Into<String>) -> Finding {
    Finding { needs_person: true, ..finding(false, reason, message) }
}

fn lines(lines: &[String]) -> String {
    text::some_of(lines, MOST_NAMED, "; ")
}

pub fn build(bd: &BundleDeployment, state: &State, mut result: ReconcileResult, unix_ms: i64) -> Status {
    let old = &bd.status;
    let is_undecided = matches!(result.next, Next::Working(_)) || (result.satisfied && result.resolved.is_none());
    let stands = is_undecided
        && old.observed_generation == bd.generation
        && old.current.as_ref().map(|current| current.key()).as_ref() == state.current().map(|record| &record.id);
    if let Some(pending) = old.pending.clone().filter(|_| stands) {
        let needs_person = old.condition(STALLED).is_some();
        result.next = Next::Held { pending: Box::new(pending), needs_person };
    }
    let earlier = |kind| {
        old.condition(kind).map(|old| Finding {
            needs_person: bd.is(STALLED),
            ..finding(old.is_true(), &old.reason, old.message.clone())
        })
    };
    let unpacked = match (&result.fetch_error, &result.resolved) {
        (Some(cause), _) => Some(finding(false, reason::UNPACK_FAILED, cause)),
        (None, Some(source)) => {
            let lines = [format!("unpacked {}", source.identity())].into_iter().chain(result.notes.iter().cloned());
            Some(finding(true, reason::UNPACK_SUCCESSFUL, Vec::from_iter(lines).join("; ")))
        }
        (None, None) => {
            earlier(UNPACKED).filter(|_| old.observed_generation == bd.generation || bd.deleting || result.satisfied)
        }
    };
    let held = match &result.next {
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
        .filter(|old| stands && !result.satisfied && !old.is_true && old.reason != reason::PROGRESSING);
    let installed = failed_before.unwrap_or_else(|| installed(state, &result, held.as_ref()));
    let healthy = healthy(state, &result);
    let ready = ready(&result, &installed, &healthy);
    let stalled = (!ready.is_true && ready.needs_person).then(|| Finding { is_true: true, ..ready.clone() });
    let watching = (!result.watch_errors.is_empty()).then(|| {
        finding(
            false,
            reason::WATCH_FAILED,
            format!("drift may go unseen: {}", text::some_of(&result.watch_errors, MOST_NAMED, "; ")),
        )
    });
    let conditions = [
        (UNPACKED, unpacked),
        (INSTALLED, Some(installed)),
        (HEALTHY, Some(healthy)),
        (HELD, Some(held.unwrap_or_else(|| finding(false, reason::NOT_HELD, "nothing waits")))),
        (READY, Some(ready)),
        (DRIFTED, drifted(&result.progress)),
        (STALLED, stalled),
        (WATCHING, watching),
    ];
    let suspended = result
        .progress
        .suspended
        .iter()
        .map(|key| format!("{key} is not repaired while it has the annotation davit.dev/suspend"));
    let describe = |record: &Record| record.origin.status(&record.id);
    Status {
        observed_generation: bd.generation,
        conditions: conditions
            .into_iter()
            .filter_map(|(kind, found)| Some(condition(bd, kind, found?, unix_ms)))
            .collect(),
        resolved_source: result.resolved.or_else(|| old.resolved_source.clone()),
        installed: state.installed().map(describe),
        current: state.current().map(describe),
        history: history(state),
        warnings: if stands || bd.deleting {
            old.warnings.clone()
        } else {
            text::listed(suspended.chain(result.notes).chain(result.warnings), MOST_WARNINGS)
        },
        skipped: text::listed(&result.progress.skipped, MOST_WARNINGS),
        strays: result.strays,
        pending: match result.next {
            Next::Held { pending, .. } => Some(*pending),
            _ => None,
        },
    }
}

/// Whether `new` tells only of a step in a rollout that nothing is wrong with, and so can wait for the next one.
pub fn is_mere_progress(old: &Status, new: &Status) -> bool {
    let outline = |status: &Status| {
        let is_under_way =
            |ready: &&Condition| [reason::PROGRESSING, reason::UNHEALTHY, reason::PRUNING].contains(&&*ready.reason);
        status.condition(READY).filter(is_under_way)?;
        let mut outline = Status { history: Vec::new(), ..status.clone() };
        outline.conditions.retain(|found| found.kind != READY && found.kind != HEALTHY);
        outline.conditions.iter_mut().filter(|found| found.kind == INSTALLED).for_each(|found| found.message.clear());
        Some(outline)
    };
    let is_healthy = |status: &Status| status.condition(HEALTHY).is_some_and(Condition::is_true);
    is_healthy(new) >= is_healthy(old) && outline(old).is_some_and(|old| Some(old) == outline(new))
}

/// The status of a BundleDeployment that davit cannot work on at all.
pub fn of_breakdown(bd: &BundleDeployment, cause: &str, unix_ms: i64) -> Status {
    let failed = |is_true| finding(is_true, reason::INSTALL_FAILED, cause);
    let conditions =
        [(INSTALLED, failed(false)), (READY, failed(false))].map(|(kind, found)| condition(bd, kind, found, unix_ms));
    Status { observed_generation: bd.generation, conditions: conditions.into(), ..bd.status.clone() }
}

fn condition(bd: &BundleDeployment, kind: &str, found: Finding, unix_ms: i64) -> Condition {
    let status = if found.is_true { "True" } else { "False" };
    let unchanged = bd.status.condition(kind).filter(|old| old.status == status);
    Condition {
        kind: kind.into(),
        status: status.into(),
        reason: found.reason,
        message: text::bounded(&found.message, MESSAGE_BYTES),
        last_transition_time: unchanged.map_or_else(|| timestamp(unix_ms), |old| old.last_transition_time.clone()),
        observed_generation: Some(bd.generation),
    }
}

fn installed(
    state: &State,
    ReconcileResult { satisfied, next, progress, .. }: &ReconcileResult,
    held: Option<&Finding>,
) -> Finding {
    if let Some(record) = state.current().filter(|_| *satisfied) {
        return match progress {
            Progress { has_yielded: true, failures, .. } => {
                stuck(crate::api::HoldReason::OwnershipConflict.as_str(), lines(failures))
            }
            _ if record.applied => finding(
                true,
                reason::INSTALLATION_SUCCEEDED,
                format!("revision {} ({}) is applied", id_of(&record.id), record.origin.version),
            ),
            _ if matches!(next, Next::Suspended) => {
                finding(false, reason::SUSPENDED, "spec.suspend has stopped the rollout")
            }
            Progress { failures, .. } if !failures.is_empty() => {
                Finding { needs_person: progress.is_stalled, ..finding(false, reason::INSTALL_FAILED, lines(failures)) }
            }
            Progress { waiting, .. } if !waiting.is_empty() => finding(false, reason::PROGRESSING, lines(waiting)),
            _ => finding(false, reason::PROGRESSING, format!("applying revision {}", id_of(&record.id))),
        };
    }
    match (next, held) {
        (Next::Held { needs_person, .. }, Some(held)) => {
            let mut found = Finding { is_true: false, needs_person: *needs_person, ..held.clone() };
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

fn healthy(state: &State, ReconcileResult { progress, next, .. }: &ReconcileResult) -> Finding {
    if state.installed().is_none() || matches!(next, Next::Uninstalling(_)) {
        return finding(false, reason::NOT_INSTALLED, "no revision is applied in full");
    }
    if progress.unhealthy.is_empty() {
        return finding(true, reason::HEALTHY, "every object is healthy");
    }
    Finding { needs_person: progress.failed, ..finding(false, reason::UNHEALTHY, lines(&progress.unhealthy)) }
}

fn ready(result: &ReconcileResult, installed: &Finding, healthy: &Finding) -> Finding {
    let first_lack = [installed, healthy].into_iter().find(|found| !found.is_true);
    if let (Some(lack), Some(timeout)) = (first_lack.filter(|_| result.satisfied), result.timed_out) {
        let unhealthy = if installed.is_true || result.progress.unhealthy.is_empty() {
            String::new()
        } else {
            format!("; {}", lines(&result.progress.unhealthy))
        };
        let timeout = kube::core::Duration::from(timeout);
        return stuck(reason::TIMED_OUT, format!("not healthy within {timeout}: {}{unhealthy}", lack.message));
    }
    match (first_lack, &result.pruning) {
        (Some(lack), _) => lack.clone(),
        (None, Some(pruning)) => {
            Finding { needs_person: pruning.forbidden, ..finding(false, reason::PRUNING, removal(pruning)) }
        }
        (None, None) if result.unpruned => finding(false, reason::PRUNING, "objects of an older revision remain"),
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
            _ if state.rolled_back.as_ref().is_some_and(|rolled_back| rolled_back.id == record.id) => {
                outcome::ROLLED_BACK
            }
            Record { healthy: true, .. } => outcome::HEALTHY,
            Record { applied: true, .. } => outcome::APPLIED,
            _ => outcome::STARTED,
        };
        HistoryEntry {
            revision: record.origin.status(&record.id),
            started: timestamp(record.started),
            outcome: outcome.into(),
        }
    };
    state.records.iter().rev().filter(|record| record.started != 0).take(MOST_HISTORY).map(entry).collect()
}
