//! Puts certificates into manifests on their way to the cluster, since no revision may hold a key.

use std::collections::HashMap;
use std::sync::{Arc, LazyLock, Mutex};
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::Material;
use crate::api::ObjectKey;
use crate::api::kinds::{API_SERVICE, CRD};
use crate::revision::Item;
use crate::task::lock;
use crate::{hash, json};

/// On the pod template, because not every server reloads its certificate.
const RESTART_ANNOTATION: &str = "davit.dev/certificate";

/// For dry runs. The API server warns of a TLS Secret without a matching pair; nobody trusts this one.
static STAND_IN: LazyLock<Value> = LazyLock::new(|| {
    let unused = Material::issue("dry-run.invalid", &[], 0, Duration::from_secs(1));
    unused.map_or_else(|_| json!({"tls.crt": "", "tls.key": ""}), |material| material.data())
});

/// The material of each of an owner's certificates, by its Secret.
#[derive(Clone, Default)]
pub struct Keyring(Arc<Mutex<HashMap<ObjectKey, Slot>>>, Arc<Mutex<Detours>>);

/// For each CRD that a rollback left newer: the Secret and the Service that convert it now.
type Detours = HashMap<ObjectKey, (ObjectKey, String)>;

struct Slot {
    /// For the Secret.
    wanted: Material,
    /// For all else, which must not get ahead of the Secret.
    published: Material,
}

#[derive(Clone, Copy)]
enum Role {
    Secret,
    Server,
    Caller,
}

fn role(item: &Item) -> Option<(&ObjectKey, Role)> {
    item.revision.certificates().iter().find_map(|certificate| {
        let role = match &item.key {
            key if *key == certificate.secret => Role::Secret,
            key if *key == certificate.deployment => Role::Server,
            key if certificate.trusted_by.contains(key) => Role::Caller,
            _ => return None,
        };
        Some((&certificate.secret, role))
    })
}

/// Never 0, which stands for an object with nothing added.
fn digest(addition: &Value) -> u32 {
    (hash::short([addition.to_string()]) >> 32) as u32 | 1
}

impl Keyring {
    pub fn get(&self, secret: &ObjectKey) -> Option<Material> {
        lock(&self.0).get(secret).map(|slot| slot.wanted.clone())
    }

    pub fn set(&self, secret: &ObjectKey, material: Material) {
        let mut slots = lock(&self.0);
        let published = slots.remove(secret).map_or_else(|| material.clone(), |slot| slot.published);
        slots.insert(secret.clone(), Slot { wanted: material, published });
    }

    /// The Secret now holds what was set. Returns whether that is news.
    pub fn publish(&self, secret: &ObjectKey) -> bool {
        let mut slots = lock(&self.0);
        let behind = slots.get_mut(secret).filter(|slot| slot.published != slot.wanted);
        behind.map(|slot| slot.published = slot.wanted.clone()).is_some()
    }

    pub fn retain(&self, is_used: impl Fn(&ObjectKey) -> bool) {
        lock(&self.0).retain(|secret, _| is_used(secret));
    }

    pub fn set_detours(&self, detours: Detours) {
        *lock(&self.1) = detours;
    }

    fn detour(&self, item: &Item) -> Option<(ObjectKey, String)> {
        lock(&self.1).get(&item.key).cloned()
    }

    fn addition(&self, secret: &ObjectKey, role: Role) -> Option<Value> {
        let slots = lock(&self.0);
        let Slot { wanted, published } = slots.get(secret)?;
        Some(match role {
            Role::Secret => wanted.data(),
            Role::Server => format!("{:016x}", hash::short([&published.serving.certificate])).into(),
            Role::Caller => BASE64_STANDARD.encode(published.trust()).into(),
        })
    }

    /// Changes when what is added to the item does. `None` while its certificate has not been loaded.
    pub fn digest(&self, item: &Item) -> Option<u32> {
        let Some((secret, role)) = role(item) else { return Some(0) };
        let detour = self.detour(item);
        self.addition(detour.as_ref().map_or(secret, |(secret, _)| secret), role).as_ref().map(digest)
    }

    /// Returns the digest of what was added. Without the certificate it adds just enough to pass a dry run.
    pub fn add_to(&self, body: &mut Value, item: &Item) -> Option<u32> {
        let Some((secret, role)) = role(item) else { return Some(0) };
        let detour = self.detour(item);
        if let Some((secret, service)) = &detour {
            let path = |last| ["spec", "conversion", "webhook", "clientConfig", "service", last];
            json::set(body, &path("name"), service.as_str().into());
            json::set(body, &path("namespace"), secret.namespace.as_str().into());
        }
        let secret = detour.as_ref().map_or(secret, |(secret, _)| secret);
        let Some(addition) = self.addition(secret, role) else {
            if matches!(role, Role::Secret) {
                json::set(body, &["data"], STAND_IN.clone());
            }
            return None;
        };
        let digest = digest(&addition);
        match (role, item.key.kind.pair()) {
            (Role::Secret, _) => json::set(body, &["data"], addition),
            (Role::Server, _) => {
                json::set(body, &["spec", "template", "metadata", "annotations", RESTART_ANNOTATION], addition)
            }
            (Role::Caller, CRD) => {
                json::set(body, &["spec", "conversion", "webhook", "clientConfig", "caBundle"], addition)
            }
            (Role::Caller, API_SERVICE) => json::set(body, &["spec", "caBundle"], addition),
            (Role::Caller, _) => {
                for webhook in body.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten() {
                    json::set(webhook, &["clientConfig", "caBundle"], addition.clone());
                }
            }
        }
        Some(digest)
    }
}
