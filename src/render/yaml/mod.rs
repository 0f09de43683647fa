//! Reads YAML and JSON as kubectl does, and writes YAML that it reads back the same.
//!
//! kubectl tries JSON if a file starts with `{`. Otherwise it cuts the file at `---` lines, and reads each piece
//! with go-yaml v2, whose scalars are those of YAML 1.1, more or less.

mod budget;
mod cause;
mod dialect;
mod json;
mod piece;
mod scalar;
#[cfg(test)]
mod tests;
mod tree;
mod write;

use serde_json::Value;

use super::report::{Error, Warnings, place};
use crate::limits::Limits;
use crate::text;
use piece::Piece;

pub use budget::Budget;
pub use piece::Document;
pub use scalar::decode_base64;
pub use write::to_yaml;

/// Reads the files of one bundle, against limits that they share.
pub struct Reader {
    budget: Budget,
}

impl Reader {
    pub fn new(limits: &Limits) -> Self {
        Self { budget: Budget::new(limits) }
    }

    /// The documents that are not empty or null.
    pub fn values(&mut self, path: &str, data: &[u8], warnings: &mut Warnings) -> Result<Vec<Value>, Error> {
        let mut values = Vec::new();
        self.read(path, data, warnings, |document, _| {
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
        mut each: impl FnMut(Document, &mut Budget) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let text = text::decode(data).map_err(|cause| Error::at(path, cause))?;
        let mut rest = Piece { text: &text, line: 1 };
        let mut each = |document: Document, budget: &mut Budget| {
            if document.value.is_null() { Ok(()) } else { each(document, budget) }
        };
        if rest.trim_start().text.starts_with('{') {
            let mut count = 0;
            while !rest.trim_start().text.is_empty() {
                let before = self.budget;
                match json::take_document(&mut rest, &mut self.budget) {
                    Ok(document) => each(document, &mut self.budget)?,
                    // kubectl falls back to YAML if the first or second value is not JSON.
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
            let document = tree::read(piece, &mut self.budget, &mut warn).map_err(|fault| fault.in_file(path))?;
            each(document, &mut self.budget)?;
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

/// Reads every document of a file, as kubectl would.
pub fn read_documents(path: &str, data: &[u8], limits: &Limits) -> Result<Vec<Value>, Error> {
    Reader::new(limits).values(path, data, &mut Warnings::default())
}

/// Reads a file of settings: one document of YAML or JSON, or null if it is empty.
pub fn read_value(path: &str, data: &[u8], limits: &Limits) -> Result<Value, Error> {
    let mut value = Value::Null;
    Reader::new(limits).read(path, data, &mut Warnings::default(), |document, _| {
        match std::mem::replace(&mut value, document.value) {
            Value::Null => Ok(()),
            _ => Err(Error::at(&place(path, document.line), "the file must hold only one document")),
        }
    })?;
    Ok(value)
}
