//! All that outlives the controller: the BundleDeployment, its source, its store and its objects.
//!
//! The methods that change objects check the promises, so every test does.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use serde_json::json;

use crate::api::kinds::CLAIM;
use crate::api::{BundleDeployment, DeletionPolicy, HttpSource, ObjectKey, OnTimeout, Source, Spec, Status};
use crate::render::Operator;
use crate::revision::{Revision, State, testing};

pub const NAME: &str = "shop";
pub const SECOND: Duration = Duration::from_secs(1);
/// How long the objects of a good release take to turn healthy.
pub const WARM_UP: Duration = Duration::from_secs(20);
pub const TIMEOUT: Duration = Duration::from_secs(60);

/// Releases below this number are good.
pub const UNHEALTHY: usize = 8;
pub const REJECTED: usize = 9;
pub const INVALID: usize = 10;
pub const UNRENDERED: usize = 11;
/// Good, and rendered only by an edited spec.
pub const NEEDS_EDIT: usize = 12;
pub const OPERATORS: [usize; 2] = [13, 14];

/// Each release, rendered without and with `createNamespace`.
static REVISIONS: LazyLock<HashMap<String, Arc<Revision>>> = LazyLock::new(|| {
    let render = |release: usize, is_edited: bool| {
        let object = |kind, name| json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
        let mut common = object("ConfigMap", "common".into());
        common["data"] = json!({"release": id(release, is_edited)});
        let own = object("ConfigMap", format!("only-{}", release % 3));
        let objects = [common, own, object(CLAIM.1, format!("data-{}", release % 2))];
        let mut revision = testing::revision(&id(release, is_edited), objects);
        let (package, name, condition) = (NAME.into(), NAME.into(), ObjectKey::new(("", ""), "", ""));
        let (requirements, certificates, labels, properties, rukpak_roles, tenancy) = Default::default();
        let operator = Operator {
            package,
            name,
            condition,
            requirements,
            certificates,
            labels,
            properties,
            rukpak_roles,
            tenancy,
        };
        Arc::get_mut(&mut revision).unwrap().facts.operator = OPERATORS.contains(&release).then(|| operator.into());
        (revision.id.clone(), revision)
    };
    (0..=OPERATORS[1]).flat_map(|release| [render(release, false), render(release, true)]).collect()
});

pub fn id(release: usize, is_edited: bool) -> String {
    format!("{release}{}", if is_edited { "-edited" } else { "" })
}

pub fn revision(id: &str) -> Arc<Revision> {
    REVISIONS[id].clone()
}

pub fn release_of(id: &str) -> usize {
    id.trim_end_matches("-edited").parse().unwrap()
}

/// Pinned to a release, or else following [`World::latest`].
pub fn source(release: Option<usize>) -> Source {
    let http = HttpSource {
        url: "https://a.example".into(),
        sha256: release.map(|it| it.to_string()),
        ..HttpSource::default()
    };
    Source { http: Some(http.into()), ..Source::default() }
}

pub struct Object {
    pub hash: u64,
    pub written: Instant,
    pub is_released: bool,
}

pub struct World {
    pub now: Instant,
    epoch: Instant,
    /// `None` once it is gone.
    pub bd: Option<Arc<BundleDeployment>>,
    pub latest: usize,
    /// The state, and whether it has its ownerReference.
    pub state: Option<(State, bool)>,
    pub revisions: BTreeSet<String>,
    pub objects: BTreeMap<ObjectKey, Object>,
    pub is_orphaning: bool,
    /// Some of the store has been lost, so some promises cannot be kept.
    pub has_lost: bool,
    /// How long a controller has been able to see the current revision.
    pub watched: Duration,
    /// Deleted by davit, and not wanted by any revision that has started since.
    removed: BTreeSet<ObjectKey>,
    is_uninstalling: bool,
}

