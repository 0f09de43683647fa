//! `davit diff`

use serde_json::{Value, json};

use super::cluster::{self, ClusterArgs, Deployed};
use super::console::{Differs, Fallible, Outcome, print};
use super::manifest::{self, Manifest};
use super::output::{Data, Page, during};
use super::rendering::{Generated, Rendering};
use super::report::{self, Report};
use crate::api::names;
use crate::cluster::{Client, Resource};
use crate::diff::{Repeats, Sides};
use crate::json;
use crate::preflight::risk::{self, Effects, Upgrade};
use crate::preview::{Preview, Proposal};
use crate::render::Hidden;

#[derive(clap::Args)]
#[command(
    override_usage = "davit diff [OPTIONS] NAME\n       davit diff [OPTIONS] -f FILE\n       davit diff [OPTIONS] OLD NEW",
    after_help = "Exits with 0 if nothing differs, 1 if something does or is held, and 2 on an error."
)]
pub struct Args {
    /// A BundleDeployment, for its pending revision; or two folders, images or BundleDeployment files, with no cluster
    #[arg(value_name = "NAME|OLD NEW", num_args = 1..=2, required_unless_present = "filename")]
    subjects: Vec<String>,
    /// A file of BundleDeployments to compare with the cluster; - for standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "subjects")]
    filename: Option<String>,
    /// Print this instead of text
    #[arg(long, short, value_name = "FORMAT")]
    output: Option<Format>,
    /// Show a change that repeats across objects in each of them, instead of once
    #[arg(long)]
    full: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
    #[command(flatten)]
    rendering: Rendering,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Markdown,
    Json,
    Yaml,
}

pub async fn run(args: Args) -> Outcome {
    let reports = match (&args.filename, &args.subjects[..]) {
        (Some(path), _) => of_file(&args, path).await?,
        (_, [old, new]) => vec![of_bundles(&args, old, new).await?],
        (_, [name]) => vec![of_pending(&args, name).await?],
        _ => return Err("name one BundleDeployment or two bundles".into()),
    };
    print(&match args.output {
        Some(Format::Markdown) => report::comment(&reports),
        Some(Format::Json) => Data::Json.of(&json!(reports)),
        Some(Format::Yaml) => Data::Yaml.of(&json!(reports)),
        None => {
            let mut page = Page::new();
            reports.iter().for_each(|report| report.write(&mut page));
            page.text
        }
    })?;
    if reports.iter().any(Report::differs) { Err(Differs.into()) } else { Ok(()) }
}

impl Args {
    /// Programs get every change.
    fn repeats(&self) -> Repeats {
        if self.full || matches!(self.output, Some(Format::Json | Format::Yaml)) {
            Repeats::Shown
        } else {
            Repeats::Folded
        }
    }
}

async fn of_bundles(args: &Args, old: &str, new: &str) -> Fallible<Report> {
    let (mut sides, mut versions) = (Sides::default(), Vec::new());
    for (subject, objects) in [(old, &mut sides.old), (new, &mut sides.new)] {
        let bundles = args.rendering.load_as(subject, &args.cluster, Generated::Marked).await?;
        versions.push(Vec::from_iter(bundles.iter().map(|bundle| (bundle.name.clone(), bundle.version.clone()))));
        for bundle in bundles {
            objects.extend(bundle.objects.into_iter().map(|object| (object.key, object.body)));
            sides.secrets.extend(bundle.secrets);
        }
    }
    sides.risks =
        risk::list(&Upgrade { old: &sides.old, new: &sides.new, versions: None, effects: &Effects::default() });
    let are_single = versions.iter().all(|side| side.len() == 1);
    for (name, to) in &versions[1] {
        let from = versions[0].iter().find(|(other, _)| are_single || other == name).and_then(|(_, it)| it.as_deref());
        sides.risks.extend(from.zip(to.as_deref()).and_then(risk::downgrade));
    }
    sides.risks.sort();
    Ok(Report { title: format!("{old} → {new}"), comparison: sides.compare(args.repeats()), ..Report::default() })
}

async fn connect(args: &Args) -> Fallible<(Client, Preview)> {
    args.rendering.refuse_for_a_spec()?;
    if args.rendering.from_cluster {
        return Err("--from-cluster is for comparing two files; this form always reads the cluster".into());
    }
    let client = args.cluster.connect().await?.read_only();
    let preview = Preview::start(args.cluster.settings(args.rendering.limits)?, &client);
    Ok((client, preview))
}

async fn of_pending(args: &Args, name: &str) -> Fallible<Report> {
    cluster::name(name)
        .map_err(|_| format!("{name} is no BundleDeployment's name; use -f for a file, or name two bundles"))?;
    let (client, mut preview) = connect(args).await?;
    let hint = if std::path::Path::new(name).is_file() { "; for the file of that name, use -f" } else { "" };
    let found = Deployed::get(&client, name).await.map_err(|error| format!("{error}{hint}"))?;
    if found.is_deleting() {
        return Err(format!("{name} is being uninstalled; see: davit uninstall {name} --dry-run").into());
    }
    propose(args.repeats(), &mut preview, name, &found.object, found.is_observed()).await
}

async fn of_file(args: &Args, path: &str) -> Fallible<Vec<Report>> {
    let manifests = manifest::read(path, &args.rendering.limits)?;
    let ((client, mut preview), mut reports) = (connect(args).await?, Vec::new());
    for Manifest { name, mut object, .. } in manifests {
        validate(&client, &object).await.map_err(|error| format!("{path}: {error}"))?;
        if let Some(mut live) = Deployed::find(&client, &name).await?.map(|found| found.object) {
            live["spec"] = object["spec"].take();
            if let Some(refresh) = object["metadata"]["annotations"].get(names::REFRESH) {
                json::set(&mut live, &["metadata", "annotations", names::REFRESH], refresh.clone());
            }
            object = live;
        }
        reports.push(propose(args.repeats(), &mut preview, &name, &object, false).await?);
    }
    Ok(reports)
}

/// The server validates before it looks whether the name is taken. A reviewer may lack the right to ask.
pub async fn validate(client: &Client, object: &Value) -> Outcome {
    match client.create(&Resource::bundle_deployments(), "", object, true).await {
        Err(error) if !error.is_conflict() && !error.is_forbidden() => Err(error.into()),
        _ => Ok(()),
    }
}

pub async fn propose(
    repeats: Repeats,
    preview: &mut Preview,
    name: &str,
    object: &Value,
    pending: bool,
) -> Fallible<Report> {
    let proposal = during(&format!("fetching and checking {name}"), preview.propose(object, pending)).await;
    let Proposal { id, version, running, is_current, mut result, sides } =
        proposal.map_err(|error| format!("BundleDeployment {name}: {error}"))?;
    if object["spec"]["suspend"] == true && !is_current {
        result.warnings.push("spec.suspend keeps this revision from starting".into());
    }
    let title = match running {
        None => format!("{name}: first install of {version}"),
        Some(running) if is_current => format!("{name}: {running} is the current revision"),
        Some(running) => format!("{name}: {running} → {version}"),
    };
    let (mut holds, mut unchecked, mut warnings) = (result.holds, result.unchecked, result.warnings);
    let hidden = Hidden::new(&sides.secrets);
    let messages = holds
        .iter_mut()
        .flat_map(|hold| hold.findings.iter_mut().chain([&mut hold.message]))
        .chain(&mut unchecked)
        .chain(&mut warnings);
    messages.for_each(|message| *message = hidden.hide(message));
    Ok(Report { title, revision: Some(id), holds, unchecked, warnings, comparison: sides.compare(repeats) })
}
