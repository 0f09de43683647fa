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
pub struct StrayScan(Mutex<Option<(Instant, KindsByOwner)>>);

impl StrayScan {
    /// The kinds of which `owner` has objects.
    pub async fn kinds(&self, shared: &Arc<Shared>, owner: &str) -> Result<BTreeSet<GroupKind>, ApiError> {
        let asked = Instant::now();
        let mut last = self.0.lock().await;
        if last.as_ref().is_none_or(|(ended, _)| *ended + FRESH < asked) {
            let found = scan(shared).await?;
            *last = Some((Instant::now(), found));
        }
        Ok(last.as_ref().and_then(|(_, found)| found.get(owner).cloned()).unwrap_or_default())
    }
}

async fn scan(shared: &Shared) -> Result<KindsByOwner, ApiError> {
    let mut found = KindsByOwner::new();
    for resource in shared.cluster.discovery.everything().await?.0 {
        let mut list = List::new(&resource, View::Metadata, 250).labelled(OWNED);
        let read = |json: &[u8]| Live::read(&resource.kind, json, shared.watches.managers());
        // A kind that cannot be listed must not hide the strays of the others.
        while let Ok(Some(page)) = list.page(&shared.cluster.client, read).await {
            for live in page.into_iter().flatten().filter(|live| live.fields != 0) {
                found.entry(live.owner).or_default().insert(resource.kind.clone());
            }
        }
    }
    Ok(found)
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
        let is_listed = |key: &ObjectKey| plan.revisions.iter().any(|revision| revision.entry(key).is_some());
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
