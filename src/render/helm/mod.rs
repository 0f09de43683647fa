//! Helm charts, through `helm template`.

pub mod dependencies;
pub mod dependent;
pub mod generated;
mod hooks;
mod inspect;
mod notes;
mod origin;
mod output;
mod package;
mod renewal;
mod server;
mod splice;
mod values;
mod view;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, MutexGuard};

use serde_json::{Value, json};

use super::lookup::{Lookup, Release, ServedKind};
use super::object::Object;
use super::options::Options;
use super::program::{Answer, FOLDER, Program};
use super::report::{Error, Warnings};
use super::yaml::{read_value, to_yaml};
use super::{plain, scope};
use crate::api::GroupKind;
use crate::json::string;
use crate::limits::Limits;
use crate::source::Files;
use crate::task::lock;
use inspect::Findings;
use notes::Notes;
use origin::is_from_crds;
use server::Server;
use view::View;

pub use hooks::sort_out;
pub use values::{StandIn, Values, merge_values};
pub use view::disguised_data;

const CHART_FILE: &str = "Chart.yaml";
const SKIP_SCHEMA: &str = "--skip-schema-validation";
const IS_UPGRADE: &str = "--is-upgrade";
/// Helm is to use the view, and to leave all checks of the objects to davit.
const WITH_VIEW: [&str; 5] =
    ["--dry-run=server", "--take-ownership", "--disable-openapi-validation", "--qps=10000", "--burst-limit=10000"];
/// Each run but the last teaches the view some kinds.
const MOST_RUNS: usize = 6;

/// Whether Helm checks the values against the chart's values.schema.json.
#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    Checked,
    Skipped,
}

/// How Helm ended, if it kept within its limits.
pub enum Outcome {
    Objects(Vec<Object>),
    Complaint(String),
    /// davit refuses what Helm printed.
    Refused(Error),
}

pub struct Chart {
    pub version: Option<String>,
    pub notes: Option<Notes>,
    program: Program,
    args: Vec<String>,
    findings: Findings,
    limits: Limits,
    link: Option<Link>,
}

/// A view that Helm has been pointed at.
struct Link {
    view: Arc<Mutex<View>>,
    _server: Server,
}

impl Link {
    fn new(view: View, program: &Program) -> Result<Self, Error> {
        let view = Arc::new(Mutex::new(view));
        let server = Server::start(view.clone())
            .map_err(|error| Error::of_program(format_args!("cannot listen on loopback for Helm: {error}")))?;
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "davit",
            "contexts": [{"name": "davit", "context": {"cluster": "davit"}}],
            "clusters": [{"name": "davit", "cluster": {"server": server.url}}],
        });
        program.write_private(".kube/config", config.to_string().as_bytes())?;
        // A file in the place of the cache's folder makes Helm ask for discovery each time, which the view relies on.
        program.write_private(".kube/cache", b"")?;
        Ok(Self { view, _server: server })
    }
}

impl Chart {
    pub fn open(files: &Files, options: &Options, limits: &Limits, warnings: &mut Warnings) -> Result<Self, Error> {
        let folder = folder(files)?;
        let path = format!("{folder}{CHART_FILE}");
        let metadata = files.get(&path).and_then(|data| read_value(&path, data, limits).ok()).unwrap_or_default();
        // Helm applies .helmignore to a folder, subcharts included, but not to a package.
        let unused = package::is_package(files, folder, string(&metadata["name"])).then_some(package::IGNORE_FILE);
        let own = || {
            let own = files.iter().filter_map(|(path, data)| Some((path.strip_prefix(folder)?, &data[..])));
            own.filter(|(path, _)| Some(*path) != unused)
        };
        let mut findings = inspect::inspect(own(), limits, warnings)?;
        findings.has_crds &= !options.skip_crds;
        let mut args = Vec::from(["template", "--values=-"].map(String::from));
        args.extend((!options.skip_crds).then(|| "--include-crds".into()));
        args.push(format!("--namespace={}", options.namespace));
        args.extend(options.cluster.version.iter().map(|version| format!("--kube-version={version}")));
        args.extend(options.cluster.apis.iter().map(|api| format!("--api-versions={api}")));
        args.extend(options.release.is_upgrade.then(|| IS_UPGRADE.into()));
        args.extend((!findings.has_local_schemas).then(|| SKIP_SCHEMA.into()));
        args.extend(["--", options.release_name()].map(String::from));
        args.push(format!("./{FOLDER}"));
        if let Some(path) = findings.first_lookup.as_ref().filter(|_| options.live.is_none() && !options.finds_lookups)
        {
            warnings.add(path, "lookup finds nothing, since this is rendered without a cluster");
        }
        let numbering = numbering(options.release);
        let numbering = numbering.iter().map(|(path, text)| (path.as_str(), text.as_bytes()));
        let notes = Notes::of(files, folder);
        let added = numbering.chain(notes.iter().map(|notes| notes.repeater()));
        let program = Program::with_files("helm", own().chain(added), limits)?;
        let link = options.live.clone().map(|cluster| Link::new(View::new(cluster), &program)).transpose()?;
        let version = metadata["version"].as_str().map(String::from);
        Ok(Self { version, notes, program, args, findings, limits: *limits, link })
    }

