//! `davit uninstall`

use super::cluster::{self, ClusterArgs, Deployed};
use super::console::{Outcome, confirm};
use super::output::{Page, Tone, during};
use super::wait::Wait;
use crate::cluster::{Precondition, Resource};
use crate::converge::PlannedAction;
use crate::json::string;
use crate::limits::Limits;
use crate::preview::{Preview, Uninstall};

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment
    #[arg(value_parser = cluster::name)]
    name: String,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    /// Only show what would go and what would stay
    #[arg(long, conflicts_with_all = ["yes", "no_wait", "timeout"])]
    dry_run: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Outcome {
    let (name, client) = (&args.name, args.cluster.connect().await?);
    let found = Deployed::get(&client, name).await?;
    let mut preview = Preview::start(args.cluster.settings(Limits::default())?, &client);
    let Uninstall { hooks, actions, holds } =
        during(&format!("looking at the objects of {name}"), preview.uninstall(&found.object)).await?;
    drop(preview);

    let (mut deleted, mut kept, mut page) = (Vec::new(), Vec::new(), Page::new());
    for (key, action) in actions {
        match action {
            PlannedAction::Deleted => deleted.push(key.to_string()),
            PlannedAction::Purged(count) => deleted.push(format!("{key}, with {count} of your own resources")),
            PlannedAction::Kept(why) => kept.push(format!("{key}, since {why}")),
        }
    }
    deleted.sort();
    kept.sort();
    if deleted.is_empty() && kept.is_empty() {
        page.line(Tone::Plain, &format!("{name} has no objects."));
    }
    let hooks = Vec::from_iter(hooks.iter().map(|(event, key)| format!("{}: {key}", event.name())));
    page.section("Hooks to be run", Tone::Yellow, &hooks);
    page.section("To be deleted", Tone::Red, &deleted);
    page.section("To be kept", Tone::Green, &kept);
    page.section("Holds", Tone::Yellow, &super::report::holds(&holds, None));
    super::console::print(&page.text)?;
    if args.dry_run {
        return Ok(());
    }
    // A deletion cannot be taken back, even while it is held.
    if !holds.is_empty() && !found.is_deleting() {
        return Err(format!("{name} was not deleted, since the deletion would be held; lift the holds first").into());
    }
    found.warn_of_gitops();
    if !args.yes {
        confirm(&format!("Uninstall {name}?"), &format!("{name} was not deleted"))?;
    }
    if Deployed::get(&client, name).await?.object["spec"] != found.object["spec"] {
        return Err(format!("{name} was not deleted, since it has changed meanwhile; run this again").into());
    }
    let precondition = Precondition { uid: string(&found.object["metadata"]["uid"]), resource_version: None };
    client.delete(&Resource::bundle_deployments(), &cluster::key(name), Some(precondition), "Background").await?;
    super::console::print("\n")?;
    args.wait.until_gone(&client, &found).await
}
