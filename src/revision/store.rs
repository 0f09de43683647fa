//! Revisions and state, in Secrets of the system namespace.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock};

use bytes::Bytes;
use k8s_openapi::ByteString;
use k8s_openapi::api::core::v1::Secret;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{ObjectMeta, OwnerReference};
use serde_json::{Value, json};

use super::cache::Cache;
use super::{Item, LastApplied, Revision, State, payload};
use crate::api::kinds::SECRET;
use crate::api::names::{DEPLOYMENT_LABEL, REVISION_LABEL, STORE_LABEL, STORE_NAME_PREFIXES, STORE_TYPE_PREFIX};
use crate::api::{BundleDeployment, ObjectKey};
use crate::cluster::{
    self, ApiError, Apply, Client, Cluster, EventHandler, Lane, List, Name, Query, Reflector, Resource, Signals, Topic,
    View,
};

use crate::task::lock;

/// First parts are small, since a restart lists them all.
const HEAD_BYTES: usize = 32 << 10;
const CHUNK_BYTES: usize = 768 << 10;
/// A little less than the API server takes.
const SECRET_BYTES: usize = 1000 << 10;
const STATE_FORMAT: u32 = 1;

pub type SecretData = BTreeMap<String, Vec<u8>>;

/// The BundleDeployment that a state belongs to.
#[derive(Clone, Copy)]
pub struct Owner<'a> {
    pub name: &'a str,
    pub uid: &'a str,
}

pub struct Store {
    reader: Client,
    writer: Client,
    namespace: String,
    secrets: Reflector<Secrets>,
    cache: Mutex<Cache>,
    /// Read by [`Store::preload`], and handed out once.
    preloaded: Mutex<HashMap<String, SecretData>>,
}

struct Secrets(Arc<Signals>);

struct Listed {
    deployment: Box<str>,
    /// The UID in the owner reference.
    owner: Box<str>,
    /// The content of a user's Secret, once it has been asked for. A change makes a new `Listed`.
    data: OnceLock<Box<SecretData>>,
}

impl EventHandler for Secrets {
    type Value = Listed;

    fn read(&self, json: &[u8]) -> Result<Listed, ApiError> {
        let metadata = cluster::metadata_of(json)?;
        let deployment = metadata.labels.and_then(|mut labels| labels.remove(DEPLOYMENT_LABEL));
        let owner = metadata.owner_references.into_iter().flatten().next().map(|owner| owner.uid);
        Ok(Listed {
            deployment: deployment.unwrap_or_default().into(),
            owner: owner.unwrap_or_default().into(),
            data: OnceLock::new(),
        })
    }

    fn changed(&self, name: &Name, old: Option<&Arc<Listed>>, new: Option<&Arc<Listed>>) {
        match (old, new) {
            (Some(part), None) | (None, Some(part)) if !part.deployment.is_empty() => {
                self.0.publish(&Topic::Stored(part.deployment.to_string()))
            }
            _ => self.0.publish(&Topic::SystemSecret(name.parts().1.into())),
        }
    }
}

fn state_name(owner: &str) -> String {
    format!("{}{owner}", STORE_NAME_PREFIXES[1])
}

fn part_name(owner: &str, id: &str, part: usize) -> String {
    format!("{}{owner}.{id}.{part}", STORE_NAME_PREFIXES[0])
}

/// The number and the extent of each part that overlaps `wanted`.
fn parts(wanted: Range<usize>) -> impl Iterator<Item = (usize, Range<usize>)> {
    let end = |part: usize| HEAD_BYTES + part * CHUNK_BYTES;
    let extents = (0usize..).map(move |part| (part, part.checked_sub(1).map_or(0, end)..end(part)));
    extents
        .skip_while(move |(_, extent)| extent.end <= wanted.start)
        .take_while(move |(_, extent)| extent.start < wanted.end)
}

fn secret(name: &str, owner: &str, kind: &str, data: BTreeMap<String, ByteString>) -> Secret {
    let labels = [(STORE_LABEL, kind), (DEPLOYMENT_LABEL, owner)].map(|(key, value)| (key.into(), value.into()));
    Secret {
        metadata: ObjectMeta { name: Some(name.into()), labels: Some(labels.into()), ..ObjectMeta::default() },
        type_: Some(format!("{STORE_TYPE_PREFIX}{kind}")),
        data: Some(data),
        ..Secret::default()
    }
}

fn data_of(secret: Secret) -> SecretData {
    secret.data.into_iter().flatten().map(|(name, value)| (name, value.0)).collect()
}

