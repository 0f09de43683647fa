//! What converging one owner's objects needs to know about everyone else.

use std::time::Instant;

use serde_json::Value;

use crate::api::ObjectKey;
use crate::revision::Item;

/// Another tool's object that has a claim on one of the bundle's for as long as it exists.
#[derive(Clone, Debug)]
pub struct Installer {
    pub key: ObjectKey,
    /// Otherwise it only ships the object too, and does not delete it.
    pub owns: bool,
    /// Why the object is not written, and what to do.
    pub explanation: String,
}

/// `asker` is the owner that asks, and is never its own answer.
pub trait Owners: Send + Sync {
    fn exists(&self, owner: &str) -> bool;

    /// The owner whose current revision lists the object.
    fn owner_of(&self, asker: &str, key: &ObjectKey) -> Option<String>;

    /// The copies of a shareable object in the current revisions of the owners that stay.
    fn sharers(&self, asker: &str, key: &ObjectKey) -> Vec<Item>;

    /// The same, and those of the owners that are being removed.
    fn all_copies(&self, asker: &str, key: &ObjectKey) -> Vec<Item>;

    /// An owner that still needs a shareable object, even if only until its own removal gets there.
    fn heir(&self, asker: &str, key: &ObjectKey) -> Option<String>;

    /// The heir. If there is one, `asker` lets go in the same step, so that of several that leave at once exactly one
    /// is the last.
    fn leave(&self, asker: &str, key: &ObjectKey) -> Option<String>;

    /// `asker` is done with a shareable object, though its revisions still list it.
    fn let_go(&self, asker: &str, key: &ObjectKey);

    fn has_left(&self, owner: &str, key: &ObjectKey) -> bool;

    /// Whether `owner`, whose label the object bears, has dropped it in a swap with `asker`.
    fn has_yielded(&self, asker: &str, owner: &str, key: &ObjectKey) -> bool;

    /// The owner that waits to take the object over, and could.
    fn next_owner(&self, asker: &str, key: &ObjectKey) -> Option<String>;

    /// An owner that installs into the namespace, or has an object in it.
    fn namespace_user(&self, asker: &str, namespace: &str) -> Option<String>;

    /// Until when an owner that was just edited may yet turn out to want an object.
    fn undecided_until(&self, asker: &str) -> Option<Instant>;

    /// Until when an owner whose revision is lost, and is being fetched again, may yet turn out to share an object.
    fn unknown_until(&self, asker: &str) -> Option<Instant>;

    /// The other tools' objects that a live object names, its owners first.
    fn installers_of(&self, object: &Value) -> Vec<Installer>;
}
