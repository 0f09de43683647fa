//! What changes about a BundleDeployment's revisions: their order, and how far each got.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::entry::Leftover;
use super::hook_run::HookRuns;
use super::occasion::Occasion;
use super::{LastApplied, Sightings};
use crate::api::{GroupKind, RevisionStatus, Source, id_of, is_default, rendering_of};
use crate::render::{HookEvent, Release};

const HISTORY: usize = 5;
const MOST_WARNINGS: usize = 10;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct State {
    /// In the order in which they were last started.
    pub records: Vec<Record>,
    /// The revision last applied in full.
    pub installed: Option<String>,
    pub rolled_back: Option<RolledBack>,
    /// Kinds that may have objects which only a lost revision listed.
    pub stray_kinds: BTreeSet<GroupKind>,
    #[serde(skip_serializing_if = "is_default")]
    pub sightings: Option<Box<Sightings>>,
    /// The releases whose objects are being taken over, and whose records are yet to be retired.
    #[serde(skip_serializing_if = "is_default")]
    pub helm_releases: BTreeSet<HelmRelease>,
    #[serde(skip_serializing_if = "is_default")]
    pub leftovers: Vec<Leftover>,
    #[serde(skip)]
    pub last_applied: LastApplied,
}

/// A release of Helm's, by the namespace in which its records are stored.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct HelmRelease {
    pub namespace: String,
    pub name: String,
}

/// A bundle as its catalog describes it. It is kept, since the bundle may leave the catalog.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Listing {
    pub package: String,
    pub name: String,
    pub version: String,
    pub image: String,
    pub requirements: Vec<crate::render::Requirement>,
}

/// How a revision came to be chosen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Origin {
    pub version: String,
    /// Pinned.
    pub source: Source,
    #[serde(skip_serializing_if = "is_default")]
    pub listing: Option<Listing>,
    /// Of the source that the spec named.
    pub source_key: String,
    /// Of the spec's fields that affect rendering.
    pub render_key: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Record {
    pub id: String,
    pub origin: Origin,
    /// Milliseconds since 1970. Zero for a stored revision of which nothing else is known.
    pub started: i64,
    /// When it was started for the first time, if it has been started again since.
    #[serde(skip_serializing_if = "is_default")]
    pub first_started: Option<i64>,
    /// Since it was last started: applied in full, and after that healthy.
    pub applied: bool,
    pub healthy: bool,
    /// It has been healthy at some time, and so can be rolled back to.
    pub proven: bool,
    /// None of its objects awaits pruning.
    pub pruned: bool,
    /// The objects that only older revisions list are being removed, and must not be repaired.
    #[serde(skip_serializing_if = "is_default")]
    pub pruning: bool,
    /// It was started by a rollback.
    pub rollback: bool,
    /// It was started over something that ran already.
    #[serde(skip_serializing_if = "is_default")]
    pub upgrade: bool,
    /// A chart's `.Release.Revision`.
    #[serde(skip_serializing_if = "is_default")]
    pub number: u32,
    /// The value of the refresh annotation for which a chart was last rendered.
    #[serde(skip_serializing_if = "is_default")]
    pub rendered_for: Option<Box<str>>,
    #[serde(skip_serializing_if = "is_default")]
    pub hooks: HookRuns,
    /// The CRDs that a rollback left newer: each one's name, and the revision that has it.
    #[serde(skip_serializing_if = "is_default")]
    pub newer_crds: BTreeMap<String, String>,
    /// From the API server.
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
}

impl Origin {
    pub fn status(&self, id: &str) -> RevisionStatus {
        let source = Some(self.source.clone()).filter(|source| *source != Source::default());
        RevisionStatus {
            revision: id_of(id).into(),
            rendering: rendering_of(id),
            version: self.version.clone(),
            source,
        }
    }
}

impl Record {
    pub fn occasion(&self) -> Occasion {
        match (self.rollback, self.upgrade) {
            (true, _) => Occasion::Rollback,
            (_, true) => Occasion::Upgrade,
            _ => Occasion::Install,
        }
    }

    fn debut(&self) -> i64 {
        self.first_started.unwrap_or(self.started)
    }

    /// Whether starting this revision after the other is a rollback. Trying a newer one again is none.
    pub fn is_way_back_from(&self, other: &Self) -> bool {
        self.proven && self.debut() < other.debut()
    }

    /// What its chart was told.
    pub fn release(&self) -> Release {
        Release { is_upgrade: self.upgrade, number: self.number.max(1) }
    }