fn read_state(data: &SecretData) -> Result<Option<State>, ApiError> {
    let Some(json) = data.get("state") else { return Ok(None) };
    check_format(json)?;
    let part = |name: &str| data.get(name).map_or(&[][..], Vec::as_slice);
    let last_applied = LastApplied::decode(part("ledger"), part("generated"), part("carried"));
    let Ok(mut state) = serde_json::from_slice::<State>(json) else { return Ok(None) };
    state.records.shrink_to_fit();
    Ok(Some(State { last_applied, ..state }))
}

fn check_format(json: &[u8]) -> Result<(), ApiError> {
    if payload::is_from_the_future(json) {
        return Err(ApiError::Store("a newer davit wrote the stored revisions; run that version".into()));
    }
    Ok(())
}

impl Store {
    pub fn start(cluster: &Cluster, namespace: &str) -> Self {
        let query = Query { namespace: namespace.into(), ..Query::all(SECRET, Some("v1"), View::Metadata) };
        let secrets = Reflector::start(&cluster.watcher, query, Secrets(cluster.signals.clone()));
        Self {
            reader: cluster.client.in_lane(Lane::Urgent),
            writer: cluster.client.in_lane(Lane::Records),
            namespace: namespace.into(),
            secrets,
            cache: Mutex::default(),
            preloaded: Mutex::default(),
        }
    }

    pub fn namespace(&self) -> &str {
        &self.namespace
    }

    pub fn watch_state(&self) -> cluster::WatchState {
        self.secrets.state()
    }

    /// Reads every state and the index of every live revision with a few lists, instead of a request for each.
    pub async fn preload(&self) -> Result<(), ApiError> {
        self.secrets.synced().await;
        if let Some(error) = self.secrets.state().error {
            return Err(ApiError::Transport(error));
        }
        let (resource, mut live) = (Resource::secrets(), BTreeSet::new());
        for kind in ["state", "revision"] {
            let selector = format!("{STORE_LABEL}={kind}");
            let mut list = List::new(&resource, View::Full, 100).within(&self.namespace).labelled(&selector);
            while let Some(page) = list.page(&self.reader, |json| cluster::parse::<Secret>(json)).await? {
                for secret in page.into_iter().flatten() {
                    let name = secret.metadata.name.clone().unwrap_or_default();
                    let data = data_of(secret);
                    if let (Some(owner), Ok(Some(state))) =
                        (name.strip_prefix(STORE_NAME_PREFIXES[1]), read_state(&data))
                    {
                        let ids = state.records.iter().map(|record| &record.id).filter(|id| state.is_live(id));
                        live.extend(ids.map(|id| part_name(owner, id, 0)));
                    } else if !live.remove(&name) {
                        continue;
                    }
                    lock(&self.preloaded).insert(name, data);
                }
            }
        }
        Ok(())
    }

    /// Drops what no BundleDeployment has asked for.
    pub fn end_preload(&self) {
        *lock(&self.preloaded) = HashMap::new();
    }

    /// The content of a user's Secret in the system namespace.
    pub async fn user_secret(&self, name: &str) -> Result<Option<SecretData>, ApiError> {
        let listed = self.listed(name);
        if let Some(data) = listed.as_ref().and_then(|listed| listed.data.get()) {
            return Ok(Some((**data).clone()));
        }
        let secret: Option<Secret> = self.reader.get_path(Resource::secrets().path(&self.key(name))).await?;
        if secret
            .as_ref()
            .and_then(|secret| secret.type_.as_ref())
            .is_some_and(|kind| kind.starts_with(STORE_TYPE_PREFIX))
        {
            return Err(ApiError::Store("it is part of davit's own store".into()));
        }
        let data = secret.map(data_of);
        if let Some((listed, data)) = listed.zip(data.clone()) {
            let _ = listed.data.set(Box::new(data));
        }
        Ok(data)
    }

    /// The revisions of which some part is stored.
    pub fn ids(&self, owner: &str) -> BTreeSet<String> {
        let prefix = format!("{}{owner}.", STORE_NAME_PREFIXES[0]);
        let own = self
            .secrets
            .starting_with(&self.namespace, &prefix)
            .into_iter()
            .filter(|(_, listed)| *listed.deployment == *owner);
        own.filter_map(|(name, _)| Some(name.parts().1.strip_prefix(&prefix)?.split_once('.')?.0.to_owned())).collect()
    }

    pub fn has_whole(&self, revision: &Revision) -> bool {
        parts(0..revision.layout.header.size)
            .all(|(part, _)| self.listed(&part_name(&revision.owner, &revision.id, part)).is_some())
    }

    pub fn has_state(&self, owner: &str) -> bool {
        self.listed(&state_name(owner)).is_some()
    }

