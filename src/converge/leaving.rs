//! What a sharer that leaves asks of the last one, and which resources a purge deletes. It does no I/O.

use crate::api::kinds::CRD;
use crate::api::{DeletionPolicy, ObjectKey, names};
use crate::render::Watch;

/// What has to outlive the last sharer. Each includes those before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Left {
    #[default]
    Nothing,
    /// The resources of a CRD.
    Resources,
    Object,
}

impl Left {
    /// What a sharer's removal would spare if it were the last.
    pub fn by(key: &ObjectKey, is_marked: bool, policy: DeletionPolicy) -> Self {
        match policy {
            _ if is_marked => Self::Object,
            DeletionPolicy::Orphan => Self::Object,
            DeletionPolicy::Delete if key.is(CRD) => Self::Resources,
            DeletionPolicy::Delete | DeletionPolicy::Purge => Self::Nothing,
        }
    }

    pub fn annotation(self) -> Option<&'static str> {
        match self {
            Self::Nothing => None,
            Self::Resources => Some(names::RESOURCES_KEPT_FOR),
            Self::Object => Some(names::KEPT_FOR),
        }
    }

    pub fn read<'a>(get: impl Fn(&str) -> Option<&'a str>) -> Self {
        let is_set = |left: &Self| left.annotation().and_then(&get).is_some();
        [Self::Object, Self::Resources].into_iter().find(is_set).unwrap_or_default()
    }
}

/// The resources of one CRD that a purge may delete.
pub struct Reach<'a> {
    pub crd: &'a str,
    /// That of the bundle's operator.
    pub watch: Option<Watch>,
    pub left: Left,
}

impl Reach<'_> {
    /// Only a namespace tells an operator's resources from those that another sharer has left.
    pub fn includes(&self, namespace: &str) -> bool {
        let is_unclaimed = self.left == Left::Nothing;
        match self.watch.as_ref().filter(|watch| !watch.namespaces.is_empty() && !namespace.is_empty()) {
            Some(watch) => watch.namespaces.contains(namespace) && (is_unclaimed || watch.crds.contains(self.crd)),
            None => is_unclaimed,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::DeletionPolicy::{Delete, Orphan, Purge};
    use crate::api::kinds::CLUSTER_ROLE;

    #[test]
    fn a_sharer_leaves_what_it_would_have_spared_alone() {
        let [crd, role] = [CRD, CLUSTER_ROLE].map(|kind| ObjectKey::new(kind, "", "a"));
        let left = |key, is_marked| [Purge, Delete, Orphan].map(|policy| Left::by(key, is_marked, policy));
        assert_eq!(left(&crd, false), [Left::Nothing, Left::Resources, Left::Object]);
        assert_eq!(left(&role, false), [Left::Nothing, Left::Nothing, Left::Object]);
        assert_eq!(left(&role, true), [Left::Object; 3]);
        assert_eq!(Left::read(|_| Some("red")), Left::Object);
    }

    #[test]
    fn a_purge_reaches_only_what_is_watched_and_cannot_be_anothers() {
        let reached = |crd, targets: Option<&str>, left| {
            let reach = Reach { crd, watch: targets.map(|targets| Watch::new(["owned".into()], targets)), left };
            ["blue", "red", ""].map(|namespace| reach.includes(namespace))
        };
        assert_eq!(reached("owned", Some("blue"), Left::Nothing), [true, false, true]);
        assert_eq!(reached("owned", Some("blue"), Left::Resources), [true, false, false]);
        assert_eq!(reached("shipped", Some("blue"), Left::Resources), [false; 3]);
        for targets in [None, Some("")] {
            assert_eq!(reached("owned", targets, Left::Nothing), [true; 3]);
            assert_eq!(reached("owned", targets, Left::Resources), [false; 3]);
        }
    }
}
