//! The health rules of every owner, and those that ConfigMaps give the whole cluster.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::health_rule::{Rule, RuleSet, Rules};
use super::wakes::Wakes;
use crate::api::{GroupKind, HealthRule};
use crate::cluster::{ApiError, EventHandler, Name, Signals, Topic, parse};
use crate::json::string;
use crate::task::lock;

/// The label of a ConfigMap in the system namespace that holds rules.
pub const RULES_LABEL: &str = "davit.dev/health-rules";

#[derive(Default)]
pub struct Rulebook(Mutex<Pages>);

#[derive(Default)]
struct Pages {
    /// Only the owners that have rules.
    own: HashMap<String, Arc<[Rule]>>,
    config_maps: BTreeMap<Name, Arc<RuleSet>>,
    /// The values of `config_maps`, to be shared.
    cluster: Arc<[Arc<RuleSet>]>,
    edition: u64,
}

impl Rulebook {
    pub fn set(&self, owner: &str, written: &[HealthRule]) {
        let (rules, mut pages) = (Rules::of_spec(written), lock(&self.0));
        if pages.own.get(owner).map_or(rules.is_empty(), |known| *known == rules) {
            return;
        }
        pages.edition += 1;
        if rules.is_empty() {
            pages.own.remove(owner);
        } else {
            pages.own.insert(owner.into(), rules);
        }
    }

    pub fn of(&self, owner: &str) -> Rules {
        let pages = lock(&self.0);
        Rules { own: pages.own.get(owner).cloned().unwrap_or_default(), cluster: pages.cluster.clone() }
    }

    /// Rises with every change of a rule.
    pub fn edition(&self) -> u64 {
        lock(&self.0).edition
    }

    pub fn may_cover(&self, kind: &GroupKind) -> bool {
        let pages = lock(&self.0);
        let own = pages.own.values().flat_map(|rules| rules.iter());
        own.chain(pages.cluster.iter().flat_map(|set| &set.rules)).any(|rule| rule.may_cover(kind))
    }
}

/// Keeps the rulebook current with the labelled ConfigMaps.
pub struct RuleMaps {
    pub book: Arc<Rulebook>,
    pub wakes: Arc<Wakes>,
    pub signals: Arc<Signals>,
}

impl EventHandler for RuleMaps {
    type Value = RuleSet;

    fn read(&self, json: &[u8]) -> Result<RuleSet, ApiError> {
        let config_map: Value = parse(json)?;
        Ok(RuleSet::read(string(&config_map["metadata"]["name"]), &config_map["data"]))
    }

    fn changed(&self, name: &Name, old: Option<&Arc<RuleSet>>, new: Option<&Arc<RuleSet>>) {
        if old == new {
            return;
        }
        let mut pages = lock(&self.book.0);
        match new {
            Some(set) => pages.config_maps.insert(name.clone(), set.clone()),
            None => pages.config_maps.remove(name),
        };
        pages.cluster = pages.config_maps.values().cloned().collect();
        pages.edition += 1;
        drop(pages);
        self.signals.publish(&Topic::SystemConfigMap(name.parts().1.into()));
        self.wakes.wake_all();
    }

    fn state_changed(&self) {
        self.wakes.wake_all();
    }
}