    pub fn view(&self) -> Option<MutexGuard<'_, View>> {
        self.link.as_ref().map(|link| lock(&link.view))
    }

    /// `stand_in` takes the place of what is looked up in Secrets.
    pub fn template(
        &self,
        values: &Value,
        stand_in: Option<StandIn>,
        schema: Schema,
        warnings: &mut Warnings,
    ) -> Result<Outcome, Error> {
        let flags = Vec::from_iter((schema == Schema::Skipped).then_some(SKIP_SCHEMA));
        match &self.link {
            Some(link) => self.run_with(link, &flags, values, stand_in, warnings),
            None => self.run(&flags, values, warnings),
        }
    }

    /// The notes of the last run, or nothing if no run has succeeded since they were taken.
    pub fn take_notes(&self) -> String {
        self.notes.as_ref().and_then(Notes::take_last).unwrap_or_default()
    }

    fn run(&self, flags: &[&str], values: &Value, warnings: &mut Warnings) -> Result<Outcome, Error> {
        let mut args = self.args.clone();
        args.splice(1..1, flags.iter().map(ToString::to_string));
        Ok(match self.program.run(&args, to_yaml(values).as_bytes())? {
            Answer::Output(text) => {
                self.notes.iter().for_each(|notes| notes.record(&text));
                output::objects(&text, &self.limits, warnings).map_or_else(Outcome::Refused, Outcome::Objects)
            }
            Answer::Complaint(complaint) => Outcome::Complaint(complaint),
        })
    }

    /// Only a run shows which kinds the chart brings and uses, so it is repeated until the view has them right.
    fn run_with(
        &self,
        link: &Link,
        flags: &[&str],
        values: &Value,
        stand_in: Option<StandIn>,
        warnings: &mut Warnings,
    ) -> Result<Outcome, Error> {
        let (flags, view) = ([flags, &WITH_VIEW].concat(), || lock(&link.view));
        let mut may_guess = self.findings.has_crds && stand_in.is_none();
        for _ in 0..MOST_RUNS {
            view().begin_run(stand_in);
            let mut own_warnings = Warnings::default();
            let outcome = self.run(&flags, values, &mut own_warnings)?;
            if let Some(cause) = view().failure.take() {
                return Err(Error::of_program(format_args!("the chart's lookup failed: {cause}")));
            }
            let has_learnt = match &outcome {
                Outcome::Objects(objects) => stand_in.is_none() && bring(&mut view(), objects),
                Outcome::Refused(_) => false,
                Outcome::Complaint(complaint) => {
                    let mut has_learnt = false;
                    output::unresolved(complaint).for_each(|kind| has_learnt |= view().unserved.insert(kind));
                    // The chart may have failed for want of its own kinds.
                    has_learnt
                        || (std::mem::take(&mut may_guess) && {
                            let crds = self.all_crds()?;
                            bring(&mut view(), &crds)
                        })
                }
            };
            if !has_learnt {
                warnings.append(own_warnings);
                return Ok(outcome);
            }
        }
        Err(Error::new("the chart renders other kinds on each run"))
    }

    /// Those of disabled subcharts too.
    fn all_crds(&self) -> Result<Vec<Object>, Error> {
        let args = ["show".into(), "crds".into(), format!("./{FOLDER}")];
        let Answer::Output(text) = self.program.run(&args, b"")? else { return Ok(Vec::new()) };
        Ok(output::crds(&text, &self.limits))
    }

    /// What it has looked up, if `options` ask for that. Without a cluster: what an install and an upgrade look up in an
    /// empty one.
    pub fn lookups(
        &self,
        values: &Value,
        objects: &[Object],
        options: &Options,
        warnings: &mut Warnings,
    ) -> Result<Vec<Lookup>, Error> {
        if let Some(view) = self.view() {
            return Ok(view.found.keys().filter(|_| options.finds_lookups).cloned().collect());
        }
        let Some(path) = self.findings.first_lookup.as_ref().filter(|_| options.finds_lookups) else {
            return Ok(Vec::new());
        };
        let cluster_scoped = scope::cluster_scoped(objects);
        let rendered =
            objects.iter().map(|object| (object.key.kind.api_version(&object.version), object.key.kind.kind.clone()));
        let given = options
            .cluster
            .apis
            .iter()
            .filter_map(|api| api.rsplit_once('/'))
            .filter(|(_, kind)| kind.starts_with(char::is_uppercase));
        let common = ["Secret", "ConfigMap", "Service", "Namespace"].map(|kind| ("v1", kind));
        let named = given.chain(common).map(|(api_version, kind)| (api_version.into(), kind.into()));
        let kinds = BTreeSet::from_iter(rendered.chain(named).chain(self.findings.looked_up.iter().cloned()));
        let guess = |(api_version, kind): (String, String)| {
            let guessed = ServedKind::guessed(&api_version, &kind, true);
            ServedKind { namespaced: !cluster_scoped.contains(&GroupKind::new(&guessed.group, &kind)), ..guessed }
        };
        let mut kinds = Vec::from_iter(kinds.into_iter().map(guess));
        let defined = output::defined_kinds(objects.iter());
        kinds.retain(|kind| !defined.iter().any(|other| other.is_same_kind(kind)));
        let link =
            Link::new(View::blank([kinds, defined].concat(), options.cluster.version.as_deref()), &self.program)?;
        let run = |flag| self.run_with(&link, &[SKIP_SCHEMA, flag], values, None, &mut Warnings::default());
        if !matches!(run("--is-upgrade=false")?, Outcome::Objects(_)) {
            warnings
                .add(path, "not all lookups could be found without a cluster; a Forbidden hold will name the others");
        }
        // Many charts refuse an upgrade in which they find nothing, and have made their lookups by then.
        run(IS_UPGRADE)?;
        Ok(lock(&link.view).found.keys().cloned().collect())
    }
}

