//! What a write needs to know of what came before it.

use std::sync::Arc;

use super::plan::Plan;
use crate::revision::{Carried, Generated, Item, LastApplied};

#[derive(Clone, Default)]
pub struct Past {
    /// Of the object that was last applied under the key.
    pub uid: Option<u64>,
    /// The manifest that was last applied to it.
    pub manifest: Option<Item>,
    /// The generated values that it had then.
    pub generated: Option<Arc<Generated>>,
    /// What a recreation that has begun is to take over.
    pub carried: Option<Carried>,
    /// The outcome goes into the last-applied record, which a hook's does not.
    pub is_recorded: bool,
    /// The objects that the revision drops. One of them may be in the way.
    pub dropped: Arc<[Item]>,
    pub is_rollback: bool,
    /// Another owner held the object when it was last seen.
    pub is_joined: bool,
}

impl Past {
    pub fn of(item: &Item, plan: &Plan, last_applied: &LastApplied) -> Self {
        let key_hash = LastApplied::key_hash(&item.key);
        let entry = last_applied.get(key_hash);
        Self {
            uid: entry.map(|entry| entry.uid),
            manifest: entry.and_then(|entry| plan.applied(&item.key, entry.hash)),
            generated: last_applied.generated(key_hash),
            carried: last_applied.carried(key_hash),
            is_recorded: true,
            is_joined: entry.is_some_and(|entry| entry.joined),
            ..Self::default()
        }
    }
}
