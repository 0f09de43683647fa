//! A rendered set of objects.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use bytes::Bytes;

use super::entry::{Api, Entry, Facts};
use super::payload::{self, Packed};
use super::phase;
use super::rendered_from::RenderedFrom;
use crate::api::kinds::{API_SERVICE, CRD};
use crate::api::{GroupKind, ObjectKey, names};
use crate::cluster::Discovery;
use crate::hash;
use crate::json::{items, string};
use crate::render::{Certificate, Object, Rendered};
use crate::task::lock;

/// The index of a revision. The objects themselves stay compressed, and are read through the store.
pub struct Revision {
    /// The BundleDeployment that it was rendered for.
    pub owner: String,
    pub id: String,
    pub facts: Facts,
    /// Sorted by key.
    pub entries: Vec<Entry>,
    pub(super) layout: payload::Layout,
    /// The whole payload, until it has been stored.
    pub(super) unstored: Mutex<Option<Bytes>>,
}

/// An entry together with the revision that holds its object.
#[derive(Clone)]
pub struct Item {
    pub revision: Arc<Revision>,
    index: usize,
}

impl Deref for Item {
    type Target = Entry;

    fn deref(&self) -> &Entry {
        &self.revision.entries[self.index]
    }
}

impl Revision {
    pub fn new(
        owner: &str,
        id: String,
        rendered: Rendered,
        rendered_from: Option<RenderedFrom>,
    ) -> Result<Self, String> {
        let Rendered {
            format,
            objects,
            warnings,
            version,
            manual_steps_url,
            manual_steps_from,
            operator,
            secrets,
            notes,
        } = rendered;
        let facts = Facts {
            format: format.name().into(),
            version,
            warnings,
            secrets,
            rendered_from,
            notes,
            manual_steps_url,
            manual_steps_from,
            operator: operator.map(Box::new),
            provides: objects.iter().flat_map(provided).collect(),
            crds: objects
                .iter()
                .filter(|object| object.key.is(CRD))
                .map(|crd| (defined_kind(crd), crd.key.name.clone()))
                .collect(),
        };
        let positions = phase::assign(&objects);
        let mut writer = payload::Writer::new()?;
        let mut entries = Vec::with_capacity(objects.len());
        for (object, position) in objects.into_iter().zip(positions) {
            let Object { key, version, mut body, if_absent, optional, hook, generated, .. } = object.unpacked();
            if hook.is_some_and(|hook| hook.runs) {
                crate::json::set(&mut body, &["metadata", "annotations", names::HOOK_OF], id.as_str().into());
            }
            let json = body.to_string();
            let annotations = &body["metadata"]["annotations"];
            let webhooks = items(&body["webhooks"]).filter(|_| key.kind.is_webhook_configuration());
            entries.push(Entry {
                version,
                phase: position.phase,
                hash: hash::short([&json]),
                keep: names::says_keep(|name| annotations[name].as_str()),
                ignore_health: names::is_on(annotations[names::IGNORE_HEALTH].as_str()),
                if_absent,
                optional,
                awaits: position.awaits.into(),
                webhooks: webhooks.map(|webhook| string(&webhook["name"]).into()).collect(),
                hook,
                step: position.step,
                has_own_phase: position.is_own,
                generated: generated.into(),
                place: writer.add(json.as_bytes())?,
                key,
            });
        }
        let (blocks, content) = writer.finish()?;
        payload::assemble(facts, entries, blocks, &content).map(|packed| Self::of(owner, id, packed))
    }

    pub(super) fn of(owner: &str, id: String, Packed { layout, facts, entries, payload }: Packed) -> Self {
        Self { owner: owner.into(), id, facts, entries, layout, unstored: Mutex::new(payload) }
    }

    /// The revision with its objects in the scope that the cluster gives their kinds, which rendering can only guess.
    /// A kind that cannot be looked up keeps its guess.
    pub async fn in_cluster_scope(self: &Arc<Self>, discovery: &Discovery) -> Result<Arc<Self>, String> {
        let namespaced = self.entries.iter().filter(|entry| !entry.key.namespace.is_empty()).map(Entry::api);
        let mut kinds = BTreeSet::new();
        for api in namespaced.collect::<BTreeSet<_>>() {
            let is_defined_here = self.facts.crds.iter().any(|(kind, _)| *kind == api.kind);
            if !is_defined_here
                && let Ok(Some(resource)) = discovery.resolve(&api.kind, &api.version).await
                && !resource.namespaced
            {
                kinds.insert(api.kind);
            }
        }
        // A stored revision keeps its keys. Reads and writes ignore a namespace that a kind does not have.
        let payload = lock(&self.unstored).clone().filter(|_| !kinds.is_empty());
        payload.map_or(Ok(self.clone()), |payload| self.rescoped(&kinds, payload).map(Arc::new))
    }

    /// The same objects, with those of `kinds` taken out of their namespaces.
    fn rescoped(&self, kinds: &BTreeSet<GroupKind>, payload: Bytes) -> Result<Self, String> {
        let mut entries = self.entries.clone();
        entries
            .iter_mut()
            .filter(|entry| kinds.contains(&entry.key.kind))
            .for_each(|entry| entry.key.namespace.clear());
        let content = payload.slice(self.layout.header.index_size..);
        let packed = payload::assemble(self.facts.clone(), entries, self.layout.blocks.clone(), &content)?;
        Ok(Self::of(&self.owner, self.id.clone(), packed))
    }

    pub fn is_stored(&self) -> bool {
        lock(&self.unstored).is_none()
    }

    pub fn entry(&self, key: &ObjectKey) -> Option<&Entry> {
        self.entries.get(self.position(key)?)
    }

    pub fn item(self: &Arc<Self>, key: &ObjectKey) -> Option<Item> {
        Some(Item { revision: self.clone(), index: self.position(key)? })
    }

    pub fn items(self: &Arc<Self>) -> impl Iterator<Item = Item> {
        (0..self.entries.len()).map(|index| Item { revision: self.clone(), index })
    }

    pub fn provides(&self, api: &Api) -> bool {
        self.facts.provides.iter().any(|provided| provided.covers(api))
    }

    pub fn certificates(&self) -> &[Certificate] {
        self.facts.operator.as_ref().map_or(&[], |operator| &operator.certificates)
    }

    fn position(&self, key: &ObjectKey) -> Option<usize> {
        self.entries.binary_search_by(|entry| entry.key.cmp(key)).ok()
    }
}

impl Item {
    /// The object of a revision that has not been stored.
    pub fn unstored_body(&self) -> Option<serde_json::Value> {
        let payload = lock(&self.revision.unstored).clone()?;
        payload::object(self, payload.get(self.revision.layout.range(self)?)?)
    }
}

fn defined_kind(crd: &Object) -> GroupKind {
    GroupKind::new(string(&crd.body["spec"]["group"]), string(&crd.body["spec"]["names"]["kind"]))
}

fn provided(object: &Object) -> Vec<Api> {
    let spec = &object.body["spec"];
    let api =
        |kind, version| Api { kind: GroupKind::new(string(&spec["group"]), kind), version: string(version).into() };
    match object.key.kind.pair() {
        CRD => {
            let served = items(&spec["versions"]).filter(|version| version["served"] == true);
            served.map(|version| api(string(&spec["names"]["kind"]), &version["name"])).collect()
        }
        API_SERVICE => vec![api("", &spec["version"])],
        _ => Vec::new(),
    }
}
