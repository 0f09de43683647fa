//! Cuts a JSON or YAML stream into documents without parsing it, so that a bad one does not take the rest along.

use std::io::{self, BufRead};

use super::malformed::Malformed;

const LARGEST_DOCUMENT: usize = 64 << 20;

pub struct Document<'a> {
    pub text: Result<&'a [u8], Malformed>,
    pub line: usize,
    pub is_json: bool,
}

pub struct Documents<R> {
    input: R,
    is_json: bool,
    line: usize,
    text: Vec<u8>,
    /// The current document's full length, which exceeds `text` if the document is too large.
    length: usize,
}

impl<R: BufRead> Documents<R> {
    pub fn new(mut input: R) -> io::Result<Self> {
        let is_json = input.fill_buf()?.trim_ascii_start().starts_with(b"{");
        Ok(Self { input, is_json, line: 1, text: Vec::new(), length: 0 })
    }

    pub fn next(&mut self) -> io::Result<Option<Document<'_>>> {
        if self.is_json {
            let blanks = |chunk: &[u8]| chunk.iter().position(|byte| !byte.is_ascii_whitespace());
            self.take_until(blanks)?;
        }
        self.text.clear();
        self.length = 0;
        let line = self.line;
        if self.is_json {
            let mut scan = JsonScan::default();
            self.take_until(|chunk| scan.end(chunk))?;
        } else {
            let mut scan = YamlScan::default();
            self.take_until(|chunk| scan.end(chunk))?;
            // The marker is followed by one blank.
            self.text.truncate(self.text.len().saturating_sub(if scan.found { "--- ".len() } else { 0 }));
        }
        let text = match self.length {
            0 => return Ok(None),
            1..=LARGEST_DOCUMENT => Ok(self.text.as_slice()),
            _ => Err(Malformed::TooLarge(LARGEST_DOCUMENT >> 20)),
        };
        Ok(Some(Document { text, line, is_json: self.is_json }))
    }

    /// `end` sees each chunk in turn, and says where in it to stop.
    fn take_until(&mut self, mut end: impl FnMut(&[u8]) -> Option<usize>) -> io::Result<()> {
        loop {
            let chunk = self.input.fill_buf()?;
            let stop = end(chunk).or(chunk.is_empty().then_some(0));
            let taken = &chunk[..stop.unwrap_or(chunk.len())];
            self.line += taken.iter().filter(|byte| **byte == b'\n').count();
            self.length += taken.len();
            if self.length <= LARGEST_DOCUMENT {
                self.text.extend_from_slice(taken);
            }
            let count = taken.len();
            self.input.consume(count);
            if stop.is_some() {
                return Ok(());
            }
        }
    }
}

#[derive(Default)]
struct JsonScan {
    depth: usize,
    in_string: bool,
    escaped: bool,
    at_line_start: bool,
    /// The last token was one that a value may follow.
    expects_value: bool,
}

impl JsonScan {
    /// A document ends with its last bracket. A damaged one ends before a line that can only begin another.
    fn end(&mut self, chunk: &[u8]) -> Option<usize> {
        for (at, &byte) in chunk.iter().enumerate() {
            if self.in_string && byte != b'\n' {
                self.in_string = self.escaped || byte != b'"';
                self.escaped = !self.escaped && byte == b'\\';
                continue;
            }
            match byte {
                b'\n' => (self.in_string, self.escaped) = (false, false),
                b'"' => self.in_string = true,
                b'{' if self.at_line_start && !self.expects_value => return Some(at),
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' if self.depth <= 1 => return Some(at + 1),
                b'}' | b']' => self.depth -= 1,
                _ => {}
            }
            self.at_line_start = byte == b'\n';
            if !byte.is_ascii_whitespace() {
                self.expects_value = matches!(byte, b'[' | b',' | b':');
            }
        }
        None
    }
}

#[derive(Default)]
struct YamlScan {
    /// How many dashes the line has begun with, until `in_line`.
    dashes: u8,
    in_line: bool,
    found: bool,
}

impl YamlScan {
    /// A document ends after `---` and a blank at the start of a line.
    fn end(&mut self, chunk: &[u8]) -> Option<usize> {
        let mut at = 0;
        loop {
            if self.in_line {
                at += chunk[at..].iter().position(|byte| *byte == b'\n')?;
            }
            match (*chunk.get(at)?, self.dashes) {
                (b' ' | b'\t' | b'\r' | b'\n', 3) => {
                    self.found = true;
                    return Some(at + 1);
                }
                (b'-', ..3) => self.dashes += 1,
                (byte, _) => (self.dashes, self.in_line) = (0, byte != b'\n'),
            }
            at += 1;
        }
    }
}
