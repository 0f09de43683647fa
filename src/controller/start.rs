//! The life of the process: serve the probes, check the CRD, win the Lease, and lead.

use std::sync::Arc;
use std::time::Duration;

use super::admin::metrics::Metrics;
use super::admin::readiness::Readiness;
use super::admin::server::{self, Address};
use super::admin::snapshot::Snapshot;
use super::context::Context;
use super::dispatch::Dispatcher;
use crate::api::kinds::CRD;
use crate::api::{ObjectKey, crd};
use crate::cluster::{ApiError, Client, Election};
use crate::services::Services;
use crate::settings::Settings;
use crate::task::{Job, Panicked, Task, Wake};
use crate::{backoff, text};

/// What only a running controller needs, beside its [`Settings`].
pub struct Options {
    pub metrics_address: Address,
    pub probe_address: Address,
    pub leader_elect: bool,
    pub max_requests: Option<usize>,
    pub longest_timer: Duration,
}

/// Runs until `stop` ends. An error means that it could not start, or has lost its Lease.
pub async fn run(
    settings: Settings,
    options: Options,
    stop: impl Future<Output = ()>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let client = Client::infer().await?.capped(options.max_requests);
    let readiness = Arc::new(Readiness::default());
    let metrics = Arc::new(Metrics::new(Box::new(Snapshot(readiness.clone()))));
    let _servers = server::start(&options.probe_address, &options.metrics_address, &readiness, &metrics).await?;
    let _trimming = Task::spawn(crate::memory::give_back());
    let election = options.leader_elect.then(|| Election::new(client.clone(), &settings.system_namespace));
    let work = async {
        // Before standing by, so that a release which cannot work never replaces one that can.
        persist("the CRD is not usable", || check_crd(&client)).await;
        let Some(election) = &election else {
            lead(settings, client, &readiness, metrics, options.longest_timer).await;
            return Ok(());
        };
        let lease = election.win(|reachable| readiness.set_up(reachable)).await;
        readiness.set_up(false);
        // A task of its own, so that no amount of work delays a renewal.
        let (client, readiness, ended) = (client.during(election.term()), readiness.clone(), Wake::default());
        let _leading =
            Job::spawn(&ended, async move { lead(settings, client, &readiness, metrics, options.longest_timer).await });
        tokio::select! {
            cause = election.keep(lease) => Err(cause.into()),
            () = ended.notified() => Err(ApiError::from(Panicked).into()),
        }
    };
    // Every step can be repeated, so there is nothing to finish first.
    tokio::select! {
        outcome = work => return outcome,
        () = stop => {}
    }
    if let Some(election) = &election {
        election.resign().await;
    }
    Ok(())
}

/// Nothing is read before this, so all that an earlier leader wrote is seen.
async fn lead(
    settings: Settings,
    client: Client,
    readiness: &Readiness,
    metrics: Arc<Metrics>,
    longest_timer: Duration,
) {
    let (context, mut changes) = Context::start(Services::start(settings, client), metrics, longest_timer);
    readiness.lead(&context);
    persist("cannot read the stored revisions", || context.shared.store.preload()).await;
    context.shared.watches.synced().await;
    context.deployments.listed().await;

    let mut dispatcher = Dispatcher::open(context).await;
    readiness.set_up(true);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    while let Some(name) = changes.recv().await {
        dispatcher.dispatch(&name);
    }
}

async fn persist<F: Future<Output = Result<(), ApiError>>>(trouble: &str, attempt: impl Fn() -> F) {
    for failures in 1.. {
        let Err(error) = attempt().await else { return };
        tracing::error!(%error, "{trouble}");
        tokio::time::sleep(backoff::delay(failures, Duration::from_millis(250), Duration::from_secs(5))).await;
    }
}

/// The API server would drop the fields that its CRD lacks, a user's `deletionPolicy: Orphan` among them.
async fn check_crd(client: &Client) -> Result<(), ApiError> {
    const REMEDY: &str = "run: davit crds | kubectl apply --server-side --force-conflicts -f -";
    let Some(live) = client.crd(&ObjectKey::new(CRD, "", crd::NAME)).await? else {
        return Err(ApiError::Internal(format!("{} is not installed; {REMEDY}", crd::NAME)));
    };
    match crd::missing_fields(live.schema("v1alpha2").unwrap_or(&serde_json::Value::Null)) {
        missing if missing.is_empty() => Ok(()),
        missing => {
            Err(ApiError::Internal(format!("{} lacks {}; {REMEDY}", crd::NAME, text::some_of(missing, 5, ", "))))
        }
    }
}
