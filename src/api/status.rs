//! What davit reports.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Source, is_default};
use crate::text;

/// What runs, what waits, and why.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation that this status describes; -1 until davit has looked at the BundleDeployment.
    #[serde(default = "unobserved")]
    pub observed_generation: i64,
    /// Unpacked, Installed, Healthy, Held and Ready; and while they apply Drifted, Stalled and Watching.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    /// The source as last fetched, pinned to a digest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub resolved_source: Option<Source>,
    /// The revision last applied in full.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed: Option<RevisionStatus>,
    /// The revision last started.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub current: Option<RevisionStatus>,
    /// A revision, or a deletion, that is held.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pending: Option<Pending>,
    /// The stored revisions, newest first.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub history: Vec<HistoryEntry>,
    /// What deserves a look but stops nothing, from the bundle and from the API server.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub warnings: Vec<String>,
    /// Optional objects whose kinds the cluster does not serve. They are applied once it does.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub skipped: Vec<String>,
    /// Objects that davit applied for this BundleDeployment but that no stored revision lists. It never deletes them.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub strays: Vec<String>,
}

fn unobserved() -> i64 {
    -1
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Condition {
    /// What the condition is about.
    #[serde(rename = "type")]
    pub kind: String,
    /// True, False or Unknown.
    pub status: String,
    /// The cause, as one word that programs can rely on.
    pub reason: String,
    /// The cause and the remedy, for people.
    pub message: String,
    /// When the status last changed.
    #[schemars(extend("format" = "date-time"))]
    pub last_transition_time: String,
    /// The generation that the condition describes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub observed_generation: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct RevisionStatus {
    /// The revision's id: a hash of the content, the name and the fields that affect rendering.
    #[serde(default, skip_serializing_if = "is_default")]
    pub revision: String,
    /// From 2: which revision of this id it is, where a chart was rendered again from the same inputs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rendering: Option<u32>,
    /// The version that the bundle declares, or else its tag or the start of its digest.
    #[serde(default, skip_serializing_if = "is_default")]
    pub version: String,
    /// Where it came from, pinned.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Source>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HistoryEntry {
    #[serde(flatten)]
    pub revision: RevisionStatus,
    /// When it was last started.
    #[schemars(extend("format" = "date-time"))]
    pub started: String,
    /// How far it got: Started, Applied, Healthy or RolledBack.
    pub outcome: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Pending {
    #[serde(flatten)]
    pub revision: RevisionStatus,
    /// Everything that stands in the way.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub holds: Vec<Hold>,
    /// What cannot be checked before the revision starts, and why.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub unchecked: Vec<String>,
    /// What the revision would do.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub changes: Option<Changes>,
    /// The bundle author's instructions for this upgrade.
    #[serde(default, rename = "manualStepsURL", skip_serializing_if = "Option::is_none")]
    pub manual_steps_url: Option<String>,
}

/// Each list names the first objects, and its last line counts the rest.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Changes {
    /// How many objects would be created, changed and deleted.
    pub summary: String,
    /// Objects that are new.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub create: Vec<String>,
    /// Objects that would be changed, taken over or recreated.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub change: Vec<String>,
    /// Objects that leave the bundle. Data among them is released, not deleted.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub delete: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Hold {
    /// The kind of hold.
    #[schemars(with = "String")]
    pub reason: HoldReason,
    /// The objects, the cause and the remedy.
    pub message: String,
    /// The message as a list, if it joins several findings.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub findings: Vec<String>,
    /// When the hold ends, if time alone ends it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("format" = "date-time"))]
    pub until: Option<String>,
}

impl Hold {
    pub fn new(reason: HoldReason, message: String) -> Self {
        Self { reason, message, findings: Vec::new(), until: None }
    }

    /// In milliseconds since 1970.
    pub fn end(&self) -> Option<i64> {
        Some(self.until.as_ref()?.parse::<jiff::Timestamp>().ok()?.as_millisecond())
    }

    /// Of at most `most` lines that together take about `bytes`, and a last one that counts the rest.
    pub fn of_lines(reason: HoldReason, lines: &[String], most: usize, bytes: usize) -> Self {
        let (mut findings, mut room) = (Vec::new(), bytes);
        for line in lines.iter().take(most) {
            if !findings.is_empty() && line.len() > room {
                break;
            }
            let line = text::bounded(line, room);
            room = room.saturating_sub(line.len() + 2);
            findings.push(line);
        }
        let rest = lines.len() - findings.len();
        findings.extend((rest > 0).then(|| format!("and {rest} more")));
        let message = findings.join("; ");
        Self { findings: if findings.len() > 1 { findings } else { Vec::new() }, ..Self::new(reason, message) }
    }

    pub fn lines(&self) -> &[String] {
        if self.findings.is_empty() { std::slice::from_ref(&self.message) } else { &self.findings }
    }
}

/// In the order of reporting. Approval comes after the faults, so that nobody is asked to approve what cannot start,
/// and what needs no person comes last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum HoldReason {
    RolledBack,
    PackageChanged,
    NotUpgradeable,
    Forbidden,
    OwnershipConflict,
    #[serde(rename = "UnsafeCRDChange")]
    UnsafeCrdChange,
    RequirementsNotMet,
    RequiredByOthers,
    Rejected,
    ApprovalRequired,
    TooRecent,
    OutsideWindow,
    HookFailed,
}

