//! Renders a chart as often as it takes to tell what it generates, and what depends on Secrets.

use std::collections::BTreeSet;

use super::complete::complete;
use super::format::Format;
use super::helm::generated::{self, LiveObjects};
use super::helm::{Chart, Outcome, Schema, StandIn, Values, dependent, disguised_data};
use super::hidden::{HIDDEN, Hidden, SHORTEST};
use super::lookup::Lookup;
use super::object::Object;
use super::options::Options;
use super::report::{Error, Warnings};
use crate::api::kinds::SECRET;
use crate::json::{escape_step, members};
use crate::limits::Limits;
use crate::source::Files;

pub struct RenderedChart {
    pub objects: Vec<Object>,
    pub version: Option<String>,
    /// The texts in the objects that depend on Secrets.
    pub secrets: Vec<String>,
    pub notes: String,
    pub lookups: Vec<Lookup>,
}

struct Renderer<'a> {
    files: &'a Files,
    chart: Chart,
    values: Values,
    options: &'a Options,
    limits: &'a Limits,
}

pub fn render(
    files: &Files,
    options: &Options,
    limits: &Limits,
    warnings: &mut Warnings,
) -> Result<RenderedChart, Error> {
    let values = Values::of(options, limits)?;
    let renderer = Renderer { files, chart: Chart::open(files, options, limits, warnings)?, values, options, limits };
    let mut objects = renderer.objects(warnings)?;
    let (notes, mut other_notes) = (renderer.chart.take_notes(), Vec::new());
    let mut again = Vec::new();
    if options.finds_random || objects.iter().any(|object| object.key.is(SECRET)) {
        again = renderer.objects(&mut Warnings::default())?;
        generated::mark(&mut objects, &again);
        other_notes.push(renderer.chart.take_notes());
    }
    let mut secrets = Vec::new();
    if renderer.has_secrets() {
        let (others, stand_in) = renderer.on_stand_ins();
        other_notes.push(renderer.chart.take_notes());
        secrets.extend(renderer.dependent_texts(&objects, &others, stand_in));
        renderer.mark_recalled(&mut objects, &others, stand_in);
    }
    // Before the live values take the place of those that the notes have.
    let is_public = |text: &str| text == options.release_name() || text == options.namespace;
    let notes = renderer.chart.notes.as_ref().map(|it| it.hide(&notes, &other_notes, &objects, is_public));
    let live = renderer.live_objects(&objects)?;
    secrets.extend(generated::follow_live(&mut objects, &again, &live, warnings));
    secrets.extend(generated::copies(&objects, &again));
    if renderer.has_secrets() {
        let hidden = Hidden::new(&[&secrets[..], &renderer.secret_texts()].concat());
        warnings.reword(|warning| without_cut_quotes(&hidden.hide(warning)));
    }
    let notes = Hidden::new(&secrets).hide(&notes.unwrap_or_default());
    let lookups = renderer.chart.lookups(&renderer.values.merged(), &objects, options, warnings)?;
    Ok(RenderedChart { objects, version: renderer.chart.version, secrets, notes, lookups })
}

/// A quote that was cut short can no longer be recognised as a secret.
fn without_cut_quotes(warning: &str) -> String {
    Vec::from_iter(warning.split('"').map(|part| if part.contains('…') { HIDDEN } else { part })).join("\"")
}

