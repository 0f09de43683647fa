//! Checks a revision before its first write. Each check reads or dry-runs, and returns holds.

mod approval;
mod changes;
mod crd_safety;
mod declared;
mod dependents;
mod dry_run;
pub mod least;
mod operator;
mod requirements;
mod rights;
pub mod rules;
mod schema;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

pub use changes::Diff;
pub use dependents::against_deletion;
pub use rights::for_uninstall;

use crate::api::{Changes, Hold, HoldReason, Spec};
use crate::cluster::{ApiError, Topic};
use crate::converge::{Migration, Plan, Session};
use crate::fleet::Release;
use crate::render::Requirement;
use crate::revision::{LastApplied, Revision, RolledBack};
use crate::text;

const LINES_IN_A_HOLD: usize = 10;
const HOLD_BYTES: usize = 6000;
const MOST_UNCHECKED: usize = 20;

/// A candidate, and everything that it is judged against.
pub struct Input {
    /// Watches the kinds of the candidate too.
    pub session: Arc<Session>,
    pub spec: Arc<Spec>,
    pub revision: Arc<Revision>,
    pub release: Arc<Release>,
    pub version: String,
    pub installed_version: Option<String>,
    /// What runs now.
    pub plan: Arc<Plan>,
    pub last_applied: LastApplied,
    pub rolled_back: Option<RolledBack>,
    pub require_service_account: bool,
}

#[derive(Default)]
pub struct PreflightResult {
    pub holds: Vec<Hold>,
    pub unchecked: Vec<String>,
    pub changes: Changes,
    pub warnings: Vec<String>,
    /// To be run before the revision starts, once nothing holds it.
    pub migrations: Vec<Migration>,
    /// The declared requirements that are not met.
    pub missing: Vec<Requirement>,
    /// Changes to these may lift a hold.
    pub topics: BTreeSet<Topic>,
    /// Whether nothing but a person's act will lift the holds.
    pub needs_person: bool,
    /// Some workload that it writes exists already.
    pub finds_a_workload: bool,
}

/// What the checks have found so far.
#[derive(Default)]
pub struct Findings {
    lines: BTreeMap<HoldReason, Vec<String>>,
    unchecked: BTreeSet<String>,
    warnings: BTreeSet<String>,
    migrations: Vec<Migration>,
    missing: Vec<Requirement>,
    topics: BTreeSet<Topic>,
    /// Namespaces in which nothing can be asked.
    absent: BTreeSet<String>,
    /// A requirement that can never be met.
    hopeless: bool,
}

impl Findings {
    fn hold(&mut self, reason: HoldReason, line: String) {
        let lines = self.lines.entry(reason).or_default();
        if !lines.iter().take(LINES_IN_A_HOLD).any(|known| *known == line) {
            lines.push(line);
        }
    }

    fn has(&self, reason: HoldReason) -> bool {
        self.lines.contains_key(&reason)
    }

    fn waive(&mut self, spec: &Spec, id: &str) {
        self.lines.retain(|reason, _| !spec.upgrade.waives(*reason, id));
    }

    fn into_result(self, changes: Changes) -> PreflightResult {
        let passes_by_itself = |reason: &HoldReason| *reason == HoldReason::RequirementsNotMet && !self.hopeless;
        let hold = |(reason, lines): (&HoldReason, &Vec<String>)| {
            // A list of rights is of use only if it is whole.
            let (most, bytes) = if *reason == HoldReason::Forbidden {
                (usize::MAX, 4 * HOLD_BYTES)
            } else {
                (LINES_IN_A_HOLD, HOLD_BYTES)
            };
            Hold { reason: *reason, message: text::bounded(&text::some_of(lines, most, "; "), bytes) }
        };
        PreflightResult {
            needs_person: !self.lines.keys().all(passes_by_itself),
            holds: self.lines.iter().map(hold).collect(),
            unchecked: text::listed(&self.unchecked, MOST_UNCHECKED),
            changes,
            warnings: self.warnings.into_iter().collect(),
            migrations: self.migrations,
            missing: self.missing,
            topics: self.topics,
            finds_a_workload: false,
        }
    }
}

/// The revision with its objects in the scope that the cluster gives their kinds. A kind that cannot be looked up
/// holds the revision anyway.
pub async fn in_cluster_scope(session: &Session, revision: &Arc<Revision>) -> Result<Arc<Revision>, String> {
    let assumed = revision.entries.iter().filter(|entry| !entry.key.namespace.is_empty()).map(|entry| entry.api());
    let mut kinds = BTreeSet::new();
    for api in assumed.collect::<BTreeSet<_>>() {
        let defined_here = revision.facts.crds.iter().any(|(kind, _)| *kind == api.kind);
        if !defined_here && session.resource(&api).await.is_ok_and(|resource| !resource.namespaced) {
            kinds.insert(api.kind);
        }
    }
    if kinds.is_empty() { Ok(revision.clone()) } else { revision.rescoped(&kinds).map(Arc::new) }
}

/// An error means that there is no verdict yet.
pub async fn check(input: &Input) -> Result<PreflightResult, ApiError> {
    let mut found = Findings::default();
    let mut diff = Diff::new(input);
    approval::check(input, &mut found);
    dependents::check(input, &mut found);
    requirements::check(input, &diff, &mut found).await?;
    declared::check(input, &mut found).await?;
    let may_read = rights::check(input, &diff, &mut found).await?;
    let mut explained = BTreeSet::new();
    if may_read {
        explained = crd_safety::check(input, &diff, &mut found).await?;
        operator::check(input, &diff, &mut found).await?;
    }
    // A waiver does not make the API server accept what it refuses.
    found.waive(&input.spec, &input.revision.id);
    if may_read {
        dry_run::check(input, &mut diff, &explained, &mut found).await?;
    }
    found.waive(&input.spec, &input.revision.id);
    Ok(PreflightResult { finds_a_workload: diff.finds_a_workload(), ..found.into_result(diff.summary()) })
}
