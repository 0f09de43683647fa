//! When to fetch the source, and what the last fetch gave.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::action::{Action, Job};
use super::aging;
use super::context::{Input, ReconcileContext};
use crate::api::{self, Approval, Spec};
use crate::backoff::{self, Backoff};
use crate::catalog::{Catalog, Requirement};
use crate::cluster::Topic;
use crate::inventory::Inventory;
use crate::resolve::{
    Basis, Content, Flaw, Poll, Position, Request, Resolution, Resolved, Target, can_move, is_polled, reached_by,
};
use crate::revision::{Origin, Revision, SpecHash};
use crate::source::{self, Retry};

const FIRST_RETRY: Duration = Duration::from_millis(500);
const FIRST_RERENDER: Duration = Duration::from_secs(2);
/// A registry that asks for a longer pause is taken to be wrong.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(3600);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
enum Fetch {
    #[default]
    Due,
    Running(Basis),
    /// The last fetch ended in a way that trying again would not change. A poll may find something new.
    Done(Basis, Instant),
    /// The last fetch failed, and the backoff says when to try again.
    Failed,
}

/// A change to any of these calls for a fetch at once.
#[derive(Clone, Default, PartialEq)]
struct Inputs {
    spec_hash: SpecHash,
    source: api::Source,
    refresh: String,
}

/// What the last fetch that reached the source found there.
pub struct Answer {
    pub target: Target,
    pub notes: Vec<String>,
    pub flaw: Option<Flaw>,
}

/// How the candidate stands, as far as fetching cares.
#[derive(Clone, Copy, PartialEq)]
pub enum Offer {
    None,
    /// Nothing is wrong with it, though it may wait for approval or for its time.
    Open,
    Held,
}

/// What becomes of the candidate.
pub enum Change {
    Keep,
    Withdraw,
    Replace(Arc<Revision>, Box<Origin>),
}

#[derive(Default)]
pub struct Source {
    inputs: Inputs,
    position: Position,
    /// The ranges that others ask of its package, now and once their candidates have started.
    demands: Vec<Requirement>,
    fetch: Fetch,
    /// It turns to `Latest` once an edit has proved not to work on the current content.
    basis: Basis,
    backoff: Backoff,
    /// A Secret that a failed fetch may have needed, or what held a chart, has changed since the last fetch began.
    has_new_credentials: bool,
    /// When the first fetch for these inputs got its turn.
    pub began: Option<Instant>,
    pub answer: Option<Answer>,
    /// Why the last fetch failed. It stands during the next one, so that status does not flap.
    pub error: Option<source::Error>,
    pub catalog: Option<Arc<Catalog>>,
    /// What the last poll found.
    pub poll: Option<Box<Poll>>,
    /// [`aging::newest_old_enough`] when the last fetch began.
    old_enough: Option<i64>,
}

/// The source's own content: its ConfigMaps, or the keys that must have signed it.
pub fn content_topics(source: &api::Source) -> impl Iterator<Item = Topic> {
    let maps = source.config_maps.iter().flatten().map(|map| Topic::SystemConfigMap(map.config_map.name.clone()));
    maps.chain(source.keys().map(|name| Topic::SystemSecret(name.into())))
}

/// The Secrets and ConfigMaps whose change may end a failure to fetch.
pub fn credential_topics<'a>(input: &'a Input<'_>) -> impl Iterator<Item = Topic> + 'a {
    let values = input.spec.config.values_from.iter().flat_map(super::values::topic_of);
    let names = input.spec.source.secrets().chain(input.default_pull_secret);
    names.map(|name| Topic::SystemSecret(name.into())).chain(values)
}

impl Source {
    pub fn spec_hash(&self) -> &SpecHash {
        &self.inputs.spec_hash
    }

    pub fn is_fetching(&self) -> bool {
        matches!(self.fetch, Fetch::Running(_))
    }

    /// Whether a fetch has failed, or has told where the source points.
    pub fn has_looked(&self) -> bool {
        self.error.is_some() || matches!(self.fetch, Fetch::Done(Basis::Latest, _))
    }

    pub fn flaw(&self) -> Option<&Flaw> {
        self.answer.as_ref()?.flaw.as_ref()
    }

    pub fn topics(&self, input: &Input<'_>) -> Vec<Topic> {
        let credentials = self.error.iter().flat_map(|_| credential_topics(input));
        content_topics(&input.spec.source).chain(credentials).chain(self.hold_topics().cloned()).collect()
    }

    fn hold_topics(&self) -> impl Iterator<Item = &Topic> {
        self.flaw()
            .and_then(|flaw| if let Flaw::Held(held) = flaw { Some(&held.topics) } else { None })
            .into_iter()
            .flatten()
    }