    /// `None` if it is missing or damaged.
    pub async fn state(&self, owner: &str) -> Result<Option<State>, ApiError> {
        Ok(self.read(&state_name(owner)).await?.as_ref().map(read_state).transpose()?.flatten())
    }

    /// `None` if it is missing or damaged.
    pub async fn revision(&self, owner: &str, id: &str) -> Result<Option<Arc<Revision>>, ApiError> {
        let name = part_name(owner, id, 0);
        let Some(mut head) = self.read(&name).await? else { return Ok(None) };
        let header = head.remove("header").unwrap_or_default();
        check_format(&header)?;
        let Ok(header) = serde_json::from_slice::<payload::Header>(&header) else { return Ok(None) };
        lock(&self.cache).put(name, head.remove("payload").unwrap_or_default().into());
        let index = self.bytes(owner, id, 0..header.index_size).await?;
        Ok(index
            .and_then(|index| payload::open(header, &index))
            .map(|packed| Arc::new(Revision::of(owner, id.into(), packed))))
    }

    pub async fn body(&self, item: &Item) -> Result<Value, ApiError> {
        if let Some(body) = item.unstored_body() {
            return Ok(body);
        }
        let Revision { owner, id, layout, .. } = &*item.revision;
        let block = match layout.range(item) {
            Some(range) => self.bytes(owner, id, range).await?,
            None => None,
        };
        block.and_then(|block| payload::object(item, &block)).ok_or_else(|| {
            ApiError::Store(format!("stored revision {id} is damaged; delete the Secrets labelled {REVISION_LABEL}={id} to have it pulled again"))
        })
    }

    /// Stores a new revision, or the parts of an old one that were lost. False if those are not at hand.
    pub async fn save(&self, revision: &Revision) -> Result<bool, ApiError> {
        let Revision { owner, id, layout, .. } = revision;
        let unstored = lock(&revision.unstored).clone();
        // The first part goes last: a revision that has one is whole.
        for (part, extent) in parts(0..layout.header.size).collect::<Vec<_>>().into_iter().rev() {
            let name = part_name(owner, id, part);
            let bytes = match &unstored {
                Some(payload) => payload.get(extent.start..extent.end.min(payload.len())).map(Bytes::copy_from_slice),
                None if self.listed(&name).is_some() => continue,
                None => lock(&self.cache).get(&name),
            };
            let Some(bytes) = bytes else { return Ok(false) };
            let mut data = BTreeMap::from([("payload".into(), ByteString(bytes.to_vec()))]);
            if part == 0 {
                data.insert("header".into(), ByteString(json!(layout.header).to_string().into()));
            }
            let mut secret = secret(&name, owner, if part == 0 { "revision" } else { "chunk" }, data);
            secret.metadata.labels.get_or_insert_default().insert(REVISION_LABEL.into(), id.clone());
            secret.immutable = Some(true);
            match self.create(&secret).await {
                // Left by an attempt that was cut short.
                Err(error) if error.is_conflict() => {
                    self.writer.delete(&Resource::secrets(), &self.key(&name), None, "Background").await?;
                    self.create(&secret).await?;
                }
                outcome => outcome?,
            }
            lock(&self.cache).put(name, bytes);
        }
        *lock(&revision.unstored) = None;
        Ok(true)
    }

    /// Frees what is cached of a revision that nothing is applied or pruned from.
    pub fn uncache(&self, Revision { owner, id, layout, .. }: &Revision) {
        parts(0..layout.header.size).for_each(|(part, _)| lock(&self.cache).remove(&part_name(owner, id, part)));
    }

    /// Leaves the owner reference of an existing Secret alone: its absence is how an orphaning deletion shows.
    pub async fn save_state(&self, owner: Owner<'_>, state: &State, due: &HashMap<u64, u64>) -> Result<(), ApiError> {
        let (name, mut json) = (state_name(owner.name), json!(state));
        json["format"] = STATE_FORMAT.into();
        let (json, entries) = (json.to_string().into_bytes(), state.last_applied.encode(due));
        let carried = state.last_applied.encode_carried();
        let room = SECRET_BYTES.saturating_sub(json.len() + entries.len() + carried.len());
        let generated = state.last_applied.encode_generated(room);
        let data = [("state", json), ("ledger", entries), ("generated", generated), ("carried", carried)];
        let data = BTreeMap::from(data.map(|(key, bytes)| (key.to_owned(), ByteString(bytes))));
        if !self.has_state(owner.name) {
            let mut secret = secret(&name, owner.name, "state", data.clone());
            secret.metadata.owner_references = Some(owner.reference());
            match self.create(&secret).await {
                Err(error) if error.is_conflict() => {}
                outcome => return outcome,
            }
        }
        self.patch(&name, json!({"data": data})).await
    }

