//! What the checks find, and the result that is made of it.

use std::collections::{BTreeMap, BTreeSet};

use crate::api::{Changes, Hold, HoldReason, ObjectKey, Pending, Spec};
use crate::cluster::Topic;
use crate::converge::Migration;
use crate::fleet::Copies;
use crate::render::Requirement;
use crate::revision::{HelmRelease, Origin};
use crate::text;

const LINES_IN_A_HOLD: usize = 10;
const HOLD_BYTES: usize = 6000;
const MOST_UNCHECKED: usize = 20;

#[derive(Clone, Debug, Default)]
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
    /// Some object that davit applied for this BundleDeployment exists already.
    pub finds_own_objects: bool,
    /// The declared requirements that other BundleDeployments met when the check began.
    pub relies_on: Vec<Requirement>,
    /// The running objects whose deletion would lift a hold.
    pub in_the_way: Vec<ObjectKey>,
    /// It takes objects that another BundleDeployment drops only once this one has started.
    pub swaps: bool,
    pub effects: super::risk::Effects,
    /// The releases whose objects it takes over.
    pub helm_releases: Vec<HelmRelease>,
    /// What others shipped of its objects when the check began.
    pub copies: Copies,
    /// Every hold ends with the upgrade of a sharer, so they can move together.
    pub awaits_sharers: bool,
}

impl PreflightResult {
    pub fn pending(&self, id: &str, origin: &Origin) -> Pending {
        let (holds, unchecked, changes) = (self.holds.clone(), self.unchecked.clone(), Some(self.changes.clone()));
        Pending { revision: origin.status(id), holds, unchecked, changes, manual_steps_url: None }
    }
}

/// What the checks have found so far.
#[derive(Default)]
pub struct Findings {
    pub lines: BTreeMap<HoldReason, Vec<String>>,
    /// The holds that time lifts.
    pub waits: Vec<Hold>,
    pub unchecked: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    pub migrations: Vec<Migration>,
    pub missing: Vec<Requirement>,
    pub topics: BTreeSet<Topic>,
    /// Namespaces in which nothing can be asked.
    pub absent: BTreeSet<String>,
    /// A requirement that can never be met.
    pub hopeless: bool,
    pub in_the_way: Vec<ObjectKey>,
    pub swaps: bool,
    pub helm_releases: Vec<HelmRelease>,
    /// The lines that a sharer's own candidate would end.
    pub mutual: BTreeSet<String>,
    /// The shareable objects that cannot be had yet, and so get no dry run.
    pub contested: BTreeSet<ObjectKey>,
}

impl Findings {
    pub fn hold(&mut self, reason: HoldReason, line: String) {
        let lines = self.lines.entry(reason).or_default();
        if !lines.iter().take(LINES_IN_A_HOLD).any(|known| *known == line) {
            lines.push(line);
        }
    }

    pub fn has(&self, reason: HoldReason) -> bool {
        self.lines.contains_key(&reason)
    }

    pub fn waive(&mut self, spec: &Spec, id: &str) {
        self.lines.retain(|reason, _| !spec.upgrade.waives(*reason, id));
    }

    pub fn into_result(self, changes: Changes) -> PreflightResult {
        let is_only_rejected = self.waits.is_empty() && self.lines.keys().eq([&HoldReason::Rejected]);
        let mut lines = self.lines.values().flatten().peekable();
        let awaits_sharers =
            self.waits.is_empty() && lines.peek().is_some() && lines.all(|line| self.mutual.contains(line));
        let passes_by_itself = |reason: &HoldReason| *reason == HoldReason::RequirementsNotMet && !self.hopeless;
        let hold = |(reason, lines): (&HoldReason, &Vec<String>)| {
            // A list of rights or risks is of use only if it is whole.
            let (most, bytes) = if matches!(reason, HoldReason::Forbidden | HoldReason::ApprovalRequired) {
                (usize::MAX, 4 * HOLD_BYTES)
            } else {
                (LINES_IN_A_HOLD, HOLD_BYTES)
            };
            Hold::of_lines(*reason, lines, most, bytes)
        };
        PreflightResult {
            needs_person: !self.lines.keys().all(passes_by_itself)
                || self.waits.iter().any(|hold| hold.until.is_none()),
            holds: self.lines.iter().map(hold).chain(self.waits).collect(),
            unchecked: text::listed(&self.unchecked, MOST_UNCHECKED),
            changes,
            warnings: self.warnings.into_iter().collect(),
            migrations: self.migrations,
            missing: self.missing,
            topics: self.topics,
            in_the_way: if is_only_rejected { self.in_the_way } else { Vec::new() },
            swaps: self.swaps,
            helm_releases: self.helm_releases,
            awaits_sharers,
            ..PreflightResult::default()
        }
    }
}
