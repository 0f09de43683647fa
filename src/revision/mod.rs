//! A rendered set of objects, its id, and its store.

mod cache;
mod last_applied;
mod payload;
pub mod phase;
mod state;
mod store;

use std::collections::BTreeSet;
use std::fmt;
use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use ring::pbkdf2;
use serde::{Deserialize, Serialize};

pub use last_applied::{AppliedEntry, LastApplied, Trust};
pub use state::{Listing, Occasion, Origin, Record, RolledBack, State};
pub use store::{Owner, Store};

use crate::api::kinds::{API_SERVICE, CRD};
use crate::api::{GroupKind, ObjectKey, is_default, names};
use crate::json::{items, string};
use crate::render::{Certificate, Format, Hook, Object, Operator, Options, Rendered};
use crate::task::lock;
use crate::{hash, text};

/// An id is public, so one that depends on a Secret is made as a password's hash is.
const STRETCH: NonZeroU32 = NonZeroU32::new(210_000).unwrap();

/// The index of a revision. The objects themselves stay compressed, and are read through the [`Store`].
pub struct Revision {
    /// The BundleDeployment that it was rendered for.
    pub owner: String,
    pub id: String,
    pub facts: Facts,
    /// Sorted by key.
    pub entries: Vec<Entry>,
    layout: payload::Layout,
    /// The whole payload, until it has been stored.
    unstored: Mutex<Option<Bytes>>,
}

/// What is known about a revision as a whole.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Facts {
    pub format: String,
    #[serde(skip_serializing_if = "is_default")]
    pub version: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub warnings: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub manual_steps_url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub manual_steps_from: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub operator: Option<Box<Operator>>,
    #[serde(skip_serializing_if = "is_default")]
    pub provides: Vec<Api>,
    /// Each kind that it defines, with the name of its CRD.
    #[serde(skip_serializing_if = "is_default")]
    pub crds: Vec<(GroupKind, String)>,
    /// Values from Secrets that objects of other kinds hold, to be kept out of messages.
    #[serde(skip_serializing_if = "is_default")]
    pub secrets: Vec<String>,
}

/// One version of a kind. An empty kind stands for all that an aggregated API serves.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Api {
    #[serde(flatten)]
    pub kind: GroupKind,
    pub version: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Entry {
    pub key: ObjectKey,
    pub version: String,
    pub phase: i32,
    /// Of the object's JSON.
    pub hash: u64,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keep: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub ignore_health: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub if_absent: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub optional: bool,
    /// The workloads that answer for this object, and must be healthy before it is applied.
    #[serde(default, skip_serializing_if = "is_default")]
    pub awaits: Box<[ObjectKey]>,
    /// The admission webhooks that it registers.
    #[serde(default, skip_serializing_if = "is_default")]
    pub webhooks: Box<[String]>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub hook: Option<Hook>,
    /// A hook's turn among those of its phase, from 1.
    #[serde(default, skip_serializing_if = "is_default")]
    pub step: u32,
    /// JSON pointers to values that were made up in rendering. The live object's own are kept.
    #[serde(default, skip_serializing_if = "is_default")]
    pub generated: Box<[String]>,
    place: payload::Place,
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

/// The same inputs give the same id in every release and on every cluster.
pub fn id(content_digest: &str, format: Format, options: &Options) -> String {
    let name = options.name.as_deref().unwrap_or_default();
    let parts = ["davit revision", content_digest, name, format.name(), &options.namespace].map(String::from);
    let mut hash = hash::of_parts(parts.into_iter().chain(options.settings()));
    if !options.secret_values.is_empty() {
        let (salt, secret) = (hash, hash::of_parts(options.secret_values.iter().map(|values| &values.yaml)));
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, STRETCH, &salt, &secret, &mut hash);
    }
    text::hex(&hash[..16])
}

