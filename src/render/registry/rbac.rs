//! ServiceAccounts, the operator's permissions, and the roles for users of its APIs.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use sha2::{Digest, Sha224};

use super::csv::{field, text};
use super::install::Install;
use super::modes::Targets;
use super::output::{Output, edit_list, map_at};
use super::shape;
use crate::api::kinds::{CRD, RBAC};
use crate::json::items;
use crate::render::report::Error;

const API_VERSION: &str = "rbac.authorization.k8s.io/v1";

pub struct Granted {
    /// The accounts that have permissions, or `default` if none has.
    pub accounts: Vec<String>,
    /// The names of the roles, which their bindings have too.
    pub roles: BTreeSet<String>,
    pub rukpak_roles: Vec<String>,
}

pub fn permissions(install: &Install, out: &mut Output) -> Result<Granted, Error> {
    let Install { csv, namespace, targets, .. } = install;
    let (mut accounts, mut roles, mut rukpak_roles) = (BTreeSet::new(), BTreeSet::new(), Vec::new());
    for list in ["permissions", "clusterPermissions"] {
        for entry in csv.strategy(list).iter().filter(|entry| entry.is_object()) {
            let account = text(entry, "serviceAccountName").unwrap_or_else(|| "default".into());
            if accounts.insert(account.clone()) && account != "default" {
                out.supply(
                    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account}}),
                    &csv.origin,
                )?;
            }
            let mut role = json!({"apiVersion": API_VERSION, "kind": "ClusterRole", "rules": field(entry, "rules")});
            shape::conform(map_at(&mut role, &[])).warn(&csv.origin, list, out.warnings);
            if let ("permissions", Targets::All) = (list, targets) {
                // rukpak adds no rule, and so gets another hash.
                rukpak_roles.push(role_name(&csv.name, &account, &role["rules"]));
                let rule = json!({"apiGroups": [""], "resources": ["namespaces"], "verbs": ["get", "list", "watch"]});
                edit_list(map_at(&mut role, &[]), "rules", |rules| rules.push(rule));
            }
            let name = role_name(&csv.name, &account, &role["rules"]);
            roles.insert(name.clone());
            let (mut rules, accounts) = (items(&role["rules"]).as_slice().to_vec(), [account]);
            let ("permissions", Targets::Some(targets)) = (list, targets) else {
                grant(install, None, &name, rules.into(), &accounts, out)?;
                continue;
            };
            if rules.extract_if(.., |rule| !items(&rule["nonResourceURLs"]).as_slice().is_empty()).count() > 0 {
                out.warnings.add(&csv.origin, "permissions: nonResourceURLs is left out, since a Role cannot grant it");
            }
            // Leader election needs these permissions in the install namespace, whatever the operator watches.
            for target in BTreeSet::from_iter(targets.iter().map(String::as_str).chain([*namespace])) {
                grant(install, Some(target), &name, rules.clone().into(), &accounts, out)?;
            }
        }
    }
    let accounts = if accounts.is_empty() { vec!["default".into()] } else { accounts.into_iter().collect() };
    Ok(Granted { accounts, roles, rukpak_roles })
}

/// A role and its binding, both in `namespace` or cluster-wide. A shipped one of the same name is added to.
pub fn grant(
    install: &Install,
    namespace: Option<&str>,
    name: &str,
    rules: Value,
    accounts: &[String],
    out: &mut Output,
) -> Result<(), Error> {
    let kind = if namespace.is_some() { "Role" } else { "ClusterRole" };
    let role = json!({"apiVersion": API_VERSION, "kind": kind, "metadata": {"name": name, "namespace": namespace}, "rules": rules});
    include(&mut out.supply(role, &install.csv.origin)?.body, "rules", &rules);
    bind(install, namespace, name, (kind, name), accounts, out)
}

pub fn bind(
    install: &Install,
    namespace: Option<&str>,
    name: &str,
    (role_kind, role): (&str, &str),
    accounts: &[String],
    out: &mut Output,
) -> Result<(), Error> {
    let subject = |account| json!({"kind": "ServiceAccount", "name": account, "namespace": install.namespace});
    let subjects = Value::from_iter(accounts.iter().map(subject));
    let binding = json!({
        "apiVersion": API_VERSION,
        "kind": if namespace.is_some() { "RoleBinding" } else { "ClusterRoleBinding" },
        "metadata": {"name": name, "namespace": namespace},
        "roleRef": {"apiGroup": RBAC, "kind": role_kind, "name": role},
        "subjects": subjects,
    });
    let bound = out.supply(binding, &install.csv.origin)?;
    if bound.body["roleRef"]["name"] != role || bound.body["roleRef"]["kind"] != role_kind {
        return Err(Error::at(&bound.origin, format_args!("{} has the name of a generated one; rename it", bound.key)));
    }
    include(&mut bound.body, "subjects", &subjects);
    Ok(())
}

