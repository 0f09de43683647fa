//! Lets a person start a held upgrade by deleting the objects that are in its way, which repair would else put back.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::context::ReconcileContext;
use crate::api::ObjectKey;

/// How long an object stays deleted if the upgrade does not start.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Vacancy {
    in_the_way: BTreeSet<ObjectKey>,
    pub vacated: Vec<ObjectKey>,
    since: Option<Instant>,
}

impl Vacancy {
    /// Takes in what a check has found in the way. What is deleted already stays so for now, whatever the check says: a
    /// node port is freed, and a webhook's cache updated, a moment after the deletion.
    pub fn held_by(&mut self, in_the_way: &[ObjectKey]) {
        self.in_the_way = in_the_way.iter().chain(&self.vacated).cloned().collect();
    }

    /// The objects that repair is to leave deleted.
    pub fn paused(&mut self, cx: &mut ReconcileContext<'_>) -> Vec<ObjectKey> {
        let is_over = cx.spec.suspend || self.since.is_some_and(|since| cx.has_reached(since + PATIENCE));
        self.in_the_way.iter().filter(|_| !is_over).cloned().collect()
    }

    /// Returns whether more has been deleted since the last time.
    pub fn observe(&mut self, vacated: &[ObjectKey], cx: &mut ReconcileContext<'_>) -> bool {
        let is_news = vacated.len() > self.vacated.len();
        self.since = (!vacated.is_empty()).then(|| self.since.unwrap_or(cx.now));
        cx.requeue.at(self.since.map(|since| since + PATIENCE).filter(|end| *end > cx.now));
        self.vacated = vacated.into();
        is_news
    }
}
