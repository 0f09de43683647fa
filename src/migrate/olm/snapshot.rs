//! OLM's own objects as they are now, and what they say of one Subscription.

use serde_json::Value;

use super::objects::{Id, Install, is_retired, name, namespace, resource};
use super::obstacle::Obstacle;
use super::record::Record;
use crate::api::ObjectKey;
use crate::cluster::{ApiError, Client, List, View};
use crate::json::{items, string};

#[derive(Default)]
pub struct Snapshot {
    pub subscriptions: Vec<Value>,
    /// Without the copies in watched namespaces.
    pub csvs: Vec<Value>,
    pub groups: Vec<Value>,
    pub catalogs: Vec<Value>,
    pub records: Vec<Record>,
}

impl Snapshot {
    pub async fn read(client: &Client, system_namespace: &str) -> Result<Self, ApiError> {
        let list = async |kind: &str, selector| {
            let resource = resource(kind);
            let found = List::new(&resource, View::Full, 50).labelled(selector).all_values(client).await;
            found.map_err(|error| error.context(format!("cannot list OLM's {kind}s")))
        };
        Ok(Self {
            subscriptions: list("Subscription", "").await?,
            csvs: list("ClusterServiceVersion", crate::olm::ORIGINALS).await?,
            groups: list("OperatorGroup", "").await?,
            catalogs: list("CatalogSource", "").await?,
            records: Record::all(client, system_namespace).await?,
        })
    }

    pub fn subscription(&self, id: &Id) -> Option<&Value> {
        self.subscriptions.iter().find(|subscription| Id::of(subscription) == *id)
    }

    pub fn record(&self, id: &Id) -> Option<&Record> {
        self.records.iter().find(|record| record.id() == *id)
    }

    /// The move that has begun to take this operator from OLM, and has to be finished.
    pub fn unfinished(&self, id: &Id) -> Option<&Record> {
        let record = self.record(id).filter(|record| !record.is_done)?;
        let is_retired = self.csv(&id.namespace, name(&record.csv)).is_some_and(is_retired);
        (self.subscription(id).is_none() || is_retired).then_some(record)
    }

    fn csv(&self, within: &str, called: &str) -> Option<&Value> {
        self.csvs.iter().find(|csv| namespace(csv) == within && name(csv) == called)
    }

    pub fn installed(&self, subscription: &Value) -> Option<&Value> {
        self.csv(namespace(subscription), string(&subscription["status"]["installedCSV"]))
    }

    pub fn subscriber(&self, csv: &ObjectKey) -> Option<Id> {
        let installs = |it: &&Value| namespace(it) == csv.namespace && it["status"]["installedCSV"] == *csv.name;
        self.subscriptions.iter().find(installs).map(Id::of)
    }

    pub fn has_csv(&self, csv: &ObjectKey) -> bool {
        self.csv(&csv.namespace, &csv.name).is_some()
    }

    pub fn install<'a>(&'a self, subscription: &'a Value) -> Result<Install<'a>, Obstacle> {
        let (home, spec, status) = (namespace(subscription), &subscription["spec"], &subscription["status"]);
        let csv = self.installed(subscription).ok_or(Obstacle::NotInstalled)?;
        let (installed, next) = (name(csv), string(&status["currentCSV"]));
        if csv["metadata"]["deletionTimestamp"].is_string() {
            return Err(Obstacle::Deleting(installed.into()));
        }
        let successor =
            self.csvs.iter().find(|other| namespace(other) == home && other["spec"]["replaces"] == installed);
        // An upgrade that waits for approval has changed nothing.
        let is_coming = !["", installed].contains(&next)
            && (spec["installPlanApproval"] != "Manual" || self.csv(home, next).is_some());
        if let Some(next) = successor.map(name).or(is_coming.then_some(next)) {
            return Err(Obstacle::Upgrading(next.into()));
        }
        let phase = csv["status"]["phase"].as_str().unwrap_or("Pending");
        if phase != "Succeeded" {
            return Err(Obstacle::Unsettled { csv: installed.into(), phase: phase.into() });
        }
        let [group] = Vec::from_iter(self.groups.iter().filter(|group| namespace(group) == home))[..] else {
            return Err(Obstacle::NoSingleGroup(home.into()));
        };
        let catalog_home = spec["sourceNamespace"].as_str().filter(|name| !name.is_empty()).unwrap_or(home);
        let catalog = self.catalogs.iter().find(|it| namespace(it) == catalog_home && spec["source"] == name(it));
        Ok(Install { subscription, csv, group, catalog })
    }
}

