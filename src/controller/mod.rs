//! Wires the flow together: one worker for each BundleDeployment.

mod certificates;
mod events;
mod fetch;
mod inventory;
mod metrics;
mod seeker;
mod seen;
mod server;
mod status;
mod uninstall;
mod upgrade;
mod vetting;
mod worker;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

pub use server::Address;

use self::inventory::Inventory;
use self::seen::Deployments;
use self::server::Probes;
use self::worker::Worker;
use crate::api::kinds::{BUNDLE_DEPLOYMENT, CRD};
use crate::api::{ObjectKey, crd};
use crate::cluster::{ApiError, Client, Cluster, Mirror, Name, Query, Resource, Timing, Topic, View};
use crate::converge::{Managers, Shared, StrayScan, Watches};
use crate::fleet::Fleet;
use crate::limits::Limits;
use crate::revision::Store;
use crate::source::Sources;
use crate::task::{Gate, Task, Wake};
use crate::{backoff, text};

/// How many new revisions are fetched, checked and applied at once. More would only hold more of them in memory.
const REVISIONS_AT_ONCE: usize = 16;
const SEAT_LEASE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub system_namespace: String,
    pub metrics_address: Address,
    pub probe_address: Address,
    pub require_service_account: bool,
    pub manual_managers: Vec<String>,
    pub certificate_lifetime: Duration,
    pub timing: Timing,
    pub limits: Limits,
}

/// What all workers share.
struct Context {
    settings: Settings,
    shared: Arc<Shared>,
    sources: Sources,
    deployments: Mirror<Deployments>,
    events: events::Recorder,
    metrics: Arc<metrics::Metrics>,
    strays: StrayScan,
    /// For what a user has just asked for.
    first_tries: Gate,
    /// For polls and retries, so that they never stand in a newcomer's way.
    retries: Gate,
}

/// Runs until the process ends. An error means that it could not start.
pub async fn run(settings: Settings) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let client = Client::infer().await?;
    let cluster = Cluster::start(client.clone(), settings.timing);
    let metrics = Arc::new(metrics::Metrics::new(cluster.watcher.clone()));
    let probes = Arc::new(Probes::default());
    let _servers = server::start(&settings, &probes, &metrics).await?;
    persist("the CRD is not usable", || check_crd(&client)).await;

    let (fleet, (changed, mut changes)) = (Arc::new(Fleet::default()), mpsc::unbounded_channel());
    let observer = Deployments { fleet: fleet.clone(), signals: cluster.signals.clone(), changed };
    let deployments =
        Mirror::start(&cluster.watcher, Query::all(BUNDLE_DEPLOYMENT, Some("v1alpha2"), View::Full), observer);
    let store = Store::start(&cluster, &settings.system_namespace);
    let watches = Watches::start(&cluster, Managers(settings.manual_managers.as_slice().into()));
    let context = Arc::new(Context {
        shared: Arc::new(Shared { cluster, store, watches, fleet }),
        sources: Sources::new(settings.limits),
        events: events::Recorder::start(client),
        strays: StrayScan::default(),
        first_tries: Gate::new(REVISIONS_AT_ONCE, SEAT_LEASE),
        retries: Gate::new(REVISIONS_AT_ONCE, SEAT_LEASE),
        settings,
        deployments,
        metrics,
    });
    persist("cannot read the stored revisions", || context.shared.store.preload()).await;
    context.shared.watches.settled().await;
    context.deployments.listed().await;

    let mut opened = open_all(&context).await;
    probes.ready.store(true, Ordering::Relaxed);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    let mut workers = HashMap::new();
    while let Some(name) = changes.recv().await {
        dispatch(&context, &name, &mut workers, &mut opened);
    }
    Ok(())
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
    let Some(live) = client.get_value(&Resource::crds(), &ObjectKey::new(CRD, "", crd::NAME)).await? else {
        return Err(ApiError::other(format!("{} is not installed; {REMEDY}", crd::NAME)));
    };
    match crd::missing_fields(&live) {
        missing if missing.is_empty() => Ok(()),
        missing => Err(ApiError::other(format!("{} lacks {}; {REMEDY}", crd::NAME, text::some_of(missing, 5, ", ")))),
    }
}

/// Every BundleDeployment's objects have to be known before any worker decides whose an object is.
async fn open_all(context: &Arc<Context>) -> HashMap<String, Inventory> {
    let mut opened = HashMap::new();
    for (_, seen) in context.deployments.starting_with("", "").into_iter().filter(|(_, seen)| seen.needs_worker()) {
        if seen.was_held_for_an_object() {
            context.shared.fleet.set_undecided(&seen.name, Instant::now() + backoff::LONGEST);
        }
        // Its worker tries again, and reports a failure.
        if let Ok(inventory) = Inventory::open(context, &seen).await {
            opened.insert(seen.uid.clone(), inventory);
        }
    }
    context.shared.store.end_preload();
    opened
}

struct Running {
    uid: String,
    wake: Wake,
    _task: Task,
}

fn dispatch(
    context: &Arc<Context>,
    name: &str,
    workers: &mut HashMap<String, Running>,
    opened: &mut HashMap<String, Inventory>,
) {
    let Shared { fleet, watches, cluster, .. } = &*context.shared;
    let seen = context.deployments.get(&Name::new("", name)).filter(|seen| seen.needs_worker());
    if let Some(running) = workers.get(name) {
        if seen.as_ref().is_some_and(|seen| seen.uid == running.uid) {
            return running.wake.notify_one();
        }
        workers.remove(name);
        watches.unregister(name);
        fleet.set_current(name, None);
        fleet.set_candidate(name, None);
        cluster.signals.publish(&Topic::Deployment(name.into()));
        cluster.signals.publish(&Topic::Fleet);
    }
    if let Some(seen) = seen {
        let wake = Wake::default();
        watches.register(name, &wake);
        let task = Task::spawn(Worker::run(
            context.clone(),
            name.into(),
            seen.uid.clone(),
            wake.clone(),
            opened.remove(&seen.uid).map(Box::new),
        ));
        workers.insert(name.into(), Running { uid: seen.uid.clone(), wake, _task: task });
    }
}
