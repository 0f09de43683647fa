//! Finds out whether an operator can move, by the checks that the controller would make. It changes nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::HoldReason;
use crate::api::kinds::DEPLOYMENT;
use crate::cli::cluster::Deployed;
use crate::cli::console::{Fallible, Outcome};
use crate::cli::registry;
use crate::cli::registry::RegistryArgs;
use crate::cluster::{Cluster, Resource, View};
use crate::json::{self, members, string, strings};
use crate::limits::Limits;
use crate::migrate::olm::{self, Id, Install, MOVING, Marked, Move, Record, Snapshot};
use crate::preview::Preview;
use crate::revision::Revision;
use crate::source::Sources;

pub struct SourceFlags<'a> {
    pub image: Option<&'a str>,
    pub pull_secret: Option<&'a str>,
    pub registry: &'a RegistryArgs,
}

pub struct Planner<'a> {
    pub cluster: &'a Cluster,
    pub system_namespace: &'a str,
    pub snapshot: Arc<Snapshot>,
    preview: Preview,
    flags: SourceFlags<'a>,
    deployed: Vec<Deployed>,
    /// The names that earlier plans have chosen.
    chosen: BTreeMap<Id, String>,
}

pub struct Plan {
    pub id: Id,
    /// The name of its ClusterServiceVersion.
    pub installed: String,
    pub prospect: Prospect,
    /// The others that have to move too, each with the reason.
    pub blockers: Vec<(Option<Id>, String)>,
}

pub enum Prospect {
    Can(Box<Checked>),
    Cannot(String),
    Begun(Box<Record>),
    Moved(Box<Record>),
}

pub struct Checked {
    pub record: Record,
    pub revision: Arc<Revision>,
    /// Someone else has written the BundleDeployment, and the move leaves its spec as it is.
    pub is_given: bool,
    pub changes: String,
    pub notes: Vec<String>,
}

impl Plan {
    pub fn record(&self) -> Option<&Record> {
        match &self.prospect {
            Prospect::Can(checked) => Some(&checked.record),
            Prospect::Begun(record) | Prospect::Moved(record) => Some(record),
            Prospect::Cannot(_) => None,
        }
    }

    pub fn is_due(&self) -> bool {
        matches!(self.prospect, Prospect::Can(_) | Prospect::Begun(_))
    }

    pub fn refusal(&self) -> Option<String> {
        let Prospect::Cannot(why) = &self.prospect else { return None };
        Some(format!("{} cannot move: {why}", self.id))
    }
}

/// Refuses each plan that needs another which is not among them, or is refused itself.
pub fn hold_back(plans: &mut [Plan]) {
    let blocked = |plans: &[Plan]| {
        let moves = |id: &Option<Id>| plans.iter().any(|plan| Some(&plan.id) == id.as_ref() && plan.is_due());
        let mut movable = plans.iter().enumerate().filter(|(_, plan)| matches!(plan.prospect, Prospect::Can(_)));
        movable.find_map(|(at, plan)| Some((at, plan.blockers.iter().find(|(id, _)| !moves(id))?.1.clone())))
    };
    while let Some((at, why)) = blocked(plans) {
        plans[at].prospect = Prospect::Cannot(why);
    }
}

impl<'a> Planner<'a> {
    pub async fn start(
        cluster: &'a Cluster,
        system_namespace: &'a str,
        preview: Preview,
        flags: SourceFlags<'a>,
    ) -> Fallible<Self> {
        let (snapshot, deployed, chosen) = Default::default();
        let mut planner = Self { cluster, system_namespace, snapshot, preview, flags, deployed, chosen };
        planner.refresh().await?;
        Ok(planner)
    }

    pub async fn refresh(&mut self) -> Outcome {
        self.snapshot = Arc::new(Snapshot::read(&self.cluster.client, self.system_namespace).await?);
        self.deployed = Deployed::all(&self.cluster.client).await?;
        self.preview.learn_the_fleet_again().await
    }

    /// The Subscriptions, and the moves that have deleted theirs and are not finished.
    pub fn candidates(&self) -> Vec<Id> {
        let begun = self.snapshot.records.iter().filter(|record| !record.is_done).map(Record::id);
        self.snapshot.subscriptions.iter().map(Id::of).chain(begun).collect()
    }

    pub async fn plan(&mut self, id: &Id) -> Plan {
        let snapshot = self.snapshot.clone();
        let prospect = match (snapshot.unfinished(id), snapshot.subscription(id), snapshot.record(id)) {
            (Some(record), ..) => Prospect::Begun(record.clone().into()),
            (_, Some(subscription), _) => match self.check(id, &snapshot, subscription).await {
                Ok(checked) => Prospect::Can(checked.into()),
                Err(why) => Prospect::Cannot(why.to_string()),
            },
            (_, _, Some(record)) => Prospect::Moved(record.clone().into()),
            _ => Prospect::Cannot("there is no such Subscription; `davit migrate olm` lists them".into()),
        };
        let installed = snapshot.subscription(id).and_then(|it| it["status"]["installedCSV"].as_str());
        let installed = installed.or(snapshot.record(id).map(|record| string(&record.csv["metadata"]["name"])));
        let blockers = match &prospect {
            Prospect::Can(checked) => olm::blockers(&snapshot, id, &checked.record.co_owners()),
            _ => Vec::new(),
        };
        Plan { id: id.clone(), installed: installed.unwrap_or("-").into(), prospect, blockers }
    }