impl World {
    pub fn new(release: Option<usize>) -> Self {
        let mut spec = Spec { source: source(release), ..Spec::default() };
        spec.upgrade.timeout = Some(format!("{}s", TIMEOUT.as_secs()));
        let bd = BundleDeployment {
            moving: None,
            name: NAME.into(),
            uid: "uid".into(),
            resource_version: String::new(),
            generation: 1,
            deleting: false,
            uninstalling: false,
            delete_hooks: String::new(),
            finalizers: Vec::new(),
            refresh: String::new(),
            spec: Ok(Arc::new(spec)),
            status: Status::default(),
        };
        let (now, (state, revisions, objects, removed, watched)) = (Instant::now(), Default::default());
        let (bd, latest, (is_orphaning, has_lost, is_uninstalling)) = (Some(Arc::new(bd)), 0, Default::default());
        Self {
            now,
            epoch: now,
            bd,
            latest,
            state,
            revisions,
            objects,
            is_orphaning,
            has_lost,
            watched,
            removed,
            is_uninstalling,
        }
    }

    pub fn unix_ms(&self) -> i64 {
        1_000_000 + (self.now - self.epoch).as_millis() as i64
    }

    pub fn bd(&self) -> &BundleDeployment {
        self.bd.as_ref().unwrap()
    }

    pub fn bd_mut(&mut self) -> &mut BundleDeployment {
        Arc::make_mut(self.bd.as_mut().unwrap())
    }

    pub fn spec(&self) -> &Arc<Spec> {
        self.bd().spec.as_ref().unwrap()
    }

    /// The names of the objects that davit still owns.
    pub fn owned(&self) -> Vec<&str> {
        self.objects.iter().filter(|(_, object)| !object.is_released).map(|(key, _)| key.name.as_str()).collect()
    }

    pub fn store_state(&mut self, state: &State) {
        let (before, has_owner) = self.state.take().unwrap_or((State::default(), true));
        let start = |state: &State| state.current().map(|record| (record.id.clone(), record.started));
        if let Some(current) = state.current().filter(|_| start(&before) != start(state)) {
            let was_rolled_back =
                before.rolled_back.is_some_and(|it| it.id == current.id && it.refresh == self.bd().refresh);
            assert!(!was_rolled_back, "revision {} was started again after its rollback", current.id);
            self.removed.retain(|key| revision(&current.id).entry(key).is_none());
        }
        self.state = Some((state.clone(), has_owner));
        let is_missing = |id: &String| state.is_live(id) && !self.revisions.contains(id);
        assert!(
            self.has_lost || !state.records.iter().any(|record| is_missing(&record.id)),
            "a live revision is not stored"
        );
    }

    pub fn delete_revision(&mut self, id: &str) {
        assert!(self.state.iter().all(|(state, _)| state.record(id).is_none()), "the stored state lists revision {id}");
        self.revisions.remove(id);
    }

    pub fn write(&mut self, key: &ObjectKey, hash: u64) {
        assert!(!self.is_uninstalling, "{key} was written after the uninstall had begun");
        assert!(!self.removed.contains(key) || self.has_lost, "{key} was created again after it had been pruned");
        assert!(self.bd().finalizers.len() == 1, "{key} was written without a finalizer");
        self.objects.insert(key.clone(), Object { hash, written: self.now, is_released: false });
    }

    pub fn prune(&mut self, key: &ObjectKey) {
        let record = self.state.as_ref().and_then(|(state, _)| state.current()).expect("pruning without a state");
        assert!(record.pruning, "{key} was pruned before that was stored");
        assert!(revision(&record.id).entry(key).is_none(), "{key} was pruned though the current revision has it");
        self.remove(key, DeletionPolicy::Delete);
    }

    pub fn uninstall(&mut self, key: &ObjectKey, policy: DeletionPolicy) {
        if policy != DeletionPolicy::Orphan {
            assert!(self.bd().uninstalling, "{key} was removed before that was recorded");
            assert!(!self.is_orphaning, "{key} was removed by an orphaning deletion");
            assert_eq!(policy, self.spec().deletion_policy);
            self.is_uninstalling = true;
        }
        self.remove(key, policy);
    }

    fn remove(&mut self, key: &ObjectKey, policy: DeletionPolicy) {
        if policy == DeletionPolicy::Purge || (policy == DeletionPolicy::Delete && !key.kind.holds_data()) {
            self.objects.remove(key);
            self.removed.insert(key.clone());
        } else if let Some(object) = self.objects.get_mut(key) {
            object.is_released = true;
        }
    }

    pub fn check_rollback(&self) {
        assert_eq!(self.spec().upgrade.on_timeout, OnTimeout::Rollback);
        assert!(self.watched >= TIMEOUT, "a revision was rolled back after {:?}", self.watched);
    }
}
