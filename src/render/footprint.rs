//! Guesses how much memory rendering will take, before it is taken.

use serde_json::Value;

use super::format::Format;
use crate::json::{items, members};
use crate::source::Files;

/// What Helm or Kustomize takes for the smallest bundle.
const PROGRAM_BYTES: u64 = 48 << 20;
/// Parsed manifests take about this many times their text.
const EXPANSION: u64 = 8;
/// A parsed value, and the room for eleven entries that a map allocates at once.
const VALUE_BYTES: u64 = 100;
const MAP_BYTES: u64 = 640;

/// Too low a guess can make the render start over, and too high a one makes it wait longer.
pub fn of_bundle(files: &Files, format: Format) -> u64 {
    EXPANSION * files.size() + if matches!(format, Format::Helm | Format::Kustomize) { PROGRAM_BYTES } else { 1 << 20 }
}

/// For a copy of the value.
pub fn of_value(value: &Value) -> u64 {
    let own = if value.is_object() { MAP_BYTES } else { value.as_str().map_or(0, |text| text.len() as u64) };
    let fields = members(value).map(|(key, member)| key.len() as u64 + of_value(member));
    VALUE_BYTES + own + fields.chain(items(value).map(of_value)).sum::<u64>()
}

/// For parsing the text.
pub fn of_json(text: &[u8]) -> u64 {
    let of_byte = |byte: &u8| match byte {
        b'{' => MAP_BYTES,
        b'[' | b',' | b':' => VALUE_BYTES,
        _ => 1,
    };
    text.iter().map(of_byte).sum()
}
