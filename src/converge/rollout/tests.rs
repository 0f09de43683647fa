//! Phase gating and repair, on a cluster that is only a table.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Instant;

use serde_json::{Value, json};

use super::survey::{Findings, Goal, History, Request, Survey, Watched};
use crate::api::{GroupKind, ObjectKey};
use crate::cluster::ApiError;
use crate::converge::health::Health;
use crate::converge::live::Live;
use crate::converge::needs::Needs;
use crate::converge::outcome::{Failure, Purpose};
use crate::converge::owners::Installer;
use crate::converge::plan::Plan;
use crate::converge::session::Policy;
use crate::revision::{AppliedEntry, Entry, Item, LastApplied, Record, State, testing};

#[derive(Default)]
struct Table(HashMap<ObjectKey, Arc<Live>>);

impl Watched for Table {
    fn live(&self, key: &ObjectKey) -> Option<Arc<Live>> {
        self.0.get(key).cloned()
    }

    fn is_listed(&self, _: &GroupKind) -> bool {
        true
    }

    fn skips(&self, _: &Entry) -> bool {
        false
    }

    fn is_anothers(&self, _: &ObjectKey) -> bool {
        false
    }

    fn is_shipped_by(&self, _: &ObjectKey, _: &str) -> bool {
        false
    }

    fn has_crd(&self, _: &str) -> Option<bool> {
        None
    }

    fn has_namespace(&self, _: &str) -> bool {
        true
    }

    fn fingerprint(&self, _: &ObjectKey, live: &Live) -> u64 {
        live.fields
    }

    fn certificate_digest(&self, _: &Item) -> Option<u32> {
        Some(0)
    }
}

#[derive(Default)]
struct World {
    plan: Plan,
    table: Table,
    last_applied: LastApplied,
    history: History,
    pruning: bool,
}

fn object(api_version: &str, kind: &str, name: &str) -> Value {
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name}})
}

impl World {
    /// The last revision is the current one.
    fn of(revisions: &[&[Value]]) -> Self {
        let (mut state, mut loaded) = (State::default(), BTreeMap::new());
        for (id, objects) in revisions.iter().enumerate().map(|(index, objects)| (index.to_string(), objects)) {
            state.start(Record { id: id.clone(), started: 1, ..Record::default() });
            loaded.insert(id.clone(), testing::revision(&id, objects.iter().cloned()));
        }
        Self { plan: Plan::new(&state, &loaded), ..Self::default() }
    }

    fn item(&self, name: &str) -> Item {
        self.plan.all().find(|desired| desired.item.key.name == name).unwrap().item.clone()
    }

    fn apply(&mut self, name: &str, health: Health) {
        let item = self.item(name);
        let entry = AppliedEntry { hash: item.hash, uid: 1, ..AppliedEntry::default() };
        self.last_applied.set(LastApplied::key_hash(&item.key), entry);
        self.table.0.insert(item.key.clone(), Arc::new(Live { health, ..Live::default() }));
    }

    fn survey(&mut self) -> Findings {
        let goal = Goal {
            plan: &self.plan,
            applied: false,
            pruning: self.pruning,
            rollback: false,
            last_phase: i32::MAX,
            paused: &[],
        };
        let (policy, cluster, now, findings) = (&Policy::default(), &self.table, Instant::now(), Findings::default());
        Survey {
            goal,
            policy,
            cluster,
            last_applied: &mut self.last_applied,
            history: &mut self.history,
            now,
            findings,
        }
        .run()
    }

    fn due(&mut self, purpose: Purpose) -> Vec<String> {
        let Findings { repairs, upgrades, .. } = self.survey();
        let due = repairs.into_iter().chain(upgrades).filter(|(_, request)| *request == Request::Write(purpose));
        due.map(|(item, _)| item.key.name.clone()).collect()
    }
}

#[test]
fn a_phase_starts_once_the_one_before_is_applied_and_its_crds_are_established() {
    let crd = object("apiextensions.k8s.io/v1", "CustomResourceDefinition", "crd");
    let mut world =
        World::of(&[&[crd, object("v1", "ServiceAccount", "account"), object("apps/v1", "Deployment", "web")]]);
    assert_eq!(world.due(Purpose::Upgrade), ["crd"]);
    world.apply("crd", Health::InProgress("not established".into()));
    assert_eq!(world.due(Purpose::Upgrade), [""; 0]);
    world.apply("crd", Health::Current);
    assert_eq!(world.due(Purpose::Upgrade), ["account"]);
    world.apply("account", Health::Current);
    assert_eq!(world.due(Purpose::Upgrade), ["web"]);
    world.apply("web", Health::InProgress("starting".into()));
    let progress = world.survey().progress;
    assert!(progress.complete && progress.unhealthy.len() == 1);
}

#[test]
fn an_obsolete_object_is_repaired_until_pruning_begins() {
    let mut world = World::of(&[&[object("v1", "ConfigMap", "old")], &[object("v1", "ConfigMap", "new")]]);
    world.apply("old", Health::Current);
    world.table.0.clear();
    assert_eq!(world.due(Purpose::Repair), ["old"]);
    world.pruning = true;
    assert_eq!(world.due(Purpose::Repair), [""; 0]);
}

#[test]
fn an_object_that_keeps_failing_holds_back_only_what_needs_it() {
    let mut needy = object("apps/v1", "Deployment", "needy");
    needy["spec"] = json!({"template": {"spec": {"volumes": [{"configMap": {"name": "refused"}}]}}});
    let objects = [object("v1", "ConfigMap", "refused"), needy, object("apps/v1", "Deployment", "free")];
    let (mut world, mut needs) = (World::of(&[&objects]), Needs::default());
    let refused = world.item("refused");
    objects.into_iter().map(testing::object).for_each(|object| needs.add(&refused.revision, &object.key, &object.body));
    world.history.needs = Some(Box::new(needs));

    for passes in [false, true] {
        let failure = Failure::Api(ApiError::from_status(Some(403), b"{}"));
        world.history.failures.add(LastApplied::key_hash(&refused.key), failure, Instant::now());
        let due = world.due(Purpose::Upgrade);
        assert_eq!((due.contains(&"free".into()), due.contains(&"needy".into())), (passes, false));
    }
}

#[test]
fn nothing_is_written_while_another_tool_owns_an_object() {
    for owns in [false, true] {
        let mut world = World::of(&[&[object("v1", "ConfigMap", "taken"), object("v1", "ConfigMap", "other")]]);
        ["taken", "other"].into_iter().for_each(|name| world.apply(name, Health::Current));
        world.table.0.clear();
        let key = world.item("taken").key.clone();
        let installer = Installer { key: key.clone(), owns, explanation: String::new() };
        world.history.failures.add(LastApplied::key_hash(&key), Failure::Foreign(installer.into()), Instant::now());
        let is_repaired = world.due(Purpose::Repair).contains(&"other".into());
        assert_eq!((is_repaired, world.survey().progress.has_yielded), (!owns, owns));
    }
}
