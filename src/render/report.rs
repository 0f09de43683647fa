//! Errors and warnings: printable, bounded, and led by their place in the bundle.

use std::fmt::Display;

use crate::text;

const PLACE_BYTES: usize = 300;
const MESSAGE_BYTES: usize = 1500;
const MOST_WARNINGS: usize = 100;

/// Why a bundle cannot be rendered. It never holds a value from a manifest, which might be a Secret's.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    message: String,
    /// Where in the bundle the cause lies, if the message starts with that.
    place: Option<String>,
    /// A program failed, for a cause that may lie in the machine or the cluster.
    pub may_pass: bool,
}

impl Error {
    pub(super) fn new(cause: impl Display) -> Self {
        Self { message: text::bounded(&cause.to_string(), MESSAGE_BYTES), place: None, may_pass: false }
    }

    pub(super) fn of_program(cause: impl Display) -> Self {
        Self { may_pass: true, ..Self::new(cause) }
    }

    pub(super) fn reworded(self, reword: impl Fn(&str) -> String) -> Self {
        Self { message: reword(&self.message), ..self }
    }

    pub(super) fn place(&self) -> Option<&str> {
        self.place.as_deref()
    }

    pub(super) fn at(place: &str, cause: impl Display) -> Self {
        Self { message: placed(place, cause), place: Some(text::bounded(place, PLACE_BYTES)), may_pass: false }
    }
}

#[derive(Default)]
pub struct Warnings {
    lines: Vec<String>,
    left_out: usize,
}

impl Warnings {
    pub fn add(&mut self, place: &str, cause: impl Display) {
        if self.lines.len() < MOST_WARNINGS {
            self.lines.push(placed(place, cause));
        } else {
            self.left_out += 1;
        }
    }

    pub fn append(&mut self, other: Self) {
        self.lines.extend(other.lines);
        self.left_out += other.left_out + self.lines.len().saturating_sub(MOST_WARNINGS);
        self.lines.truncate(MOST_WARNINGS);
    }

    pub fn reword(&mut self, reword: impl Fn(&str) -> String) {
        self.lines.iter_mut().for_each(|line| *line = reword(line));
    }

    pub fn into_lines(mut self) -> Vec<String> {
        if self.left_out > 0 {
            self.lines.push(format!("and {} more warnings", self.left_out));
        }
        self.lines
    }
}

fn placed(place: &str, cause: impl Display) -> String {
    text::bounded(&format!("{}: {cause}", text::bounded(place, PLACE_BYTES)), MESSAGE_BYTES)
}

pub fn place(path: &str, line: usize) -> String {
    format!("{}:{line}", text::bounded(path, PLACE_BYTES - 50))
}
