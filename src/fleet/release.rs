//! A revision as its neighbours see it.

use std::collections::BTreeSet;
use std::sync::Arc;

use serde_json::{Value, json};

use crate::api::{GroupKind, ObjectKey};
use crate::catalog::{Range, Version};
use crate::render::Requirement;
use crate::revision::{Api, Origin, Revision};

pub struct Release {
    pub revision: Arc<Revision>,
    pub package: Option<(String, Version)>,
    /// What it declares that it needs.
    pub requirements: BTreeSet<Requirement>,
    /// The APIs that must come from elsewhere, Kubernetes' own aside.
    pub apis: BTreeSet<Api>,
    /// What the CRDs serve that a rollback left newer than the revision has them.
    kept_apis: Vec<Api>,
    /// The shareable objects that only older revisions list, whose pods may still need them.
    pub(super) unpruned: Vec<ObjectKey>,
}

impl Release {
    pub fn new(revision: &Arc<Revision>, origin: &Origin) -> Arc<Self> {
        Self::keeping(revision, origin, Vec::new(), Vec::new())
    }

    pub fn keeping(
        revision: &Arc<Revision>,
        origin: &Origin,
        kept_apis: Vec<Api>,
        unpruned: Vec<ObjectKey>,
    ) -> Arc<Self> {
        let operator = revision.facts.operator.as_ref();
        let listed = origin.listing.iter().flat_map(|listing| &listing.requirements);
        let requirements: BTreeSet<_> =
            operator.iter().flat_map(|operator| &operator.requirements).chain(listed).cloned().collect();
        let package = match &origin.listing {
            Some(listing) => Some((&listing.package, &listing.version)),
            None => operator.map(|operator| (&operator.package, &origin.version)),
        };
        let declared = requirements.iter().filter_map(|requirement| match requirement {
            Requirement::Api { group, version, kind } => {
                Some(Api { kind: GroupKind::new(group, kind), version: version.clone() })
            }
            _ => None,
        });
        let used = revision.entries.iter().filter(|entry| !entry.optional).map(|entry| entry.api());
        Arc::new(Self {
            package: package.and_then(|(name, version)| Some((name.clone(), Version::parse(version).ok()?))),
            apis: used.chain(declared).filter(|api| !api.kind.is_built_in() && !revision.provides(api)).collect(),
            revision: revision.clone(),
            requirements,
            kept_apis,
            unpruned,
        })
    }

    pub fn provides(&self, api: &Api) -> bool {
        self.revision.provides(api) || self.kept_apis.contains(api)
    }

    pub fn version_of(&self, package: &str) -> Option<&Version> {
        self.package.as_ref().filter(|(name, _)| name == package).map(|(_, version)| version)
    }

    /// What a constraint knows of it, as a list of properties.
    pub fn properties(&self) -> Value {
        let facts = &self.revision.facts;
        let package = self.package.iter().map(|(name, version)| {
            json!({"type": "olm.package", "value": {"packageName": name, "version": version.to_string()}})
        });
        let apis = facts.provides.iter().chain(&self.kept_apis).map(|Api { kind, version }| {
            json!({"type": "olm.gvk", "value": {"group": kind.group, "version": version, "kind": kind.kind}})
        });
        let declared = facts.operator.iter().flat_map(|operator| {
            let labels = operator.labels.iter().map(|label| json!({"type": "olm.label", "value": {"label": label}}));
            labels.chain(operator.properties.iter().cloned())
        });
        package.chain(apis).chain(declared).collect()
    }

    /// Whether it is the operator that another's requirement asks for.
    pub fn meets(&self, requirement: &Requirement) -> bool {
        match requirement {
            Requirement::Package { name, range } => self
                .version_of(name)
                .is_some_and(|version| Range::declared(range).is_ok_and(|range| range.contains(version))),
            Requirement::Label(label) => {
                self.revision.facts.operator.as_ref().is_some_and(|operator| operator.labels.contains(label))
            }
            Requirement::Api { group, version, kind } => {
                self.provides(&Api { kind: GroupKind::new(group, kind), version: version.clone() })
            }
            Requirement::KubeVersion(_) | Requirement::Constraint(_) => false,
        }
    }

    pub fn needs(&self, other: &Self) -> bool {
        self.apis.iter().any(|api| other.provides(api))
            || self.requirements.iter().any(|requirement| other.meets(requirement))
    }
}
