//! When a new revision may start, and what it may do.

use std::time::Duration;

use kube::KubeSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::duration::{DURATION, duration};
use super::is_default;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Upgrade {
    /// Automatic, the default, starts any revision. With Manual only approvedRevisions start, the first one too.
    /// With OnRisk a revision needs approval if it gains rights or pod privileges, loses part of a CRD, removes a
    /// workload or data, adds or widens a webhook or APIService, or is a downgrade.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval: Approval,
    /// Ids of revisions that may start, as shown in status.pending.revision. An id is the same on every cluster.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 1000), inner(length(min = 1, max = 128)), extend("x-kubernetes-list-type" = "atomic"))]
    pub approved_revisions: Vec<String>,
    /// How long what a poll finds has to wait, counted from when davit first saw it, such as 72h. An edit of the
    /// source does not wait.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    pub minimum_age: Option<String>,
    /// If any are given, a revision starts only while one of them is open. The first install, a rollback and repairs
    /// never wait.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 20), extend("x-kubernetes-list-type" = "atomic"))]
    pub windows: Vec<Window>,
    /// Holds to overrule, each for one revision.
    #[serde(default, skip_serializing_if = "is_default")]
    #[schemars(length(max = 100), extend("x-kubernetes-list-type" = "atomic"))]
    pub waive: Vec<Waiver>,
    /// What may be deleted and created again when an immutable field changes. Safe, the default: bindings, Jobs,
    /// ConfigMaps, Secrets and classes. Workloads: also workloads, Services, and a dropped object that is in the way of its
    /// successor. Data never is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub recreate: Recreate,
    /// What to do when a new CRD drops a version in which resources are stored. Manual, the default, holds the
    /// revision. Automatic rewrites every resource in a version that stays.
    #[serde(default, skip_serializing_if = "is_default")]
    pub storage_migration: StorageMigration,
    /// What to do when a new revision is not healthy in time. Wait, the default, reports it. Rollback returns to the
    /// last healthy revision. Prune removes the old objects regardless.
    #[serde(default, skip_serializing_if = "is_default")]
    pub on_timeout: OnTimeout,
    /// How long a new revision has to turn healthy, such as 90s. At least 1s; 10m if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s')").message("must be at least 1s"))]
    pub timeout: Option<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Approval {
    #[default]
    Automatic,
    OnRisk,
    Manual,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, KubeSchema)]
#[serde(rename_all = "camelCase")]
pub struct Window {
    /// When it opens, in cron's five fields: "0 2 * * 6" is Saturday at 02:00.
    #[schemars(length(min = 1, max = 256))]
    pub schedule: String,
    /// How long it stays open, such as 4h. At least 1s.
    #[schemars(length(max = 32), regex(pattern = DURATION))]
    #[x_kube(validation = Rule::new("duration(self) >= duration('1s')").message("must be at least 1s"))]
    pub duration: String,
    /// The zone of the schedule, such as Europe/Berlin; UTC if left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 64))]
    pub time_zone: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Waiver {
    /// The hold. Forbidden, OwnershipConflict and ApprovalRequired cannot be waived.
    #[schemars(extend("enum" = ["Rejected", "UnsafeCRDChange", "RequirementsNotMet", "RequiredByOthers", "RolledBack", "NotUpgradeable", "PackageChanged", "TooRecent", "OutsideWindow", "HookFailed"]))]
    pub reason: String,
    /// The id in status.pending.revision. For a held deletion, that of the current revision.
    #[schemars(length(min = 1, max = 128))]
    pub revision: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum Recreate {
    #[default]
    Safe,
    Workloads,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum StorageMigration {
    #[default]
    Manual,
    Automatic,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub enum OnTimeout {
    #[default]
    Wait,
    Rollback,
    Prune,
}

impl Window {
    pub fn duration(&self) -> Duration {
        duration(Some(&self.duration), 1)
    }
}

impl Upgrade {
    pub fn minimum_age(&self) -> Option<Duration> {
        let text = self.minimum_age.as_deref().filter(|text| text.contains(|c| matches!(c, '1'..='9')))?;
        // Only a number that is too large fails to parse.
        Some(duration(Some(text), u64::MAX))
    }

    /// When something that was first seen at this time is old enough. It is a whole second, as status shows it.
    pub fn old_enough_at(&self, unix_ms: i64) -> Option<i64> {
        let moment = unix_ms.saturating_add(self.minimum_age()?.as_millis() as i64 + 999);
        Some(moment - moment % 1000)
    }

    pub fn timeout(&self) -> Duration {
        duration(self.timeout.as_deref(), 600)
    }

    pub fn waives(&self, reason: super::HoldReason, revision: &str) -> bool {
        reason.can_be_waived()
            && self
                .waive
                .iter()
                .any(|waiver| waiver.reason == reason.as_str() && waiver.revision == super::id_of(revision))
    }
}
