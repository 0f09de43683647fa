//! Takes the hooks of one event a step further, in the background.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::requests::Verdict;
use crate::backoff::{self, Backoff};
use crate::cluster::ApiError;
use crate::converge::causes::topics_of;
use crate::converge::health::Health;
use crate::converge::outcome::Failure;
use crate::converge::progress::Progress;
use crate::converge::session::Session;
use crate::render::HookEvent;
use crate::revision::{HookFailure, HookRun, HookStep, Item};
use crate::task::{Job, Wake};

const FIRST_RETRY: Duration = Duration::from_millis(100);
const LONGEST_POLL: Duration = Duration::from_secs(5);
/// After so many failures of a request, its cause is no longer expected to pass in a moment.
const TRIES: u32 = 5;

/// The hooks of one event.
pub struct Batch {
    pub event: HookEvent,
    /// When their revision was started.
    pub started: i64,
    pub hooks: Vec<Item>,
    pub run: HookRun,
    /// Otherwise only report how they stand.
    pub may_act: bool,
    pub refresh: String,
    /// Go past a hook that fails.
    pub is_waived: bool,
    /// A hook that takes longer counts as failed.
    pub patience: Option<Duration>,
    /// Something that a failed request waited for has changed.
    pub is_cause_gone: bool,
}

/// What is known about one step.
pub struct HookRunner {
    of: (HookEvent, i64, HookStep),
    began: Instant,
    job: Option<Job<Result<Verdict, Failure>>>,
    backoff: Backoff,
    /// What the last request found.
    last: Option<Result<String, Failure>>,
    is_polling: bool,
}

impl HookRunner {
    /// Returns the run as it is to be stored, if it has changed. Nothing more is done until it comes back in a batch.
    pub fn advance(
        slot: &mut Option<Box<Self>>,
        session: &Arc<Session>,
        batch: &Batch,
        wake: &Wake,
    ) -> (Progress, Option<HookRun>) {
        let (step, now, mut progress) = (batch.run.step(&batch.hooks), Instant::now(), Progress::default());
        let of = (batch.event, batch.started, step);
        slot.take_if(|runner| runner.of != of);
        let (job, backoff, last, is_polling) = Default::default();
        let runner = slot.get_or_insert_with(|| Box::new(Self { of, began: now, job, backoff, last, is_polling }));
        let next = if batch.may_act { runner.act(session, batch, wake, &mut progress) } else { None };
        match next {
            Some(_) => (*slot, progress.requeue.0) = (None, Some(now)),
            None => runner.report(batch, &mut progress),
        }
        (progress, next)
    }

    fn act(&mut self, session: &Arc<Session>, batch: &Batch, wake: &Wake, progress: &mut Progress) -> Option<HookRun> {
        let (Batch { run, hooks, .. }, step, now) = (batch, self.of.2, Instant::now());
        match Job::finished(&mut self.job).map(|ended| ended.unwrap_or_else(|it| Err(ApiError::from(it).into()))) {
            Some(Ok(Verdict::Passed)) => return Some(run.after(step)),
            Some(Ok(Verdict::Failed(cause))) => {
                return Some(HookRun {
                    failure: Some(HookFailure { cause, refresh: batch.refresh.clone() }),
                    ..run.clone()
                });
            }
            Some(Ok(Verdict::Pending(line))) => {
                self.backoff.fail(now, FIRST_RETRY, LONGEST_POLL);
                self.last = Some(Ok(line));
            }
            Some(Err(failure)) => {
                if matches!(self.last, Some(Ok(_))) {
                    self.backoff = Backoff::default();
                }
                let most = if is_transient(&failure) { LONGEST_POLL } else { backoff::LONGEST };
                self.backoff.fail(now, FIRST_RETRY, most);
                self.last = Some(Err(failure));
            }
            None => {}
        }
        if run.failure.as_ref().is_some_and(|failure| failure.refresh != batch.refresh) {
            return Some(run.after(HookStep::Failed(run.next)));
        }
        if batch.is_waived && (matches!(step, HookStep::Failed(_)) || self.is_stuck() || self.is_overdue(batch)) {
            return Some(run.without(step));
        }
        progress.requeue.at(batch.patience.map(|patience| self.began + patience).filter(|end| now < *end));
        let is_watched = self.is_watched(session, hooks);
        if (self.is_polling == is_watched && matches!(self.last, Some(Ok(_)))) || batch.is_cause_gone {
            self.backoff.shorten(now, 1);
        }
        self.is_polling = !is_watched;
        if self.job.is_none() && !is_watched && self.backoff.is_due(now, &mut progress.requeue) {
            self.job = Some(Job::spawn(wake, request(session.clone(), step, batch)));
        }
        None
    }

