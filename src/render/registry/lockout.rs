//! Limits an operator's webhooks, so that a broken one cannot block davit from uninstalling it.

use serde_json::{Map, Value, json};

use super::output::{Output, edit_list, maps_in};
use crate::api::kinds::{ADMISSION, API_SERVICE, BUNDLE_DEPLOYMENT, MUTATING_WEBHOOKS, VALIDATING_WEBHOOKS};
use crate::api::{GroupKind, names};
use crate::json::items;
use crate::render::object::Object;
use crate::render::report::Error;

const OWN_GROUP: &str = BUNDLE_DEPLOYMENT.0;

#[derive(Debug, thiserror::Error)]
enum Lockout {
    #[error("it takes over an API of Kubernetes or davit")]
    TakesOverApi,
    #[error("a rule intercepts {0}")]
    Intercepts(&'static str),
}

pub fn prevent(out: &mut Output) -> Result<(), Error> {
    for Object { key, body, origin, .. } in out.edit().0 {
        let refuse = |cause: Lockout| Error::at(origin, format_args!("{key}: {cause}, which could lock davit out"));
        match key.kind.pair() {
            MUTATING_WEBHOOKS | VALIDATING_WEBHOOKS => {
                maps_in(body.get_mut("webhooks")).try_for_each(guard).map_err(refuse)?
            }
            API_SERVICE => {
                let group = body["spec"]["group"].as_str().unwrap_or_default();
                if group == OWN_GROUP || GroupKind::new(group, "").is_built_in() {
                    return Err(refuse(Lockout::TakesOverApi));
                }
            }
            _ => {}
        }
    }
    Ok(())
}

fn guard(webhook: &mut Map<String, Value>) -> Result<(), Lockout> {
    let rules = items(webhook.get("rules").unwrap_or(&Value::Null)).as_slice();
    let fails_closed = webhook.get("failurePolicy").is_none_or(|policy| policy != "Ignore");
    let covers = |group, resources: &[&str]| rules.iter().any(|rule| covers(rule, group, resources));
    let refused = [
        (covers("*", &[]), "every API group"),
        (covers(OWN_GROUP, &[]), OWN_GROUP),
        (
            covers(ADMISSION, &["mutatingwebhookconfiguration", "validatingwebhookconfiguration"]),
            "webhook configurations",
        ),
        (covers("operators.coreos.com", &["operatorcondition"]), "OperatorConditions"),
        (fails_closed && covers("coordination.k8s.io", &["lease"]), "Leases"),
    ];
    if let Some((_, what)) = refused.iter().find(|(found, _)| *found) {
        return Err(Lockout::Intercepts(what));
    }
    // Many operators have good reason to see Secrets, so davit's own are exempted instead.
    if covers("", &["secret"]) {
        let is_store =
            names::STORE_NAME_PREFIXES.map(|prefix| format!("request.name.startsWith('{prefix}')")).join(" || ");
        let expression = format!("!(request.resource.resource == 'secrets' && has(request.name) && ({is_store}))");
        let condition = json!({"name": "davit.dev/not-the-store", "expression": expression});
        edit_list(webhook, "matchConditions", |conditions| conditions.push(condition));
    }
    Ok(())
}

/// Whether the rule names the group and one of these singular resources; or, given none, any resource.
fn covers(rule: &Value, group: &str, resources: &[&str]) -> bool {
    let is_covered = |written: &str| {
        let name = written.split('/').next().unwrap_or(written).to_ascii_lowercase();
        name == "*" || resources.contains(&name.strip_suffix('s').unwrap_or(&name))
    };
    items(&rule["apiGroups"]).any(|found| found == group)
        && (resources.is_empty() || items(&rule["resources"]).filter_map(Value::as_str).any(is_covered))
}