impl Revision {
    pub fn new(owner: &str, id: String, rendered: Rendered) -> Result<Self, String> {
        let Rendered { format, objects, warnings, version, manual_steps_url, manual_steps_from, operator, secrets } =
            rendered;
        let facts = Facts {
            format: format.name().into(),
            version,
            warnings,
            secrets,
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
            let Object { key, version, mut body, if_absent, optional, hook, generated, .. } = object;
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
                generated: generated.into(),
                place: writer.add(json.as_bytes())?,
                key,
            });
        }
        let (blocks, content) = writer.finish()?;
        payload::assemble(owner, id, facts, entries, blocks, &content)
    }

    /// The same objects, with those of `kinds` taken out of their namespaces. Only a cluster knows every scope.
    pub fn rescoped(&self, kinds: &BTreeSet<GroupKind>) -> Result<Self, String> {
        let payload = lock(&self.unstored).clone().ok_or("the scope of a kind has changed since it was stored")?;
        let mut entries = self.entries.clone();
        entries
            .iter_mut()
            .filter(|entry| kinds.contains(&entry.key.kind))
            .for_each(|entry| entry.key.namespace.clear());
        let content = payload.slice(self.layout.header.index_size..);
        payload::assemble(
            &self.owner,
            self.id.clone(),
            self.facts.clone(),
            entries,
            self.layout.blocks.clone(),
            &content,
        )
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

impl Entry {
    /// Whether it is a hook's Job or Pod.
    pub fn runs(&self) -> bool {
        self.hook.is_some_and(|hook| hook.runs)
    }

    /// Its phase and its step in that. `None` for a hook that does not run on this occasion.
    pub fn turn(&self, occasion: Occasion) -> Option<(i32, u32)> {
        let Some(hook) = self.hook else { return Some((self.phase, 0)) };
        let moment = match occasion {
            Occasion::Install => hook.install,
            Occasion::Upgrade => hook.upgrade,
            Occasion::Rollback => hook.rollback,
        };
        // Helm leaves other hooks in place, and workloads may rely on them.
        let moment = moment.or(hook.first_moment().filter(|_| !hook.runs))?;
        Some(if self.step == 0 { (self.phase, 0) } else { (phase::of_hook(moment), self.step) })
    }

    pub fn api(&self) -> Api {
        Api { kind: self.key.kind.clone(), version: self.version.clone() }
    }
}

impl Api {
    pub fn covers(&self, other: &Self) -> bool {
        self.version == other.version
            && self.kind.group == other.kind.group
            && (self.kind.kind.is_empty() || self.kind.kind == other.kind.kind)
    }
}

impl fmt::Display for Api {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} in {}", self.kind.kind, self.kind.api_version(&self.version))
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

#[cfg(test)]
pub mod testing {
    use serde_json::Value;

    use super::*;

    pub fn object(body: Value) -> Object {
        let api_version = string(&body["apiVersion"]);
        let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
        let metadata = &body["metadata"];
        let key =
            ObjectKey::new((group, string(&body["kind"])), string(&metadata["namespace"]), string(&metadata["name"]));
        Object::new(key, version.into(), body.clone(), String::new())
    }

    pub fn revision(id: &str, bodies: impl IntoIterator<Item = Value>) -> Arc<Revision> {
        let objects = bodies.into_iter().map(object).collect();
        let rendered = Rendered {
            format: Format::Plain,
            objects,
            warnings: Vec::new(),
            version: None,
            operator: None,
            manual_steps_url: None,
            manual_steps_from: None,
            secrets: Vec::new(),
        };
        Arc::new(Revision::new("shop", id.into(), rendered).unwrap())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Approvals in users' repositories name these ids.
    #[test]
    fn ids_are_frozen() {
        let mut options = Options { name: Some("shop".into()), namespace: "app".into(), ..Options::default() };
        assert_eq!(id("sha256:00", Format::Plain, &options), "faad3d1a2a382fd64227012e0e1b033e");
        options.create_namespace = true;
        assert_eq!(id("sha256:00", Format::Plain, &options), "610682cebd15d3c7c72e5600e79ab2aa");
        options.cluster.version = Some("v1.34.0".into());
        assert_eq!(id("sha256:00", Format::Plain, &options), "610682cebd15d3c7c72e5600e79ab2aa");
        options.values = vec![serde_json::json!({"a": 1})];
        options.secret_values = vec![crate::render::SecretValues { place: "anywhere".into(), yaml: "b: 2".into() }];
        assert_eq!(id("sha256:00", Format::Helm, &options), "139bfd5ae56156165fb189261013002d");
    }
}
