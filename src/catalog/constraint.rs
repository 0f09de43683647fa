//! `olm.constraint`: a statement about the operators that are installed, each of them known by its properties.

use serde_json::Value;

use super::range::{InvalidRange, Range};
use super::requirement::Requirement;
use super::version::Version;
use crate::cel::{Expression, Flaw, Variables};
use crate::json::{items, string};

pub enum Constraint {
    /// An API or a package.
    Has(Requirement),
    All(Vec<Self>),
    Any(Vec<Self>),
    /// None of them may hold.
    Not(Vec<Self>),
    /// It has to be true of one operator's properties.
    Cel(Expression),
}

#[derive(Debug, thiserror::Error)]
pub enum InvalidConstraint {
    #[error(transparent)]
    Json(#[from] serde_json::Error),
    #[error(transparent)]
    Range(#[from] InvalidRange),
    #[error("its rule is refused: {0}")]
    Rule(Flaw),
    #[error("it has no complete gvk, package, all, any, not or cel")]
    Empty,
}

impl Constraint {
    pub fn parse(json: &str) -> Result<Self, InvalidConstraint> {
        Self::read(&serde_json::from_str(json)?)
    }

    fn read(value: &Value) -> Result<Self, InvalidConstraint> {
        let parts = |name: &str| items(&value[name]["constraints"]).map(Self::read).collect::<Result<Vec<_>, _>>();
        if let Some(api) = Requirement::api(&value["gvk"]) {
            Ok(Self::Has(api))
        } else if let Some(Requirement::Package { name, range }) = Requirement::package(&value["package"]) {
            Range::declared(&range)?;
            Ok(Self::Has(Requirement::Package { name, range }))
        } else if value["all"].is_object() {
            parts("all").map(Self::All)
        } else if value["any"].is_object() {
            parts("any").map(Self::Any)
        } else if value["not"].is_object() {
            parts("not").map(Self::Not)
        } else if let Some(rule) = value["cel"]["rule"].as_str() {
            Expression::compile(rule).map(Self::Cel).map_err(InvalidConstraint::Rule)
        } else {
            Err(InvalidConstraint::Empty)
        }
    }

    /// The APIs and packages that it names.
    pub fn named(&self) -> Vec<&Requirement> {
        match self {
            Self::Has(requirement) => vec![requirement],
            Self::All(parts) | Self::Any(parts) | Self::Not(parts) => parts.iter().flat_map(Self::named).collect(),
            Self::Cel(_) => Vec::new(),
        }
    }

    /// Each of `operators` is a list of properties. `served` are APIs that the cluster has, from whomever.
    pub fn holds(&self, operators: &[Value], served: &[&Requirement]) -> bool {
        let holds = |part: &Self| part.holds(operators, served);
        match self {
            Self::Has(needed) => served.contains(&needed) || operators.iter().any(|it| properties_meet(it, needed)),
            Self::All(parts) => parts.iter().all(holds),
            Self::Any(parts) => parts.iter().any(holds),
            Self::Not(parts) => !parts.iter().any(holds),
            // As under OLM, a rule that fails on an operator is false of it.
            Self::Cel(rule) => operators.iter().any(|properties| {
                let mut variables = Variables::default();
                variables.set("properties", properties);
                rule.test(&variables) == Ok(true)
            }),
        }
    }
}

/// Whether the operator with this list of properties is one that the requirement asks for.
pub fn properties_meet(properties: &Value, requirement: &Requirement) -> bool {
    let mut properties = items(properties).map(|property| (string(&property["type"]), &property["value"]));
    properties.any(|(kind, value)| match (kind, requirement) {
        ("olm.gvk", Requirement::Api { .. }) => Requirement::api(value).as_ref() == Some(requirement),
        ("olm.label", Requirement::Label(label)) => value["label"] == **label,
        ("olm.package", Requirement::Package { name, range }) if value["packageName"] == **name => {
            let version = Version::parse(string(&value["version"]));
            Range::declared(range).ok().zip(version.ok()).is_some_and(|(range, version)| range.contains(&version))
        }
        _ => false,
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn holds(constraint: Value) -> bool {
        let shop = json!([
            {"type": "olm.package", "value": {"packageName": "shop", "version": "1.2.0"}},
            {"type": "olm.gvk", "value": {"group": "g", "version": "v1", "kind": "Cart"}},
        ]);
        let other = json!([{"type": "certified", "value": true}]);
        Constraint::parse(&constraint.to_string()).unwrap().holds(&[other, shop], &[])
    }

    fn shop(range: &str) -> Value {
        json!({"package": {"packageName": "shop", "versionRange": range}})
    }

    #[test]
    fn compounds_are_judged_by_all_that_is_installed() {
        let cart = json!({"gvk": {"group": "g", "version": "v1", "kind": "Cart"}});
        assert!(holds(json!({"any": {"constraints": [shop(">=2.0.0"), cart]}})));
        assert!(!holds(json!({"any": {"constraints": [shop(">=2.0.0")]}})));
        assert!(!holds(json!({"not": {"constraints": [shop(">=2.0.0"), cart]}})));
        assert!(holds(json!({"all": {"constraints": [cart, {"not": {"constraints": [shop("<1.0.0")]}}]}})));
    }

    #[test]
    fn a_rule_has_to_be_true_of_one_operator() {
        let rule = |rule: &str| holds(json!({"cel": {"rule": rule}}));
        let newer = |than| {
            format!("properties.exists(p, p.type == 'olm.package' && semver_compare(p.value.version, '{than}') > 0)")
        };
        assert!(rule(&newer("1.1")) && !rule(&newer("1.2.0")) && !rule(&newer("soon")));
        assert!(rule("properties.exists(p, p.type == 'certified')"));
        assert!(!rule(&format!("properties.exists(p, p.type == 'certified') && {}", newer("1.1"))));
    }

    #[test]
    fn what_is_malformed_is_refused() {
        for constraint in [json!({}), json!({"cel": {"rule": "("}}), json!({"any": {"constraints": [shop("?")]}})] {
            assert!(Constraint::parse(&constraint.to_string()).is_err(), "{constraint}");
        }
    }
}
