//! A chart's NOTES.txt. `helm template` renders it and prints nothing of it, so a template of davit's repeats it.

use std::cell::RefCell;
use std::collections::HashSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::package::Ignores;
use crate::api::kinds::SECRET;
use crate::json::{members, string};
use crate::render::hidden::{HIDDEN, SHORTEST};
use crate::render::object::Object;
use crate::source::Files;
use crate::text;

const FILE: &str = "templates/NOTES.txt";
/// Helm runs templates in the order of their names, and one can change what the next sees.
const REPEATER: &str = "templates/NOTES.txt.davit";
const MARK: &str = "\n# davit-notes: ";
const MOST_BYTES: usize = 8 << 10;

pub struct Notes {
    template: String,
    /// What they said in the last run of Helm.
    last: RefCell<Option<String>>,
}

impl Notes {
    /// `None` if the chart in `folder` has none.
    pub fn of(files: &Files, folder: &str) -> Option<Self> {
        let template = files.get(&format!("{folder}{FILE}")).filter(|_| !Ignores::of(files, folder).excludes(FILE))?;
        Some(Self { template: String::from_utf8_lossy(template).into(), last: RefCell::default() })
    }

    /// The path and the text of the template to add.
    pub fn repeater(&self) -> (&'static str, &'static [u8]) {
        (REPEATER, b"# davit-notes: {{ include (print .Template.BasePath `/NOTES.txt`) . | b64enc }}.\n")
    }

    pub fn record(&self, output: &[u8]) {
        let start = memchr::memmem::find(output, MARK.as_bytes()).map_or(output.len(), |at| at + MARK.len());
        let encoded = output[start..].split(|byte| *byte == b'.').next().unwrap_or_default();
        let said = BASE64_STANDARD.decode(encoded).unwrap_or_default();
        self.last.replace(Some(String::from_utf8_lossy(&said).into()));
    }

    /// What was recorded since the last call.
    pub fn take_last(&self) -> Option<String> {
        self.last.take()
    }

    /// `real` without what a Secret among `objects` holds, and without each word that one of `others` lacks: those are
    /// the notes of a second run, and of one on stand-ins.
    pub fn hide(&self, real: &str, others: &[String], objects: &[Object], is_public: impl Fn(&str) -> bool) -> String {
        let others = Vec::from_iter(others.iter().map(|other| HashSet::<_>::from_iter(other.split_whitespace())));
        let shown = |piece: &str| {
            let word = piece.trim_end();
            let is_kept = word.is_empty() || others.iter().all(|words| words.contains(word));
            if is_kept { piece.to_owned() } else { piece.replacen(word, HIDDEN, 1) }
        };
        let mut notes =
            String::from_iter(real.trim_matches('\n').trim_end().split_inclusive(char::is_whitespace).map(shown));
        let secrets = objects.iter().filter(|object| object.key.is(SECRET));
        let encoded = secrets.flat_map(|secret| members(&secret.body["data"])).map(|(_, value)| string(value));
        let decoded = |encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok();
        let pairs = encoded.filter_map(|encoded| Some([decoded(encoded)?.trim().to_owned(), encoded.into()]));
        // A user name such as admin is often part of the commands that the notes spell out.
        let is_secret = |text: &String| text.len() >= SHORTEST && !self.template.contains(text) && !is_public(text);
        let mut texts = Vec::from_iter(pairs.flatten().filter(is_secret));
        texts.sort_by_key(|text| std::cmp::Reverse(text.len()));
        texts.iter().for_each(|text| notes = notes.replace(text, HIDDEN));
        notes.truncate(notes.floor_char_boundary(MOST_BYTES));
        Vec::from_iter(notes.lines().map(|line| text::printable(&line.replace('\t', "    ")))).join("\n")
    }
}
