//! What the CEL rules of a CRD's schema say of a resource.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex};

use serde_json::Value;

use super::schema::{field, with_their_past};
use crate::cel::{Expression, NoVerdict, Undecided, Variables};
use crate::json::{items, members, string};
use crate::task::lock;
use crate::text;

const MOST_FAULTS: usize = 50;

/// The rules of one version of a CRD, each compiled when a resource first meets it.
pub struct Validations<'a> {
    root: &'a Value,
    compiled: Mutex<HashMap<&'a str, Result<Arc<Expression>, NoVerdict>>>,
}

#[derive(Clone, Copy)]
pub enum Occasion<'a> {
    /// The resource stays as it is, so there is no transition to judge.
    Stored,
    Create,
    /// From this resource. What does not change may stay invalid.
    Update(&'a Value),
}

#[derive(Default)]
pub struct Report<'a> {
    /// They name fields and rules, and never a value.
    pub faults: Vec<String>,
    /// The rules that could not be evaluated, each with the reason.
    pub unchecked: BTreeMap<&'a str, NoVerdict>,
}

#[derive(Clone, Copy)]
struct Node<'a, 'v> {
    schema: &'a Value,
    value: &'v Value,
    /// The value that it replaces, where the API server can tell which that is.
    old: Option<&'v Value>,
    is_unchanged: bool,
    has_transitions: bool,
}

impl<'a, 'v> Node<'a, 'v> {
    fn child(self, schema: &'a Value, value: &'v Value, old: Option<&'v Value>) -> Self {
        let old = old.filter(|old| !old.is_null());
        Self { schema, value, old, is_unchanged: self.is_unchanged || old == Some(value), ..self }
    }
}

fn rules(schema: &Value) -> impl Iterator<Item = &Value> {
    items(&schema["x-kubernetes-validations"])
}

/// Whether a rule that passes `test` stands anywhere in the schema.
fn has_rule(schema: &Value, test: &impl Fn(&str) -> bool) -> bool {
    let lists_and_maps = ["items", "additionalProperties"].into_iter().filter_map(|name| schema.get(name));
    let mut inner = members(&schema["properties"]).map(|(_, inner)| inner).chain(lists_and_maps);
    rules(schema).any(|rule| test(string(&rule["rule"]))) || inner.any(|inner| has_rule(inner, test))
}

impl<'a> Validations<'a> {
    pub fn new(root: &'a Value) -> Self {
        Self { root, compiled: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        !has_rule(self.root, &|_| true)
    }

    pub fn contains(&self, rule: &str) -> bool {
        has_rule(self.root, &|known| known == rule)
    }

    /// The resources must have been pruned and defaulted.
    pub fn check(&self, object: &Value, occasion: Occasion) -> Report<'a> {
        let (object, mut report) = (as_seen(object), Report::default());
        let old = if let Occasion::Update(old) = occasion { Some(as_seen(old)) } else { None };
        let has_transitions = !matches!(occasion, Occasion::Stored);
        let root = Node { schema: self.root, value: &object, old: old.as_ref(), is_unchanged: false, has_transitions };
        self.walk(root, "", &mut report);
        report
    }

    fn walk(&self, node: Node<'a, '_>, path: &str, report: &mut Report<'a>) {
        let Node { schema, value, old, .. } = node;
        if value.is_null() || report.faults.len() >= MOST_FAULTS {
            return;
        }
        for rule in rules(schema) {
            let source = string(&rule["rule"]);
            match self.holds(rule, node) {
                Ok(true) => {}
                Ok(false) => {
                    let place = if path.is_empty() { "the resource" } else { path };
                    let said = text::bounded(rule["message"].as_str().unwrap_or(source).trim(), 200);
                    report.faults.push(format!("{place} breaks a rule: {said}"));
                }
                Err(why) => _ = report.unchecked.insert(source, why),
            }
        }
        for (name, inner) in members(value) {
            if let Some(schema) = field(schema, name) {
                let child = node.child(schema, inner, old.and_then(|old| old.get(name)));
                self.walk(child, &format!("{path}.{name}"), report);
            }
        }
        for (index, (item, old)) in with_their_past(schema, value, old).enumerate() {
            let child = node.child(&schema["items"], item, old);
            self.walk(child, &format!("{path}[{index}]"), report);
        }
    }