    /// Whether the state is stored without a reference to this very owner, as after a restore from a backup.
    pub fn is_state_detached(&self, owner: Owner<'_>) -> bool {
        self.listed(&state_name(owner.name)).is_some_and(|listed| *listed.owner != *owner.uid)
    }

    pub async fn attach_state(&self, owner: Owner<'_>) -> Result<(), ApiError> {
        self.patch(&state_name(owner.name), json!({"metadata": {"ownerReferences": owner.reference()}})).await
    }

    /// Asks the server whether the state has an owner reference; `None` if there is no state.
    pub async fn state_has_owner(&self, owner: &str) -> Result<Option<bool>, ApiError> {
        let reply = self.reader.get(&Resource::secrets(), &self.key(&state_name(owner)), View::Metadata).await?;
        reply.map(|reply| Ok(!self.secrets.handler().read(&reply.body)?.owner.is_empty())).transpose()
    }

    pub async fn delete_revision(&self, owner: &str, id: &str) -> Result<(), ApiError> {
        for (name, _) in
            self.secrets.starting_with(&self.namespace, &format!("{}{owner}.{id}.", STORE_NAME_PREFIXES[0]))
        {
            let (_, name) = name.parts();
            self.writer.delete(&Resource::secrets(), &self.key(name), None, "Background").await?;
            lock(&self.cache).remove(name);
        }
        Ok(())
    }

    /// The state goes last, so that an orphaning deletion is still known as one after a crash.
    pub async fn delete_all(&self, owner: &str) -> Result<(), ApiError> {
        for id in self.ids(owner) {
            self.delete_revision(owner, &id).await?;
        }
        self.writer.delete(&Resource::secrets(), &self.key(&state_name(owner)), None, "Background").await
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(SECRET, &self.namespace, name)
    }

    fn listed(&self, name: &str) -> Option<Arc<Listed>> {
        self.secrets.get(&Name::new(&self.namespace, name))
    }

    async fn create(&self, secret: &Secret) -> Result<(), ApiError> {
        let reply = self.writer.create(&Resource::secrets(), &self.namespace, &json!(secret), false).await?;
        self.secrets.insert_reply(&reply.body).map(drop)
    }

    async fn patch(&self, name: &str, patch: Value) -> Result<(), ApiError> {
        let reply =
            self.writer.patch(Resource::secrets().path(&self.key(name)), &patch, Apply::write(View::Metadata)).await?;
        self.secrets.insert_reply(&reply.body).map(drop)
    }

    async fn read(&self, name: &str) -> Result<Option<SecretData>, ApiError> {
        if let Some(data) = lock(&self.preloaded).remove(name) {
            return Ok(Some(data));
        }
        if self.listed(name).is_none() {
            return Ok(None);
        }
        Ok(self.reader.get_path(Resource::secrets().path(&self.key(name))).await?.map(data_of))
    }

    async fn bytes(&self, owner: &str, id: &str, wanted: Range<usize>) -> Result<Option<Vec<u8>>, ApiError> {
        let mut bytes = Vec::new();
        for (part, extent) in parts(wanted.clone()) {
            let name = part_name(owner, id, part);
            let mut cached = lock(&self.cache).get(&name);
            if cached.is_none() {
                cached = self.read(&name).await?.and_then(|mut data| data.remove("payload")).map(Bytes::from);
                cached.iter().for_each(|part| lock(&self.cache).put(name.clone(), part.clone()));
            }
            let within = wanted.start.saturating_sub(extent.start)..wanted.end.min(extent.end) - extent.start;
            let Some(piece) = cached.as_ref().and_then(|part| part.get(within)) else { return Ok(None) };
            bytes.extend_from_slice(piece);
        }
        Ok(Some(bytes))
    }
}

impl<'a> Owner<'a> {
    pub fn of(bd: &'a BundleDeployment) -> Self {
        Self { name: &bd.name, uid: &bd.uid }
    }

    fn reference(&self) -> Vec<OwnerReference> {
        vec![OwnerReference {
            api_version: crate::api::names::API_VERSION.into(),
            kind: "BundleDeployment".into(),
            name: self.name.into(),
            uid: self.uid.into(),
            ..OwnerReference::default()
        }]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_maps_to_the_parts_that_overlap_it() {
        let numbers = |range| parts(range).map(|(part, _)| part).collect::<Vec<_>>();
        assert_eq!(numbers(0..HEAD_BYTES), [0]);
        assert_eq!(numbers(HEAD_BYTES - 1..HEAD_BYTES + 1), [0, 1]);
        assert_eq!(numbers(HEAD_BYTES + CHUNK_BYTES..HEAD_BYTES + CHUNK_BYTES + 1), [2]);
    }
}
