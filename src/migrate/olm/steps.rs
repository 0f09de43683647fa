//! Makes OLM let go of an operator, and clears up after it. Each step can be repeated, and reads what is left to do.

use std::time::Duration;

use serde_json::{Value, json};

use super::marks::{Marked, Owner};
use super::objects::{FINALIZER, csv_key, is_retired, name, namespace, resource};
use super::record::Record;
use super::scan::scan;
use crate::api::kinds::OPERATOR_CONDITION;
use crate::api::{ObjectKey, names};
use crate::cluster::{ApiError, Apply, Cluster, List, Precondition, Resource, View};
use crate::json::{members, string, strings};
use crate::olm::{COPIED_FROM, OPERATOR_LABEL};

/// For the plan that the command shows.
pub const STEPS: &str =
    "the Subscription and the ClusterServiceVersion are saved and then deleted, and their objects stay";
/// With it, OLM deletes the cluster roles and the webhook configurations of a deleted ClusterServiceVersion.
const OLMS_FINALIZER: &str = "operators.coreos.com/csv-cleanup";
/// Nothing shows when OLM's caches have seen a change.
const CACHE_LAG: Duration = Duration::from_secs(3);
const CONFLICT_TRIES: u32 = 20;
/// So that the API server does not note these writes as davit's, which the controller would have to tidy up.
const MANAGER: &str = "davit-migrate";

pub struct Move<'a> {
    pub cluster: &'a Cluster,
    pub system_namespace: &'a str,
    pub record: Record,
}

async fn despite_conflicts<T>(mut attempt: impl AsyncFnMut() -> Result<T, ApiError>) -> Result<T, ApiError> {
    for _ in 1..CONFLICT_TRIES {
        match attempt().await {
            Err(error) if error.is_conflict() => {
                tokio::time::sleep(Duration::from_millis(fastrand::u64(20..200))).await
            }
            outcome => return outcome,
        }
    }
    attempt().await
}

