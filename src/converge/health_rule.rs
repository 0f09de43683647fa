//! Users' own tests of health, and which of them covers an object.

use std::sync::{Arc, OnceLock};

use serde_json::{Value, json};

use super::health::{self, Health};
use crate::api::{GroupKind, HealthRule, ObjectKey};
use crate::cel::{Expression, NoVerdict, Undecided, Variables};
use crate::json::{items, members};
use crate::limits::Limits;
use crate::{hash, render, text};

const MOST_IN_A_CONFIG_MAP: usize = 500;

#[derive(Debug)]
pub struct Rule {
    /// Tells its verdicts from those of any other rule.
    pub id: u64,
    /// Where it is written, for messages.
    place: String,
    config_map: Option<String>,
    written: HealthRule,
    /// Compiled on first use, so that a rule for a kind that nobody ships costs nothing.
    tests: OnceLock<Result<Tests, Unusable>>,
}

#[derive(Debug)]
struct Tests {
    healthy: Option<Expression>,
    failed: Option<Expression>,
}

#[derive(Debug, thiserror::Error)]
#[error("{field} is not a usable rule: {cause}")]
pub struct Unusable {
    field: String,
    cause: NoVerdict,
}

#[derive(Debug, thiserror::Error)]
enum Unreadable {
    #[error("{}", text::bounded(&.0.to_string(), 200))]
    Shape(#[from] serde_json::Error),
    #[error("the field {} is unknown", text::bounded(.0, 60))]
    UnknownField(String),
    #[error("set healthy or failed")]
    NoTest,
}

impl PartialEq for Rule {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Rule {
    fn new(place: String, config_map: Option<&str>, written: HealthRule) -> Self {
        let id = hash::short([&place, &json!(written).to_string()]);
        Self { id, place, config_map: config_map.map(String::from), written, tests: OnceLock::new() }
    }

    pub fn config_map(&self) -> Option<&str> {
        self.config_map.as_deref()
    }

    pub fn may_cover(&self, kind: &GroupKind) -> bool {
        let target = &self.written.target;
        target.group.as_ref().is_none_or(|it| *it == kind.group)
            && target.kind.as_ref().is_none_or(|it| *it == kind.kind)
    }

    /// Why it can judge no object at all.
    pub fn flaw(&self) -> Option<&Unusable> {
        self.tests().as_ref().err()
    }

    fn tests(&self) -> &Result<Tests, Unusable> {
        let compile = |field: &str, source: &Option<String>| {
            let bad = |cause: NoVerdict| Unusable { field: format!("{}.{field}", self.place), cause };
            let Some(source) = source else { return Ok(None) };
            let expression = Expression::compile(source).map_err(|flaw| bad(flaw.into()))?;
            match test(&expression, &Value::Null) {
                Err(why @ (Undecided::TooCostly | Undecided::NotBoolean)) => Err(bad(why.into())),
                _ => Ok(Some(expression)),
            }
        };
        let HealthRule { healthy, failed, .. } = &self.written;
        self.tests
            .get_or_init(|| Ok(Tests { healthy: compile("healthy", healthy)?, failed: compile("failed", failed)? }))
    }