    /// True also for a rule that does not apply.
    fn holds(&self, rule: &'a Value, node: Node) -> Result<bool, NoVerdict> {
        let source = string(&rule["rule"]);
        let known = lock(&self.compiled).get(source).cloned();
        let expression = known.unwrap_or_else(|| {
            let compiled = Expression::compile(source).map(Arc::new).map_err(NoVerdict::from);
            lock(&self.compiled).insert(source, compiled.clone());
            compiled
        });
        let is_transition =
            expression.as_ref().map_or(source.contains("oldSelf"), |it| it.variables().any(|name| name == "oldSelf"));
        let is_optional = rule["optionalOldSelf"] == true;
        let applies = if is_transition {
            node.has_transitions && (is_optional || node.old.is_some())
        } else {
            !node.is_unchanged
        };
        if !applies {
            return Ok(true);
        }
        let (expression, mut variables) = (expression?, Variables::default());
        let values =
            [("self", node.value)].into_iter().chain(node.old.filter(|_| is_transition).map(|it| ("oldSelf", it)));
        for (name, value) in values {
            if !variables.set_typed(name, value, node.schema) {
                return Err(Undecided::NoResult.into());
            }
        }
        if is_optional {
            variables.make_optional("oldSelf");
        }
        match expression.test(&variables) {
            // The API server refuses a resource whose rule reads a field that is not there.
            Err(Undecided::NoField(_)) => Ok(false),
            // It would cost as much again for every other resource.
            Err(why @ Undecided::TooCostly) => {
                lock(&self.compiled).insert(source, Err(why.clone().into()));
                Err(why.into())
            }
            result => Ok(result?),
        }
    }
}

/// Of the metadata, a rule sees only the name.
fn as_seen(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        metadata.retain(|name, _| name == "name" || name == "generateName");
    }
    object
}

/// The line for `status.pending.unchecked`.
pub fn not_evaluated(subject: impl std::fmt::Display, rule: &str, why: &NoVerdict) -> String {
    format!("{subject}: the CEL rule {} is not evaluated, since {why}", text::bounded(rule.trim(), 200))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn faults(spec: Value, value: Value, occasion: Occasion) -> usize {
        let root = json!({"properties": {"spec": spec}});
        let report = Validations::new(&root).check(&json!({"spec": value}), occasion);
        assert!(report.unchecked.is_empty(), "{:?}", report.unchecked);
        report.faults.len()
    }

    fn ruled(rule: &str) -> Value {
        json!({"x-kubernetes-validations": [{"rule": rule}]})
    }

    #[test]
    fn a_transition_rule_needs_an_old_value_unless_that_is_optional() {
        let old = json!({"spec": 2});
        let occasions = [Occasion::Stored, Occasion::Create, Occasion::Update(&old)];
        assert_eq!(occasions.map(|occasion| faults(ruled("self > oldSelf"), json!(2), occasion)), [0, 0, 1]);
        let rule = json!({"rule": "oldSelf.hasValue() || self > 5", "optionalOldSelf": true});
        let optional = json!({"x-kubernetes-validations": [rule]});
        assert_eq!(occasions.map(|occasion| faults(optional.clone(), json!(2), occasion)), [0, 1, 0]);
    }

    #[test]
    fn what_does_not_change_may_stay_invalid() {
        let old = json!({"spec": [{"name": "a", "size": 9}, {"name": "b", "size": 1}]});
        let new = json!([{"name": "b", "size": 8}, {"name": "a", "size": 9}]);
        let mut list = json!({"items": ruled("self.size < 5")});
        assert_eq!(faults(list.clone(), new.clone(), Occasion::Update(&old)), 2);
        assert_eq!(faults(list.clone(), old["spec"].clone(), Occasion::Update(&old)), 0);
        (list["x-kubernetes-list-type"], list["x-kubernetes-list-map-keys"]) = (json!("map"), json!(["name"]));
        assert_eq!(faults(list, new, Occasion::Update(&old)), 1);
    }

    #[test]
    fn a_missing_field_fails_and_a_missing_function_does_not() {
        assert_eq!(faults(ruled("self.min < 5"), json!({}), Occasion::Create), 1);
        let root = ruled("isURL(self.link)");
        let report = Validations::new(&root).check(&json!({"link": "x"}), Occasion::Create);
        assert_eq!((report.faults.len(), report.unchecked.len()), (0, 1));
    }
}
