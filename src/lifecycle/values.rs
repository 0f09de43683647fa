//! When to read the Secrets and ConfigMaps of `config.valuesFrom`, whose digest is part of what the spec asks for.

use std::time::{Duration, Instant};

use super::action::{Action, Step};
use super::context::{Input, ReconcileContext};
use crate::api::ValuesFrom;
use crate::backoff::{self, Backoff};
use crate::cluster::Topic;
use crate::resolve::ValuesError;
use crate::revision::SpecHash;

#[derive(Default)]
pub struct Values {
    references: Vec<ValuesFrom>,
    /// `None` while a Secret is missing. No revision matches that, so a fetch starts and reports the cause.
    digest: Option<String>,
    /// Set while the digest may be out of date.
    reading: Option<Backoff>,
    /// Worked out once for each generation and digest.
    spec_hash: Option<(i64, SpecHash)>,
}

pub fn topic_of(reference: &ValuesFrom) -> Option<Topic> {
    let secret = reference.secret.as_ref().map(|secret| Topic::SystemSecret(secret.name.clone()));
    secret.or_else(|| Some(Topic::SystemConfigMap(reference.config_map.as_ref()?.name.clone())))
}

impl Values {
    /// What the spec asks for, with these values.
    pub fn spec_hash(&mut self, input: &Input<'_>) -> &SpecHash {
        self.spec_hash.take_if(|(generation, _)| *generation != input.bd.generation);
        &self.spec_hash.get_or_insert_with(|| (input.bd.generation, SpecHash::of(input.spec, self.digest.as_deref()))).1
    }

    pub fn topics(&self) -> impl Iterator<Item = Topic> {
        self.references.iter().flat_map(topic_of)
    }

    pub fn observe(&mut self, cx: &ReconcileContext<'_>) {
        let references = &cx.spec.config.values_from;
        if self.references != *references {
            let reading = (!references.is_empty()).then(Backoff::default);
            *self = Self { references: references.clone(), reading, ..Self::default() };
        } else if cx.has_fired(self.topics()) {
            self.reading = Some(Backoff::default());
        }
    }

    pub fn decide(&self, cx: &mut ReconcileContext<'_>) -> Option<Action> {
        cx.is_due(self.reading.as_ref()?).then_some(Action::Await(Step::ReadValues))
    }

    pub fn record(&mut self, outcome: Result<String, ValuesError>, now: Instant) {
        self.spec_hash = None;
        match outcome {
            Ok(digest) => (self.digest, self.reading) = (Some(digest), None),
            Err(ValuesError::Missing(_)) => (self.digest, self.reading) = (None, None),
            Err(ValuesError::Unreadable(_)) => {
                self.reading.get_or_insert_default().fail(now, Duration::from_millis(500), backoff::LONGEST)
            }
        }
    }
}
