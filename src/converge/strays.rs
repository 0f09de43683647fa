//! Finds objects that davit applied but that no stored revision lists any more.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use super::live::Live;
use super::plan::Plan;
use super::session::{Session, Shared};
use super::watches::OWNED;
use crate::api::{GroupKind, ObjectKey};
use crate::cluster::{ApiError, List, View};

/// Many owners lose their revisions at once, and one scan serves them all.
const FRESH: Duration = Duration::from_secs(5);

type KindsByOwner = HashMap<Box<str>, BTreeSet<GroupKind>>;

#[derive(Default)]
pub struct StrayScan(Mutex<Option<(Instant, KindsByOwner, bool)>>);

pub struct Scan {
    /// The kinds of which the owner has objects.
    pub kinds: BTreeSet<GroupKind>,
    /// Every kind could be listed.
    pub is_complete: bool,
}

impl StrayScan {
    pub async fn kinds(&self, shared: &Arc<Shared>, owner: &str) -> Result<Scan, ApiError> {
        let (asked, mut last) = (Instant::now(), self.0.lock().await);
        let (_, found, is_complete) = match last.take().filter(|(ended, ..)| asked <= *ended + FRESH) {
            Some(fresh) => last.insert(fresh),
            None => last.insert(scan(shared).await?),
        };
        Ok(Scan { kinds: found.get(owner).cloned().unwrap_or_default(), is_complete: *is_complete })
    }
}

async fn scan(shared: &Shared) -> Result<(Instant, KindsByOwner, bool), ApiError> {
    let (mut found, (resources, mut errors)) = (KindsByOwner::new(), shared.cluster.discovery.everything().await?);
    for resource in resources {
        let note = |json: &[u8]| {
            let live = Live::read(&resource.kind, json, shared.watches.managers()).ok().filter(|it| it.fields != 0)?;
            found.entry(live.owner).or_default().insert(resource.kind.clone());
            Some(())
        };
        // A kind that cannot be listed must not hide the strays of the others.
        let list = List::new(&resource, View::Metadata, 250).labelled(OWNED);
        errors.extend(list.all(&shared.cluster.client, note).await.err());
    }
    Ok((Instant::now(), found, errors.is_empty()))
}

/// An owner's objects that no live revision lists.
#[derive(Debug, Default)]
pub struct Strays {
    pub objects: Vec<ObjectKey>,
    /// The kinds that are now known to have none.
    pub clean_kinds: Vec<GroupKind>,
}

impl Session {
    pub fn strays(&self, kinds: &BTreeSet<GroupKind>, plan: &Plan) -> Strays {
        let mut strays = Strays::default();
        let is_listed = |key: &ObjectKey| {
            plan.revisions.iter().any(|revision| revision.lists(key))
                || plan.leftovers.iter().any(|it| it.item.key == *key)
        };
        for (kind, watch) in kinds.iter().filter_map(|kind| Some((kind, self.caches.watch(kind)?))) {
            let own = watch.matching(|live| *live.owner == *self.owner() && live.fields != 0 && !live.terminating);
            let found: Vec<_> = own.into_iter().map(|name| name.key(kind)).filter(|key| !is_listed(key)).collect();
            if found.is_empty() && watch.is_listed() {
                strays.clean_kinds.push(kind.clone());
            }
            strays.objects.extend(found);
        }
        strays
    }
}
