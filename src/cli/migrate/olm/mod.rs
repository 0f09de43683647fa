//! `davit migrate olm`

mod handover;
mod plan;

use std::time::Duration;

use crate::cli::cluster::{self, ClusterArgs};
use crate::cli::console::{Outcome, confirm, print, say, warn};
use crate::cli::output::{Page, Tone, during, table};
use crate::cli::registry::RegistryArgs;
use crate::cluster::Cluster;
use crate::json::{string, strings};
use crate::limits::Limits;
use crate::migrate::olm::{Id, Marked, Record, STEPS, in_order};
use crate::preview::Preview;
use crate::render::to_yaml;
use plan::{Plan, Planner, Prospect, SourceFlags};

#[derive(clap::Args)]
pub struct Args {
    /// The Subscriptions to move [default: only list them all]
    #[arg(value_name = "NAMESPACE/SUBSCRIPTION")]
    subscriptions: Vec<Id>,
    /// Move every operator that can move, dependents first
    #[arg(long, conflicts_with_all = ["subscriptions", "image"])]
    all: bool,
    /// Only show the plan
    #[arg(long, conflicts_with_all = ["yes", "export"])]
    dry_run: bool,
    /// Print the BundleDeployments, and leave the cluster alone
    #[arg(long, conflicts_with = "yes")]
    export: bool,
    /// Pin the installed version's bundle image, in the place of the catalog
    #[arg(long, value_name = "REF", requires = "subscriptions", value_parser = crate::cli::source::image_argument)]
    image: Option<String>,
    /// The image pull Secret in the controller's namespace [default: the CatalogSource's, if it is there]
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    pull_secret: Option<String>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// How long to wait for the controller, at each step that needs it
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = crate::cli::duration::duration)]
    timeout: Duration,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Outcome {
    if args.image.is_some() && args.subscriptions.len() > 1 {
        return Err("--image is the bundle of one operator; name only one Subscription".into());
    }
    let (client, settings) = (args.cluster.connect().await?, args.cluster.settings(Limits::default())?);
    let (cluster, system_namespace) =
        (Cluster::start(client.clone(), settings.timing), settings.system_namespace.clone());
    let flags = SourceFlags {
        image: args.image.as_deref(),
        pull_secret: args.pull_secret.as_deref(),
        registry: &args.registry,
    };
    let mut planner = Planner::start(&cluster, &system_namespace, Preview::start(settings, &client), flags).await?;

    let is_everything = args.subscriptions.is_empty();
    let mut ids = if is_everything { planner.candidates() } else { args.subscriptions.clone() };
    ids.sort();
    ids.dedup();
    let mut plans = Vec::new();
    for id in in_order(&planner.snapshot, &ids) {
        plans.push(during(&format!("checking {id}"), planner.plan(&id)).await);
    }
    if plans.is_empty() && !args.export {
        return say("OLM has no Subscriptions");
    }
    if is_everything && !args.all && !args.export {
        return list(&plans);
    }
    plan::hold_back(&mut plans);
    let staying: Vec<_> = plans.iter().filter_map(Plan::refusal).collect();
    if !is_everything && !staying.is_empty() {
        return Err(format!("nothing was changed: {}", staying.join("; ")).into());
    }
    if args.export {
        let mut records = plans.iter().filter_map(Plan::record);
        records.try_for_each(|record| print(&format!("---\n{}", to_yaml(&record.manifest))))?;
    } else {
        show(&plans, &system_namespace)?;
    }
    let moving: Vec<_> = plans.iter().filter(|plan| plan.is_due() && !args.dry_run && !args.export).collect();
    if !moving.is_empty() && !args.yes {
        confirm("Move from OLM?", "nothing was changed")?;
    }
    for plan in moving {
        let again = format!("the move of {} has stopped; run this command again to carry on", plan.id);
        handover::carry_out(&mut planner, plan, args.timeout).await.map_err(|error| format!("{again}: {error}"))?;
    }
    staying.iter().for_each(|refusal| warn(refusal));
    if staying.is_empty() { Ok(()) } else { Err(format!("{} of {} stay with OLM", staying.len(), plans.len()).into()) }
}

fn list(plans: &[Plan]) -> Outcome {
    let row = |plan: &Plan| {
        let (answer, note) = match &plan.prospect {
            Prospect::Cannot(why) => ("no", why.clone()),
            Prospect::Can(_) if !plan.blockers.is_empty() => {
                ("not alone", Vec::from_iter(plan.blockers.iter().map(|(_, why)| why.as_str())).join("; "))
            }
            Prospect::Can(checked) => ("yes", format!("as BundleDeployment {}", checked.record.name())),
            Prospect::Begun(_) => ("begun", "name it to carry on".into()),
            Prospect::Moved(record) => ("moved", format!("to BundleDeployment {}", record.name())),
        };
        [plan.id.to_string(), plan.installed.clone(), answer.into(), note]
    };
    let heading = ["SUBSCRIPTION", "INSTALLED", "CAN MOVE", "NOTE"].map(String::from);
    print(&table(&Vec::from_iter([heading].into_iter().chain(plans.iter().map(row)))))
}

fn show(plans: &[Plan], system_namespace: &str) -> Outcome {
    let mut page = Page::new();
    for Plan { id, installed, prospect, .. } in plans {
        let heading = |record: &Record| format!("{id}: {installed} moves to BundleDeployment {}", record.name());
        match prospect {
            Prospect::Can(checked) => {
                let record = &checked.record;
                let mut lines = describe(record);
                lines.extend((!checked.changes.is_empty()).then(|| format!("objects: {}", checked.changes)));
                lines.push(format!("{STEPS}; its pods restart once"));
                lines.push("its OperatorGroup is deleted if no other operator needs it".into());
                lines.push(format!("the way back is saved in {}", record.key(system_namespace)));
                page.section(&heading(record), Tone::Plain, &lines);
                let is_left = |marked: &&Marked| marked.is_replaceable && checked.revision.entry(&marked.key).is_none();
                for marked in record.objects.iter().filter(is_left) {
                    page.line(Tone::Red, &format!("  deleted once its successor works: {}", marked.key));
                }
                checked.notes.iter().for_each(|note| page.line(Tone::Yellow, &format!("  note: {note}")));
            }
            Prospect::Begun(record) => {
                page.section(&heading(record), Tone::Plain, &["this move has begun, and is carried on".into()])
            }
            Prospect::Moved(record) => {
                page.heading(&format!("{id} has moved to BundleDeployment {} already", record.name()))
            }
            Prospect::Cannot(_) => {}
        }
    }
    print(&(page.text + "\n"))
}

fn describe(record: &Record) -> Vec<String> {
    let spec = &record.manifest["spec"];
    let (catalog, image) = (&spec["source"]["catalog"], &spec["source"]["image"]["ref"]);
    let channel = catalog["channel"].as_str().map_or("the default channel".into(), |name| format!("channel {name}"));
    let source =
        catalog["ref"].as_str().map_or_else(|| string(image).into(), |catalog| format!("{channel} of {catalog}"));
    let watched = Vec::from_iter(strings(&spec["config"]["watchNamespaces"])).join(", ");
    vec![
        format!("source: {source}"),
        format!("approval: {}", spec["upgrade"]["approval"].as_str().unwrap_or("Automatic")),
        format!("watches: {}", if watched.is_empty() { "all namespaces" } else { &watched }),
    ]
}