    /// For when what the last fetch found is gone from the store.
    pub fn fetch_again(&mut self) {
        (self.answer, self.fetch) = (None, Fetch::Due);
    }

    /// Takes in what has changed in the watched Secrets and ConfigMaps.
    pub fn observe(&mut self, cx: &ReconcileContext<'_>) -> Change {
        if self.is_fetching() && !cx.is_fetch_queued {
            self.began.get_or_insert(cx.now);
        }
        self.has_new_credentials |= cx.has_fired(credential_topics(cx)) || cx.has_fired(self.hold_topics());
        if !cx.has_fired(content_topics(&cx.spec.source)) {
            return Change::Keep;
        }
        self.fetch = Fetch::Due;
        // The key that signed the candidate may be the one that was taken out.
        if cx.spec.source.keys().is_some() { Change::Withdraw } else { Change::Keep }
    }

    /// Cancels the fetch and withdraws the candidate if the spec that they were made for has changed.
    pub fn invalidate(
        &mut self,
        input: &Input<'_>,
        spec_hash: &SpecHash,
        inventory: &Inventory,
        offer: Offer,
    ) -> Change {
        let Input { bd, spec, fleet, .. } = input;
        let mut change = Change::Keep;
        let Inputs { spec_hash: known_hash, source, refresh } = &self.inputs;
        if (known_hash, source, refresh) != (spec_hash, &spec.source, &bd.refresh) {
            // A new login or a refresh asks for the same content, so what was found stands until the fetch ends.
            let is_same_content = known_hash == spec_hash;
            let target = self.answer.take().filter(|_| is_same_content).map(|answer| answer.target);
            *self = Self {
                inputs: Inputs {
                    spec_hash: spec_hash.clone(),
                    source: spec.source.clone(),
                    refresh: bd.refresh.clone(),
                },
                answer: target.map(|target| Answer { target, notes: Vec::new(), flaw: None }),
                catalog: self.catalog.take().filter(|_| spec.source.catalog.is_some()),
                demands: std::mem::take(&mut self.demands),
                ..Self::default()
            };
            if !is_same_content {
                change = Change::Withdraw;
            }
        }
        let Some(catalog) = &spec.source.catalog else { return change };
        // The catalog is asked again once the installed version changes: its earlier answer could now be a downgrade.
        let position = Position::of(spec, spec_hash, inventory);
        if position != self.position {
            (self.position, self.fetch) = (position, Fetch::Due);
        }
        let mut demands = [fleet.demands(&bd.name), fleet.coming_demands(&bd.name)].concat();
        demands.retain(|demand| matches!(demand, Requirement::Package { name, .. } if *name == catalog.package));
        // It is asked again, too, when dependents' version ranges change, since an upgrade past them cannot be undone.
        if demands != self.demands && (offer != Offer::None || self.is_fetching()) {
            (self.answer, self.fetch, change) = (None, Fetch::Due, Change::Withdraw);
        }
        self.demands = demands;
        change
    }

    pub fn decide(&mut self, cx: &mut ReconcileContext<'_>, inventory: &Inventory, offer: Offer) -> Option<Action> {
        let (source, is_satisfied) = (&cx.spec.source, inventory.satisfies(self.spec_hash()));
        if self.is_fetching() {
            return None;
        }
        // A pinned source whose revision runs is never fetched again, unless a refresh asks to render its chart.
        let renders_again = inventory.is_render_due(&cx.bd.refresh);
        if is_satisfied && !renders_again && !can_move(source) && source.catalog.is_none() {
            let pinned = reached_by(source, &inventory.state.current()?.origin.source);
            let answer = Answer { target: Target { pinned, listing: None }, notes: Vec::new(), flaw: None };
            (self.answer, self.error) = (Some(answer), None);
            return None;
        }
        let (state, upgrade) = (&inventory.state, &cx.spec.upgrade);
        let old_enough = aging::newest_old_enough(cx, state);
        if let Some(moment) = state.sightings.as_ref().and_then(|all| all.next_change(upgrade, cx.unix_ms)) {
            cx.has_reached_time(moment);
        }
        let has_aged = matches!(self.fetch, Fetch::Done(Basis::Latest, _)) && old_enough != self.old_enough;
        if cx.spec.suspend || !(has_aged || self.is_due(cx, is_satisfied, offer)) {
            return None;
        }
        let mut request = Request::new(&cx.bd.name, cx.spec, self.spec_hash().clone()).after(inventory, cx.fleet);
        request.renders_again = renders_again;
        if self.basis == Basis::Latest {
            request.chosen = None;
        }
        (request.aging, self.old_enough) = (aging::for_request(cx, state), old_enough);
        let knows_outcome = offer != Offer::None || matches!(self.flaw(), Some(Flaw::Invalid(_) | Flaw::Unreadable(_)));
        request.known = self.answer.as_ref().filter(|_| knows_outcome).map(|answer| answer.target.clone());
        let is_urgent = self.fetch == Fetch::Due && !cx.bd.is_observed();
        (self.fetch, self.has_new_credentials) = (Fetch::Running(request.basis()), false);
        Some(Action::Spawn(Job::Fetch { request: Box::new(request), is_urgent }))
    }

