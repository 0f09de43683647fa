//! One BundleDeployment's work in the background.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::admission::Admission;
use crate::lifecycle::{Outcome, WantedJobs};
use crate::limiter::Permit;
use crate::task::{Job, Panicked, Wake};

/// A job, and the outcome that stands for its panic.
struct Slot(Option<Job<(Outcome, Option<Permit>)>>, fn(Panicked) -> Outcome);

#[derive(Default)]
pub struct Jobs {
    fetch: Option<Slot>,
    candidate: Option<Slot>,
    scan: Option<Slot>,
    is_fetch_queued: Arc<AtomicBool>,
    /// A finished job's permit. It passes from a fetch to its check and on to its writes, so that a revision which
    /// has been fetched is finished before the next is begun.
    permit: Option<Permit>,
}

impl Jobs {
    pub fn fetch(
        &mut self,
        (admission, wake): (&Admission, &Wake),
        work: impl Future<Output = Outcome> + Send + 'static,
        on_panic: fn(Panicked) -> Outcome,
    ) {
        self.is_fetch_queued = Arc::new(AtomicBool::new(true));
        let (admission, is_queued, turn) = (admission.clone(), self.is_fetch_queued.clone(), wake.clone());
        let work = Box::pin(work);
        let job = Job::spawn(wake, async move {
            let permit = admission.acquire().await;
            is_queued.store(false, Ordering::Release);
            turn.notify_one();
            (work.await, Some(permit))
        });
        self.fetch = Some(Slot(Some(job), on_panic));
    }

    pub fn for_candidate(
        &mut self,
        (admission, wake): (&Admission, &Wake),
        work: impl Future<Output = Outcome> + Send + 'static,
        on_panic: fn(Panicked) -> Outcome,
    ) {
        let (admission, passed_on, work) = (admission.clone(), self.permit.take(), Box::pin(work));
        let job = Job::spawn(wake, async move {
            let permit = match passed_on {
                Some(permit) => permit,
                None => admission.acquire().await,
            };
            (work.await, Some(permit))
        });
        self.candidate = Some(Slot(Some(job), on_panic));
    }

    pub fn scan(&mut self, wake: &Wake, work: impl Future<Output = Outcome> + Send + 'static) {
        let job = Job::spawn(wake, async move { (work.await, None) });
        self.scan = Some(Slot(Some(job), |panicked| Outcome::Scanned(Err(panicked.into()))));
    }

    pub fn is_fetch_queued(&self) -> bool {
        self.is_fetch_queued.load(Ordering::Acquire)
    }

    pub fn release_permit(&mut self) {
        self.permit = None;
    }

    pub fn cancel_all_but(&mut self, wanted: WantedJobs) {
        self.fetch.take_if(|_| !wanted.fetch);
        self.candidate.take_if(|_| !wanted.candidate);
        self.scan.take_if(|_| !wanted.scan);
    }

    /// The candidate's comes first, since a fetch may replace the candidate.
    pub fn finished(&mut self) -> Vec<Outcome> {
        let mut outcomes = Vec::new();
        for Slot(job, on_panic) in [&mut self.candidate, &mut self.fetch, &mut self.scan].into_iter().flatten() {
            if let Some(ended) = Job::finished(job) {
                let (outcome, permit) = ended.unwrap_or_else(|panicked| (on_panic(panicked), None));
                self.permit = permit.or(self.permit.take());
                outcomes.push(outcome);
            }
        }
        outcomes
    }
}