impl Move<'_> {
    fn owner(&self) -> Owner<'_> {
        Owner { csv: csv_key(&self.record.csv), package: self.record.package() }
    }

    pub async fn save(&self) -> Result<(), ApiError> {
        self.record.save(&self.cluster.client, self.system_namespace, false).await
    }

    /// Whether the cluster would take the writes to OLM's objects.
    pub async fn rehearse(&self) -> Result<(), ApiError> {
        let (csvs, csv) = (resource("ClusterServiceVersion"), self.owner().csv);
        self.record.save(&self.cluster.client, self.system_namespace, true).await?;
        self.patch(&csvs, &csv, &json!({"metadata": {"labels": {COPIED_FROM: csv.namespace}}}), true).await?;
        for marked in &self.record.objects {
            self.detach(marked, true).await?;
        }
        Ok(())
    }

    /// Afterwards the operator runs as before, and OLM has neither a record of it nor a mark on its objects.
    pub async fn release(&mut self) -> Result<(), ApiError> {
        let (id, subscriptions) = (self.record.id(), resource("Subscription"));
        self.delete(&subscriptions, &subscriptions.key(&id.namespace, &id.name), None).await?;
        let (csvs, key) = (resource("ClusterServiceVersion"), self.owner().csv);
        let Some(csv) = despite_conflicts(async || self.retire(&csvs, &key).await).await? else { return Ok(()) };
        if csv["metadata"]["labels"][COPIED_FROM].is_null() {
            // When OLM sees one go, it switches off the conversion webhooks and deletes the APIServices that it lists.
            let defused = json!({"spec": {"webhookdefinitions": null, "apiservicedefinitions": null}});
            self.patch(&csvs, &key, &defused, false).await?;
            tokio::time::sleep(CACHE_LAG).await;
            self.detach_all(|marked| !marked.key.is(OPERATOR_CONDITION)).await?;
            tokio::time::sleep(CACHE_LAG).await;
            // This label takes it out of OLM's caches. Until then, OLM would restore the OperatorCondition's reference.
            self.patch(&csvs, &key, &json!({"metadata": {"labels": {COPIED_FROM: key.namespace}}}), false).await?;
        }
        self.leave_install_plans().await?;
        tokio::time::sleep(CACHE_LAG).await;
        self.detach_all(|_| true).await?;
        despite_conflicts(async || {
            let Some(csv) = self.metadata(&csvs, &key).await? else { return Ok(()) };
            let metadata = &csv["metadata"];
            let others = Vec::from_iter(strings(&metadata["finalizers"]).filter(|name| *name != FINALIZER));
            let patch = json!({"metadata": {"resourceVersion": metadata["resourceVersion"], "finalizers": others}});
            self.patch(&csvs, &key, &patch, false).await
        })
        .await
    }

    /// Deletes the ClusterServiceVersion with only davit's finalizer on it, which makes OLM leave its objects alone.
    async fn retire(&self, csvs: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        let client = &self.cluster.client;
        let Some(csv) = client.get_value(csvs, key).await? else { return Ok(None) };
        let (metadata, phase) = (&csv["metadata"], string(&csv["status"]["phase"]));
        let is_deleted = metadata["deletionTimestamp"].is_string();
        if is_deleted && is_retired(&csv) {
            return Ok(Some(csv));
        }
        if is_deleted || matches!(phase, "Replacing" | "Deleting") {
            return Err(ApiError::Internal(format!("OLM has begun to replace or to delete {key}; subscribe again")));
        }
        let others = strings(&metadata["finalizers"]).filter(|name| ![OLMS_FINALIZER, FINALIZER].contains(name));
        let labels = members(&metadata["labels"]).filter(|(name, _)| name.starts_with(OPERATOR_LABEL));
        let patch = json!({"metadata": {
            "resourceVersion": metadata["resourceVersion"],
            "finalizers": Vec::from_iter(others.chain([FINALIZER])),
            "labels": Value::from_iter(labels.map(|(name, _)| (name, Value::Null))),
        }});
        let patched =
            client.patch_as(MANAGER, csvs.path(key), &patch, Apply::write(View::Metadata)).await?.metadata()?;
        // A conflict means that OLM has put its finalizer back.
        let unchanged =
            Precondition { uid: string(&metadata["uid"]), resource_version: patched.resource_version.as_deref() };
        client.delete(csvs, key, Some(unchanged), "Background").await?;
        Ok(Some(csv))
    }

    /// An InstallPlan can stay for other Subscriptions. OLM restores an Operator for as long as anything has its label.
    async fn leave_install_plans(&self) -> Result<(), ApiError> {
        let (plans, label, home) = (resource("InstallPlan"), self.owner().label(), self.owner().csv.namespace);
        let patch = json!({"metadata": {"labels": {&label: null}}});
        let labelled = List::new(&plans, View::Metadata, 500).within(&home).labelled(&label);
        for plan in labelled.all_values(&self.cluster.client).await? {
            self.patch(&plans, &plans.key(&home, name(&plan)), &patch, false).await?;
        }
        Ok(())
    }

    /// An object is saved before it loses the marks that it is found by.
    async fn detach_all(&mut self, is_due: impl Fn(&Marked) -> bool) -> Result<(), ApiError> {
        let found = scan(self.cluster, &self.record.csv, self.record.package()).await?;
        let is_new = |marked: &&Marked| self.record.objects.iter().all(|known| known.uid != marked.uid);
        let new: Vec<_> = found.iter().filter(is_new).cloned().collect();
        if !new.is_empty() {
            self.record.objects.extend(new);
            self.save().await?;
        }
        for marked in found.iter().filter(|marked| is_due(marked)) {
            self.detach(marked, false).await?;
        }
        Ok(())
    }

    async fn detach(&self, marked: &Marked, dry_run: bool) -> Result<(), ApiError> {
        let (resource, key) = (marked.resource(), &marked.key);
        despite_conflicts(async || {
            match self.metadata(&resource, key).await?.and_then(|it| self.owner().detachment(&it)) {
                Some(patch) => self.patch(&resource, key, &patch, dry_run).await,
                None => Ok(()),
            }
        })
        .await
    }

    /// Deletes what davit has not taken over. Only for when its own rights and webhooks are in place.
    pub async fn clear_up(&self) -> Result<(), ApiError> {
        let (client, csv) = (&self.cluster.client, self.owner().csv);
        let mut leftovers: Vec<_> = self.record.objects.iter().filter(|marked| marked.is_replaceable).collect();
        leftovers.sort_by_key(|Marked { key, .. }| (!key.kind.is_webhook_configuration(), !key.kind.is_binding()));
        for marked in leftovers {
            let (resource, key) = (marked.resource(), &marked.key);
            let Some(live) = self.metadata(&resource, key).await? else { continue };
            let metadata = &live["metadata"];
            if metadata["uid"] == *marked.uid && metadata["labels"][names::OWNER_NAME_LABEL].is_null() {
                self.delete(&resource, key, Some(&marked.uid)).await?;
            }
        }
        // OLM deletes these too, if it still runs.
        let (csvs, copied, named) = (
            resource("ClusterServiceVersion"),
            format!("{COPIED_FROM}={}", csv.namespace),
            format!("metadata.name={}", csv.name),
        );
        for copy in
            List::new(&csvs, View::Metadata, 500).labelled(&copied).with_fields(&named).all_values(client).await?
        {
            self.delete(&csvs, &csv_key(&copy), None).await?;
        }
        // OLM names an Operator after its label, in which a long package is cut short.
        let (operators, label) = (resource("Operator"), self.owner().label());
        self.delete(&operators, &operators.key("", label.trim_start_matches(OPERATOR_LABEL)), None).await?;
        // The webhooks of OLM's other operators select namespaces by a label that goes with the group.
        for (kind, selector) in [("ClusterServiceVersion", crate::olm::ORIGINALS), ("Subscription", "")] {
            let kind = resource(kind);
            let others = List::new(&kind, View::Metadata, 500).within(&csv.namespace).labelled(selector);
            if !others.all_values(client).await?.is_empty() {
                return Ok(());
            }
        }
        let (groups, group) = (resource("OperatorGroup"), &self.record.group);
        self.delete(&groups, &groups.key(namespace(group), name(group)), None).await
    }

    async fn metadata(&self, resource: &Resource, key: &ObjectKey) -> Result<Option<Value>, ApiError> {
        let reply = self.cluster.client.get(resource, key, View::Metadata).await.map_err(|error| error.context(key))?;
        reply.map(|reply| reply.parse()).transpose()
    }

    async fn patch(&self, resource: &Resource, key: &ObjectKey, patch: &Value, dry_run: bool) -> Result<(), ApiError> {
        let how = Apply { dry_run, view: View::Metadata };
        match self.cluster.client.patch_as(MANAGER, resource.path(key), patch, how).await {
            Err(error) if !error.is_not_found() => Err(error.context(key)),
            _ => Ok(()),
        }
    }

    async fn delete(&self, resource: &Resource, key: &ObjectKey, uid: Option<&str>) -> Result<(), ApiError> {
        let same = uid.map(|uid| Precondition { uid, resource_version: None });
        self.cluster.client.delete(resource, key, same, "Background").await.map_err(|error| error.context(key))
    }
}
