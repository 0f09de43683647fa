//! A hook as revisions had it before hooks were run: an ordinary object with a turn of its own. No new revision has one.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ConvergedHook {
    pub install: Option<Moment>,
    pub upgrade: Option<Moment>,
    pub rollback: Option<Moment>,
    pub weight: i32,
    /// It is a Job or a Pod: each revision starts it anew, and waits for its end.
    pub runs: bool,
}

impl ConvergedHook {
    pub fn first_moment(&self) -> Option<Moment> {
        self.install.or(self.upgrade).or(self.rollback)
    }
}
