//! Wires the flow together: one worker for each BundleDeployment.

mod bundle_deployment;
mod candidate;
mod certificates;
mod choose;
mod config_maps;
mod credentials;
mod events;
mod fetch;
mod follow;
mod inventory;
mod locate;
mod metrics;
mod poller;
pub mod preview;
mod providers;
mod readiness;
mod result;
mod retry;
mod server;
mod status;
mod status_writer;
mod takeover;
mod uninstall;
mod upgrade;
mod values;
mod worker;

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

pub use locate::reached_by;
pub use server::Address;

use self::bundle_deployment::Deployments;
use self::inventory::Inventory;
use self::readiness::Readiness;
use self::worker::Worker;
use crate::api::kinds::{BUNDLE_DEPLOYMENT, CRD};
use crate::api::{ObjectKey, crd};
use crate::cluster::{ApiError, Client, Cluster, Election, Name, Query, Reflector, Resource, Timing, Topic, View};
use crate::converge::{DependentScan, Managers, Shared, StrayScan, Watches};
use crate::fleet::Fleet;
use crate::limits::{CatalogLimits, Limits};
use crate::revision::Store;
use crate::source::{Defaults, Sources};
use crate::task::{Job, Limiter, Task, Wake};
use crate::{backoff, text};

/// How many new revisions are fetched, checked and applied at once. More would only hold more of them in memory.
const REVISIONS_AT_ONCE: usize = 16;
const PERMIT_LEASE: Duration = Duration::from_secs(2);

pub struct Settings {
    pub system_namespace: String,
    pub metrics_address: Address,
    pub probe_address: Address,
    pub leader_elect: bool,
    pub require_service_account: bool,
    /// Use the Docker login of whoever runs this, where a source has no pull Secret that can be read.
    pub docker_login: bool,
    pub manual_managers: Vec<String>,
    pub certificate_lifetime: Duration,
    pub timing: Timing,
    pub sources: Defaults,
    pub limits: Limits,
    pub catalog_limits: CatalogLimits,
}

/// What all workers share.
struct Context {
    settings: Settings,
    shared: Arc<Shared>,
    sources: Sources,
    deployments: Reflector<Deployments>,
    /// Started by the first source that names one.
    config_maps: OnceLock<Reflector<config_maps::Changes>>,
    events: events::Recorder,
    metrics: Arc<metrics::Metrics>,
    strays: StrayScan,
    owner_references: DependentScan,
    /// For what a user has just asked for.
    first_tries: Limiter,
    /// For polls and retries, so that they never stand in a newcomer's way.
    retries: Limiter,
}

