//! Finds and edits what pins the sources in a file of BundleDeployments, without I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use crate::catalog::Version;
use crate::json::{self, items, string};
use crate::limits::Limits;
use crate::render::{self, read_documents};
use crate::source::reference_parts;

const MARK: &str = "__davit_";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] render::Error),
    #[error("{path}: {name}: write the source's {field} on one line, without escapes")]
    NotLiteral { path: String, name: String, field: &'static str },
    #[error("{path}: a YAML anchor shares a part of a source with another field; write it out in each")]
    Shared { path: String },
}

/// The kinds of source that can be pinned.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Image,
    Http,
    Helm,
}

/// One BundleDeployment's source.
pub struct Site {
    pub name: String,
    pub kind: Kind,
    /// The member of `spec.source`.
    pub fields: Value,
    /// Which of the file's objects has it.
    object: usize,
    /// Where the values of the kind's fields are written.
    places: BTreeMap<&'static str, Range<usize>>,
}

/// New values for some of the fields of a site's kind.
pub type Changes = BTreeMap<&'static str, String>;

impl Kind {
    pub fn member(self) -> &'static str {
        match self {
            Self::Image => "image",
            Self::Http => "http",
            Self::Helm => "helm",
        }
    }

    /// The first is required. One that is missing is added after the one before it.
    fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Image => &["ref"],
            Self::Http => &["url", "sha256"],
            Self::Helm => &["chart", "version", "sha256"],
        }
    }
}

/// The documents of a file, with each List unpacked.
pub fn objects(path: &str, data: &[u8], limits: &Limits) -> Result<Vec<Value>, render::Error> {
    let documents = read_documents(path, data, limits)?;
    let unpack = |document: Value| {
        if string(&document["kind"]).ends_with("List") {
            items(&document["items"]).cloned().collect()
        } else {
            vec![document]
        }
    };
    Ok(documents.into_iter().flat_map(unpack).collect())
}

pub fn is_bundle_deployment(object: &Value) -> bool {
    object["kind"] == "BundleDeployment" && string(&object["apiVersion"]).starts_with("core.rukpak.io/")
}

/// Finds where each source's fields are written. A value's text may also occur in a comment or another object, so each
/// occurrence is marked with its offset, and parsing the marked file shows which one is the field.
pub fn sites(path: &str, text: &str) -> Result<Vec<Site>, Error> {
    let mut sites = Vec::new();
    for (at, object) in objects(path, text.as_bytes(), &Limits::default())?.iter().enumerate() {
        for kind in [Kind::Image, Kind::Http, Kind::Helm].into_iter().filter(|_| is_bundle_deployment(object)) {
            let (name, fields) = (string(&object["metadata"]["name"]).into(), &object["spec"]["source"][kind.member()]);
            if !string(&fields[kind.fields()[0]]).is_empty() {
                sites.push(Site { name, kind, fields: fields.clone(), object: at, places: BTreeMap::new() });
            }
        }
    }
    let is_edge = |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || "\"',}]".contains(c));
    let is_key = |rest: &str| rest.trim_start_matches(['"', '\'']).trim_start_matches(' ').starts_with(':');
    let mut ends = BTreeSet::new();
    for wanted in BTreeSet::from_iter(sites.iter().flat_map(Site::written).map(|(_, value)| value)) {
        let whole = |(start, _): &(usize, &str)| {
            let rest = &text[start + wanted.len()..];
            is_edge(text[..*start].chars().next_back()) && is_edge(rest.chars().next()) && !is_key(rest)
        };
        ends.extend(text.match_indices(wanted).filter(whole).map(|(start, _)| start + wanted.len()));
    }
    let marked = splice(text, ends.iter().map(|end| (*end..*end, format!("{MARK}{end}"))));
    let marked = objects(path, marked.as_bytes(), &Limits::default())?;
    for site in &mut sites {
        let place = |field: &str, wanted: &str| {
            let twin = string(&marked.get(site.object)?["spec"]["source"][site.kind.member()][field]);
            let end: usize = twin.rsplit_once(MARK)?.1.parse().ok()?;
            Some(end.checked_sub(wanted.len())?..end).filter(|place| text.get(place.clone()) == Some(wanted))
        };
        let unplaced = |field| Error::NotLiteral { path: path.into(), name: site.name.clone(), field };
        let places =
            site.written().map(|(field, wanted)| Ok((field, place(field, wanted).ok_or_else(|| unplaced(field))?)));
        site.places = places.collect::<Result<_, Error>>()?;
    }
    Ok(sites)
}

