//! Reads YAML and JSON as kubectl does, and writes YAML that it reads back the same.
//!
//! kubectl tries JSON if a file starts with `{`. Otherwise it cuts the file at `---` lines, and reads each piece
//! with go-yaml v2, whose scalars are those of YAML 1.1, more or less.

mod budget;
mod dialect;
mod json;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod write;

use serde_json::Value;

use super::Error;
use super::report::{Warnings, place};
use crate::limits::Limits;
use budget::Budget;

pub use scalar::decode_base64;
pub use write::to_yaml;

pub struct Document {
    pub value: Value,
    /// Where its content starts, counted from 1.
    pub line: usize,
    /// Where each entry of its top-level `items` starts, if that is known.
    pub item_lines: Vec<usize>,
}

/// A cause and its line. It never quotes the input.
struct Fault {
    line: usize,
    cause: String,
}

impl Fault {
    fn new(line: usize, cause: impl Into<String>) -> Self {
        Self { line, cause: cause.into() }
    }

    fn in_file(self, path: &str) -> Error {
        Error::at(&place(path, self.line), self.cause)
    }
}

/// A part of a file.
#[derive(Clone, Copy)]
struct Piece<'a> {
    text: &'a str,
    /// The line of the file on which it starts.
    line: usize,
    /// Whether decoding the file replaced malformed bytes.
    lossy: bool,
}

impl<'a> Piece<'a> {
    fn line_at(&self, offset: usize) -> usize {
        self.line + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn skip(self, bytes: usize) -> Self {
        Self { text: self.text.get(bytes..).unwrap_or_default(), line: self.line_at(bytes), ..self }
    }

    fn trim_start(self) -> Self {
        self.skip(self.text.len() - self.text.trim_ascii_start().len())
    }

    /// Takes the text up to the next `---` line, and that line.
    fn take_document(&mut self) -> Result<Piece<'a>, Fault> {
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

    /// Malformed bytes do no harm in a comment. In a value, kubectl would silently replace them.
    fn check_encoding(&self, value: &str) -> Result<(), &'static str> {
        if self.lossy && value.contains(char::REPLACEMENT_CHARACTER) {
            return Err("the text is neither UTF-8 nor UTF-16 with a byte order mark; save the file as UTF-8");
        }
        Ok(())
    }
}

/// Reads the files of one bundle, against limits that they share.
pub struct Reader {
    budget: Budget,
}

impl Reader {
    pub fn new(limits: &Limits) -> Self {
        Self { budget: Budget::new(limits) }
    }

    /// Whatever `count` of these accept between them, one [`Reader::new`] accepts too.
    pub fn one_of(count: usize, limits: &Limits) -> Self {
        Self { budget: Budget::one_of(count, limits) }
    }

    /// The documents that are not empty or null.
    pub fn values(&mut self, path: &str, data: &[u8], warnings: &mut Warnings) -> Result<Vec<Value>, Error> {
        let mut values = Vec::new();
        self.read(path, data, warnings, |document| {
            values.push(document.value);
            Ok(())
        })?;
        Ok(values)
    }

    /// Hands each document that is not empty or null to `each`.
    pub fn read(
        &mut self,
        path: &str,
        data: &[u8],
        warnings: &mut Warnings,
        mut each: impl FnMut(Document) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let (text, _, lossy) = encoding_rs::UTF_8.decode(data);
        let mut rest = Piece { text: &text, line: 1, lossy };
        let mut each = |document: Document| if document.value.is_null() { Ok(()) } else { each(document) };
        if rest.trim_start().text.starts_with('{') {
            let mut count = 0;
            while !rest.trim_start().text.is_empty() {
                let before = self.budget;
                match json::take_document(&mut rest, &mut self.budget) {
                    Ok(document) => each(document)?,
                    // Up to the second value, this may yet be YAML in flow style.
                    Err(json::Failure::Syntax(_)) if count < 2 => {
                        self.budget = before;
                        break;
                    }
                    Err(json::Failure::Syntax(fault) | json::Failure::Refused(fault)) => {
                        return Err(fault.in_file(path));
                    }
                }
                count += 1;
            }
            if rest.trim_start().text.is_empty() {
                return Ok(());
            }
        }
        while !rest.text.is_empty() {
            let piece = rest.take_document().map_err(|fault| fault.in_file(path))?;
            let mut warn = |line, cause: &str| warnings.add(&place(path, line), cause);
            each(tree::read(piece, &mut self.budget, &mut warn).map_err(|fault| fault.in_file(path))?)?;
        }
        Ok(())
    }
}

/// Describes a value without showing it.
pub fn type_name(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "text",
        Value::Array(_) => "a list",
        Value::Object(_) => "a mapping",
    }
}