impl Renderer<'_> {
    fn run(&self, stand_in: Option<StandIn>, schema: Schema, warnings: &mut Warnings) -> Result<Outcome, Error> {
        let disguise = |stand_in| self.values.with(stand_in, &|text| self.is_in_chart(text));
        let values = stand_in.map_or_else(|| self.values.merged(), disguise);
        Ok(match self.chart.template(&values, stand_in, schema, warnings)? {
            Outcome::Objects(objects) => complete(objects, Format::Helm, self.options, self.limits, warnings)
                .map_or_else(Outcome::Refused, Outcome::Objects),
            other => other,
        })
    }

    fn run_on(&self, stand_in: StandIn, schema: Schema) -> Result<Outcome, Error> {
        self.run(Some(stand_in), schema, &mut Warnings::default())
    }

    fn is_in_chart(&self, text: &str) -> bool {
        let finder = memchr::memmem::Finder::new(text);
        self.files.iter().any(|(_, data)| finder.find(data).is_some())
    }

    fn has_secrets(&self) -> bool {
        self.values.has_secrets() || self.chart.view().is_some_and(|view| view.secrets().next().is_some())
    }

    /// From `valuesFrom`, and from the Secrets that were looked up. Those often hold the chart's own defaults.
    fn secret_texts(&self) -> Vec<String> {
        let view = self.chart.view();
        let looked_up = view.iter().flat_map(|view| view.secrets()).flat_map(generated::texts_of);
        looked_up.filter(|text| !self.is_in_chart(text)).chain(self.values.secret_texts()).collect()
    }

    /// The objects on the real values. An error shows nothing that depends on a Secret.
    fn objects(&self, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
        let failed = |complaint: &str| Error::of_program(format_args!("helm template failed: {complaint}"));
        let outcome = self.run(None, Schema::Checked, warnings);
        let hide = |error: Error| error.reworded(|message| Hidden::new(&self.secret_texts()).hide(message));
        let mut error = match outcome.map_err(hide)? {
            Outcome::Objects(objects) => return Ok(objects),
            Outcome::Complaint(complaint) if !self.has_secrets() => failed(&complaint),
            Outcome::Refused(error) if !self.has_secrets() => error,
            Outcome::Complaint(complaint) => match self.run_on(StandIn::Letters, Schema::Checked)? {
                Outcome::Complaint(other) => failed(&dependent::safe_complaint(&complaint, Some(&other))),
                _ => failed(&dependent::safe_complaint(&complaint, None)),
            },
            Outcome::Refused(error) => match self.run_on(StandIn::Letters, Schema::Skipped)? {
                Outcome::Refused(other) => dependent::safe_error(error, Some(&other)),
                _ => dependent::safe_error(error, None),
            },
        };
        // What a chart prints can depend on the cluster.
        error.may_pass |= self.options.live.is_some();
        Err(hide(error))
    }

    /// The objects on the first stand-ins that the chart takes. If it takes none, only its own text counts as public.
    fn on_stand_ins(&self) -> (Vec<Object>, StandIn) {
        // A chart that exceeds a limit only on stand-ins must still install.
        let taken = |stand_in| match self.run_on(stand_in, Schema::Skipped) {
            Ok(Outcome::Objects(others)) => Some((others, stand_in)),
            _ => None,
        };
        let all = [StandIn::Letters, StandIn::SameForm, StandIn::Defaults];
        all.into_iter().find_map(taken).unwrap_or((Vec::new(), StandIn::Defaults))
    }

    fn dependent_texts(&self, objects: &[Object], others: &[Object], stand_in: StandIn) -> BTreeSet<String> {
        let (name, namespace) = (self.options.release_name(), &self.options.namespace);
        let is_public = |text: &str| text == name || text == namespace || self.is_in_chart(text);
        let mut texts = dependent::texts(objects, others, stand_in, &is_public);

        // A value that stands unchanged is hidden even if the stand-ins kept it, or a message quotes it alone.
        let outside = objects.iter().filter(|object| !object.key.is(SECRET));
        let outside: String = outside.map(|object| object.body.to_string()).collect();
        let is_outside = |text: &String| outside.contains(serde_json::json!(text).to_string().trim_matches('"'));
        texts.extend(self.values.secret_texts().into_iter().filter(|text| text.len() >= SHORTEST).filter(is_outside));
        texts
    }

    /// A key that the chart reads back from its own Secret was generated once. It goes on following the live Secret, as
    /// under Helm, and the Secret stays with the data that it opens.
    fn mark_recalled(&self, objects: &mut [Object], others: &[Object], stand_in: StandIn) {
        let (Some(view), given) = (self.chart.view(), self.values.secret_texts()) else { return };
        for (other, object) in generated::twins(objects, others).into_iter().zip(objects.iter_mut()) {
            let Some(live) = view.secret(&object.key).filter(|_| object.key.is(SECRET)) else { continue };
            for (name, value) in members(&object.body["data"]) {
                let (pointer, other) = (format!("/data/{}", escape_step(name)), other.map(|it| &it["data"][name]));
                let is_given = generated::text_at(&object.body, &pointer).is_some_and(|text| given.contains(&text));
                if other == Some(value) || is_given || object.generated.contains(&pointer) {
                    continue;
                }
                object.holds_generated = true;
                let is_copy = stand_in == StandIn::Defaults || other == Some(&disguised_data(value, stand_in));
                if is_copy && live["data"][name] == *value {
                    object.generated.push(pointer);
                }
            }
        }
    }

    fn live_objects(&self, objects: &[Object]) -> Result<LiveObjects, Error> {
        let (Some(cluster), mut live) = (&self.options.live, LiveObjects::new()) else { return Ok(LiveObjects::new()) };
        let (secrets, others): (Vec<_>, Vec<_>) = objects.iter().partition(|object| object.key.is(SECRET));
        let mut known = BTreeSet::new();
        for object in secrets.into_iter().chain(others).filter(|object| !object.generated.is_empty()) {
            let value = |pointer: &String| object.body.pointer(pointer).and_then(|value| value.as_str());
            // CRDs are large, and one object with a CA tells as much as all.
            if !object.key.is(SECRET) && object.generated.iter().all(|pointer| known.contains(&value(pointer))) {
                continue;
            }
            let lookup = Lookup::of_generated(&object.key, &object.version);
            for found in cluster.reader.read(&lookup).map_err(Error::of_program)? {
                known.extend(object.generated.iter().filter(|pointer| found.pointer(pointer).is_some()).map(value));
                live.insert(object.key.clone(), found);
            }
        }
        Ok(live)
    }
}