impl Install<'_> {
    /// What an admin should know before the move.
    pub fn notes(&self, snapshot: &Snapshot) -> Vec<String> {
        let (metadata, status) = (&self.subscription["metadata"], &self.subscription["status"]);
        let (mut notes, plan) = (Vec::new(), &status["installPlanRef"]["name"]);
        if self.group["spec"]["selector"].is_object() && items(&self.group["spec"]["targetNamespaces"]).count() == 0 {
            notes.push("its OperatorGroup selects namespaces by label; watchNamespaces lists those of today".into());
        }
        let tools = ["argocd-controller", "kustomize-controller", "helm-controller", "helm"];
        let mut managers = items(&metadata["managedFields"]).map(|entry| string(&entry["manager"]));
        let owner = items(&metadata["ownerReferences"]).map(|owner| string(&owner["name"])).next();
        if let Some(maker) = owner.or(managers.find(|manager| tools.contains(manager))) {
            notes.push(format!("{maker} manages the Subscription; keep it from creating that again"));
        }
        let shares_plan = |other: &Value| {
            other != self.subscription
                && namespace(other) == namespace(self.subscription)
                && other["status"]["installPlanRef"]["name"] == *plan
        };
        if status["currentCSV"] != status["installedCSV"] && snapshot.subscriptions.iter().any(shares_plan) {
            notes
                .push(format!("the InstallPlan {plan} stays for others; approving it would give this one back to OLM"));
        }
        notes
    }
}

#[cfg(test)]
pub mod tests {
    use serde_json::json;

    use super::*;

    /// Each package is subscribed to in the namespace `n`, and has these properties.
    pub fn snapshot(packages: &[(&str, Value)]) -> Snapshot {
        let mut snapshot = Snapshot { groups: vec![json!({"metadata": {"namespace": "n"}})], ..Snapshot::default() };
        for (package, properties) in packages {
            let (csv, noted) = (format!("{package}.v1"), json!({"properties": properties}).to_string());
            snapshot.subscriptions.push(json!({
                "metadata": {"namespace": "n", "name": package},
                "spec": {"name": package},
                "status": {"installedCSV": csv, "currentCSV": csv},
            }));
            let labels = json!({format!("operators.coreos.com/{package}.n"): ""});
            snapshot.csvs.push(json!({
                "metadata": {"namespace": "n", "name": csv, "labels": labels, "annotations": {"operatorframework.io/properties": noted}},
                "spec": {"version": "1.0.0"},
                "status": {"phase": "Succeeded"},
            }));
        }
        snapshot
    }

    #[test]
    fn only_a_settled_operator_is_let_go() {
        let refusal = |change: &dyn Fn(&mut Snapshot)| {
            let mut snapshot = snapshot(&[("a", json!([]))]);
            change(&mut snapshot);
            snapshot.install(&snapshot.subscriptions[0]).err().map(|it| it.to_string()).unwrap_or_default()
        };
        let offer = |it: &mut Snapshot| it.subscriptions[0]["status"]["currentCSV"] = "a.v2".into();
        assert_eq!(refusal(&|_| ()), "");
        assert!(refusal(&|it| it.csvs[0]["status"]["phase"] = "Failed".into()).contains("is Failed"));
        assert!(refusal(&|it| it.groups.clear()).contains("OperatorGroup"));
        assert!(refusal(&offer).contains("upgrading it to a.v2"));
        let waiting = |it: &mut Snapshot| {
            offer(it);
            it.subscriptions[0]["spec"]["installPlanApproval"] = "Manual".into();
        };
        assert_eq!(refusal(&waiting), "");
    }
}
