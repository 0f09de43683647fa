//! A Helm hook: when it runs, and when it is deleted. Revisions store these.

use serde::{Deserialize, Serialize};

use crate::api::kinds::{JOB, POD, RBAC, SERVICE_ACCOUNT};
use crate::api::{ObjectKey, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    PreInstall,
    PreUpgrade,
    PreRollback,
    PostInstall,
    PostUpgrade,
    PostRollback,
    PreDelete,
    PostDelete,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Hook {
    pub events: Vec<Event>,
    #[serde(skip_serializing_if = "is_default")]
    pub weight: i64,
    /// `before-hook-creation`
    #[serde(skip_serializing_if = "is_default")]
    pub deletes_before: bool,
    /// `hook-succeeded`
    #[serde(skip_serializing_if = "is_default")]
    pub deletes_on_success: bool,
    /// `hook-failed`
    #[serde(skip_serializing_if = "is_default")]
    pub deletes_on_failure: bool,
    /// It is a Job with a `ttlSecondsAfterFinished`.
    #[serde(skip_serializing_if = "is_default")]
    pub expires: bool,
}

impl Event {
    pub const ALL: [Self; 8] = [
        Self::PreInstall,
        Self::PreUpgrade,
        Self::PreRollback,
        Self::PostInstall,
        Self::PostUpgrade,
        Self::PostRollback,
        Self::PreDelete,
        Self::PostDelete,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Self::PreInstall => "pre-install",
            Self::PreUpgrade => "pre-upgrade",
            Self::PreRollback => "pre-rollback",
            Self::PostInstall => "post-install",
            Self::PostUpgrade => "post-upgrade",
            Self::PostRollback => "post-rollback",
            Self::PreDelete => "pre-delete",
            Self::PostDelete => "post-delete",
        }
    }

    pub fn is_before_apply(self) -> bool {
        matches!(self, Self::PreInstall | Self::PreUpgrade | Self::PreRollback)
    }

    pub fn is_of_deletion(self) -> bool {
        matches!(self, Self::PreDelete | Self::PostDelete)
    }
}

impl Hook {
    /// Whether a hook of this kind has to end before the next one starts.
    pub fn runs(key: &ObjectKey) -> bool {
        key.is(JOB) || key.is(POD)
    }

    /// Whether its object outlives the release, as all do under Helm. Jobs and rights do not.
    pub fn stays(&self, key: &ObjectKey) -> bool {
        !(self.deletes_on_success || Self::runs(key) || key.is(SERVICE_ACCOUNT) || key.kind.group == RBAC)
    }
}
