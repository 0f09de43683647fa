//! `davit status`

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::cluster::{self, ClusterArgs, Deployed};
use super::console::{Fallible, Outcome};
use super::output::{Data, Page, Tone, age, during, is_screen, table};
use crate::api::{ObjectKey, RevisionStatus, condition};
use crate::cluster::{Client, List, Resource, View};
use crate::json::string;
use crate::limits::Limits;
use crate::preview::{Preview, Shape};

const POLL: Duration = Duration::from_secs(1);
const MOST_EVENTS: usize = 8;
/// An Event repeats what the sections above it say in full.
const EVENT_BYTES: usize = 160;

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment [default: a table of all]
    #[arg(value_parser = cluster::name)]
    name: Option<String>,
    /// Show it again whenever it changes
    #[arg(long, short)]
    watch: bool,
    /// Print data instead of text
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Data>,
    #[command(flatten)]
    cluster: ClusterArgs,
}

enum Snapshot {
    All(Vec<Deployed>),
    One(Box<Detail>),
}

/// The parts that take more rights than the BundleDeployment may be missing, each with its cause.
struct Detail {
    found: Deployed,
    objects: Fallible<Vec<(ObjectKey, Shape)>>,
    pods: Vec<String>,
    events: Fallible<Vec<Value>>,
    notes: Vec<String>,
}

pub async fn run(args: Args) -> Outcome {
    let client = args.cluster.connect().await?;
    let settings = args.cluster.settings(Limits::default())?;
    let mut subject = args.name.as_ref().map(|name| (name, Preview::start(settings, &client)));
    let (redraws, mut last) = (args.watch && args.output.is_none() && is_screen(&std::io::stdout()), None);
    loop {
        let snapshot = match &mut subject {
            None => Snapshot::All(Deployed::all(&client).await?),
            Some((name, _)) if last.is_some() && Deployed::find(&client, name).await?.is_none() => {
                super::console::report(&format!("{name} is gone"));
                return Ok(());
            }
            Some((name, preview)) => {
                let found = Deployed::get(&client, name).await?;
                let objects = during("reading its objects", preview.objects(&found.object)).await;
                let pods = super::pods::troubles(&client, objects.as_deref().unwrap_or_default()).await;
                let notes =
                    if objects.is_ok() { preview.notes(&found.object).await.unwrap_or_default() } else { Vec::new() };
                Snapshot::One(Box::new(Detail { events: events(&client, &found).await, objects, pods, notes, found }))
            }
        };
        let show = |now| args.output.map_or_else(|| snapshot.text(now), |format| format.of(&snapshot.data()));
        // An age that has grown is no news.
        let gist = Some(show(if redraws { Timestamp::now() } else { Timestamp::UNIX_EPOCH }));
        if gist != last {
            let separator = match args.output {
                _ if redraws => "\x1b[H\x1b[2J",
                Some(Data::Yaml) if last.is_some() => "---\n",
                None if last.is_some() => "\n",
                _ => "",
            };
            if !super::console::deliver(&(separator.to_owned() + &show(Timestamp::now())))? || !args.watch {
                return Ok(());
            }
            last = gist;
        }
        tokio::time::sleep(POLL).await;
    }
}

async fn events(client: &Client, found: &Deployed) -> Fallible<Vec<Value>> {
    let resource = Resource::events();
    let fields = format!("regarding.uid={}", string(&found.object["metadata"]["uid"]));
    let (mut list, mut events) =
        (List::new(&resource, View::Full, 500).within("default").with_fields(&fields), Vec::new());
    while let Some(page) = list.values(client).await? {
        let brief = |event: Value| json!({"time": event["eventTime"], "type": event["type"], "reason": event["reason"], "note": event["note"]});
        events.extend(page.into_iter().map(brief));
        events.sort_by(|a: &Value, b| string(&a["time"]).cmp(string(&b["time"])));
        events.drain(..events.len().saturating_sub(MOST_EVENTS));
    }
    Ok(events)
}

