//! `davit controller`

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

use super::console::Outcome;
use super::duration::duration;
use crate::cluster::Timing;
use crate::controller::{self, Address, Options};
use crate::converge::MANUAL_MANAGERS;
use crate::limits::{CatalogLimits, Limits};
use crate::memory;
use crate::settings::Settings;
use crate::source::Defaults;

#[derive(clap::Args)]
pub struct Args {
    /// The namespace of davit's stored revisions, and of the Secrets that sources name
    #[arg(long, value_name = "NAME", default_value = "davit-system")]
    system_namespace: String,
    /// Where to serve /metrics; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8080")]
    metrics_bind_address: Address,
    /// Where to serve /healthz and /readyz; 0 for nowhere
    #[arg(long, value_name = "ADDRESS", default_value = ":8081")]
    health_probe_bind_address: Address,
    /// Act only while holding the Lease `davit` in the system namespace, so that several replicas can run
    #[arg(long)]
    leader_elect: bool,
    /// The most requests to the API server at once, apart from watches and the Lease [default: as many as it answers promptly]
    #[arg(long, value_name = "COUNT", value_parser = clap::value_parser!(u16).range(8..))]
    max_requests: Option<u16>,
    /// Hold every BundleDeployment that names no serviceAccountName
    #[arg(long)]
    require_service_account: bool,
    /// The field managers whose additions drift mode Strict undoes; each also covers NAME-*
    #[arg(long, value_name = "NAMES", value_delimiter = ',', default_values = MANUAL_MANAGERS)]
    manual_managers: Vec<String>,
    /// How long the certificates of operators' webhooks last; they are renewed after two thirds of it
    #[arg(long, value_name = "DURATION", default_value = "8760h", value_parser = duration)]
    certificate_lifetime: Duration,
    /// How often to list everything again
    #[arg(long, value_name = "DURATION", default_value = "1h", value_parser = duration)]
    resync_interval: Duration,
    /// How long a watch lasts; a stalled one is noticed after this long
    #[arg(long, value_name = "DURATION", default_value = "60s", value_parser = duration)]
    watch_timeout: Duration,
    /// Ignore timers that are further away, so that a test can show that a watch alone wakes a worker
    #[arg(long, hide = true, value_name = "DURATION", value_parser = duration)]
    longest_timer: Option<Duration>,
    /// The least severe messages to log: error, warn, info or debug
    #[arg(long, value_name = "LEVEL", default_value = "info")]
    log_level: tracing::Level,
    /// How to write the log
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    log_format: LogFormat,
    #[command(flatten)]
    sources: Defaults,
    #[command(flatten)]
    limits: Limits,
    #[command(flatten)]
    catalog_limits: CatalogLimits,
    #[command(flatten)]
    memory: memory::Limit,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn start_logging(level: tracing::Level, format: LogFormat) {
    use tracing_subscriber::prelude::*;
    let lines = tracing_subscriber::fmt::layer().with_target(false).with_writer(std::io::stderr);
    let lines = match format {
        LogFormat::Text => lines.boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // The libraries' own messages can quote what a request carried.
    let only_ours = tracing_subscriber::filter::Targets::new().with_target("davit", level);
    tracing_subscriber::registry().with(lines).with(only_ours).init();
}

/// The settings of a controller that is started with no flag.
pub fn defaults() -> Result<Settings, clap::Error> {
    let matches = <Args as clap::Args>::augment_args(clap::Command::new("davit")).try_get_matches_from(["davit"])?;
    <Args as clap::FromArgMatches>::from_arg_matches(&matches).map(settings)
}

fn settings(args: Args) -> Settings {
    Settings {
        docker_login: false,
        system_namespace: args.system_namespace,

        require_service_account: args.require_service_account,
        manual_managers: args.manual_managers,
        certificate_lifetime: args.certificate_lifetime,
        timing: Timing { watch_timeout: args.watch_timeout, resync: args.resync_interval },
        sources: args.sources,
        limits: args.limits,
        catalog_limits: args.catalog_limits,
    }
}

pub async fn run(args: Args) -> Outcome {
    start_logging(args.log_level, args.log_format);
    memory::set_limit(args.memory.mib());
    let options = Options {
        metrics_address: args.metrics_bind_address.clone(),
        probe_address: args.health_probe_bind_address.clone(),
        leader_elect: args.leader_elect,
        max_requests: args.max_requests.map(usize::from),
        longest_timer: args.longest_timer.unwrap_or(Duration::MAX),
    };
    let (log_format, settings) = (args.log_format, settings(args));
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
    let stop = async {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    };
    match (controller::run(settings, options, stop).await, log_format) {
        // The last line is the one that matters, and has to be JSON too.
        (Err(error), LogFormat::Json) => {
            tracing::error!("{}", crate::text::with_causes(error.as_ref()));
            std::process::exit(1)
        }
        (outcome, _) => outcome,
    }
}
