//! `davit approve`

use serde_json::{Value, json};

use super::cluster::{self, Connection, Deployed};
use super::console::{Fallible, Outcome, say};
use crate::api::{HoldReason, Pending};
use crate::json::{self, strings};

/// The schema's limit.
const MOST_APPROVALS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment
    #[arg(value_parser = cluster::name)]
    name: String,
    /// The id that `davit diff` showed, so that nothing newer is approved [default: the pending revision]
    #[arg(value_parser = id)]
    revision: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

fn id(text: &str) -> Result<String, &'static str> {
    let is_id = text.len() == 32 && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    is_id.then(|| text.into()).ok_or("expected a whole revision id, of 32 hexadecimal digits")
}

pub async fn run(args: Args) -> Outcome {
    let (name, client) = (&args.name, args.connection.connect().await?);
    let found = Deployed::get(&client, name).await?;
    let id = match args.revision {
        Some(id) => id,
        None => awaiting(&found)?.revision.revision.clone(),
    };
    let change = |spec: &mut Value| {
        add(spec, &id);
        Ok(())
    };
    let done = Deployed::edit(&client, name, change).await?.map_or("was approved already", |_| "is approved");
    let Some(pending) = found.status.pending.as_ref().filter(|pending| pending.revision.revision == id) else {
        return say(&format!("revision {id} of {name} {done}; it is not the pending one"));
    };
    say(&format!("revision {id} of {name} (version {}) {done}", pending.revision.version))?;
    for hold in pending.holds.iter().filter(|hold| hold.reason != HoldReason::ApprovalRequired) {
        let lines = super::report::holds(std::slice::from_ref(hold), None);
        super::console::warn(&format!("it is still held for {}", lines[0]));
        lines[1..].iter().for_each(|line| super::console::report(line));
    }
    Ok(())
}

pub fn add(spec: &mut Value, id: &str) {
    let mut approved: Vec<_> = strings(&spec["upgrade"]["approvedRevisions"]).collect();
    if !approved.contains(&id) {
        approved.push(id);
        let kept = json!(approved[approved.len().saturating_sub(MOST_APPROVALS)..]);
        json::set(spec, &["upgrade", "approvedRevisions"], kept);
    }
}

fn awaiting(found: &Deployed) -> Fallible<&Pending> {
    let name = &found.name;
    if !found.is_observed() {
        return Err(format!("the controller has yet to look at the last edit of {name}; try again in a moment").into());
    }
    let needs_it = |pending: &&Pending| pending.holds.iter().any(|hold| hold.reason == HoldReason::ApprovalRequired);
    let nothing = || format!("no revision of {name} waits for approval; see: davit status {name}").into();
    found.status.pending.as_ref().filter(needs_it).ok_or_else(nothing)
}
