//! The key under which a watch keeps an object.

use crate::api::{GroupKind, ObjectKey};

/// An object's namespace and name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(pub(super) Box<str>);

impl Name {
    pub fn new(namespace: &str, name: &str) -> Self {
        Self([namespace, "/", name].concat().into())
    }

    pub fn of(key: &ObjectKey) -> Self {
        Self::new(&key.namespace, &key.name)
    }

    pub fn parts(&self) -> (&str, &str) {
        self.0.split_once('/').unwrap_or_default()
    }

    pub fn key(&self, kind: &GroupKind) -> ObjectKey {
        let (namespace, name) = self.parts();
        ObjectKey::new(kind.pair(), namespace, name)
    }
}