    /// Whether no request is needed, since a watch will tell of any news.
    fn is_watched(&self, session: &Session, hooks: &[Item]) -> bool {
        match self.of.2 {
            HookStep::Run(at) if matches!(self.last, Some(Ok(_))) => {
                session.caches.get(&hooks[at].key).is_some_and(|live| matches!(live.health, Health::InProgress(_)))
            }
            // Deleting a failed hook runs it again, unless it would have gone by itself.
            HookStep::Failed(at) => {
                let policy = hooks[at].policy();
                policy.deletes_on_failure || policy.expires || session.caches.get(&hooks[at].key).is_some()
            }
            step => step == HookStep::Done,
        }
    }

    fn is_stuck(&self) -> bool {
        matches!(&self.last, Some(Err(failure)) if !is_transient(failure) || self.backoff.failures() >= TRIES)
    }

    fn is_overdue(&self, batch: &Batch) -> bool {
        batch.patience.is_some_and(|patience| self.began.elapsed() >= patience)
    }

    fn report(&self, batch: &Batch, progress: &mut Progress) {
        let event = batch.event.name();
        let hook = match self.of.2 {
            HookStep::Put(at) | HookStep::Clear(at) | HookStep::Run(at) | HookStep::Failed(at) => batch.hooks.get(at),
            HookStep::Tidy | HookStep::Done => None,
        };
        if let (Some(failure), true) = (&batch.run.failure, batch.run.is_tidy) {
            let owner = hook.map_or("NAME", |hook| &hook.revision.owner);
            progress.failures.push(format!("{}; run it again with: davit refresh {owner}", failure.cause));
            progress.is_stalled = true;
            return;
        }
        let line = match (&self.last, hook) {
            (Some(Err(failure)), Some(hook)) => format!("the hook {}: {failure}", hook.key),
            (Some(Err(failure)), None) => format!("cannot clean up after the {event} hooks: {failure}"),
            (Some(Ok(line)), _) if !line.is_empty() => line.clone(),
            _ => format!("running the {event} hooks"),
        };
        if let (Some(Err(failure)), Some(hook)) = (&self.last, hook.or(batch.hooks.first())) {
            progress.topics.extend(topics_of(&hook.key, failure));
        }
        if self.is_stuck() {
            progress.failures.push(line);
        } else if self.is_overdue(batch) {
            progress.failures.push(format!("upgrade.timeout has passed while {line}"));
        } else {
            progress.waiting.push(line);
        }
    }
}

fn is_transient(failure: &Failure) -> bool {
    match failure {
        // A hook may follow its CRD or its account more closely than the API server does.
        Failure::Api(error) => error.is_transient() || error.is_not_found(),
        Failure::Terminating(_) | Failure::Recreating | Failure::Unserved(_) => true,
        _ => false,
    }
}

fn request(
    session: Arc<Session>,
    step: HookStep,
    batch: &Batch,
) -> impl Future<Output = Result<Verdict, Failure>> + use<> {
    let (hooks, run) = (batch.hooks.clone(), batch.run.clone());
    async move {
        match step {
            HookStep::Put(at) => session.put_hook(&hooks[at]).await,
            HookStep::Clear(at) => session.clear_hook(&hooks[at]).await,
            HookStep::Run(at) => session.run_hook(&hooks[at]).await,
            HookStep::Failed(at) => session.is_hook_gone(&hooks[at]).await,
            HookStep::Tidy | HookStep::Done => {
                let tidied = Vec::from_iter(run.to_tidy(&hooks).map(|(hook, deletes)| (hook.clone(), deletes)));
                session.tidy_hooks(&tidied).await
            }
        }
    }
}
