//! `davit history` and `davit rollback`

use std::sync::Arc;

use serde_json::{Value, json};

use super::cluster::{self, Connection, Deployed};
use super::console::{Fallible, Outcome, print, say};
use super::output::{Data, table};
use super::wait::Wait;
use crate::api::{HistoryEntry, ImageSource, Source, condition, public_address};
use crate::resolve::reached_by;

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

#[derive(clap::Args)]
pub struct Rollback {
    /// The BundleDeployment
    #[arg(value_parser = cluster::name)]
    name: String,
    /// A version from `davit history`, or the start of an id [default: the last healthy one before what the spec asks for]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    revision: Option<String>,
    #[command(flatten)]
    wait: Wait,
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
        let source = revision.source.as_ref().map(Source::identity).unwrap_or_default();
        rows.push([revision.revision, revision.version, started, outcome, source]);
    }
    print(&table(&rows))
}

pub async fn roll_back(args: Rollback) -> Outcome {
    let (name, client) = (&args.name, args.connection.connect().await?);
    let found = Deployed::get(&client, name).await?;
    let target = &target(&found, args.revision.as_deref())?.revision;
    let pinned =
        target.source.as_ref().ok_or_else(|| format!("the source of revision {} is not known", target.revision))?;
    let asked: Source = serde_json::from_value(found.object["spec"]["source"].clone())?;
    let pinned = &tagged_like(&asked, guarded_like(&asked, pinned), &target.version);
    let change = |_: &Deployed, spec: &mut Value| {
        crate::json::set(spec, &["source"], json!(pinned));
        Ok(())
    };
    if asked.identity() == pinned.identity() {
        let remedy = "a rollback changes only spec.source, so undo any other edit by hand";
        return Err(format!("{name} has the source of revision {} already; {remedy}", target.revision).into());
    }
    Deployed::edit(&client, name, change).await?;
    say(&format!("{name} is pinned to version {}, {}", target.version, pinned.identity()))?;
    say(&format!("it had {}", asked.identity()))?;
    args.wait.until_ready(&client, name).await
}

/// With the logins and the signature check that the spec has now. The status shows addresses without credentials.
fn guarded_like(asked: &Source, pinned: &Source) -> Source {
    let mut pinned = reached_by(asked, pinned);
    pinned
        .image
        .iter_mut()
        .zip(&asked.image)
        .for_each(|(image, asked)| Arc::make_mut(image).verify = asked.verify.clone());
    let git = pinned.git.iter_mut().zip(&asked.git).map(|(git, asked)| (&mut git.repository, &asked.repository));
    let http = pinned.http.iter_mut().zip(&asked.http).map(|(http, asked)| (&mut http.url, &asked.url));
    for (address, asked) in git.chain(http).filter(|(address, asked)| **address == public_address(asked)) {
        address.clone_from(asked);
    }
    pinned
}

/// A stored source has lost its tag, which is what names the version of a bundle that declares none.
fn tagged_like(asked: &Source, mut pinned: Source, version: &str) -> Source {
    let has_tag = |image: &ImageSource| crate::source::reference_parts(&image.reference).1.is_some();
    if let Some(image) = pinned
        .image
        .as_mut()
        .filter(|image| !has_tag(image) && asked.image.as_deref().is_some_and(has_tag))
        .map(Arc::make_mut)
    {
        let tagged = image.reference.replacen('@', &format!(":{version}@"), 1);
        if crate::source::is_pinned(&tagged) && !(version.len() == 12 && image.reference.contains(version)) {
            image.reference = tagged;
        }
    }
    pinned
}

fn target<'a>(found: &'a Deployed, wanted: Option<&str>) -> Fallible<&'a HistoryEntry> {
    let (name, history) = (&found.name, &found.status.history);
    let Some(wanted) = wanted else {
        if !found.is_observed() {
            return Err(format!("the controller has yet to look at the last edit of {name}; name a revision").into());
        }
        // While an edit is held or cannot be fetched, going back means going to what still runs.
        let is_asked_for = found.holds(condition::INSTALLED).is_some();
        let healthy = history.iter().skip(is_asked_for.into()).find(|entry| entry.outcome == "Healthy");
        let none = || format!("no earlier revision of {name} was healthy; name one from: davit history {name}").into();
        return healthy.ok_or_else(none);
    };
    let by_version: Vec<_> = history.iter().filter(|entry| entry.revision.version == wanted).collect();
    let by_id = || history.iter().filter(|entry| entry.revision.revision.starts_with(wanted)).collect();
    match (if by_version.is_empty() { by_id() } else { by_version })[..] {
        [entry] => Ok(entry),
        [] => Err(format!("{name} has no revision {wanted}; see: davit history {name}").into()),
        _ => Err(format!("{wanted} fits several revisions; name an id from: davit history {name}").into()),
    }
}