/// Runs until `stop` ends. An error means that it could not start, or has lost its Lease.
pub async fn run(
    settings: Settings,
    stop: impl Future<Output = ()>,
) -> Result<(), Box<dyn std::error::Error + Send + Sync>> {
    let client = Client::infer().await?;
    let readiness = Arc::new(Readiness::default());
    let metrics = Arc::new(metrics::Metrics::new(readiness.clone()));
    let _servers = server::start(&settings, &readiness, &metrics).await?;
    let _trimming = Task::spawn(crate::memory::give_back());
    let election = settings.leader_elect.then(|| Election::new(client.clone(), &settings.system_namespace));
    let work = async {
        // Before standing by, so that a release which cannot work never replaces one that can.
        persist("the CRD is not usable", || check_crd(&client)).await;
        let Some(election) = &election else {
            lead(settings, client, &readiness, metrics).await;
            return Ok(());
        };
        let lease = election.win(|reachable| readiness.set_up(reachable)).await;
        readiness.set_up(false);
        // A task of its own, so that no amount of work delays a renewal.
        let (client, readiness, ended) = (client.during(election.term()), readiness.clone(), Wake::default());
        let _leading = Job::spawn(&ended, async move { lead(settings, client, &readiness, metrics).await });
        tokio::select! {
            cause = election.keep(lease) => Err(cause.into()),
            () = ended.notified() => Err(ApiError::crashed().into()),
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

/// Starts the watches. The receiver hears the name of each BundleDeployment that changes.
fn start(
    settings: Settings,
    client: Client,
    metrics: Arc<metrics::Metrics>,
) -> (Arc<Context>, mpsc::UnboundedReceiver<String>) {
    let cluster = Cluster::start(client.clone(), settings.timing);
    let (fleet, (changed, changes)) = (Arc::new(Fleet::default()), mpsc::unbounded_channel());
    let handler = Deployments { fleet: fleet.clone(), signals: cluster.signals.clone(), changed };
    let deployments =
        Reflector::start(&cluster.watcher, Query::all(BUNDLE_DEPLOYMENT, Some("v1alpha2"), View::Full), handler);
    let store = Store::start(&cluster, &settings.system_namespace);
    let watches = Watches::start(&cluster, Managers(settings.manual_managers.as_slice().into()));
    let context = Arc::new(Context {
        shared: Arc::new(Shared { cluster, store, watches, fleet }),
        sources: Sources::new(settings.limits)
            .with_catalog_limits(settings.catalog_limits)
            .with_defaults(settings.sources.clone()),
        config_maps: OnceLock::new(),
        events: events::Recorder::start(client),
        strays: StrayScan::default(),
        owner_references: DependentScan::default(),
        first_tries: Limiter::new(REVISIONS_AT_ONCE, PERMIT_LEASE),
        retries: Limiter::new(REVISIONS_AT_ONCE, PERMIT_LEASE),
        settings,
        deployments,
        metrics,
    });
    (context, changes)
}

/// Nothing is read before this, so all that an earlier leader wrote is seen.
async fn lead(settings: Settings, client: Client, readiness: &Readiness, metrics: Arc<metrics::Metrics>) {
    let (context, mut changes) = start(settings, client.paced(), metrics);
    readiness.lead(&context);
    persist("cannot read the stored revisions", || context.shared.store.preload()).await;
    context.shared.watches.synced().await;
    context.deployments.listed().await;

    let mut opened = open_all(&context).await;
    readiness.set_up(true);
    tracing::info!(version = env!("CARGO_PKG_VERSION"), "started");
    let mut workers = HashMap::new();
    while let Some(name) = changes.recv().await {
        dispatch(&context, &name, &mut workers, &mut opened);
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
    for (_, bd) in context.deployments.starting_with("", "").into_iter().filter(|(_, bd)| bd.needs_worker()) {
        let awaits_install = !bd.deleting && bd.status.pending.is_some() && bd.status.current.is_none();
        if bd.was_held_for_an_object() || awaits_install {
            context.shared.fleet.set_undecided(&bd.name, Instant::now() + backoff::LONGEST);
        }
        // Its worker tries again, and reports a failure.
        let Ok(inventory) = Inventory::open(context, &bd).await else { continue };
        if !bd.deleting && bd.spec.as_ref().is_ok_and(|spec| !inventory.knows_requirements(spec)) {
            context.shared.fleet.set_recovering(&bd.name, Some(Instant::now() + backoff::LONGEST));
        }
        opened.insert(bd.uid.clone(), inventory);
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
    let bd = context.deployments.get(&Name::new("", name)).filter(|bd| bd.needs_worker());
    if let Some(running) = workers.get(name) {
        if bd.as_ref().is_some_and(|bd| bd.uid == running.uid) {
            return running.wake.notify_one();
        }
        workers.remove(name);
        watches.unregister(name);
        fleet.set_current(name, None);
        fleet.set_candidate(name, None);
        cluster.signals.publish(&Topic::Deployment(name.into()));
        cluster.signals.publish(&Topic::Fleet);
    }
    if let Some(bd) = bd {
        let wake = Wake::default();
        watches.register(name, &wake);
        let task = Task::spawn(Worker::run(
            context.clone(),
            name.into(),
            bd.uid.clone(),
            wake.clone(),
            opened.remove(&bd.uid).map(Box::new),
        ));
        workers.insert(name.into(), Running { uid: bd.uid.clone(), wake, _task: task });
    }
}