impl Snapshot {
    fn data(&self) -> Value {
        let brief = |found: &Deployed| {
            let mut object = found.object.clone();
            crate::json::remove(&mut object, &["metadata", "managedFields"]);
            object
        };
        match self {
            Self::All(all) => {
                json!({"apiVersion": "v1", "kind": "List", "items": Vec::from_iter(all.iter().map(brief))})
            }
            Self::One(detail) => {
                let object = |(key, shape): &(ObjectKey, Shape)| {
                    let mut object = json!(key);
                    object["health"] = describe(shape).1.into();
                    object
                };
                let objects = detail.objects.as_ref().ok().map(|all| Vec::from_iter(all.iter().map(object)));
                let mut data = brief(&detail.found);
                (data["objects"], data["events"]) = (json!(objects), json!(detail.events.as_ref().ok()));
                data["pods"] = json!(detail.pods);
                data
            }
        }
    }

    fn text(&self, now: Timestamp) -> String {
        match self {
            Self::All(all) if all.is_empty() => "No BundleDeployments; start with: davit install NAME REF\n".into(),
            Self::All(all) => overview(all, now),
            Self::One(detail) => {
                let mut page = Page::new();
                head(&mut page, &detail.found, now);
                page.section("Pods", Tone::Red, &detail.pods);
                pending(&mut page, &detail.found, now);
                match &detail.objects {
                    Ok(objects) => tree(&mut page, objects),
                    Err(error) => page.section("Objects", Tone::Faint, &[error.to_string()]),
                }
                page.section("Notes", Tone::Plain, &detail.notes);
                page.section("Warnings", Tone::Yellow, &detail.found.status.warnings);
                page.section("Strays, which davit never deletes", Tone::Yellow, &detail.found.status.strays);
                let row = |event: &Value| {
                    let [time, kind, reason, note] =
                        ["time", "type", "reason", "note"].map(|name| string(&event[name]));
                    let note: String = note.split(", or run: kubectl ").take(1).collect();
                    [age(time, now), kind.into(), reason.into(), crate::text::bounded(&note, EVENT_BYTES)]
                };
                let events = detail
                    .events
                    .as_ref()
                    .map_or_else(ToString::to_string, |all| table(&Vec::from_iter(all.iter().map(row))));
                page.section("Events", Tone::Plain, &Vec::from_iter(events.lines().map(String::from)));
                page.text
            }
        }
    }
}

/// One word for how it stands.
fn state(found: &Deployed) -> (Tone, &str) {
    match found.status.condition(condition::READY).filter(|_| found.is_observed()) {
        _ if found.object["spec"]["suspend"] == true && !found.is_deleting() => (Tone::Yellow, "Suspended"),
        None => (Tone::Yellow, "Unobserved"),
        Some(ready) if ready.is_true() && found.holds(condition::DRIFTED).is_some() => (Tone::Yellow, "Drifted"),
        Some(ready) if ready.is_true() => (Tone::Green, "Ready"),
        Some(ready) if found.holds(condition::STALLED).is_some() => (Tone::Red, &ready.reason),
        Some(ready) => (Tone::Yellow, &ready.reason),
    }
}

fn overview(all: &[Deployed], now: Timestamp) -> String {
    let mut rows = vec![["NAME", "NAMESPACE", "VERSION", "STATUS", "PENDING", "AGE"].map(String::from)];
    for found in all {
        let pending = found.status.pending.as_ref().map(|pending| {
            let reasons: Vec<_> = pending.holds.iter().map(|hold| hold.reason.as_str()).collect();
            let what = if found.is_deleting() { "deletion" } else { &pending.revision.version };
            format!("{what} ({})", reasons.join(", "))
        });
        rows.push([
            found.name.clone(),
            string(&found.object["spec"]["installNamespace"]).into(),
            found.status.installed.as_ref().map_or("-", |installed| &installed.version).into(),
            state(found).1.into(),
            pending.unwrap_or_else(|| "-".into()),
            age(string(&found.object["metadata"]["creationTimestamp"]), now),
        ]);
    }
    table(&rows)
}

fn revision(page: &mut Page, label: &str, RevisionStatus { revision, version, source, .. }: &RevisionStatus) {
    page.line(Tone::Plain, &format!("  {label:11}{version}, revision {revision}"));
    page.line(Tone::Faint, &format!("  {:11}{}", "", source.as_ref().map(super::describe::source).unwrap_or_default()));
}

