//! What the resolver is asked, and what it answers.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::aging::{Aging, Poll};
use super::channel::Position;
use super::target::Target;
use crate::api::{Hold, Source, Spec};
use crate::catalog::{Catalog, Requirement};
use crate::cluster::Topic;
use crate::fleet::Fleet;
use crate::inventory::Inventory;
use crate::revision::{Listing, Origin, Revision, SpecHash, State};
use crate::source;

#[derive(Default)]
pub struct Request {
    pub name: String,
    pub spec: Arc<Spec>,
    pub spec_hash: SpecHash,
    /// Content to use instead of asking where the source points now.
    pub chosen: Option<Target>,
    /// Content whose outcome the caller has already.
    pub known: Option<Target>,
    /// The stored revisions that were rendered with the same fields: where each came from, and its id.
    pub stored: Box<[(Source, String)]>,
    pub current: Option<Arc<Revision>>,
    /// The current revision's content, and its place in a catalog.
    pub running: Option<Target>,
    pub position: Position,
    /// What the other BundleDeployments require now, and once their candidates have started.
    pub demands: [Vec<Requirement>; 2],
    pub aging: Option<Box<Aging>>,
    /// The stored revisions, which tell a chart its occasion.
    pub history: State,
    /// Render a chart even if the current revision has its id.
    pub renders_again: bool,
    /// Find what a chart looks up.
    pub finds_lookups: bool,
    /// One of `dependsOn` that is not Ready.
    pub awaited: Option<String>,
}

/// Which content a request renders.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Basis {
    /// The current revision's, so that an edit does not wait behind an upgrade that a poll has offered.
    #[default]
    CurrentContent,
    /// Whatever the source points to now.
    Latest,
}

impl Request {
    /// As if nothing were installed.
    pub fn new(name: &str, spec: &Arc<Spec>, spec_hash: SpecHash) -> Self {
        Self { name: name.into(), spec: spec.clone(), spec_hash, ..Self::default() }
    }

    /// An edit is rendered on the content already chosen, and a lost revision is pulled as it was.
    pub fn after(self, inventory: &Inventory, fleet: &Fleet) -> Self {
        let (spec_hash, current) = (&self.spec_hash, inventory.state.current().map(|record| &record.origin));
        let chosen =
            current.filter(|origin| origin.source_key == spec_hash.source_key && !inventory.satisfies(spec_hash));
        let alike = inventory.state.records.iter().filter(|record| record.origin.render_key == spec_hash.render_key);
        let is_ready = |other: &str| fleet.summary(other).is_some_and(|it| it.ready && !it.deleting);
        let demands = || [fleet.demands(&self.name), fleet.coming_demands(&self.name)];
        Self {
            chosen: chosen.map(Target::of),
            running: current.map(Target::of),
            position: Position::of(&self.spec, spec_hash, inventory),
            stored: alike.map(|record| (record.origin.source.clone(), record.id.clone())).collect(),
            current: inventory.current().cloned(),
            history: inventory.state.history(),
            awaited: self.spec.depends_on.iter().map(|it| it.name.clone()).find(|other| !is_ready(other)),
            demands: self.spec.source.catalog.as_ref().map(|_| demands()).unwrap_or_default(),
            ..self
        }
    }

    pub fn basis(&self) -> Basis {
        if self.chosen.is_some() { Basis::CurrentContent } else { Basis::Latest }
    }
}

pub struct Resolution {
    /// The catalog that was read, even if a later step failed. Holding it spares the next request a pull.
    pub catalog: Option<Arc<Catalog>>,
    pub result: Result<Resolved, source::Error>,
}

pub struct Resolved {
    pub target: Target,
    /// What a catalog has to say: deprecations, and why there is no upgrade.
    pub notes: Vec<String>,
    /// The catalog's listing of the current revision.
    pub running: Option<Listing>,
    pub content: Content,
    /// `None` if the request has chosen the content.
    pub poll: Option<Poll>,
}

pub enum Content {
    /// The target is the request's `known`.
    Known,
    Revision(Arc<Revision>, Box<Origin>),
    Flawed(Flaw),
}

/// Why content that was fetched gives no revision.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    /// It is no valid bundle.
    #[error("{0}")]
    Invalid(String),
    /// Helm or Kustomize failed, and might not another time.
    #[error("{0}")]
    Unrendered(String),
    /// It can never be unpacked.
    #[error("{0}")]
    Unreadable(String),
    #[error("{}", .0.hold.message)]
    Held(Box<Held>),
}

/// Why a chart cannot be rendered yet.
#[derive(Clone, Debug, PartialEq)]
pub struct Held {
    pub hold: Hold,
    /// Of the revision that it would be.
    pub id: String,
    /// Changes to these may lift the hold.
    pub topics: BTreeSet<Topic>,
}
