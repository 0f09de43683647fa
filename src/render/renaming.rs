//! The names that keep a further install of an operator apart from the first.

use std::collections::BTreeSet;

use serde_json::Value;

use super::object::Object;
use crate::api::ObjectKey;
use crate::api::kinds::{CLUSTER_ROLE_BINDING, RBAC};
use crate::hash;
use crate::json::{self, items};

const LONGEST_NAME: usize = 253;

/// The objects that serve one install alone, and whose names another install would use too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Renaming {
    namespace: String,
    keys: BTreeSet<ObjectKey>,
}

impl Renaming {
    /// `roles` are the names of the roles and bindings that were made for the operator's permissions. A shipped
    /// ClusterRole keeps its name, since the operator's code may refer to it.
    pub(super) fn of(objects: &[Object], roles: &BTreeSet<String>, namespace: &str) -> Self {
        let is_renamed = |Object { key, body, optional, .. }: &&Object| {
            let binds_own_account = || items(&body["subjects"]).any(|subject| subject["namespace"] == namespace);
            (key.kind.group == RBAC && roles.contains(&key.name))
                || (key.is(CLUSTER_ROLE_BINDING) && binds_own_account())
                || key.kind.is_webhook_configuration()
                || (*optional && key.namespace.is_empty())
        };
        let keys = objects.iter().filter(is_renamed).map(|object| object.key.clone()).collect();
        Self { namespace: namespace.into(), keys }
    }

    /// The keys that only a further install has.
    pub fn new_keys(&self) -> impl Iterator<Item = ObjectKey> {
        self.keys.iter().map(|key| self.key(key))
    }

    pub fn key(&self, key: &ObjectKey) -> ObjectKey {
        let mut key = key.clone();
        if self.keys.contains(&key) {
            if key.name.len() + self.namespace.len() >= LONGEST_NAME {
                key.name = format!("{:016x}", hash::short([&key.name]));
            }
            key.name = format!("{}.{}", key.name, self.namespace);
        }
        key
    }

    pub fn may_change(&self, key: &ObjectKey) -> bool {
        self.keys.contains(key) || key.kind.is_binding()
    }

    pub fn apply(&self, key: &mut ObjectKey, body: &mut Value) {
        if key.kind.is_binding() {
            let role = self.key(&key.bound_role(body));
            json::set(body, &["roleRef", "name"], role.name.into());
        }
        *key = self.key(key);
        json::set(body, &["metadata", "name"], key.name.as_str().into());
    }
}
