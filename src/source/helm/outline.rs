//! Cuts an index down to the fields that davit reads, a line at a time.
//!
//! An index can have a million lines, and parsing all of them would take seconds. Indentation alone tells where each
//! chart, entry and field begins, so only what is left of one chart is parsed, once it is asked for.

use std::fmt;
use std::io::{self, BufRead, Read};

use serde::de::{self, DeserializeSeed, IgnoredAny, MapAccess, SeqAccess, Visitor};

use super::entry::{Entry, FIELDS};

const LONGEST_LINE: u64 = 4 << 20;
/// A chart's entries are handed on in lists of about this size.
const LIST_BYTES: usize = 64 << 10;
const NO_INDEX: &str = "it is no index of a Helm repository, in JSON or in YAML's block style";

/// Takes a chart's name and a YAML list of some of its entries.
pub type Sink<'a> = &'a mut dyn FnMut(&str, &[u8]) -> io::Result<()>;

pub fn read(mut input: impl BufRead, sink: Sink) -> io::Result<()> {
    if input.fill_buf()?.starts_with("\u{feff}".as_bytes()) {
        input.consume(3);
    }
    let mut outline = Outline { sink, chart: String::new(), list: Vec::new(), indents: [None; 3], keeps: false };
    if input.fill_buf()?.trim_ascii_start().starts_with(b"{") {
        return Ok(Json(Level::Index, &mut outline).deserialize(&mut serde_json::Deserializer::from_reader(input))?);
    }
    let (mut line, mut is_index, mut in_entries) = (Vec::new(), false, false);
    loop {
        line.clear();
        if input.by_ref().take(LONGEST_LINE).read_until(b'\n', &mut line)? == 0 {
            return if is_index { outline.hand_on() } else { Err(io::Error::other(NO_INDEX)) };
        }
        if line.len() as u64 == LONGEST_LINE || outline.list.len() as u64 > LONGEST_LINE {
            return Err(io::Error::other(format!("it has a line or an entry of over {} MiB", LONGEST_LINE >> 20)));
        }
        let content = line.trim_ascii_start();
        match (line.len() - content.len(), content) {
            (_, [] | [b'#', ..]) => {}
            (0, _) => {
                let (key, value) = key_and_value(content);
                in_entries = key == b"entries";
                is_index |= in_entries && matches!(value, b"" | b"{}" | b"null");
            }
            (indent, _) if in_entries => outline.take(&line, indent)?,
            _ => {}
        }
    }
}

/// The value lacks a comment that stands in its place.
fn key_and_value(content: &[u8]) -> (&[u8], &[u8]) {
    let (key, value) =
        memchr::memchr(b':', content).map_or((content, &[][..]), |at| (&content[..at], &content[at + 1..]));
    let key = match key.trim_ascii_end() {
        [b'"', name @ .., b'"'] | [b'\'', name @ .., b'\''] | name => name,
    };
    (key, Some(value.trim_ascii()).filter(|value| !value.starts_with(b"#")).unwrap_or_default())
}

struct Outline<'a> {
    sink: Sink<'a>,
    chart: String,
    list: Vec<u8>,
    /// Where the names of charts, the dashes of entries and the names of fields stand, once that is known.
    indents: [Option<usize>; 3],
    /// Whether the present field is kept.
    keeps: bool,
}

impl Outline<'_> {
    fn take(&mut self, line: &[u8], indent: usize) -> io::Result<()> {
        let content = &line[indent..];
        let is_item = content[0] == b'-' && content.get(1).is_none_or(u8::is_ascii_whitespace);
        if indent == *self.indents[0].get_or_insert(indent) && !is_item && !content.starts_with(b"]") {
            let (name, flow) = key_and_value(content);
            self.begin(String::from_utf8_lossy(name).into())?;
            self.list.extend_from_slice(flow);
            (self.indents[1], self.indents[2], self.keeps) = (None, None, true);
            return Ok(());
        }
        if is_item && indent == *self.indents[1].get_or_insert(indent) {
            self.make_room()?;
            let first = content[1..].trim_ascii_start();
            // An entry in flow style is kept whole.
            let is_flow = first.starts_with(b"{");
            self.indents[2] = (!first.is_empty()).then(|| if is_flow { 0 } else { line.len() - first.len() });
            self.keeps = is_flow || is_read(first);
            if !self.keeps {
                self.list.extend_from_slice(&line[..=indent]);
                self.list.push(b'\n');
            }
        } else if !is_item && self.indents[1].is_some() && indent == *self.indents[2].get_or_insert(indent) {
            self.keeps = is_read(content);
        }
        if self.keeps {
            self.list.extend_from_slice(line);
        }
        Ok(())
    }

    fn begin(&mut self, chart: String) -> io::Result<()> {
        self.hand_on().map(|()| self.chart = chart)
    }

    /// Call this between two entries.
    fn make_room(&mut self) -> io::Result<()> {
        if self.list.len() < LIST_BYTES { Ok(()) } else { self.hand_on() }
    }

    fn hand_on(&mut self) -> io::Result<()> {
        if !self.list.is_empty() {
            (self.sink)(&self.chart, &self.list)?;
            self.list.clear();
        }
        Ok(())
    }
}

fn is_read(field: &[u8]) -> bool {
    let (key, _) = key_and_value(field);
    FIELDS.iter().any(|name| name.as_bytes() == key)
}

enum Level {
    Index,
    Charts,
    Entries,
}

/// Reads an index in JSON, one entry at a time.
struct Json<'a, 'b>(Level, &'a mut Outline<'b>);

impl<'de> DeserializeSeed<'de> for Json<'_, '_> {
    type Value = ();

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Json<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an index of a Helm repository")
    }

    fn visit_unit<E>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<(), A::Error> {
        let (Self(level, outline), mut has_entries) = (self, false);
        while let Some(key) = map.next_key::<String>()? {
            match level {
                Level::Index if key == "entries" => {
                    has_entries = true;
                    map.next_value_seed(Json(Level::Charts, outline))?;
                }
                Level::Charts => {
                    outline.begin(key).map_err(de::Error::custom)?;
                    map.next_value_seed(Json(Level::Entries, outline))?;
                }
                _ => _ = map.next_value::<IgnoredAny>()?,
            }
        }
        if matches!(level, Level::Index) && !has_entries {
            return Err(de::Error::custom(NO_INDEX));
        }
        outline.hand_on().map_err(de::Error::custom)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut entries: A) -> Result<(), A::Error> {
        while let Some(entry) = entries.next_element::<Option<Entry>>()? {
            self.1.make_room().map_err(de::Error::custom)?;
            self.1.list.extend(format!("- {}\n", serde_json::json!(entry)).bytes());
        }
        Ok(())
    }
}
