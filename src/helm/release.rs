//! One revision of a release, as Helm encodes it.

use std::io::{BufReader, Read};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::Value;

use crate::json::string;
use crate::limits::Limits;
use crate::render::read_documents;
use crate::source::archive::decompress;

/// A record holds 1 MiB at most, compressed.
const MOST_BYTES: u64 = 32 << 20;

/// Has no `Debug`, since its values and manifest hold passwords.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Release {
    pub namespace: String,
    pub chart: Chart,
    /// The values that the user gave, without the chart's defaults.
    #[serde(rename = "config")]
    pub values: Value,
    manifest: String,
    hooks: Option<Vec<Hook>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Chart {
    pub metadata: Metadata,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Metadata {
    pub name: String,
    pub version: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Hook {
    manifest: String,
}

impl Release {
    /// It blocks.
    pub(super) fn decode(record: &Value) -> Option<Self> {
        let mut data = BASE64_STANDARD.decode(string(&record["data"]["release"])).ok()?;
        if record["kind"] == "Secret" {
            data = BASE64_STANDARD.decode(data).ok()?;
        }
        serde_json::from_reader(BufReader::new(decompress(&data[..]).ok()?.take(MOST_BYTES))).ok()
    }

    /// What `helm uninstall` would delete, read one at a time.
    pub fn objects(&self) -> impl Iterator<Item = Value> {
        documents(&self.manifest)
    }

    pub fn hooks(&self) -> impl Iterator<Item = Value> {
        self.hooks.iter().flatten().flat_map(|hook| documents(&hook.manifest))
    }
}

fn documents(manifest: &str) -> impl Iterator<Item = Value> {
    manifest
        .split("\n---\n")
        .flat_map(|text| read_documents("", text.as_bytes(), &Limits::default()).unwrap_or_default())
}
