//! The data rule: which objects are released instead of deleted. It does no I/O.

use std::fmt;

use crate::api::kinds::{CRD, NAMESPACE, SECRET, STORAGE_CLASS, VOLUME};
use crate::api::names::{KEPT_FOR, OWNER_KIND};
use crate::api::{DeletionPolicy, ObjectKey, crd};

/// Why an object is released.
#[derive(Clone, Debug, PartialEq)]
pub enum Keep {
    Orphaned,
    Marked,
    /// A sharer that has left needs it.
    KeptForSharer,
    HandedOver(String),
    /// This owner ships it too.
    Shared(String),
    HoldsData,
    OwnCrd,
    NoServedVersion,
    HasResources,
    NotCreated,
    NamespaceInUse(String),
    ContentUnknown(String),
    HoldsMarked,
    /// It holds resources of this CRD, which the purge spares.
    HoldsResources(String),
    ClaimStays,
    /// The garbage collector would delete this with it.
    OwnsData(ObjectKey),
    ClassOf(ObjectKey),
    OthersKeys(String),
    OpensData,
    MadeByHook,
    /// The conversion webhook of this CRD needs it.
    Converts(ObjectKey),
    /// Another tool has installed it too.
    InstalledBy(ObjectKey),
}

/// What is known about an object without a request.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub key: &'a ObjectKey,
    /// It is marked to be kept, in the bundle or on the live object.
    pub is_marked: bool,
    /// A sharer that has left has orphaned it, or has marked its own copy.
    pub is_kept_for_sharer: bool,
    /// It is a Namespace that davit created, other than davit's own.
    pub is_created: bool,
    /// A hook has made it, and it is of a kind that outlives the release.
    pub is_left_by_hook: bool,
    pub next_owner: Option<&'a str>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Ruling {
    /// Unless it owns data.
    Delete,
    Keep(Keep),
    /// It is deleted unless the cluster shows that it holds data.
    Inspect(Inspection),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Inspection {
    CustomResources,
    NamespaceContent,
    BoundClaim,
    ClaimsOfClass,
    SecretContent,
}

/// Pruning follows the policy `Delete`.
pub fn rule(
    Subject { key, is_marked, is_kept_for_sharer, is_created, is_left_by_hook, next_owner }: Subject<'_>,
    policy: DeletionPolicy,
) -> Ruling {
    let purges = policy == DeletionPolicy::Purge;
    match key.kind.pair() {
        _ if policy == DeletionPolicy::Orphan => Ruling::Keep(Keep::Orphaned),
        _ if is_marked => Ruling::Keep(Keep::Marked),
        _ if is_kept_for_sharer => Ruling::Keep(Keep::KeptForSharer),
        _ if let Some(owner) = next_owner => Ruling::Keep(Keep::HandedOver(owner.into())),
        _ if is_left_by_hook && !purges => Ruling::Keep(Keep::MadeByHook),
        CRD if key.name == crd::NAME => Ruling::Keep(Keep::OwnCrd),
        CRD => Ruling::Inspect(Inspection::CustomResources),
        NAMESPACE if purges && !is_created => Ruling::Keep(Keep::NotCreated),
        NAMESPACE if purges => Ruling::Inspect(Inspection::NamespaceContent),
        VOLUME if purges => Ruling::Inspect(Inspection::BoundClaim),
        STORAGE_CLASS => Ruling::Inspect(Inspection::ClaimsOfClass),
        SECRET if !purges => Ruling::Inspect(Inspection::SecretContent),
        _ if key.kind.holds_data() && !purges => Ruling::Keep(Keep::HoldsData),
        _ => Ruling::Delete,
    }
}

impl fmt::Display for Keep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Orphaned => f.write_str("the deletion orphans"),
            Self::Marked => f.write_str("it is marked to be kept"),
            Self::KeptForSharer => write!(f, "it is kept for an earlier {OWNER_KIND}, which {KEPT_FOR} names"),
            Self::HandedOver(owner) => write!(f, "{OWNER_KIND} {owner} waits for it"),
            Self::Shared(owner) => write!(f, "{OWNER_KIND} {owner} ships it too"),
            Self::HoldsData => f.write_str("it can hold data"),
            Self::OwnCrd => f.write_str("davit needs it"),
            Self::NoServedVersion => f.write_str("it serves no version, so its resources cannot be counted"),
            Self::HasResources => f.write_str("it still has resources"),

            Self::NotCreated => f.write_str("davit did not create it"),
            Self::NamespaceInUse(owner) => write!(f, "{OWNER_KIND} {owner} uses it"),
            Self::ContentUnknown(cause) => write!(f, "it may hold something that is marked to be kept: {cause}"),
            Self::HoldsMarked => f.write_str("it holds an object that is marked to be kept"),
            Self::HoldsResources(crd) => write!(f, "it holds resources of {crd}, which stay"),
            Self::ClaimStays => f.write_str("its claim stays"),
            Self::OwnsData(data) => write!(f, "it owns {data}, which would be deleted with it"),
            Self::ClassOf(claim) => write!(f, "{claim} names it"),
            Self::OthersKeys(keys) => write!(f, "it holds what others have written: {keys}"),
            Self::OpensData => f.write_str("its generated values may be needed to open data that stays"),
            Self::MadeByHook => f.write_str("a hook made it"),
            Self::Converts(crd) => write!(f, "the conversion webhook of {crd} needs it"),
            Self::InstalledBy(installer) => write!(f, "{installer} has installed it too"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::DeletionPolicy::{Delete, Orphan, Purge};
    use crate::api::kinds::{CLAIM, CONFIG_MAP, Kind};

    fn ruling(kind: Kind, policy: DeletionPolicy, change: impl FnOnce(&mut Subject<'_>)) -> Ruling {
        let key = ObjectKey::new(kind, "", "a");
        let mut subject = Subject {
            key: &key,
            is_marked: false,
            is_kept_for_sharer: false,
            is_created: false,
            is_left_by_hook: false,
            next_owner: None,
        };
        change(&mut subject);
        rule(subject, policy)
    }

    #[test]
    fn data_is_deleted_only_by_a_purge() {
        for kind in [NAMESPACE, VOLUME, CLAIM] {
            assert_eq!(ruling(kind, Delete, |it| it.is_created = true), Ruling::Keep(Keep::HoldsData));
        }
        assert_eq!(ruling(CLAIM, Purge, |_| ()), Ruling::Delete);
        assert_eq!(ruling(VOLUME, Purge, |_| ()), Ruling::Inspect(Inspection::BoundClaim));
        assert_eq!(ruling(CONFIG_MAP, Delete, |_| ()), Ruling::Delete);
        assert_eq!(ruling(CONFIG_MAP, Orphan, |_| ()), Ruling::Keep(Keep::Orphaned));
    }

    #[test]
    fn a_purge_spares_what_is_marked_handed_over_or_not_davits() {
        assert_eq!(ruling(CLAIM, Purge, |it| it.is_marked = true), Ruling::Keep(Keep::Marked));
        assert_eq!(ruling(CRD, Purge, |it| it.is_kept_for_sharer = true), Ruling::Keep(Keep::KeptForSharer));
        assert_eq!(ruling(CRD, Purge, |it| it.next_owner = Some("b")), Ruling::Keep(Keep::HandedOver("b".into())));
        assert_eq!(ruling(NAMESPACE, Purge, |_| ()), Ruling::Keep(Keep::NotCreated));
        assert_eq!(ruling(NAMESPACE, Purge, |it| it.is_created = true), Ruling::Inspect(Inspection::NamespaceContent));
    }
}
