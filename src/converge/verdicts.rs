//! Applies health rules to the objects of one kind as they change.
//!
//! This is a second watch of the kind, which runs only while a rule covers one of its objects. It carries whole objects and
//! keeps only the verdicts, so it starts anew when a rule changes. Neither that nor a slow rule delays the repair of drift.

use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::health::{Health, Judged};
use super::health_rule::Rule;
use super::live::Live;
use super::rulebook::Rulebook;
use super::wakes::Wakes;
use crate::api::{GroupKind, names};
use crate::cluster::{ApiError, EventHandler, Name, Query, Reflector, WatchState, Watcher, metadata_of, parse};
use crate::task::lock;

pub struct Verdict {
    owner: Box<str>,
    version: u64,
    /// The id of the rule that covered the object.
    rule: Option<u64>,
    health: Option<Health>,
}

#[derive(Clone)]
pub struct Evaluator {
    pub kind: GroupKind,
    pub book: Arc<Rulebook>,
    pub wakes: Arc<Wakes>,
}

impl EventHandler for Evaluator {
    type Value = Verdict;

    fn read(&self, json: &[u8]) -> Result<Verdict, ApiError> {
        let metadata = metadata_of(json)?;
        let owner = metadata.labels.and_then(|mut labels| labels.remove(names::OWNER_NAME_LABEL)).unwrap_or_default();
        let name = Name::new(&metadata.namespace.unwrap_or_default(), &metadata.name.unwrap_or_default());
        let rules = self.book.of(&owner);
        let rule = rules.rule_for(&name.key(&self.kind));
        Ok(Verdict {
            version: metadata.resource_version.and_then(|version| version.parse().ok()).unwrap_or(0),
            rule: rule.map(|rule| rule.id),
            health: if let Some(rule) = rule { rule.judge(&parse::<Value>(json)?) } else { None },
            owner: owner.into(),
        })
    }

    fn changed(&self, _: &Name, old: Option<&Arc<Verdict>>, new: Option<&Arc<Verdict>>) {
        if let Some(new) = new.filter(|new| new.rule.is_some() || old.is_none_or(|old| old.rule.is_some())) {
            self.wakes.wake(&new.owner);
        }
    }

    fn state_changed(&self) {
        self.wakes.wake_all();
    }
}

type Watch = Arc<Reflector<Evaluator>>;

pub struct Verdicts {
    watcher: Watcher,
    query: Query,
    evaluator: Evaluator,
    running: Mutex<Option<Running>>,
}

struct Running {
    watch: Watch,
    /// That of the rulebook when the watch began.
    edition: u64,
    /// Answers for the rules that did not change, until `watch` has listed.
    previous: Option<Watch>,
}

impl Verdicts {
    pub fn new(watcher: &Watcher, query: Query, evaluator: Evaluator) -> Self {
        Self { watcher: watcher.clone(), query, evaluator, running: Mutex::default() }
    }

    /// `None` if the rule leaves the object to davit's own test.
    pub fn judge(&self, name: &Name, live: &Live, rule: &Rule) -> Option<Judged> {
        let unknown = |cause: &str, is_settling| Some(Judged { health: Health::InProgress(cause.into()), is_settling });
        let verdict = self.find(name, rule);
        // This watch may trail the other, and what it says of an object that davit has just changed proves nothing.
        let is_behind = verdict.as_ref().is_none_or(|it| it.version < live.resource_version.parse().unwrap_or(0));
        match verdict {
            _ if is_behind && self.state().is_some_and(|state| state.error.is_some()) => {
                unknown("its health rule cannot be evaluated, since it cannot be watched", false)
            }
            None => unknown("its health rule has not been evaluated yet", true),
            Some(verdict) if is_behind => {
                Some(Judged { health: verdict.health.as_ref().unwrap_or(&live.health).clone(), is_settling: true })
            }
            Some(verdict) => verdict.health.clone().map(Judged::from),
        }
    }

    /// Starts the watch, or starts it anew, if only that can bring the verdict.
    pub fn find(&self, name: &Name, rule: &Rule) -> Option<Arc<Verdict>> {
        let (mut slot, edition) = (lock(&self.running), self.evaluator.book.edition());
        let is_by_rule = |verdict: &Arc<Verdict>| verdict.rule == Some(rule.id);
        let mut previous = None;
        if let Some(running) = slot.as_mut() {
            running.previous.take_if(|_| running.watch.is_listed());
            match running.watch.get(name) {
                Some(verdict) if is_by_rule(&verdict) => return Some(verdict),
                Some(_) if running.edition != edition => previous = Some(running.watch.clone()),
                _ => return running.previous.as_ref()?.get(name).filter(is_by_rule),
            }
        }
        let watch = Arc::new(Reflector::start(&self.watcher, self.query.clone(), self.evaluator.clone()));
        *slot = Some(Running { watch, edition, previous });
        None
    }

    pub fn is_up_to_date(&self) -> bool {
        lock(&self.running).as_ref().is_some_and(|running| running.edition == self.evaluator.book.edition())
    }

    pub fn stop(&self) {
        *lock(&self.running) = None;
    }

    pub fn state(&self) -> Option<WatchState> {
        lock(&self.running).as_ref().map(|running| running.watch.state())
    }

    pub async fn synced(&self) {
        let watch = lock(&self.running).as_ref().map(|running| running.watch.clone());
        if let Some(watch) = watch {
            watch.synced().await;
        }
    }
}
