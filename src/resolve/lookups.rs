//! Reads the cluster for a chart, with the rights of its BundleDeployment, and notes what it has shown.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::runtime::Handle;

use crate::api::{GroupKind, Spec, names};
use crate::cluster::{self, ApiError, Client, List, Resource, View};
use crate::hash;
use crate::json::string;
use crate::render::{self, Lookup, LookupError, Reader, ServedKind};
use crate::revision::{Observed, Seen};
use crate::task::lock;

const PAGE: usize = 100;
/// For all lookups of one rendering together.
const MOST_BYTES: usize = 16 << 20;

#[derive(Clone)]
pub struct Lookups {
    /// With the controller's rights.
    client: Client,
    /// `None` where an account is required and there is none.
    account: Option<Client>,
    runtime: Handle,
    shown: Arc<Mutex<BTreeMap<Lookup, (Seen, usize)>>>,
}

impl Lookups {
    pub fn new(client: &Client, spec: &Spec, requires_account: bool) -> Self {
        let user = spec.service_account_user();
        let account = (user.is_some() || !requires_account).then(|| client.acting_as(user));
        Self { client: client.clone(), account, runtime: Handle::current(), shown: Arc::default() }
    }

    /// The cluster as it is now, and a hash of its version and kinds.
    pub async fn cluster(&self) -> Result<(render::Cluster, u64), ApiError> {
        let (version, served) =
            futures::try_join!(self.client.get_path::<Value>("/version".into()), self.client.served())?;
        let kind = |Resource { kind: GroupKind { group, kind }, version, plural, namespaced, .. }| ServedKind {
            group,
            version,
            kind,
            plural,
            namespaced,
        };
        let (version, mut kinds) = (version.unwrap_or_default(), Vec::from_iter(served.into_iter().map(kind)));
        kinds.sort();
        let parts = kinds.iter().flat_map(|it| [&*it.group, &it.version, &it.kind]);
        let apis = hash::short(parts.chain([string(&version["gitVersion"])]));
        Ok((render::Cluster { version, kinds: kinds.into(), reader: Arc::new(self.clone()) }, apis))
    }

    pub fn shown(&self) -> BTreeMap<Lookup, Seen> {
        lock(&self.shown).iter().map(|(lookup, (seen, _))| (lookup.clone(), *seen)).collect()
    }

    /// Whether a chart would be shown the same again.
    pub async fn confirms(&self, observed: &Observed) -> Result<bool, ApiError> {
        if self.cluster().await?.1 != observed.apis {
            return Ok(false);
        }
        let reads = Vec::from_iter(observed.reads.keys().map(|lookup| self.fetch(lookup)));
        stream::iter(reads).buffered(4).try_for_each(async |_| Ok(())).await?;
        Ok(self.shown() == observed.reads)
    }

    async fn fetch(&self, lookup: &Lookup) -> Result<Vec<Value>, ApiError> {
        let others = lock(&self.shown).iter().filter(|(other, _)| *other != lookup).map(|(_, (_, size))| size).sum();
        let found = match &self.account {
            Some(account) => match objects(account, lookup, MOST_BYTES.saturating_sub(others)).await {
                Err(error) if error.is_forbidden() && account.impersonated().is_some() => None,
                Err(error) if error.is_not_found() => Some(Vec::new()),
                found => Some(found?),
            },
            None => None,
        };
        let texts = Vec::from_iter(found.iter().flatten().map(Value::to_string));
        let seen = if found.is_some() { Seen::Found(hash::short(&texts)) } else { Seen::Forbidden };
        lock(&self.shown).insert(lookup.clone(), (seen, texts.iter().map(String::len).sum()));
        Ok(found.unwrap_or_default())
    }
}

impl Reader for Lookups {
    fn read(&self, lookup: &Lookup) -> Result<Vec<Value>, LookupError> {
        let (this, asked) = (self.clone(), lookup.clone());
        let (sender, receiver) = std::sync::mpsc::channel();
        self.runtime.spawn(async move { sender.send(this.fetch(&asked).await).is_ok() });
        let found = receiver.recv().map_err(|_| LookupError::Stopped)?;
        found.map_err(|error| LookupError::Failed(lookup.clone().into(), error.into()))
    }
}

async fn objects(client: &Client, lookup: &Lookup, mut room: usize) -> Result<Vec<Value>, ApiError> {
    let Lookup { of: ServedKind { group, version, kind, plural, namespaced }, namespace, name } = lookup;
    let resource = Resource::known(GroupKind::new(group, kind), version, plural, *namespaced);
    let mut read = |json: &[u8]| {
        let object: Value = cluster::parse(json)?;
        if lookup.is_of_secrets() && string(&object["type"]).starts_with(names::STORE_TYPE_PREFIX) {
            return Ok(None);
        }
        let too_much = || ApiError::Internal(format!("a chart may look up at most {} MiB", MOST_BYTES >> 20));
        room = room.checked_sub(json.len()).ok_or_else(too_much)?;
        Ok::<_, ApiError>(Some(object))
    };
    if !name.is_empty() {
        let reply = client.get(&resource, &resource.key(namespace, name), View::Full).await?;
        return Ok(Vec::from_iter(reply.map(|reply| read(&reply.body)).transpose()?.flatten()));
    }
    // The selector spares reading the store, which the type alone keeps out.
    let selector = if lookup.is_of_secrets() { format!("!{}", names::STORE_LABEL) } else { String::new() };
    let (mut list, mut all) =
        (List::new(&resource, View::Full, PAGE).within(namespace).labelled(&selector), Vec::new());
    while let Some(page) = list.page(client, &mut read).await? {
        for object in page {
            all.extend(object?);
        }
    }
    Ok(all)
}
