//! What a chart was shown of the cluster. It is not stored, since it matters only until the revision starts.

use std::collections::BTreeMap;

use crate::api::ObjectKey;
use crate::render::{Lookup, Release};

#[derive(Clone, Debug, Default)]
pub struct Observed {
    pub release: Release,
    /// The workloads whose existence makes a first revision a takeover.
    pub workloads: Vec<ObjectKey>,
    /// A hash of the cluster's version and kinds.
    pub apis: u64,
    pub reads: BTreeMap<Lookup, Seen>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Seen {
    /// With a hash of the objects.
    Found(u64),
    /// The chart was told that there is nothing, so that one run finds every missing right.
    Forbidden,
}

impl Observed {
    /// The message of the hold, if a lookup was forbidden.
    pub fn missing_rights(&self, spec: &crate::api::Spec) -> Option<String> {
        let forbidden = self.reads.iter().filter(|(_, seen)| **seen == Seen::Forbidden);
        let rights = crate::text::some_of(forbidden.map(|(lookup, _)| lookup), 100, "; ");
        let who = match &spec.service_account_name {
            Some(name) => format!("grant ServiceAccount {}/{name}", spec.install_namespace),
            None => "set spec.serviceAccountName to an account that has".into(),
        };
        (!rights.is_empty()).then(|| format!("for the chart's lookups, {who} the rights to: {rights}"))
    }
}
