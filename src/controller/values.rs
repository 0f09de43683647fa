//! The Secrets of `config.valuesFrom`: reading them, and noticing that they have changed.

use std::time::Duration;

use tokio::time::Instant;

use super::Context;
use crate::api::ValuesFrom;
use crate::cluster::{Subscription, Topic};
use crate::render::SecretValues;
use crate::revision::Store;
use crate::task::{Requeue, Wake};
use crate::{backoff, hash, text};

pub enum Unread {
    /// The watch tells when that ends.
    Missing(String),
    Failed(String),
}

pub async fn read(store: &Store, references: &[ValuesFrom]) -> Result<Vec<SecretValues>, Unread> {
    let mut all = Vec::new();
    for reference in references {
        let (name, key) = (&reference.secret.name, reference.key());
        let secret = format!("valuesFrom Secret {}/{name}", store.namespace());
        let data = store.user_secret(name).await.map_err(|error| Unread::Failed(format!("{secret}: {error}")))?;
        let mut data =
            data.ok_or_else(|| Unread::Missing(format!("{secret} does not exist; create it in that namespace")))?;
        let yaml = data.remove(key).ok_or_else(|| Unread::Missing(format!("{secret} has no key {key}")))?;
        all.push(SecretValues { place: format!("{key} of {secret}"), yaml });
    }
    Ok(all)
}

pub fn digest(all: &[SecretValues]) -> String {
    text::hex(&hash::of_parts(all.iter().map(|values| &values.yaml)))
}

#[derive(Default)]
pub struct ValuesWatch {
    references: Vec<ValuesFrom>,
    subscription: Option<Subscription>,
    /// Values could be guessed from it, so it goes nowhere but into davit's own Secrets.
    pub digest: Option<String>,
    failures: u32,
    retry: Option<Instant>,
}

impl ValuesWatch {
    pub async fn poll(&mut self, context: &Context, references: &[ValuesFrom], wake: &Wake, requeue: &mut Requeue) {
        if self.references != references {
            let topics: Vec<_> = references.iter().map(|one| Topic::SystemSecret(one.secret.name.clone())).collect();
            let subscription = Some(context.shared.cluster.signals.subscribe(&topics, wake));
            *self = Self { references: references.into(), subscription, ..Self::default() };
        } else if !self.subscription.as_ref().is_some_and(Subscription::fired)
            && !self.retry.is_some_and(|at| requeue.due(at))
        {
            return;
        }
        self.digest = match read(&context.shared.store, references).await {
            Ok(all) if all.is_empty() => None,
            Ok(all) => Some(digest(&all)),
            // No revision matches this, so a fetch starts and reports the cause.
            Err(Unread::Missing(cause)) => Some(cause),
            Err(Unread::Failed(_)) => {
                self.failures = self.failures.saturating_add(1);
                let delay = backoff::delay(self.failures, Duration::from_millis(500), backoff::LONGEST);
                self.retry = Some(Instant::now() + delay);
                return requeue.at(self.retry);
            }
        };
        (self.failures, self.retry) = (0, None);
    }
}
