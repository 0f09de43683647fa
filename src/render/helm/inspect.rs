//! Looks through a chart and its packed dependencies for what `helm template` cannot, or must not, do.

use std::collections::BTreeSet;
use std::io::{self, Read};

use flate2::read::MultiGzDecoder;
use regex::bytes::Regex;
use serde_json::Value;

use crate::limits::Limits;
use crate::memory::allowance;
use crate::render::footprint;
use crate::render::report::{Error, Warnings};
use crate::text;

const DEEPEST: usize = 10;
/// How much is unpacked between two looks at the memory.
const STEP_BYTES: u64 = 1 << 20;
/// The JSON Schema drafts that Helm knows without fetching them.
const DRAFTS: [&str; 6] =
    ["schema", "draft-04/schema", "draft-06/schema", "draft-07/schema", "draft/2019-09/schema", "draft/2020-12/schema"];

pub struct Findings {
    /// No schema refers to another document. Helm would follow such a reference to any URL or file.
    pub has_local_schemas: bool,
    pub has_crds: bool,
    /// The first template that calls `lookup`.
    pub first_lookup: Option<String>,
    /// The API versions and kinds that such calls spell out.
    pub looked_up: BTreeSet<(String, String)>,
    lookup: Regex,
    bytes_left: u64,
}

