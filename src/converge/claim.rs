//! Whose an existing object is.

use super::live::Live;
use crate::api::ObjectKey;
use crate::fleet::Fleet;

#[derive(Clone, Debug, PartialEq)]
pub enum Claim {
    Ours,
    /// davit made it, and no BundleDeployment has it now.
    Free,
    /// Someone else made it.
    Unowned,
    Other(String),
}

/// `known_uid` is that of the object that `owner` last applied under this key.
pub fn judge(owner: &str, key: &ObjectKey, live: &Live, known_uid: Option<u64>, fleet: &Fleet) -> Claim {
    if *live.owner == *owner {
        return Claim::Ours;
    }
    if let Some(other) = fleet.claimant(owner, key) {
        return Claim::Other(other);
    }
    // Labels can be edited; a UID cannot.
    let applied_by_us = known_uid == Some(live.uid_hash()) && !live.released;
    match fleet.profile(&live.owner) {
        Some(_) => Claim::Other(live.owner.to_string()),
        None if applied_by_us => Claim::Ours,
        None if live.released || live.fields != 0 => Claim::Free,
        None => Claim::Unowned,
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
    use crate::fleet::Profile;

    #[test]
    fn an_object_is_told_by_its_label_its_uid_and_its_past() {
        let (fleet, key) = (Fleet::default(), ObjectKey::new(("", "ConfigMap"), "n", "c"));
        fleet.describe("other", Profile::default());
        let live = |owner: &str, fields| Live { owner: owner.into(), fields, ..Live::default() };
        let claim = |live: &Live, uid| judge("shop", &key, live, uid, &fleet);
        assert_eq!(claim(&live("shop", 1), None), Claim::Ours);
        assert_eq!(claim(&live("", 0), Some(live("", 0).uid_hash())), Claim::Ours);
        assert_eq!(claim(&live("other", 1), None), Claim::Other("other".into()));
        assert_eq!(claim(&live("gone", 1), None), Claim::Free);
        assert_eq!(claim(&live("", 0), Some(1)), Claim::Unowned);
        assert!(is_removable("shop", &live("shop", 1), None) && !is_removable("shop", &live("shop", 0), Some(1)));
    }
}