    pub fn warn(&mut self, warning: String) {
        let warning = crate::text::bounded(&warning, 600);
        if self.warnings.len() < MOST_WARNINGS && !self.warnings.contains(&warning) {
            self.warnings.push(warning);
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct RolledBack {
    pub id: String,
    /// The refresh annotation at the time. Another value allows another try.
    pub refresh: String,
    pub cause: String,
}

impl State {
    /// Whether what runs is still another installer's, since the takeover has not got past its objects. A chart's
    /// delete hooks would then destroy what that installer keeps.
    pub fn is_taking_over(&self) -> bool {
        let has_applied = |record: &Record| record.hooks.keys().any(|event| *event == HookEvent::PostUpgrade);
        self.installed.is_none() && self.current().is_some_and(|record| record.upgrade && !has_applied(record))
    }

    pub fn current(&self) -> Option<&Record> {
        self.records.last().filter(|record| record.started != 0)
    }

    pub fn current_mut(&mut self) -> Option<&mut Record> {
        self.records.last_mut().filter(|record| record.started != 0)
    }

    /// The revisions alone.
    pub fn history(&self) -> Self {
        Self { records: self.records.clone(), installed: self.installed.clone(), ..Self::default() }
    }

    pub fn record(&self, id: &str) -> Option<&Record> {
        self.records.iter().find(|record| record.id == id)
    }

    pub fn installed(&self) -> Option<&Record> {
        self.record(self.installed.as_ref()?)
    }

    /// The revision that was current before this one.
    pub fn previous(&self) -> Option<&Record> {
        self.records.iter().rev().nth(1).filter(|record| record.started != 0)
    }

    /// When davit first saw this pinned content, as far as it remembers.
    pub fn first_seen(&self, source: &Source) -> Option<i64> {
        let sighted = self.sightings.as_ref().and_then(|all| all.get(source)).map(|sighting| sighting.first_seen);
        let identity = source.identity();
        let ran = self.records.iter().filter(|it| it.started != 0 && it.origin.source.identity() == identity);
        ran.map(Record::debut).chain(sighted).min()
    }

    /// What the next revision's chart is told. `None` for the first, which is an upgrade if it takes something over.
    pub fn next_release(&self) -> Option<Release> {
        if self.installed.is_none() && !self.current()?.upgrade {
            return Some(Release::INSTALL);
        }
        let last = self.records.iter().map(|record| record.number).fold(1, u32::max);
        Some(Release { is_upgrade: true, number: last.saturating_add(1) })
    }

    /// The revisions that have the id of this key. Only a chart has several.
    pub fn renderings(&self, key: &str) -> impl Iterator<Item = &Record> {
        self.records.iter().filter(move |record| id_of(&record.id) == id_of(key))
    }

    /// The first number that no stored revision of this id has.
    pub fn next_rendering(&self, id: &str) -> u32 {
        self.renderings(id).map(|record| rendering_of(&record.id).unwrap_or(1)).max().unwrap_or(0).saturating_add(1)
    }

    /// The revision that a rollback would return to.
    pub fn last_healthy(&self) -> Option<&Record> {
        self.records.iter().rev().skip(1).find(|record| record.proven)
    }

    /// Another value of the refresh annotation allows the revision that was rolled back another try.
    pub fn forget_rollback_unless(&mut self, refresh: &str) {
        self.rolled_back.take_if(|rolled_back| rolled_back.refresh != refresh);
    }

    /// Makes a revision the current one.
    pub fn start(&mut self, record: Record) {
        let proven = self.record(&record.id).is_some_and(|earlier| earlier.started != 0 && earlier.proven);
        let first_started = self.renderings(&record.id).filter(|earlier| earlier.started != 0).map(Record::debut).min();
        self.records.retain(|earlier| earlier.id != record.id);
        self.records.reserve_exact(1);
        self.records.push(Record { proven, first_started, ..record });
    }

    /// Takes in a stored revision that the state does not know. It serves only to prune.
    pub fn inherit(&mut self, id: &str) {
        if self.record(id).is_none() {
            self.records.insert(0, Record { id: id.into(), ..Record::default() });
        }
    }

    /// Whether objects are applied or pruned from this revision.
    pub fn is_live(&self, id: &str) -> bool {
        let lends_crds = |record: &Record| !record.pruned && record.newer_crds.values().any(|lender| lender == id);
        self.record(id).is_some_and(|record| !record.pruned) || self.records.iter().any(lends_crds)
    }

    /// Forgets the revisions that are neither recent nor needed, and returns their ids.
    pub fn trim(&mut self) -> Vec<String> {
        let last_proven = self.records.iter().rfind(|record| record.proven);
        let needed = |record: &Record| {
            self.is_live(&record.id)
                || last_proven.is_some_and(|proven| proven.id == record.id)
                || self.installed.as_ref() == Some(&record.id)
        };
        let surplus =
            self.records.iter().rev().enumerate().filter(|(age, record)| *age >= HISTORY || record.started == 0);
        let dropped: Vec<_> =
            surplus.filter(|(_, record)| !needed(record)).map(|(_, record)| record.id.clone()).collect();
        self.records.retain(|record| !dropped.contains(&record.id));
        dropped
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn history_keeps_five_and_those_that_are_needed() {
        let record =
            |n: i64| Record { id: n.to_string(), started: n, pruned: n != 2, proven: n <= 3, ..Record::default() };
        let mut state = State { records: (1..=9).map(record).collect(), ..State::default() };
        assert_eq!(state.trim(), ["4", "1"]);
        assert_eq!(state.last_healthy().unwrap().id, "3");
    }

    #[test]
    fn an_inherited_revision_is_never_current() {
        let mut state = State::default();
        state.inherit("a");
        assert!(state.current().is_none() && state.is_live("a"));
    }
}