/// Adds the kinds of `crds/` that the cluster lacks to the view. Returns whether that is news.
fn bring(view: &mut View, objects: &[Object]) -> bool {
    let mut kinds = output::defined_kinds(objects.iter().filter(|object| is_from_crds(object)));
    kinds.retain(|kind| !view.serves(kind));
    kinds.sort();
    kinds.dedup();
    std::mem::replace(&mut view.brought, kinds) != view.brought
}

/// `helm template` has no flag for `.Release.Revision`. All templates share that map, and the deepest runs first.
fn numbering(Release { number, .. }: Release) -> Option<(String, String)> {
    let path = format!("templates/{}revision.yaml", "d/".repeat(48));
    (number > 1).then(|| (path, format!("{{{{ $_ := set .Release \"Revision\" {number} }}}}")))
}

/// The root, or the only folder of the root that has a chart.
fn folder(files: &Files) -> Result<&str, Error> {
    if files.get(CHART_FILE).is_some() {
        return Ok("");
    }
    let folders = files.iter().filter_map(|(path, _)| path.strip_suffix(CHART_FILE));
    let is_top =
        |folder: &&str| folder.strip_suffix('/').is_some_and(|name| !name.contains('/') && !plain::is_hidden(name));
    match folders.filter(is_top).collect::<Vec<_>>()[..] {
        [folder] => Ok(folder),
        [] => Err(Error::new("Chart.yaml is missing: a chart has it at the bundle's root, or in one folder there")),
        [first, second, ..] => Err(Error::new(format_args!(
            "both {first} and {second} hold a chart; choose one with the source's directory"
        ))),
    }
}