fn head(page: &mut Page, found: &Deployed, now: Timestamp) {
    let ((tone, word), name, status) = (state(found), &found.name, &found.status);
    page.part(Tone::Bold, &format!("{name}: ")).line(tone, word);
    match word {
        "Suspended" => page.line(tone, &format!("  Nothing is upgraded or repaired until: davit resume {name}")),
        "Unobserved" => {
            page.line(tone, "  No controller has looked at this spec yet; if that lasts, check that davit runs.")
        }
        _ => {}
    }
    page.line(Tone::Plain, &format!("  {:11}{}", "Namespace", string(&found.object["spec"]["installNamespace"])));
    status.installed.iter().for_each(|installed| revision(page, "Installed", installed));
    status
        .current
        .iter()
        .filter(|_| status.current != status.installed)
        .for_each(|next| revision(page, "Applying", next));

    // Conditions repeat each other, and the holds have a section of their own.
    let is_held = |reason: &str| {
        status.pending.iter().flat_map(|pending| &pending.holds).any(|hold| hold.reason.as_str() == reason)
    };
    let mut problems = Vec::<&crate::api::Condition>::new();
    for found in &status.conditions {
        let is_bad =
            found.is_true() == [condition::DRIFTED, condition::STALLED, condition::HELD].contains(&found.kind.as_str());
        let is_told = is_held(&found.reason) || found.reason == crate::api::reason::NOT_INSTALLED;
        if is_bad && !is_told && !problems.iter().any(|known| known.message == found.message) {
            problems.push(found);
        }
    }
    let line = |found: &&crate::api::Condition| {
        format!("{} for {}: {}", found.reason, age(&found.last_transition_time, now), found.message)
    };
    page.section("Problems", Tone::Red, &Vec::from_iter(problems.iter().map(line)));
}

fn pending(page: &mut Page, found: &Deployed, now: Timestamp) {
    let Some(pending) = &found.status.pending else { return };
    if !found.is_deleting() {
        page.heading("Pending");
        revision(page, "Version", &pending.revision);
        if let Some(changes) = &pending.changes {
            page.line(Tone::Plain, &format!("  {:11}{}; see: davit diff {}", "Changes", changes.summary, found.name));
        }
        pending.manual_steps_url.iter().for_each(|url| page.line(Tone::Yellow, &format!("  {:11}{url}", "Read first")));
    }
    let approve = format!("davit approve {} {}", found.name, pending.revision.revision);
    page.section("Holds", Tone::Yellow, &super::report::holds_at(&pending.holds, Some(&approve), Some(now)));
    page.section("Not checked", Tone::Faint, &pending.unchecked);
}

fn describe(shape: &Shape) -> (Tone, &str) {
    match shape {
        Shape::Healthy => (Tone::Green, "healthy"),
        Shape::Shared(remark) => (Tone::Green, remark),
        Shape::Missing => (Tone::Red, "missing"),
        Shape::Troubled(cause) => (Tone::Red, cause),
        Shape::Aside(remark) => (Tone::Faint, remark),
    }
}

fn tree(page: &mut Page, objects: &[(ObjectKey, Shape)]) {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    for (key, shape) in objects {
        places.entry(key.namespace.as_str()).or_default().push((format!("{} {}", key.kind, key.name), shape));
    }
    let width = places.values().flatten().map(|(label, _)| label.chars().count()).max().unwrap_or(0).min(60);
    if !places.is_empty() {
        page.heading("Objects");
    }
    for (namespace, mut objects) in places {
        objects.sort_by(|a, b| a.0.cmp(&b.0));
        page.line(
            Tone::Plain,
            &if namespace.is_empty() { "  cluster-wide".into() } else { format!("  in {namespace}") },
        );
        for (index, (label, shape)) in objects.iter().enumerate() {
            let (branch, (tone, health)) = (if index + 1 == objects.len() { '└' } else { '├' }, describe(shape));
            page.part(Tone::Plain, &format!("  {branch}─ {label:width$}   ")).line(tone, health);
        }
    }
}