fn include(body: &mut Value, list: &str, wanted: &Value) {
    if items(&body[list]).ne(items(wanted)) {
        edit_list(map_at(body, &[]), list, |found| found.extend(items(wanted).cloned()));
    }
}

/// The name that OLM v1 and rukpak give, so that their installs can be adopted.
fn role_name(csv: &str, account: &str, rules: &Value) -> String {
    let rule = |rule: &Value| {
        let lists = ["apiGroups", "resources", "resourceNames", "nonResourceURLs"].into_iter();
        let rest = lists
            .filter(|name| !items(&rule[name]).as_slice().is_empty())
            .map(|name| format!(",\"{name}\":{}", rule[name]));
        format!("{{\"verbs\":{}{}}}", rule["verbs"], String::from_iter(rest))
    };
    let rules = match rules {
        Value::Array(rules) => format!("[{}]", Vec::from_iter(rules.iter().map(rule)).join(",")),
        _ => "null".into(),
    };
    let json = format!("{{\"serviceAccountName\":{},\"rules\":{rules}}}\n", Value::from(account));
    let as_go_writes_it = json.replace('<', "\\u003c").replace('>', "\\u003e").replace('&', "\\u0026");
    let (mut base, hash) = (format!("{csv}-{account}"), base36(Sha224::digest(as_go_writes_it).to_vec()));
    if base.len() + hash.len() > 63 {
        base.truncate(base.floor_char_boundary(62 - hash.len()));
    }
    format!("{base}-{hash}")
}

fn base36(mut number: Vec<u8>) -> String {
    let mut digits = Vec::new();
    while number.iter().any(|byte| *byte != 0) {
        let mut rest = 0;
        for byte in &mut number {
            let part = rest * 256 + u32::from(*byte);
            (*byte, rest) = ((part / 36) as u8, part % 36);
        }
        digits.extend(char::from_digit(rest, 36));
    }
    digits.into_iter().rev().collect()
}

/// Lets a namespace's admins, editors and viewers use the operator's APIs.
pub fn owned_apis(Install { csv, .. }: &Install, out: &mut Output) -> Result<(), Error> {
    let add = |name: String, level: &str, rule: Value, out: &mut Output| {
        let metadata = json!({"name": name, "labels": {format!("{RBAC}/aggregate-to-{level}"): "true"}});
        let role = json!({"apiVersion": API_VERSION, "kind": "ClusterRole", "metadata": metadata, "rules": [rule]});
        out.supply(role, &csv.origin).map(drop)
    };
    let crds = csv.crds("owned").iter().map(|api| (api, None));
    for (api, group) in crds.chain(csv.api_services("owned").iter().map(|api| (api, text(api, "group")))) {
        let (Some(name), Some(version)) = (text(api, "name"), text(api, "version")) else { continue };
        let (plural, group) = match (&group, name.split_once('.')) {
            (Some(group), parts) => (parts.map_or(name.as_str(), |(plural, _)| plural), group.as_str()),
            // The roles for a CRD that another bundle ships are that bundle's.
            (None, Some(parts)) if out.get(CRD, &name).is_some() => {
                let rule = json!({
                    "apiGroups": [CRD.0],
                    "resources": ["customresourcedefinitions"],
                    "resourceNames": [name],
                    "verbs": ["get"],
                });
                add(format!("{name}-{version}-crdview"), "view", rule, out)?;
                parts
            }
            (None, _) => continue,
        };
        let levels: [(_, &[_]); 3] = [
            ("admin", &["*"]),
            ("edit", &["create", "update", "patch", "delete"]),
            ("view", &["get", "list", "watch"]),
        ];
        for (level, verbs) in levels {
            let rule = json!({"apiGroups": [group], "resources": [plural], "verbs": verbs});
            add(format!("{name}-{version}-{level}"), level, rule, out)?;
        }
    }
    Ok(())
}
