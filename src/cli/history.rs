//! `davit history`

use serde_json::json;

use super::cluster::{self, Connection, Deployed};
use super::console::{Outcome, print};
use super::describe;
use super::output::{Data, table};
use crate::api::HistoryEntry;

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment
    #[arg(value_parser = cluster::name)]
    name: String,
    /// Print data instead of a table
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Data>,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Outcome {
    let history = Deployed::get(&args.connection.connect().await?, &args.name).await?.status.history;
    if let Some(format) = args.output {
        return print(&format.of(&json!(history)));
    }
    if history.is_empty() {
        super::console::report(&format!("No revision of {0} has started; see: davit status {0}", args.name));
        return Ok(());
    }
    let mut rows = vec![["REVISION", "VERSION", "STARTED", "OUTCOME", "SOURCE"].map(String::from)];
    for (index, HistoryEntry { revision, started, outcome }) in history.into_iter().enumerate() {
        let outcome = if index == 0 { format!("{outcome} (current)") } else { outcome };
        let source = revision.source.as_ref().map(describe::source).unwrap_or_default();
        rows.push([revision.revision, revision.version, started, outcome, source]);
    }
    print(&table(&rows))
}
