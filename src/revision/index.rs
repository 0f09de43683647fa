//! A rendered set of objects.

use std::collections::BTreeSet;
use std::ops::Deref;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;

use super::entry::{Api, Entry, Facts, Leftover};
use super::observed::Observed;
use super::payload::{self, PackError, Packed};
use super::phase;
use super::rendered_from::RenderedFrom;
use crate::api::kinds::{API_SERVICE, CRD};
use crate::api::{GroupKind, ObjectKey, names};
use crate::cluster::Discovery;
use crate::hash;
use crate::json::{items, string};
use crate::render::{Certificate, Format, Hook, HookEvent, Object, Rendered};
use crate::task::lock;

/// The index of a revision. The objects themselves stay compressed, and are read through the store.
pub struct Revision {
    /// The BundleDeployment that it was rendered for.
    pub owner: String,
    /// Its key: the id, with a number if a chart was rendered again from the same inputs.
    pub id: String,
    pub facts: Facts,
    /// Sorted by key.
    pub entries: Vec<Entry>,
    /// A chart's hooks, in the order in which they run. Several may have one key.
    pub hooks: Vec<Entry>,
    /// For a chart that this process has rendered.
    pub observed: OnceLock<Box<Observed>>,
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
        let Revision { entries, hooks, .. } = &*self.revision;
        entries.get(self.index).unwrap_or_else(|| &hooks[self.index - entries.len()])
    }
}

impl Revision {
    pub fn new(
        owner: &str,
        id: String,
        rendered: Rendered,
        rendered_from: Option<RenderedFrom>,
    ) -> Result<Self, PackError> {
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
            lookups,
        } = rendered;
        let facts = Facts {
            format: format.name().into(),
            version,
            warnings,
            secrets,
            rendered_from,
            notes,
            lookups,
            manual_steps_url,
            manual_steps_from,
            operator: operator.map(Box::new),
            provides: objects.iter().filter(|object| object.hook.is_none()).flat_map(provided).collect(),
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
            let Object { key, version, mut body, if_absent, optional, hook, generated, holds_generated, .. } =
                object.unpacked();
            if hook.is_some() && Hook::runs(&key) {
                crate::json::set(&mut body, &["metadata", "annotations", names::HOOK_OF], id.as_str().into());
            }
            let json = body.to_string();
            let annotations = &body["metadata"]["annotations"];
            let webhooks = items(&body["webhooks"]).filter(|_| key.kind.is_webhook_configuration());
            // Helm never deletes a CRD or a Namespace that a hook has made.
            let is_former_hook = format == Format::Helm && hook.is_none() && annotations[names::HELM_HOOK].is_string();
            entries.push(Entry {
                version,
                phase: position.phase,
                hash: hash::short([&json]),
                essence: crate::render::essence_hash(&key, &body),
                keep: names::says_keep(|name| annotations[name].as_str()) || is_former_hook,
                ignore_health: names::is_on(annotations[names::IGNORE_HEALTH].as_str()),
                if_absent,
                optional,
                awaits: position.awaits.into(),
                webhooks: webhooks.map(|webhook| string(&webhook["name"]).into()).collect(),
                hook: hook.map(Box::new),
                converged_hook: None,
                step: 0,
                holds_generated,
                has_own_phase: position.is_own,
                generated: generated.into(),
                place: writer.add(json.as_bytes())?,
                key,
            });
        }
        let (blocks, content) = writer.finish()?;
        payload::assemble(facts, entries, blocks, &content).map(|packed| Self::of(owner, id, packed))
    }

    pub(super) fn of(owner: &str, id: String, Packed { layout, facts, entries, hooks, payload }: Packed) -> Self {
        Self {
            owner: owner.into(),
            id,
            facts,
            entries,
            hooks,
            observed: OnceLock::new(),
            layout,
            unstored: Mutex::new(payload),
        }
    }

    /// The revision with its objects in the scope that the cluster gives their kinds, which rendering can only guess.
    /// A kind that cannot be looked up keeps its guess.
    pub async fn in_cluster_scope(self: &Arc<Self>, discovery: &Discovery) -> Result<Arc<Self>, PackError> {
        let namespaced =
            self.entries.iter().chain(&self.hooks).filter(|entry| !entry.key.namespace.is_empty()).map(Entry::api);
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
    fn rescoped(&self, kinds: &BTreeSet<GroupKind>, payload: Bytes) -> Result<Self, PackError> {
        let mut entries = [&self.entries[..], &self.hooks].concat();
        entries
            .iter_mut()
            .filter(|entry| kinds.contains(&entry.key.kind))
            .for_each(|entry| entry.key.namespace.clear());
        let content = payload.slice(self.layout.header.index_size..);
        let packed = payload::assemble(self.facts.clone(), entries, self.layout.blocks.clone(), &content)?;
        Ok(Self { observed: self.observed.clone(), ..Self::of(&self.owner, self.id.clone(), packed) })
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

    pub fn is_chart(&self) -> bool {
        self.facts.format == Format::Helm.name()
    }

    pub fn hook_items(self: &Arc<Self>) -> impl Iterator<Item = Item> {
        (0..self.hooks.len()).map(|at| Item { revision: self.clone(), index: self.entries.len() + at })
    }

    pub fn hooks_of(self: &Arc<Self>, event: HookEvent) -> Vec<Item> {
        self.hook_items().filter(|hook| hook.policy().events.contains(&event)).collect()
    }

    pub fn has_hooks(&self, event: HookEvent) -> bool {
        self.hooks.iter().any(|hook| hook.policy().events.contains(&event))
    }

    /// As an ordinary object or as a hook.
    pub fn lists(&self, key: &ObjectKey) -> bool {
        self.entry(key).is_some() || self.hooks.iter().any(|hook| hook.key == *key)
    }

    /// Stands in for the revisions, long gone, whose hooks have made these objects. It is never stored.
    pub fn of_leftovers(owner: &str, leftovers: &[Leftover]) -> Result<Self, PackError> {
        let object = |Leftover { key, version }: &Leftover| {
            Object::new(key.clone(), version.clone(), serde_json::json!({}), String::new()).with_hook(Hook::default())
        };
        Self::new(owner, String::new(), Rendered::of(Format::Helm, leftovers.iter().map(object).collect()), None)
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
