//! Renders a chart as often as it takes to tell what it generates, and what depends on values from Secrets.

use std::collections::BTreeSet;

use serde_json::Value;

use super::complete::complete;
use super::format::Format;
use super::helm::{self, Chart, Schema, StandIn, Values, dependent};
use super::hidden::{HIDDEN, Hidden, SHORTEST};
use super::object::Object;
use super::options::Options;
use super::program::Answer;
use super::report::{Error, Warnings};
use crate::api::kinds::SECRET;
use crate::limits::Limits;
use crate::source::Files;

pub struct Release {
    pub objects: Vec<Object>,
    pub version: Option<String>,
    /// The texts in the objects that depend on values from Secrets.
    pub secrets: Vec<String>,
    pub notes: String,
}

/// How one run of Helm ended, if it kept within its limits.
enum Outcome {
    Objects(Vec<Object>),
    Complaint(String),
    /// davit refuses what Helm printed.
    Refused(Error),
}

struct Renderer<'a> {
    files: &'a Files,
    chart: Chart,
    values: Values,
    options: &'a Options,
    limits: &'a Limits,
}

pub fn render(files: &Files, options: &Options, limits: &Limits, warnings: &mut Warnings) -> Result<Release, Error> {
    let values = Values::of(options, limits)?;
    let renderer = Renderer { files, chart: Chart::open(files, options, limits, warnings)?, values, options, limits };
    let mut objects = renderer.objects(warnings)?;
    let (notes, mut other_notes) = (renderer.chart.take_notes(), Vec::new());
    if objects.iter().any(|object| object.key.is(SECRET)) {
        helm::mark_generated(&mut objects, &renderer.objects(&mut Warnings::default())?, warnings);
        other_notes.push(renderer.chart.take_notes());
    }
    let mut secrets = Vec::new();
    if renderer.values.has_secrets() {
        secrets.extend(renderer.dependent_texts(&objects));
        other_notes.push(renderer.chart.take_notes());
        let hidden = Hidden::new(&[&secrets[..], &renderer.values.secret_texts()].concat());
        warnings.reword(|warning| without_cut_quotes(&hidden.hide(warning)));
    }
    let is_public = |text: &str| text == options.release() || text == options.namespace;
    let notes = renderer.chart.notes.as_ref().map(|it| it.hide(&notes, &other_notes, &objects, is_public));
    let notes = Hidden::new(&secrets).hide(&notes.unwrap_or_default());
    Ok(Release { objects, version: renderer.chart.version, secrets, notes })
}

/// A quote that was cut short can no longer be recognised as a secret.
fn without_cut_quotes(warning: &str) -> String {
    Vec::from_iter(warning.split('"').map(|part| if part.contains('…') { HIDDEN } else { part })).join("\"")
}

impl Renderer<'_> {
    fn run(&self, values: &Value, schema: Schema, warnings: &mut Warnings) -> Result<Outcome, Error> {
        let output = match self.chart.template(values, schema)? {
            Answer::Output(output) => output,
            Answer::Complaint(complaint) => return Ok(Outcome::Complaint(complaint)),
        };
        let objects = helm::objects(&output, self.limits, warnings);
        let objects = objects.and_then(|objects| complete(objects, Format::Helm, self.options, self.limits, warnings));
        Ok(objects.map_or_else(Outcome::Refused, Outcome::Objects))
    }

    fn run_on(&self, stand_in: StandIn, schema: Schema) -> Result<Outcome, Error> {
        self.run(&self.values.with(stand_in, &|text| self.is_in_chart(text)), schema, &mut Warnings::default())
    }

    fn is_in_chart(&self, text: &str) -> bool {
        let finder = memchr::memmem::Finder::new(text);
        self.files.iter().any(|(_, data)| finder.find(data).is_some())
    }

    /// The objects on the real values. An error shows nothing that depends on a Secret.
    fn objects(&self, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
        let failed = |complaint: &str| Error::of_program(format_args!("helm template failed: {complaint}"));
        let error = match self.run(&self.values.merged(), Schema::Checked, warnings)? {
            Outcome::Objects(objects) => return Ok(objects),
            Outcome::Complaint(complaint) if !self.values.has_secrets() => failed(&complaint),
            Outcome::Refused(error) if !self.values.has_secrets() => error,
            Outcome::Complaint(complaint) => match self.run_on(StandIn::Letters, Schema::Checked)? {
                Outcome::Complaint(other) => failed(&dependent::safe_complaint(&complaint, Some(&other))),
                _ => failed(&dependent::safe_complaint(&complaint, None)),
            },
            Outcome::Refused(error) => match self.run_on(StandIn::Letters, Schema::Skipped)? {
                Outcome::Refused(other) => dependent::safe_error(error, Some(&other)),
                _ => dependent::safe_error(error, None),
            },
        };
        Err(error.reworded(|message| Hidden::new(&self.values.secret_texts()).hide(message)))
    }

    /// Compares with the first stand-ins that the chart takes. If it takes none, only its own text counts as public.
    fn dependent_texts(&self, objects: &[Object]) -> BTreeSet<String> {
        let mut compared = (Vec::new(), StandIn::Defaults);
        for stand_in in [StandIn::Letters, StandIn::SameForm, StandIn::Defaults] {
            // A chart that exceeds a limit only on stand-ins must still install.
            if let Ok(Outcome::Objects(others)) = self.run_on(stand_in, Schema::Skipped) {
                compared = (others, stand_in);
                break;
            }
        }
        let (name, namespace) = (self.options.release(), &self.options.namespace);
        let is_public = |text: &str| text == name || text == namespace || self.is_in_chart(text);
        let mut texts = dependent::texts(objects, &compared.0, compared.1, &is_public);

        // A value that stands unchanged is hidden even if the stand-ins kept it, or a message quotes it alone.
        let outside = objects.iter().filter(|object| !object.key.is(SECRET));
        let outside: String = outside.map(|object| object.body.to_string()).collect();
        let is_outside = |text: &String| outside.contains(Value::from(text.as_str()).to_string().trim_matches('"'));
        texts.extend(self.values.secret_texts().into_iter().filter(|text| text.len() >= SHORTEST).filter(is_outside));
        texts
    }
}
