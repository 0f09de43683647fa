//! Helm charts, through `helm template`.

pub mod dependencies;
pub mod dependent;
mod generated;
mod hooks;
mod inspect;
mod notes;
mod package;
mod values;

use serde_json::Value;

use super::manifest::Collector;
use super::object::Object;
use super::options::Options;
use super::plain;
use super::program::{Answer, FOLDER, Program};
use super::report::{Error, Warnings};
use super::yaml::{read_value, to_yaml};
use crate::json::string;
use crate::limits::Limits;
use crate::source::Files;
use notes::Notes;

pub use generated::mark_generated;
pub use hooks::sort_out;
pub use values::{StandIn, Values, merge_values};

const CHART_FILE: &str = "Chart.yaml";
const SKIP_SCHEMA: &str = "--skip-schema-validation";
const SOURCE_MARK: &[u8] = b"---\n# Source: ";

/// Whether Helm checks the values against the chart's values.schema.json.
#[derive(Clone, Copy, PartialEq)]
pub enum Schema {
    Checked,
    Skipped,
}

pub struct Chart {
    pub version: Option<String>,
    pub notes: Option<Notes>,
    program: Program,
    args: Vec<String>,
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
        // Always as an install: many charts refuse an upgrade in which `lookup` finds no earlier password.
        let mut args = Vec::from(["template", "--skip-tests", "--values=-"].map(String::from));
        args.extend((!options.skip_crds).then(|| "--include-crds".into()));
        args.push(format!("--namespace={}", options.namespace));
        args.extend(options.cluster.version.iter().map(|version| format!("--kube-version={version}")));
        args.extend(options.cluster.apis.iter().map(|api| format!("--api-versions={api}")));
        if !inspect::inspect(own(), limits, warnings)?.has_local_schemas {
            args.push(SKIP_SCHEMA.into());
        }
        args.extend(["--", options.release()].map(String::from));
        args.push(format!("./{FOLDER}"));
        let version = metadata["version"].as_str().map(String::from);
        let notes = Notes::of(files, folder);
        let program = Program::with_files("helm", own().chain(notes.iter().map(|notes| notes.repeater())), limits)?;
        Ok(Self { version, notes, program, args })
    }

    pub fn template(&self, values: &Value, schema: Schema) -> Result<Answer, Error> {
        let mut args = self.args.clone();
        if schema == Schema::Skipped {
            args.insert(1, SKIP_SCHEMA.into());
        }
        let answer = self.program.run(&args, to_yaml(values).as_bytes())?;
        if let (Answer::Output(output), Some(notes)) = (&answer, &self.notes) {
            notes.record(output);
        }
        Ok(answer)
    }

    /// The notes of the last run, or nothing if no run has succeeded since they were taken.
    pub fn take_notes(&self) -> String {
        self.notes.as_ref().and_then(Notes::take_last).unwrap_or_default()
    }
}

/// The objects in the output of `helm template`.
pub fn objects(output: &[u8], limits: &Limits, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
    let mut collector = Collector::new(limits);
    for (path, text) in by_template(output) {
        collector.add(&format!("the output of {path}"), text, warnings)?;
    }
    let mut manifests = collector.into_manifests();
    manifests.iter_mut().for_each(|manifest| hooks::name(&mut manifest.fields));
    plain::identify(manifests, warnings)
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

/// Cuts the output at the comments by which Helm names the templates.
fn by_template(output: &[u8]) -> Vec<(String, &[u8])> {
    let is_start = |at: &usize| (*at == 0 || output[at - 1] == b'\n') && output[*at..].starts_with(SOURCE_MARK);
    let starts: Vec<_> = (0..output.len()).filter(is_start).chain([output.len()]).collect();
    let mut pieces = vec![("helm".to_owned(), &output[..starts[0]])];
    for pair in starts.windows(2) {
        let mut lines = output[pair[0] + SOURCE_MARK.len()..pair[1]].splitn(2, |byte| *byte == b'\n');
        let path = String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned();
        pieces.push((path, lines.next().unwrap_or_default()));
    }
    pieces
}
