//! A part of a file, the document read from it, and why reading failed.

use serde_json::Value;

use crate::render::report::{Error, place};

pub struct Document {
    pub value: Value,
    /// Where its content starts, counted from 1.
    pub line: usize,
    /// Where each entry of its top-level `items` starts, if that is known.
    pub item_lines: Vec<usize>,
}

/// A cause and its line. It never quotes the input.
pub struct Fault {
    line: usize,
    cause: String,
}

impl Fault {
    pub fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    pub fn in_file(self, path: &str) -> Error {
        Error::at(&place(path, self.line), self.cause)
    }
}

/// A part of a file.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub text: &'a str,
    /// The line of the file on which it starts.
    pub line: usize,
}

impl<'a> Piece<'a> {
    pub fn line_at(&self, offset: usize) -> usize {
        self.line + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    pub fn skip(self, bytes: usize) -> Self {
        Self { text: self.text.get(bytes..).unwrap_or_default(), line: self.line_at(bytes) }
    }

    pub fn trim_start(self) -> Self {
        self.skip(self.text.len() - self.text.trim_ascii_start().len())
    }

    /// Takes the text up to the next `---` line, and that line.
    pub fn take_document(&mut self) -> Result<Piece<'a>, Fault> {
        let marker = || memchr::memmem::find(self.text.as_bytes(), b"\n---").map(|offset| offset + 1);
        let Some(length) = self.text.starts_with("---").then_some(0).or_else(marker) else {
            return Ok(Self { text: std::mem::take(&mut self.text), ..*self });
        };
        let (text, rest) = self.text.split_at(length);
        let line = rest.split_inclusive('\n').next().unwrap_or_default();
        let after = line.strip_prefix("---").unwrap_or_default().trim();
        if !after.is_empty() && !after.starts_with('#') {
            return Err(Fault::new(self.line_at(length), "only a comment may follow `---` on its line"));
        }
        let document = Self { text, ..*self };
        *self = self.skip(length + line.len());
        Ok(document)
    }
}
