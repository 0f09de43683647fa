//! What a revision's index says about the revision as a whole, and about each object. All of it is stored.

use std::fmt;
use std::sync::LazyLock;

use serde::{Deserialize, Serialize};

use super::converged_hook::ConvergedHook;
use super::occasion::Occasion;
use super::phase;
use super::rendered_from::RenderedFrom;
use crate::api::{GroupKind, ObjectKey, is_default};
use crate::render::{Hook, Lookup, Operator};

/// The block that holds an object, and the object's start and length in it.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Place(pub(super) u32, pub(super) u32, pub(super) u32);

/// What is known about a revision as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub format: String,
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub manual_steps_url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub manual_steps_from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<Box<Operator>>,
    #[serde(skip_serializing_if = "is_default")]
    pub provides: Vec<Api>,
    /// Each kind that it defines, with the name of its CRD.
    #[serde(skip_serializing_if = "is_default")]
    pub crds: Vec<(GroupKind, String)>,
    /// The texts in its objects that depend on values from Secrets, to be kept out of messages.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub rendered_from: Option<RenderedFrom>,
    /// What a chart's NOTES.txt says, with secrets hidden.
    #[serde(skip_serializing_if = "is_default")]
    pub notes: String,
    /// What a chart that was rendered without a cluster would look up.
    #[serde(skip)]
    pub lookups: Vec<Lookup>,
}

/// An object that a hook of an earlier revision has made, and that the current one does not list.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Leftover {
    pub key: ObjectKey,
    pub version: String,
}

/// One version of a kind. An empty kind stands for all that an aggregated API serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Api {
    #[serde(flatten)]
    pub kind: GroupKind,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub key: ObjectKey,
    pub version: String,
    pub phase: i32,
    #[serde(default, skip_serializing_if = "is_default")]
    pub has_own_phase: bool,
    /// Of the object's JSON.
    pub hash: u64,
    /// For a shareable object: a hash of what has to be equal in another's copy. Earlier releases did not store it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub essence: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_health: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_absent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The workloads that answer for this object, and must be healthy before it is applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits: Box<[ObjectKey]>,
    /// The admission webhooks that it registers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub webhooks: Box<[String]>,
    #[serde(default, skip_serializing_if = "is_default", rename = "helmHook")]
    pub hook: Option<Box<Hook>>,
    #[serde(default, skip_serializing_if = "is_default", rename = "hook")]
    pub converged_hook: Option<ConvergedHook>,
    /// A converged hook's turn among those of its phase, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: u32,
    /// JSON pointers to values that were made up in rendering. The live object's own are kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generated: Box<[String]>,
    /// It is a Secret with such a value in some key that is applied as it stands.
    #[serde(default, skip_serializing_if = "is_default")]
    pub holds_generated: bool,
    pub(super) place: Place,
}

impl Entry {
    /// Whether it is a hook's Job or Pod.
    pub fn runs(&self) -> bool {
        self.converged_hook.is_some_and(|hook| hook.runs) || (self.hook.is_some() && Hook::runs(&self.key))
    }

    /// Its events and delete policies, of which an ordinary object has none.
    pub fn policy(&self) -> &Hook {
        static NONE: LazyLock<Hook> = LazyLock::new(Hook::default);
        self.hook.as_deref().unwrap_or(&NONE)
    }

    /// Whether its author has set its place in the order, so that it waits for all before it, and all after it wait for it.
    pub fn is_ordered(&self) -> bool {
        self.has_own_phase || self.step != 0 || self.runs()
    }

    /// Its phase and its step in that. `None` for a hook that does not run on this occasion.
    pub fn turn(&self, occasion: Occasion) -> Option<(i32, u32)> {
        let Some(hook) = self.converged_hook else { return Some((self.phase, 0)) };
        let moment = match occasion {
            Occasion::Install => hook.install,
            Occasion::Upgrade => hook.upgrade,
            Occasion::Rollback => hook.rollback,
        };
        // Helm leaves other hooks in place, and workloads may rely on them.
        let moment = moment.or(hook.first_moment().filter(|_| !hook.runs))?;
        Some(if self.step == 0 { (self.phase, 0) } else { (phase::of_hook(moment), self.step) })
    }

    /// Two copies with the same one are equal. Others may be too.
    pub fn content_hash(&self) -> u64 {
        if self.essence == 0 { self.hash } else { self.essence }
    }

    pub fn api(&self) -> Api {
        Api { kind: self.key.kind.clone(), version: self.version.clone() }
    }
}

impl Api {
    pub fn covers(&self, other: &Self) -> bool {
        self.version == other.version
            && self.kind.group == other.kind.group
            && (self.kind.kind.is_empty() || self.kind.kind == other.kind.kind)
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.kind.kind, self.kind.api_version(&self.version))
    }
}