impl Site {
    fn written(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.kind
            .fields()
            .iter()
            .map(|field| (*field, string(&self.fields[field])))
            .filter(|(_, text)| !text.is_empty())
    }
}

/// The text with each site's changes made, if that changes nothing else that the file says.
pub fn rewrite(path: &str, text: &str, sites: &[Site], changes: &[Changes]) -> Result<String, Error> {
    let (mut edits, mut expected) = (BTreeMap::new(), objects(path, text.as_bytes(), &Limits::default())?);
    for (site, changes) in sites.iter().zip(changes) {
        let (mut before, mut added) = (None, BTreeMap::<_, String>::new());
        for field in site.kind.fields() {
            let place = site.places.get(field);
            before = place.map(|place| (*field, place)).or(before);
            let Some((value, (key, anchor))) = changes.get(field).zip(before) else { continue };
            match place {
                Some(place) => _ = edits.insert((place.start, place.end), spelled(text, place, value)),
                None => {
                    let (at, line) = addition(text, (key, anchor), field, value);
                    *added.entry((at, at)).or_default() += &line;
                }
            }
            json::set(
                &mut expected[site.object],
                &["spec", "source", site.kind.member(), field],
                value.as_str().into(),
            );
        }
        edits.extend(added);
    }
    let rewritten = splice(text, edits.into_iter().map(|((start, end), new)| (start..end, new)));
    if objects(path, rewritten.as_bytes(), &Limits::default()).ok() != Some(expected) {
        return Err(Error::Shared { path: path.into() });
    }
    Ok(rewritten)
}

/// A value as it has to be written at `place`.
fn spelled(text: &str, place: &Range<usize>, value: &str) -> String {
    if text[..place.start].ends_with(['"', '\'']) { value.into() } else { scalar(value) }
}

/// Without quotes, a version such as 1.10 would be a number.
fn scalar(value: &str) -> String {
    let is_text = render::read_value("", value.as_bytes(), &Limits::default()).is_ok_and(|read| read == value);
    if is_text { value.into() } else { Value::from(value).to_string() }
}

/// Where to add a field after the one whose key and value are given, and the text for that, in the same style.
fn addition(text: &str, (key, place): (&str, &Range<usize>), field: &str, value: &str) -> (usize, String) {
    let end = place.end + usize::from(text[..place.start].ends_with(['"', '\'']));
    let (before, after) = (&text[..text[..place.start].rfind(key).unwrap_or(place.start)], &text[end..]);
    let lead = before.rsplit('\n').next().unwrap_or_default();
    let (lead, quote) = lead.strip_suffix('"').map_or((lead, ""), |lead| (lead, "\""));
    let line_break = if text.contains("\r\n") { "\r\n" } else { "\n" };
    if after.trim_start().starts_with([',', '}']) {
        let gap = if lead.trim().is_empty() { format!("{line_break}{lead}") } else { " ".into() };
        return (end, format!(",{gap}{quote}{field}{quote}: {}", Value::from(value)));
    }
    let line_end = end + after.find(['\r', '\n']).unwrap_or(after.len());
    (line_end, format!("{line_break}{lead}{field}: {}", scalar(value)))
}

