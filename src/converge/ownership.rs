//! Whose an existing object is.

use super::live::Live;
use super::owners::Owners;
use crate::api::ObjectKey;

#[derive(Clone, Debug, PartialEq)]
pub enum Ownership {
    Ours,
    /// davit made it, and no owner has it for itself alone.
    Free,
    /// Someone else made it.
    Unowned,
    Other(String),
}

/// `known_uid` is that of the object that `owner` last applied under this key.
pub fn judge(owner: &str, key: &ObjectKey, live: &Live, known_uid: Option<u64>, owners: &dyn Owners) -> Ownership {
    if *live.owner == *owner {
        return Ownership::Ours;
    }
    let lister = owners.owner_of(owner, key);
    if let Some(other) = lister.clone().filter(|_| !key.is_shareable()) {
        return Ownership::Other(other);
    }
    // Labels can be edited; a UID cannot.
    let applied_by_us = known_uid == Some(live.uid_hash()) && !live.released;
    let is_shared = key.is_shareable() && (lister.is_some() || applied_by_us);
    if !is_shared && owners.exists(&live.owner) && !owners.has_yielded(owner, &live.owner, key) {
        Ownership::Other(live.owner.to_string())
    } else if applied_by_us {
        Ownership::Ours
    } else if live.released || live.fields != 0 {
        Ownership::Free
    } else {
        Ownership::Unowned
    }
}

/// Whether `owner` may delete or release it. Bearing the labels is not enough: children copy their parents'.
pub fn is_removable(owner: &str, live: &Live, known_uid: Option<u64>) -> bool {
    let same_object = known_uid == Some(live.uid_hash());
    if live.owner.is_empty() {
        same_object && !live.released
    } else {
        *live.owner == *owner && (same_object || live.fields != 0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::{Fleet, Summary};

    #[test]
    fn an_object_is_told_by_its_label_its_uid_and_its_past() {
        let (fleet, key) = (Fleet::default(), ObjectKey::new(("", "ConfigMap"), "n", "c"));
        fleet.describe("other", Summary::default());
        let live = |owner: &str, fields| Live { owner: owner.into(), fields, ..Live::default() };
        let ownership = |live: &Live, uid| judge("shop", &key, live, uid, &fleet);
        assert_eq!(ownership(&live("shop", 1), None), Ownership::Ours);
        assert_eq!(ownership(&live("", 0), Some(live("", 0).uid_hash())), Ownership::Ours);
        assert_eq!(ownership(&live("other", 1), None), Ownership::Other("other".into()));
        assert_eq!(ownership(&live("gone", 1), None), Ownership::Free);
        assert_eq!(ownership(&live("", 0), Some(1)), Ownership::Unowned);
        assert!(is_removable("shop", &live("shop", 1), None) && !is_removable("shop", &live("shop", 0), Some(1)));
    }
}