pub fn inspect<'a>(
    files: impl Iterator<Item = (&'a str, &'a [u8])>,
    limits: &Limits,
    warnings: &mut Warnings,
) -> Result<Findings, Error> {
    let lookup =
        Regex::new(r#"(?-u)(?:\{\{-?|[(=|]|\b(?:if|with|range))\s*lookup\s+(?:["`]([\w./-]+)["`]\s+["`](\w+)["`])?"#);
    let (lookup, (has_crds, first_lookup, looked_up)) = (lookup.map_err(Error::new)?, Default::default());
    let mut findings = Findings {
        has_local_schemas: true,
        has_crds,
        first_lookup,
        looked_up,
        lookup,
        bytes_left: limits.bundle_bytes(),
    };
    for (path, data) in files {
        findings.look_at(path, data, 0, warnings).map_err(|error| Error::at(path, error))?;
    }
    Ok(findings)
}

impl Findings {
    fn look_at(&mut self, path: &str, data: &[u8], depth: usize, warnings: &mut Warnings) -> io::Result<()> {
        let is_in = |folder| path.split('/').any(|part| part == folder);
        if path.ends_with("values.schema.json") {
            allowance::check_with(footprint::of_json(data)).map_err(io::Error::other)?;
            let is_safe =
                |text: &str| text.is_empty() || serde_json::from_str(text).is_ok_and(|schema| is_local(&schema));
            if !text::decode(data).is_ok_and(|text| is_safe(&text)) {
                self.has_local_schemas = false;
                warnings.add(path, "values are not checked, since this schema refers to other documents or is no JSON");
            }
        } else if is_in("charts") && path.ends_with(".tgz") {
            self.unpack(path, data, depth, warnings)?;
        } else if is_in("templates") {
            for call in self.lookup.captures_iter(data) {
                self.first_lookup.get_or_insert_with(|| path.into());
                let text = |group| Some(String::from_utf8_lossy(call.get(group)?.as_bytes()).into_owned());
                self.looked_up.extend(text(1).zip(text(2)));
            }
        } else {
            self.has_crds |= is_in("crds");
        }
        Ok(())
    }

    fn unpack(&mut self, path: &str, data: &[u8], depth: usize, warnings: &mut Warnings) -> io::Result<()> {
        let mut unpacked = Vec::new();
        let mut packed = MultiGzDecoder::new(data).take(self.bytes_left + 1);
        while packed.by_ref().take(STEP_BYTES).read_to_end(&mut unpacked)? > 0 {
            allowance::check().map_err(io::Error::other)?;
        }
        unpacked.shrink_to_fit();
        let left = self.bytes_left.checked_sub(unpacked.len() as u64);
        self.bytes_left = left.ok_or_else(|| io::Error::other("it unpacks to too much; raise --max-bundle-mib"))?;
        if depth >= DEEPEST {
            return Err(io::Error::other(format!("its dependencies are nested more than {DEEPEST} deep")));
        }
        for entry in tar::Archive::new(&unpacked[..]).entries()? {
            let (entry, mut data) = (entry?, Vec::new());
            let name = String::from_utf8_lossy(&entry.path_bytes()).replace('\\', "/");
            // Helm cleans names in the same way.
            let name = crate::render::kustomize::join("", &name);
            let name = name.ok_or_else(|| io::Error::other("it holds a path that is absolute or leaves it"))?;
            allowance::check_with(entry.size().min(unpacked.len() as u64)).map_err(io::Error::other)?;
            data.reserve_exact(entry.size().min(unpacked.len() as u64) as usize);
            entry.take(unpacked.len() as u64).read_to_end(&mut data)?;
            self.look_at(&format!("{path}/{name}"), &data, depth + 1, warnings)?;
        }
        Ok(())
    }
}

fn is_local(schema: &Value) -> bool {
    let is_draft = |url: &str| {
        let draft = url.strip_prefix("https://json-schema.org/").or(url.strip_prefix("http://json-schema.org/"));
        draft.is_some_and(|draft| DRAFTS.contains(&draft.trim_end_matches('#')))
    };
    match schema {
        Value::Array(items) => items.iter().all(is_local),
        Value::Object(fields) => fields.iter().all(|(key, value)| match (key.as_str(), value) {
            ("$ref" | "$dynamicRef" | "$recursiveRef", Value::String(target)) => target.starts_with('#'),
            ("$schema", Value::String(url)) => is_draft(url),
            _ => is_local(value),
        }),
        _ => true,
    }
}

#[cfg(test)]
mod tests {
    use flate2::Compression;
    use flate2::write::GzEncoder;

    use super::*;

    const REMOTE_SCHEMA: &[u8] = br#"{"$ref": "other.json"}"#;

    /// Writes the name as it is, which the tar crate's own setter would clean or refuse.
    fn packed(name: &str, data: &[u8]) -> Vec<u8> {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..name.len()].copy_from_slice(name.as_bytes());
        header.set_size(data.len() as u64);
        header.set_cksum();
        let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
        archive.append(&header, data).unwrap();
        archive.into_inner().unwrap().finish().unwrap()
    }

    fn has_local_schemas(subchart: &[u8]) -> Result<bool, Error> {
        let files = [("charts/sub.tgz", subchart)].into_iter();
        Ok(inspect(files, &Limits::default(), &mut Warnings::default())?.has_local_schemas)
    }

    #[test]
    fn an_odd_path_hides_no_schema_and_no_further_subchart() {
        assert_eq!(has_local_schemas(&packed("sub/values.schema.json", b"{}")), Ok(true));
        for name in ["sub/values.schema.json/.", "sub/values.schema.json/a/..", r"sub\values.schema.json\."] {
            assert_eq!(has_local_schemas(&packed(name, REMOTE_SCHEMA)), Ok(false), "{name}");
        }
        let inner = packed("inner/values.schema.json", REMOTE_SCHEMA);
        assert_eq!(has_local_schemas(&packed("sub/charts//inner.tgz/.", &inner)), Ok(false));
    }

    #[test]
    fn a_path_that_leaves_a_subchart_is_refused() {
        for name in ["/sub/Chart.yaml", "../Chart.yaml", "sub/../../Chart.yaml", r"sub\..\..\Chart.yaml"] {
            let error = has_local_schemas(&packed(name, b"")).unwrap_err().to_string();
            assert!(error.starts_with("charts/sub.tgz") && error.contains("absolute or leaves"), "{name}: {error}");
        }
    }
}
