//! What a preflight check is given.

use std::sync::Arc;

use super::timing::Arrival;
use crate::api::Spec;
use crate::converge::{Past, Plan, Session};
use crate::fleet::{Fleet, Release};
use crate::revision::{Item, LastApplied, Origin, Revision, RolledBack};

/// A candidate, and everything that it is judged against.
pub struct Input {
    /// Watches the kinds of the candidate too.
    pub session: Arc<Session>,
    pub fleet: Arc<Fleet>,
    pub spec: Arc<Spec>,
    pub revision: Arc<Revision>,
    pub release: Arc<Release>,
    pub origin: Origin,
    pub arrival: Arrival,
    pub installed_version: Option<String>,
    /// What runs now.
    pub plan: Arc<Plan>,
    pub last_applied: LastApplied,
    pub rolled_back: Option<RolledBack>,
}

impl Input {
    /// What must not be shown, of the candidate and of what runs.
    pub fn secrets(&self) -> Vec<String> {
        self.plan.revisions.iter().chain([&self.revision]).flat_map(|it| it.facts.secrets.clone()).collect()
    }

    pub fn past_of(&self, item: &Item) -> Past {
        Past::of(item, &self.plan, &self.last_applied)
    }
}