impl RevisionStatus {
    pub fn key(&self) -> String {
        super::rendering_key(&self.revision, self.rendering.unwrap_or(1))
    }
}

impl HoldReason {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::RolledBack => "RolledBack",
            Self::PackageChanged => "PackageChanged",
            Self::NotUpgradeable => "NotUpgradeable",
            Self::Forbidden => "Forbidden",
            Self::OwnershipConflict => "OwnershipConflict",
            Self::UnsafeCrdChange => "UnsafeCRDChange",
            Self::RequirementsNotMet => "RequirementsNotMet",
            Self::RequiredByOthers => "RequiredByOthers",
            Self::Rejected => "Rejected",
            Self::ApprovalRequired => "ApprovalRequired",
            Self::TooRecent => "TooRecent",
            Self::OutsideWindow => "OutsideWindow",
            Self::HookFailed => "HookFailed",
        }
    }

    /// It comes from the spec's own policy, and is no fault of the revision.
    pub fn is_policy(self) -> bool {
        matches!(self, Self::ApprovalRequired | Self::TooRecent | Self::OutsideWindow)
    }

    pub fn can_be_waived(self) -> bool {
        !matches!(self, Self::Forbidden | Self::OwnershipConflict | Self::ApprovalRequired)
    }
}

impl Status {
    /// A condition that is true of this generation of the spec.
    pub fn true_of(&self, generation: i64, kind: &str) -> Option<&Condition> {
        self.condition(kind).filter(|found| found.is_true() && self.observed_generation == generation)
    }

    pub fn condition(&self, kind: &str) -> Option<&Condition> {
        self.conditions.iter().find(|condition| condition.kind == kind)
    }

    /// Takes less memory afterwards: a status names one image up to four times, and lists are read with room to spare.
    pub fn compact(&mut self) {
        self.conditions.shrink_to_fit();
        self.history.shrink_to_fit();
        let Some(resolved) = self.resolved_source.as_ref() else { return };
        let past = self.history.iter_mut().map(|entry| &mut entry.revision);
        let sources =
            past.chain(&mut self.installed).chain(&mut self.current).filter_map(|revision| revision.source.as_mut());
        sources
            .filter(|source| source.image == resolved.image)
            .for_each(|source| source.image.clone_from(&resolved.image));
    }
}

impl Condition {
    pub fn is_true(&self) -> bool {
        self.status == "True"
    }
}

/// A time as status shows it.
pub fn timestamp(unix_ms: i64) -> String {
    jiff::Timestamp::from_second(unix_ms / 1000).unwrap_or_default().to_string()
}

/// How far a revision in the history got.
pub mod outcome {
    pub const STARTED: &str = "Started";
    pub const APPLIED: &str = "Applied";
    pub const HEALTHY: &str = "Healthy";
    pub const ROLLED_BACK: &str = "RolledBack";
}

/// Condition types.
pub mod condition {
    pub const UNPACKED: &str = "Unpacked";
    pub const INSTALLED: &str = "Installed";
    pub const HEALTHY: &str = "Healthy";
    pub const HELD: &str = "Held";
    pub const READY: &str = "Ready";
    pub const DRIFTED: &str = "Drifted";
    pub const STALLED: &str = "Stalled";
    pub const WATCHING: &str = "Watching";
}

/// Condition reasons, besides those of holds.
pub mod reason {
    pub const UNPACK_SUCCESSFUL: &str = "UnpackSuccessful";
    pub const UNPACK_FAILED: &str = "UnpackFailed";
    pub const INSTALLATION_SUCCEEDED: &str = "InstallationSucceeded";
    pub const INSTALL_FAILED: &str = "InstallFailed";
    pub const PROGRESSING: &str = "Progressing";
    pub const HEALTHY: &str = "Healthy";
    pub const UNHEALTHY: &str = "Unhealthy";
    pub const NOT_INSTALLED: &str = "NotInstalled";
    pub const NOT_HELD: &str = "NotHeld";
    pub const PRUNING: &str = "Pruning";
    pub const SUSPENDED: &str = "Suspended";
    pub const TIMED_OUT: &str = "TimedOut";
    pub const UNINSTALLING: &str = "Uninstalling";
    pub const REPORT: &str = "Report";
    pub const FIGHT: &str = "Fight";
    pub const REPAIR_FAILED: &str = "RepairFailed";
    pub const WATCH_FAILED: &str = "WatchFailed";
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use serde_json::json;

    use super::*;

    #[test]
    fn compacting_shares_equal_images_and_changes_no_value() {
        let source = |image| json!({"image": {"ref": image}});
        let json = json!({"resolvedSource": source("a"), "current": {"source": source("a")}, "installed": {"source": source("b")}});
        let read = || serde_json::from_value::<Status>(json.clone()).unwrap();
        let mut status = read();
        status.compact();
        assert_eq!(Arc::strong_count(status.resolved_source.as_ref().unwrap().image.as_ref().unwrap()), 2);
        assert_eq!(status, read());
    }
}
