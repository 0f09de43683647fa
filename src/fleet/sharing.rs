//! What the checks ask about BundleDeployments that ship the same objects, or run the same operator.

use std::sync::Arc;

use super::release::Release;
use super::shipments::Copies;
use super::{Fleet, Prospect};
use crate::api::ObjectKey;
use crate::revision::{Api, Revision};
use crate::task::lock;

impl Fleet {
    pub fn copies(&self, revision: &Revision) -> Copies {
        lock(&self.0).shipments.copies(revision)
    }

    /// A BundleDeployment's candidate if that could start, and whether it only waits for its sharers to move too.
    pub fn next_of(&self, name: &str) -> Option<(Arc<Release>, bool)> {
        let members = lock(&self.0);
        let member = members.by_name.get(name).filter(|member| member.viable_candidate().is_some())?;
        Some((member.candidate.clone()?, member.prospect == Prospect::OnlySharers))
    }

    /// The others that run objects of an API which they do not provide, or that require it.
    pub fn users_of(&self, asker: &str, api: &Api) -> Vec<String> {
        let members = lock(&self.0);
        let users = members.others(asker).filter(|(_, it)| it.current.as_ref().is_some_and(|it| it.apis.contains(api)));
        users.map(|(name, _)| name.clone()).collect()
    }

    /// The operators that others run, but for those that are being removed.
    pub fn operators(&self, asker: &str) -> Vec<Arc<Revision>> {
        lock(&self.0).operators(asker).cloned().collect()
    }

    /// Whether a preview takes another tool's object to be gone.
    pub fn disregards(&self, installer: &ObjectKey) -> bool {
        lock(&self.0).disregarded.contains(installer)
    }

    /// Whether a first revision of an operator needs names of its own. One that replaces an install in the same
    /// namespace has that one's names, so that it can take its objects over.
    pub fn is_further_install(&self, revision: &Revision) -> bool {
        let Some(own) = &revision.facts.operator else { return false };
        let members = lock(&self.0);
        let running = members.others(&revision.owner).filter_map(|(_, member)| member.current.as_ref());
        let peers: Vec<_> = running
            .filter_map(|release| release.revision.facts.operator.as_deref())
            .filter(|peer| peer.package == own.package)
            .collect();
        match peers.iter().find(|peer| peer.condition.namespace == own.condition.namespace) {
            Some(predecessor) => predecessor.tenancy.is_further,
            None => peers.iter().any(|peer| !peer.tenancy.is_further),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::{Claim, Summary};
    use super::*;
    use crate::api::kinds::CLUSTER_ROLE;
    use crate::converge::Owners;
    use crate::revision::{Origin, testing};

    fn shipping(fleet: &Fleet, owner: &str, verb: &str) -> Arc<Release> {
        let role = json!({"apiVersion": "rbac.authorization.k8s.io/v1", "kind": "ClusterRole", "metadata": {"name": "r"}, "rules": [{"verbs": [verb]}]});
        let mut revision = testing::revision(verb, [role]);
        Arc::get_mut(&mut revision).unwrap().owner = owner.into();
        fleet.describe(owner, Summary::default());
        Release::new(&revision, &Origin::default())
    }

    #[test]
    fn a_check_is_outdated_by_a_copy_that_differs_and_by_the_last_sharer_leaving() {
        let fleet = Fleet::default();
        let [a, b, c] = [("a", "get"), ("b", "get"), ("c", "list")].map(|(owner, verb)| shipping(&fleet, owner, verb));
        assert!(fleet.claim(&a, &Claim::default()) && !fleet.claim(&c, &Claim::default()));
        let with_a = Claim { copies: fleet.copies(&b.revision), ..Claim::default() };
        assert!(fleet.claim(&b, &Claim::default()));
        fleet.remove("a");
        assert!(!fleet.claim(&b, &with_a));
    }

    #[test]
    fn a_check_that_counted_on_the_fields_of_anothers_crd_is_outdated_once_that_drops_them() {
        let fleet = Fleet::default();
        let release = |owner: &str, field: &str| {
            let versions = json!([{"name": "v1", "served": true, "storage": true, "schema": {"openAPIV3Schema": {"properties": {field: {}}}}}]);
            let spec = json!({"group": "example.com", "scope": "Namespaced", "names": {"kind": "Widget", "plural": "widgets"}, "versions": versions});
            let crd = json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition", "metadata": {"name": "widgets.example.com"}, "spec": spec});
            let mut revision = testing::revision(field, [crd]);
            Arc::get_mut(&mut revision).unwrap().owner = owner.into();
            fleet.describe(owner, Summary::default());
            Release::new(&revision, &Origin::default())
        };
        fleet.set_current("a", Some(release("a", "old")));
        let next = release("b", "new");
        let checked = || Claim { copies: fleet.copies(&next.revision), ..Claim::default() };
        let with_old = checked();
        fleet.set_current("a", Some(release("a", "new")));
        assert!(!fleet.claim(&next, &with_old) && fleet.claim(&next, &checked()));
    }

    #[test]
    fn of_sharers_that_are_deleted_at_once_exactly_one_is_the_last() {
        let (fleet, key) = (Fleet::default(), ObjectKey::new(CLUSTER_ROLE, "", "r"));
        for owner in ["a", "b", "c"] {
            fleet.set_current(owner, Some(shipping(&fleet, owner, "get")));
        }
        let uninstall = |owner| fleet.describe(owner, Summary { uninstalling: true, ..Summary::default() });
        uninstall("a");
        uninstall("b");
        assert_eq!(fleet.leave("a", &key).as_deref(), Some("c"), "one that stays comes first");
        uninstall("c");
        assert_eq!(fleet.leave("c", &key).as_deref(), Some("b"));
        assert_eq!((fleet.leave("b", &key), fleet.leave("a", &key).as_deref()), (None, Some("b")));
    }
}