fn splice(text: &str, edits: impl Iterator<Item = (Range<usize>, String)>) -> String {
    let (mut spliced, mut done) = (String::new(), 0);
    for (bytes, new) in edits {
        spliced.extend([text.get(done..bytes.start).unwrap_or_default(), &new]);
        done = bytes.end;
    }
    spliced + text.get(done..).unwrap_or_default()
}

/// `repository:tag@digest`, from a reference as the user wrote it and as a registry resolved it.
pub fn pinned(asked: &str, resolved: &str) -> String {
    let (repository, tag, digest) = reference_parts(asked);
    let tag = tag.or(digest.is_none().then_some("latest")).map(|tag| format!(":{tag}")).unwrap_or_default();
    format!("{repository}{tag}@{}", reference_parts(resolved).2.unwrap_or_default())
}

/// The range of the versions that are compatible with a tag. A short tag such as 1.2 floats, and has none.
pub fn compatible(tag: &str) -> Option<String> {
    let is_whole = tag.split(['-', '_']).next()?.split('.').count() == 3;
    // A suffix such as -alpine names a variant, which no order of versions would keep.
    let version = Version::parse(tag.split('_').next()?).ok().filter(|_| is_whole && !tag.contains('-'))?;
    Some(format!("^{version}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    const HEAD: &str = "apiVersion: core.rukpak.io/v1alpha2\r\nkind: BundleDeployment\r\n";

    fn pin(text: &str) -> Result<String, Error> {
        let sites = sites("f", text)?;
        let changes = |site: &Site| match site.kind {
            Kind::Image => Changes::from([("ref", format!("{}@d", string(&site.fields["ref"])))]),
            Kind::Http => Changes::from([("sha256", "ab".into())]),
            Kind::Helm => Changes::from([("version", "1.10".into()), ("sha256", "ab".into())]),
        };
        rewrite("f", text, &sites, &Vec::from_iter(sites.iter().map(changes)))
    }

    #[test]
    fn only_the_reference_itself_is_rewritten() {
        let file = |first: &str, second: &str| {
            format!(
                "\u{feff}# é r.io/a:1\r\n{HEAD}spec: {{source: {{image: {{ref: '{first}'}}}}}} # r.io/a:1\r\n---\r\nimage: r.io/a:1\r\n\
                 ---\r\n{HEAD}spec:\r\n  source:\r\n    image:\r\n      ref:   {second}"
            )
        };
        assert_eq!(pin(&file("r.io/a:1", "r.io/a:10")), Ok(file("r.io/a:1@d", "r.io/a:10@d")));
    }

    #[test]
    fn a_missing_field_is_added_in_the_style_of_its_neighbour() {
        for (old, new) in [
            ("http:\r\n   url: 'u' # x\r\n", "http:\r\n   url: 'u' # x\r\n   sha256: ab\r\n"),
            ("http: {sha256: cd, url: u}", "http: {sha256: ab, url: u}"),
            ("http: {url: u }", "http: {url: u, sha256: \"ab\" }"),
            ("helm:\r\n   chart: helm", "helm:\r\n   chart: helm\r\n   version: \"1.10\"\r\n   sha256: ab"),
            ("helm: {version: ^1, chart: c}", "helm: {version: \"1.10\", sha256: \"ab\", chart: c}"),
            (
                "\"helm\": {\r\n   \"chart\": \"helm\", \"version\": \">=1 <2\"\r\n  }",
                "\"helm\": {\r\n   \"chart\": \"helm\", \"version\": \"1.10\", \"sha256\": \"ab\"\r\n  }",
            ),
        ] {
            let file = |source| format!("{HEAD}spec:\r\n source:\r\n  {source}");
            assert_eq!(pin(&file(old)), Ok(file(new)));
        }
    }

    #[test]
    fn a_reference_that_another_field_shares_is_refused() {
        let shared = format!("{HEAD}note: &r r.io/a:1\r\nspec: {{source: {{image: {{ref: *r}}}}}}");
        assert_eq!(pin(&shared), Err(Error::Shared { path: "f".into() }));
    }
}
