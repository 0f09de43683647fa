//! Whether RBAC rules cover others, as the API server decides it when a role is granted.

use serde_json::Value;

use crate::json::strings;

/// One verb on one thing. A non-resource URL has no group.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub group: Option<String>,
    pub resource: String,
    pub name: Option<String>,
    pub verb: String,
}

/// A role can multiply to millions of grants; so many are enough to refuse it.
pub const MOST_GRANTS: usize = 20_000;

fn grants(rule: &Value) -> impl Iterator<Item = Grant> {
    let names = strings(&rule["resourceNames"])
        .map(Some)
        .chain(strings(&rule["resourceNames"]).next().is_none().then_some(None));
    let resources = strings(&rule["apiGroups"]).flat_map(move |group| {
        let names = names.clone();
        strings(&rule["resources"])
            .flat_map(move |resource| names.clone().map(move |name| (Some(group), resource, name)))
    });
    let things = resources.chain(strings(&rule["nonResourceURLs"]).map(|url| (None, url, None)));
    things.flat_map(|(group, resource, name)| {
        strings(&rule["verbs"]).map(move |verb| Grant {
            group: group.map(String::from),
            resource: resource.into(),
            name: name.map(String::from),
            verb: verb.into(),
        })
    })
}

fn covers(rule: &Value, grant: &Grant) -> bool {
    let has = |field: &str, wanted: &str| strings(&rule[field]).any(|held| held == "*" || held == wanted);
    let thing = match &grant.group {
        None => strings(&rule["nonResourceURLs"]).any(|held| {
            held == grant.resource || held.strip_suffix('*').is_some_and(|prefix| grant.resource.starts_with(prefix))
        }),
        Some(group) => {
            let any_parent = grant
                .resource
                .split_once('/')
                .is_some_and(|(_, subresource)| has("resources", &format!("*/{subresource}")));
            let mut names = strings(&rule["resourceNames"]).peekable();
            has("apiGroups", group)
                && (has("resources", &grant.resource) || any_parent)
                && (names.peek().is_none() || names.any(|name| grant.name.as_deref() == Some(name)))
        }
    };
    thing && has("verbs", &grant.verb)
}

/// What `wanted` grants beyond `held`.
pub fn uncovered<'a>(held: &[Value], wanted: impl Iterator<Item = &'a Value>) -> Vec<Grant> {
    wanted.flat_map(grants).take(MOST_GRANTS).filter(|grant| !held.iter().any(|rule| covers(rule, grant))).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_wildcard_is_covered_only_by_a_wildcard() {
        let held = [
            json!({"apiGroups": [""], "resources": ["pods", "*/status"], "verbs": ["get", "list"]}),
            json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["s"], "verbs": ["*"]}),
            json!({"nonResourceURLs": ["/api/*"], "verbs": ["get"]}),
        ];
        let lacking = |rule: Value| uncovered(&held, [&rule].into_iter()).len();
        assert_eq!(lacking(json!({"apiGroups": [""], "resources": ["pods", "nodes/status"], "verbs": ["get"]})), 0);
        assert_eq!(lacking(json!({"apiGroups": [""], "resources": ["pods"], "verbs": ["*", "get", "watch"]})), 2);
        assert_eq!(
            lacking(
                json!({"apiGroups": [""], "resources": ["secrets"], "resourceNames": ["s", "t"], "verbs": ["get"]})
            ),
            1
        );
        assert_eq!(lacking(json!({"apiGroups": [""], "resources": ["secrets"], "verbs": ["get"]})), 1);
        assert_eq!(lacking(json!({"nonResourceURLs": ["/api/v1", "/metrics"], "verbs": ["get"]})), 1);
    }
}