    fn is_due(&mut self, cx: &mut ReconcileContext<'_>, is_satisfied: bool, offer: Offer) -> bool {
        let (spec, can_move) = (cx.spec, can_move(&cx.spec.source));
        let has_nothing = offer == Offer::None && self.flaw().is_none() && self.error.is_none();
        match self.fetch {
            Fetch::Due => true,
            Fetch::Running(_) => false,
            Fetch::Failed => self.has_new_credentials || cx.is_due(&self.backoff),
            // The fetch worked, but its stored revision has been lost since.
            Fetch::Done(..) if !is_satisfied && has_nothing => true,
            // An edit that fails on the running content is tried on the newest, unless it only awaits approval.
            Fetch::Done(Basis::CurrentContent, _) if !is_satisfied => {
                let is_held = offer == Offer::Held && spec.upgrade.approval != Approval::Manual;
                let tries_latest = can_move && (offer == Offer::None || is_held);
                if tries_latest {
                    self.basis = Basis::Latest;
                }
                tries_latest
            }
            // The edit has started, and nobody has asked yet where the source points.
            Fetch::Done(Basis::CurrentContent, _) => can_move || spec.source.catalog.is_some(),
            Fetch::Done(Basis::Latest, at) => is_polled(&spec.source) && cx.has_reached(at + spec.poll_interval()),
        }
    }

    pub fn record(&mut self, resolution: Resolution, spec: &Spec, inventory: &mut Inventory, now: Instant) -> Change {
        let Fetch::Running(basis) = self.fetch else { return Change::Keep };
        let Resolution { catalog, result } = resolution;
        let is_new_catalog =
            catalog.is_some() && catalog.as_ref().map(Arc::as_ptr) != self.catalog.as_ref().map(Arc::as_ptr);
        self.catalog = catalog.or(self.catalog.take());
        self.began.get_or_insert(now);
        self.fetch = Fetch::Done(basis, now);
        let Resolved { target, notes, running, content, poll } = match result {
            Ok(resolved) => resolved,
            Err(error) => {
                self.fail(error, basis, spec, now);
                // The new catalog may have withdrawn the offer, even if what takes its place cannot be fetched.
                return if is_new_catalog { Change::Withdraw } else { Change::Keep };
            }
        };
        self.poll = poll.map(Box::new);
        running.into_iter().for_each(|listing| inventory.relist(listing));
        let (flaw, change) = match content {
            Content::Known => (self.answer.take().and_then(|answer| answer.flaw), Change::Keep),
            Content::Revision(revision, origin) => (None, Change::Replace(revision, origin)),
            Content::Flawed(flaw) => (Some(flaw), Change::Withdraw),
        };
        if matches!(flaw, Some(Flaw::Unrendered(_) | Flaw::Held(_))) {
            self.fetch = Fetch::Failed;
            self.backoff.fail(now, FIRST_RERENDER, backoff::LONGEST.min(spec.poll_interval()));
            if basis == Basis::CurrentContent && can_move(&spec.source) && matches!(flaw, Some(Flaw::Unrendered(_))) {
                self.basis = Basis::Latest;
            }
        } else {
            self.backoff = Backoff::default();
        }
        (self.answer, self.error) = (Some(Answer { target, notes, flaw }), None);
        change
    }

    fn fail(&mut self, error: source::Error, basis: Basis, spec: &Spec, now: Instant) {
        let most = if can_move(&spec.source) { backoff::LONGEST.min(spec.poll_interval()) } else { backoff::LONGEST };
        self.backoff.fail(now, FIRST_RETRY, most);
        // The content that an edit was to be rendered on may have left the registry.
        if basis == Basis::CurrentContent && self.backoff.failures() > 1 {
            self.basis = Basis::Latest;
        }
        if let Retry::After(pause) = error.retry {
            self.backoff.not_before(now + pause.min(LONGEST_RETRY_AFTER));
        }
        if error.retry != Retry::Never {
            self.fetch = Fetch::Failed;
        }
        self.error = Some(error);
    }
}
