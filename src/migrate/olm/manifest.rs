//! The BundleDeployment that says what a Subscription and its OperatorGroup said.

use serde_json::{Map, Value, json};

use super::objects::{Install, name, namespace};
use super::obstacle::Obstacle;
use crate::api::names::LONGEST_OWNER_NAME;
use crate::hash;
use crate::json::{self, items, members, string, strings};

/// Annotates a BundleDeployment with the Subscription that it is taking over, until the move has ended.
pub const MOVING: &str = "davit.dev/moving-from";
/// On OpenShift, OLM adds the cluster's proxy to each operator.
const PROXY_VARIABLES: [&str; 3] = ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY"];

/// The package's name, with the namespace if that is taken.
pub fn free_name(package: &str, namespace: &str, is_taken: impl Fn(&str) -> bool) -> Option<String> {
    let valid = |wanted: &str| {
        let name = wanted.to_ascii_lowercase().replace(|c: char| !c.is_ascii_alphanumeric() && c != '.', "-");
        if name.len() <= LONGEST_OWNER_NAME {
            return name.trim_matches(['-', '.']).to_owned();
        }
        format!("{}-{:08x}", name[..LONGEST_OWNER_NAME - 9].trim_matches(['-', '.']), hash::short([wanted]) >> 32)
    };
    [valid(package), valid(&format!("{package}-{namespace}"))].into_iter().find(|name| !is_taken(name))
}

/// The same catalog and channel, from the installed version.
pub fn source_of(install: &Install) -> Result<Value, Obstacle> {
    let spec = &install.subscription["spec"];
    let called = string(&spec["source"]);
    let catalog = install.catalog.ok_or_else(|| Obstacle::NoCatalog(called.into()))?;
    let image = catalog["spec"]["image"].as_str().filter(|image| !image.is_empty());
    let image = image.ok_or_else(|| Obstacle::NoCatalogImage(called.into()))?;
    let mut source = json!({"ref": image, "package": spec["name"], "startingVersion": install.csv["spec"]["version"]});
    if !string(&spec["channel"]).is_empty() {
        source["channel"] = spec["channel"].clone();
    }
    Ok(json!({"catalog": source}))
}

/// `deployments` are the operator's live ones.
pub fn manifest(install: &Install, called: &str, source: Value, deployments: &[Value]) -> Value {
    let Install { subscription, group, catalog, .. } = install;
    let mut spec = json!({"installNamespace": namespace(subscription), "adoption": "Unowned", "source": source});
    let config = deployment_config(install, deployments);
    let interval = catalog.map_or("", |catalog| string(&catalog["spec"]["updateStrategy"]["registryPoll"]["interval"]));
    let text = |text: &str| json!(Some(text).filter(|text| !text.is_empty()));
    let fields: [(&[&str], Value); 5] = [
        (&["config", "watchNamespaces"], json!(targets(install))),
        (&["config", "deploymentConfig"], json!(Some(config).filter(|config| !config.is_empty()))),
        (&["serviceAccountName"], text(string(&group["spec"]["serviceAccountName"]))),
        (&["pollInterval"], text(if spec["source"]["catalog"].is_object() { interval } else { "" })),
        (
            &["upgrade", "approval"],
            json!((subscription["spec"]["installPlanApproval"] == "Manual").then_some("Manual")),
        ),
    ];
    fields
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .for_each(|(path, value)| json::set(&mut spec, path, value));
    crate::api::manifest(json!({"name": called}), spec)
}

/// The group's status has what its selector matches.
fn targets<'a>(Install { group, .. }: &Install<'a>) -> Vec<&'a str> {
    let lists = [&group["status"]["namespaces"], &group["spec"]["targetNamespaces"]];
    let mut names = lists.map(|list| Vec::from_iter(strings(list))).into_iter().find(|names| !names.is_empty());
    names.iter_mut().for_each(|names| names.sort_unstable());
    names.unwrap_or(vec![""])
}

fn deployment_config(Install { subscription, csv, .. }: &Install, deployments: &[Value]) -> Map<String, Value> {
    // OLM accepts a selector, and does nothing with it.
    let given = members(&subscription["spec"]["config"]).filter(|(key, value)| *key != "selector" && !value.is_null());
    let mut config: Map<_, _> = given.map(|(key, value)| (key.clone(), value.clone())).collect();
    let variables = |deployment: &Value| -> Vec<Value> {
        let containers = items(&deployment["spec"]["template"]["spec"]["containers"]);
        containers.flat_map(|container| items(&container["env"])).cloned().collect()
    };
    let shipped: Vec<_> = items(&csv["spec"]["install"]["spec"]["deployments"]).flat_map(variables).collect();
    let mut env: Vec<_> = config.get("env").into_iter().flat_map(items).cloned().collect();
    for variable in deployments.iter().flat_map(variables) {
        let is_added = !shipped.contains(&variable) && env.iter().all(|known| known["name"] != variable["name"]);
        if is_added && PROXY_VARIABLES.contains(&string(&variable["name"])) {
            env.push(variable);
        }
    }
    if !env.is_empty() {
        config.insert("env".into(), env.into());
    }
    config
}

impl Install<'_> {
    /// Why the BundleDeployment would not go on with what OLM runs.
    pub fn mismatch(&self, csv: Option<&str>) -> Option<String> {
        let (installed, offered) = (name(self.csv), csv.unwrap_or("no operator"));
        (installed != offered).then(|| format!("OLM runs {installed}, and the BundleDeployment would run {offered}"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_valid_and_free() {
        assert_eq!(free_name("My_Op", "n", |_| false).unwrap(), "my-op");
        assert_eq!(free_name("op", "n", |name| name == "op").unwrap(), "op-n");
        assert_eq!(free_name("op", "n", |_| true), None);
        let long = |namespace| free_name(&"x".repeat(52), namespace, |name| !name.contains('-')).unwrap();
        assert!(long("a").len() == 52 && long("a") != long("b"));
    }

    #[test]
    fn the_settings_of_subscription_group_and_catalog_carry_over() {
        let config = json!({"selector": {}, "env": [{"name": "NO_PROXY", "value": "own"}]});
        let subscription = json!({"metadata": {"namespace": "n"}, "spec": {"name": "op", "installPlanApproval": "Manual", "config": config}});
        let group = json!({"spec": {"serviceAccountName": "scoped"}, "status": {"namespaces": ["b", "a"]}});
        let catalog = json!({"spec": {"image": "r/c:1", "updateStrategy": {"registryPoll": {"interval": "10m"}}}});
        let csv = json!({"spec": {"version": "1.0.0"}});
        let install = Install { subscription: &subscription, csv: &csv, group: &group, catalog: Some(&catalog) };
        let env = ["NO_PROXY", "HTTP_PROXY", "OTHER"].map(|name| json!({"name": name, "value": "live"}));
        let live = json!({"spec": {"template": {"spec": {"containers": [{"env": env}]}}}});
        let expected = json!({
            "installNamespace": "n", "adoption": "Unowned", "serviceAccountName": "scoped", "pollInterval": "10m",
            "source": {"catalog": {"ref": "r/c:1", "package": "op", "startingVersion": "1.0.0"}},
            "config": {"watchNamespaces": ["a", "b"], "deploymentConfig": {"env": [config["env"][0], env[1]]}},
            "upgrade": {"approval": "Manual"},
        });
        assert_eq!(manifest(&install, "op", source_of(&install).unwrap(), &[live])["spec"], expected);
    }
}
