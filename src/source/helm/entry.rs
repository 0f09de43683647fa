//! One version of a chart, as an index lists it.

use granit_parser::{Event, Parser, ScanError};
use serde::{Deserialize, Serialize};

/// The fields that davit reads. The rest of an entry repeats Chart.yaml.
pub const FIELDS: [&str; 3] = ["version", "digest", "urls"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Entry {
    pub version: Option<String>,
    pub digest: Option<String>,
    pub urls: Option<Vec<String>>,
}

impl Entry {
    pub fn version(&self) -> &str {
        self.version.as_deref().unwrap_or_default()
    }

    pub fn url(&self) -> Option<&str> {
        self.urls.as_ref()?.first().map(String::as_str)
    }

    /// `None` if the index gives no digest.
    pub fn sha256(&self) -> Option<String> {
        let digest = self.digest.as_deref().filter(|digest| !digest.is_empty())?;
        Some(digest.trim_start_matches("sha256:").to_ascii_lowercase())
    }
}

/// Reads a YAML list of entries. Scalars stay text, so that `version: 1.10` keeps its zero.
pub fn read(list: &str) -> Result<Vec<Entry>, ScanError> {
    const ENTRY: usize = 2;
    let (mut entries, mut depth, mut field) = (Vec::<Entry>::new(), 0usize, None);
    for event in Parser::new_from_str_with_options(list, granit_parser::options! { emit_comments: false }) {
        match event?.0 {
            Event::SequenceStart(..) | Event::MappingStart(..) => {
                depth += 1;
                entries.extend((depth == ENTRY).then(Entry::default));
            }
            Event::SequenceEnd | Event::MappingEnd => {
                depth = depth.saturating_sub(1);
                field.take_if(|_| depth <= ENTRY);
            }
            Event::Alias(..) if depth == ENTRY => field = None,
            Event::Scalar(text, ..) if depth == ENTRY && field.is_none() => field = Some(text),
            Event::Scalar(text, ..) => {
                let text = Some(text.into_owned()).filter(|text| !matches!(text.as_str(), "~" | "null"));
                match (entries.last_mut(), field.as_deref(), depth.checked_sub(ENTRY)) {
                    (Some(entry), Some("version"), Some(0)) => entry.version = text,
                    (Some(entry), Some("digest"), Some(0)) => entry.digest = text,
                    (Some(entry), Some("urls"), Some(1)) => entry.urls.get_or_insert_default().extend(text),
                    _ => {}
                }
                field.take_if(|_| depth == ENTRY);
            }
            _ => {}
        }
    }
    Ok(entries)
}
