//! How the watches reach each owner's worker.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use super::live::Live;
use crate::api::ObjectKey;
use crate::task::{Wake, lock};

#[derive(Default)]
pub struct Wakes(Mutex<HashMap<String, Owner>>);

struct Owner {
    wake: Wake,
    /// Jobs that were removed so soon after they ended that their owner may not have seen it.
    ended: Vec<(ObjectKey, Arc<Live>)>,
}

impl Wakes {
    pub fn register(&self, owner: &str, wake: &Wake) {
        lock(&self.0).insert(owner.into(), Owner { wake: wake.clone(), ended: Vec::new() });
    }

    pub fn unregister(&self, owner: &str) {
        lock(&self.0).remove(owner);
    }

    pub fn wake(&self, owner: &str) {
        lock(&self.0).get(owner).inspect(|owner| owner.wake.notify_one());
    }

    pub fn wake_all(&self) {
        lock(&self.0).values().for_each(|owner| owner.wake.notify_one());
    }

    pub fn add_ended(&self, key: ObjectKey, last: &Arc<Live>) {
        if let Some(owner) = lock(&self.0).get_mut(&*last.owner) {
            owner.ended.push((key, last.clone()));
        }
    }

    pub fn take_ended(&self, owner: &str) -> Vec<(ObjectKey, Arc<Live>)> {
        lock(&self.0).get_mut(owner).map(|owner| std::mem::take(&mut owner.ended)).unwrap_or_default()
    }
}