    async fn check(&mut self, id: &Id, snapshot: &Snapshot, subscription: &Value) -> Fallible<Checked> {
        let install = snapshot.install(subscription)?;
        let objects = olm::scan(self.cluster, install.csv, install.package()).await?;
        let existing = self.existing(id, &install).map(|found| found.object.clone());
        let given = existing.clone().filter(|found| found["metadata"]["annotations"][MOVING] != *id.to_string());
        let judged = match &given {
            Some(given) => given.clone(),
            None => self.write_manifest(id, &install, existing.as_ref(), &objects).await?,
        };
        let name = string(&judged["metadata"]["name"]);
        let mut manifest = json!({"apiVersion": judged["apiVersion"], "kind": judged["kind"], "metadata": {"name": name}, "spec": judged["spec"]});
        let mut record = Record::new(&install, objects);
        let leaving = record.co_owners().into_iter().map(|(csv, _)| csv).chain([install.csv_key()]).collect();
        let (revision, mut result) = self.preview.take_over(&judged, leaving).await.map_err(|error| match &given {
            None if self.flags.image.is_none() => {
                format!("{error}; if the catalog cannot serve, name the bundle with --image")
            }
            _ => error.to_string(),
        })?;
        result.holds.retain(|hold| given.is_some() || hold.reason != HoldReason::ApprovalRequired);
        let mismatch = install.mismatch(revision.facts.operator.as_ref().map(|operator| operator.name.as_str()));
        let holds = result.holds.iter().map(|hold| format!("{}: {}", hold.reason.as_str(), hold.message));
        if let Some(why) = mismatch.or_else(|| holds.reduce(|all, next| format!("{all}; {next}"))) {
            return Err(if given.is_some() {
                format!("BundleDeployment {name} is there for it, but {why}")
            } else {
                why
            }
            .into());
        }
        if given.is_none() && manifest["spec"]["upgrade"]["approval"] == "Manual" {
            manifest["spec"]["upgrade"]["approvedRevisions"] = json!([revision.id]);
        }
        if existing.is_none() {
            self.cluster.client.create(&Resource::bundle_deployments(), "", &manifest, true).await?;
        }
        (record.manifest, record.revision) = (manifest, revision.id.clone());
        let rehearsal = Move { cluster: self.cluster, system_namespace: self.system_namespace, record };
        rehearsal.rehearse().await?;
        self.chosen.insert(id.clone(), name.into());
        let (changes, mut notes) = (result.changes.summary, install.notes(snapshot));
        if given.is_some() {
            notes.push(format!("BundleDeployment {name} exists, and neither the Subscription nor a flag changes it"));
        }
        Ok(Checked { record: rehearsal.record, revision, is_given: given.is_some(), changes, notes })
    }

    /// The BundleDeployment that runs this operator in this namespace, or waits to.
    fn existing(&self, id: &Id, install: &Install) -> Option<&Deployed> {
        let (running, csv) = (self.preview.runners_of(install.package()), install.csv_key());
        self.deployed.iter().find(|found| {
            let (spec, named) = (&found.object["spec"], format!("{}/{};", csv.namespace, csv.name));
            let mut holds = found.status.pending.iter().flat_map(|pending| &pending.holds);
            let is_for_it = found.object["metadata"]["annotations"][MOVING] == *id.to_string()
                || spec["source"]["catalog"]["package"] == install.package()
                || running.contains(&found.name)
                || (found.status.current.is_none() && holds.any(|hold| hold.message.contains(&named)));
            is_for_it && spec["installNamespace"] == *id.namespace && !found.is_deleting()
        })
    }

    async fn write_manifest(
        &self,
        id: &Id,
        install: &Install<'_>,
        earlier: Option<&Value>,
        objects: &[Marked],
    ) -> Fallible<Value> {
        let is_taken = |name: &str| {
            self.deployed.iter().any(|found| found.name == name)
                || self.chosen.iter().any(|(other, chosen)| other != id && chosen == name)
        };
        let earlier = earlier.map(|found| string(&found["metadata"]["name"]).to_owned());
        let kept = self.chosen.get(id).filter(|name| !is_taken(name)).cloned();
        let name = earlier.or(kept).or_else(|| olm::free_name(install.package(), &id.namespace, is_taken));
        let name = name.ok_or("other BundleDeployments have the package's name, with and without the namespace")?;
        let mut deployments = Vec::new();
        for marked in objects.iter().filter(|marked| marked.key.is(DEPLOYMENT)) {
            deployments.extend(self.cluster.client.get_value(&marked.resource(), &marked.key).await?);
        }
        Ok(olm::manifest(install, &name, self.source(install).await?, &deployments))
    }

    async fn source(&self, install: &Install<'_>) -> Fallible<Value> {
        let (member, mut source) = match self.flags.image {
            Some(image) => ("image", json!({"image": {"ref": image}})),
            None => ("catalog", olm::source_of(install)?),
        };
        let reference = string(&source[member]["ref"]).to_owned();
        let access = self.flags.registry.access(&reference)?;
        if self.flags.image.is_some() && !crate::source::is_pinned(&reference) {
            let resolved = Sources::new(Limits::default()).resolve_image(&reference, &access).await?;
            source[member]["ref"] = crate::pin::pinned(&reference, &resolved).into();
        }
        let options = registry::options(access, self.pull_secret(install).await?);
        members(&options).for_each(|(field, value)| json::set(&mut source, &[member, field], value.clone()));
        Ok(source)
    }

    async fn pull_secret(&self, install: &Install<'_>) -> Fallible<Option<String>> {
        if let Some(name) = self.flags.pull_secret {
            return Ok(Some(name.into()));
        }
        let secrets = Resource::secrets();
        for name in install.catalog.into_iter().flat_map(|catalog| strings(&catalog["spec"]["secrets"])) {
            if self
                .cluster
                .client
                .get(&secrets, &secrets.key(self.system_namespace, name), View::Metadata)
                .await?
                .is_some()
            {
                return Ok(Some(name.into()));
            }
        }
        Ok(None)
    }
}
