//! `davit rollback`

use std::collections::HashSet;
use std::sync::Arc;

use serde::Deserialize;
use serde_json::{Value, json};

use super::cluster::{self, ClusterArgs, Deployed};
use super::console::{Fallible, Outcome, say, warn};
use super::describe;
use super::wait::Wait;
use crate::api::{HistoryEntry, ImageSource, RevisionStatus, Source, Spec, condition, public_address};
use crate::limits::Limits;
use crate::preview::Preview;
use crate::resolve::reached_by;
use crate::revision::RenderedFrom;

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment
    #[arg(value_parser = cluster::name)]
    name: String,
    /// A version from `davit history`, or the start of an id [default: the last healthy one before what the spec asks for]
    #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
    revision: Option<String>,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// How much of what a revision was rendered from can be brought back, besides its source.
struct Restoration {
    fields: Option<RenderedFrom>,
    /// The names of those that differ in the spec.
    changed: Vec<&'static str>,
    /// What stays as it is now.
    gap: Option<String>,
}

pub async fn run(args: Args) -> Outcome {
    let (name, client) = (&args.name, args.cluster.connect().await?);
    let found = Deployed::get(&client, name).await?;
    let target = &target(&found, args.revision.as_deref())?.revision;
    let id = &target.revision;
    let pinned = target.source.as_ref().ok_or_else(|| format!("the source of revision {id} is not known"))?;
    let asked = Source::deserialize(&found.object["spec"]["source"])?;
    let pinned = &tagged_like(&asked, guarded_like(&asked, pinned), &target.version);
    let preview = Preview::start(args.cluster.settings(Limits::default())?, &client);
    let Restoration { fields, changed, mut gap } = restoration(&preview, &found, target).await?;
    if pinned.config_maps.is_some() {
        gap.get_or_insert_with(|| {
            "the ConfigMaps of its source cannot be pinned, so restore their content by hand".into()
        });
    }
    let has_source = asked.identity() == pinned.identity();
    if has_source && changed.is_empty() {
        return Err(match gap {
            Some(gap) => format!("{name} has the source of revision {id} already, and {gap}").into(),
            None => format!("{name} asks for revision {id} already").into(),
        });
    }
    let change = |spec: &mut Value| {
        if let Some(fields) = &fields {
            fields.restore(spec)?;
        }
        if !has_source {
            crate::json::set(spec, &["source"], json!(pinned));
        }
        // A downgrade is a risk, and whoever asks for it by name has accepted that.
        if spec["upgrade"]["approval"] == "OnRisk" {
            super::approve::add(spec, id);
        }
        Ok(())
    };
    Deployed::edit(&client, name, change).await?;
    if !has_source {
        say(&format!("{name} is pinned to version {}, {}", target.version, describe::source(pinned)))?;
        say(&format!("it had {}", describe::source(&asked)))?;
    }
    if !changed.is_empty() {
        say(&format!("restored spec.{} of {name} from revision {id}", changed.join(", spec.")))?;
    }
    gap.iter().for_each(|gap| warn(gap));
    args.wait.until_ready(&client, name).await
}

async fn restoration(preview: &Preview, found: &Deployed, target: &RevisionStatus) -> Fallible<Restoration> {
    const BY_HAND: &str = "so undo any change of values, patches or images by hand";
    let id = &target.revision;
    let (fields, render_key) = match preview.rendered_from(&found.name, &target.key()).await {
        Ok(stored) => stored,
        Err(error) => {
            let gap = Some(format!("revision {id} cannot be read ({error}), {BY_HAND}"));
            return Ok(Restoration { fields: None, changed: Vec::new(), gap });
        }
    };
    let mut spec = found.object["spec"].clone();
    let changed = fields.as_ref().map(|fields| fields.restore(&mut spec)).transpose()?.unwrap_or_default();
    let spec = Spec::deserialize(&spec)?;
    let gap = match &fields {
        _ if render_key == Some(preview.render_key(&spec).await) => None,
        None => Some(format!("revision {id} does not record the settings that it was rendered from, {BY_HAND}")),
        Some(_) if spec.config.values_from.is_empty() => None,
        Some(_) => Some(format!(
            "what spec.config.valuesFrom names has changed since revision {id}; davit keeps no copy, so restore that by hand"
        )),
    };
    Ok(Restoration { fields, changed, gap })
}

/// With the logins and the signature check that the spec has now. The status shows addresses without credentials.
fn guarded_like(asked: &Source, pinned: &Source) -> Source {
    let mut pinned = reached_by(asked, pinned);
    pinned.image.iter_mut().zip(&asked.image).for_each(|(image, asked)| {
        let image = Arc::make_mut(image);
        (image.verify, image.provider) = (asked.verify.clone(), asked.provider);
    });
    let git = pinned.git.iter_mut().zip(&asked.git).map(|(git, asked)| (&mut git.repository, &asked.repository));
    let http = pinned.http.iter_mut().zip(&asked.http).map(|(http, asked)| (&mut http.url, &asked.url));
    let helm = pinned.helm.iter_mut().zip(&asked.helm).map(|(helm, asked)| (&mut helm.repository, &asked.repository));
    for (address, asked) in git.chain(http).chain(helm).filter(|(address, asked)| **address == public_address(asked)) {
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
        let asked_for = history.first().filter(|_| found.holds(condition::INSTALLED).is_some());
        let is_other =
            |entry: &&HistoryEntry| asked_for.is_none_or(|it| it.revision.revision != entry.revision.revision);
        let healthy = history.iter().filter(is_other).find(|entry| entry.outcome == "Healthy");
        let none = || format!("no earlier revision of {name} was healthy; name one from: davit history {name}").into();
        return healthy.ok_or_else(none);
    };
    let by_version: Vec<_> = history.iter().filter(|entry| entry.revision.version == wanted).collect();
    let by_id = || history.iter().filter(|entry| entry.revision.revision.starts_with(wanted)).collect();
    let (mut fitting, mut ids) = (if by_version.is_empty() { by_id() } else { by_version }, HashSet::new());
    // A chart that was rendered again has several entries with one id.
    fitting.retain(|entry| ids.insert(&entry.revision.revision));
    match fitting[..] {
        [entry] => Ok(entry),
        [] => Err(format!("{name} has no revision {wanted}; see: davit history {name}").into()),
        _ => Err(format!("{wanted} fits several revisions; name an id from: davit history {name}").into()),
    }
}