    /// `None` leaves it to davit's own test.
    pub fn judge(&self, object: &Value) -> Option<Health> {
        let Tests { healthy, failed } = match self.tests() {
            Ok(tests) => tests,
            Err(flaw) => return Some(Health::InProgress(flaw.to_string().into())),
        };
        let HealthRule { healthy: healthy_source, failed: failed_source, .. } = &self.written;
        let say = |field: &str, source: &Option<String>, outcome: &str| -> Box<str> {
            let source = text::bounded(source.as_deref().unwrap_or_default().trim(), 160);
            format!("{}.{field} ({source}) {outcome}", self.place).into()
        };
        // A status that describes an earlier spec proves nothing.
        let minds_it_itself = healthy_source.as_ref().is_some_and(|source| source.contains("observedGeneration"));
        if let Some(stale) = health::is_observed(object).err().filter(|_| !minds_it_itself) {
            return Some(stale);
        }
        match failed.as_ref().map(|failed| test(failed, object)) {
            Some(Ok(true)) => return Some(Health::Failed(say("failed", failed_source, "is true"))),
            None | Some(Ok(false) | Err(Undecided::NoField(_) | Undecided::NoVariable(_))) => {}
            Some(Err(why)) => {
                return Some(Health::InProgress(say("failed", failed_source, &format!("is undecided, since {why}"))));
            }
        }
        Some(match test(healthy.as_ref()?, object) {
            Ok(true) => Health::Current,
            Ok(false) => Health::InProgress(say("healthy", healthy_source, "is false")),
            Err(why) => Health::InProgress(say("healthy", healthy_source, &format!("is undecided, since {why}"))),
        })
    }
}

fn test(expression: &Expression, object: &Value) -> Result<bool, Undecided> {
    let mut variables = Variables::default();
    for name in expression.variables() {
        match object.get(name) {
            Some(value) => variables.set(name, value),
            // So that `has(status.x)` can be asked of an object that has no status yet.
            None if ["status", "spec", "data"].contains(&name) => variables.set(name, &json!({})),
            None => {}
        }
    }
    expression.test(&variables)
}

/// The rules of one ConfigMap.
#[derive(Debug, Default, PartialEq)]
pub struct RuleSet {
    pub rules: Vec<Rule>,
    /// What could not be read as rules.
    pub errors: Vec<String>,
}

impl RuleSet {
    /// Each key holds a list in the form of `spec.health`.
    pub fn read(name: &str, data: &Value) -> Self {
        let mut set = Self::default();
        for (key, text) in members(data) {
            let place = format!("ConfigMap {name}: {key}");
            let list = match render::read_value(key, crate::json::string(text).as_bytes(), &Limits::default()) {
                Ok(list) if list.is_array() || list.is_null() => Ok(list),
                Ok(_) => Err(format!("{key} must be a list")),
                Err(error) => Err(error.to_string()),
            };
            let list = list.unwrap_or_else(|cause| {
                set.errors.push(format!("health rules in ConfigMap {name} are left out: {cause}"));
                Value::Null
            });
            for (index, rule) in items(&list).enumerate() {
                let place = format!("{place}[{index}]");
                if set.rules.len() + set.errors.len() >= MOST_IN_A_CONFIG_MAP {
                    set.errors.push(format!("ConfigMap {name} has over {MOST_IN_A_CONFIG_MAP} health rules; split it"));
                    return set;
                }
                match read_rule(rule) {
                    Ok(rule) => set.rules.push(Rule::new(place, Some(name), rule)),
                    Err(cause) => set.errors.push(format!("{place} is left out of the health rules: {cause}")),
                }
            }
        }
        set
    }
}

/// No schema guards a ConfigMap, and a misspelt target would cover every object.
fn read_rule(written: &Value) -> Result<HealthRule, Unreadable> {
    let rule: HealthRule = serde_json::from_value(written.clone())?;
    let known: [(&Value, &[&str]); 2] =
        [(written, &["target", "healthy", "failed"]), (&written["target"], &["group", "kind", "name", "namespace"])];
    for (fields, known) in known {
        if let Some((name, _)) = members(fields).find(|(name, _)| !known.contains(&name.as_str())) {
            return Err(Unreadable::UnknownField(name.clone()));
        }
    }
    if rule.healthy.is_none() && rule.failed.is_none() { Err(Unreadable::NoTest) } else { Ok(rule) }
}

/// The rules for one owner's objects: its own, then the cluster's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Rules {
    pub(super) own: Arc<[Rule]>,
    pub(super) cluster: Arc<[Arc<RuleSet>]>,
}

impl Rules {
    pub(super) fn of_spec(written: &[HealthRule]) -> Arc<[Rule]> {
        written
            .iter()
            .enumerate()
            .map(|(at, rule)| Rule::new(format!("spec.health[{at}]"), None, rule.clone()))
            .collect()
    }

    pub fn is_empty(&self) -> bool {
        self.own.is_empty() && self.cluster.is_empty()
    }

    pub fn own(&self) -> impl Iterator<Item = &Rule> {
        self.own.iter()
    }

    pub fn rule_for(&self, key: &ObjectKey) -> Option<&Rule> {
        self.own().chain(self.cluster.iter().flat_map(|set| &set.rules)).find(|rule| rule.written.target.matches(key))
    }

    /// What is wrong with the rules of an owner that has these objects.
    pub fn warnings<'a>(&self, keys: impl Iterator<Item = &'a ObjectKey> + Clone) -> Vec<String> {
        let of_own = self.own().filter_map(|rule| match rule.flaw() {
            Some(flaw) => Some(flaw.to_string()),
            None if keys.clone().any(|key| rule.written.target.matches(key)) => None,
            None => Some(format!("{} matches no object of the bundle", rule.place)),
        });
        of_own.chain(self.cluster.iter().flat_map(|set| set.errors.iter().take(3).cloned())).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn rule(written: Value) -> Rule {
        Rule::new("rule".into(), None, serde_json::from_value(written).unwrap())
    }

    #[test]
    fn failed_wins_and_a_missing_field_means_not_yet() {
        let staged = rule(json!({"healthy": "status.stage != 'Starting'", "failed": "status.stage == 'Broken'"}));
        let with = |status: Value| staged.judge(&json!({"metadata": {"generation": 2}, "status": status})).unwrap();
        assert_eq!(with(json!({"stage": "Serving"})), Health::Current);
        assert!(matches!(with(json!({"stage": "Broken"})), Health::Failed(_)));
        assert!(matches!(with(json!({"stage": "Broken", "observedGeneration": 1})), Health::InProgress(_)));
        assert!(
            matches!(staged.judge(&json!({})), Some(Health::InProgress(cause)) if cause.contains("stage is not set"))
        );
        assert_eq!(rule(json!({"healthy": "!has(status.error)"})).judge(&json!({})), Some(Health::Current));
        assert_eq!(rule(json!({"failed": "has(status.error)"})).judge(&json!({})), None);
    }

    #[test]
    fn a_rule_that_can_never_be_true_is_flawed() {
        for source in ["status.stage = 'Serving'", "ready(status)", "'Serving'", "status"] {
            assert!(rule(json!({"healthy": source})).flaw().is_some_and(|it| it.field == "rule.healthy"), "{source}");
        }
    }

    #[test]
    fn a_config_map_keeps_its_good_rules_and_names_the_others() {
        let rules = "- {target: {kinds: A}, healthy: 'true'}\r\n- {target: {kind: B}, healthy: 'true'}\r\n- {}\r\n";
        let set = RuleSet::read("ours", &json!({"a": format!("\u{feff}{rules}"), "b": "[", "c": "x: 1", "d": ""}));
        assert_eq!((set.rules.len(), set.errors.len()), (1, 4), "{set:?}");
        assert!(set.errors[0].contains("a[0]") && set.errors[0].contains("kinds"), "{set:?}");
    }
}
