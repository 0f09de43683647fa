//! Finds and replaces the image references in a file of BundleDeployments, without I/O.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use serde_json::Value;

use crate::catalog::Version;
use crate::json::{items, string};
use crate::limits::Limits;
use crate::render::{self, read_documents};
use crate::source::reference_parts;

const REFERENCE: &str = "/spec/source/image/ref";
const MARK: &str = "__davit_";

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Unreadable(#[from] render::Error),
    #[error("{path}: write {reference} on one line, without escapes")]
    NotLiteral { path: String, reference: String },
    #[error("{path}: a YAML anchor shares an image reference with another field; write it out in each")]
    Shared { path: String },
}

/// One BundleDeployment's `spec.source.image`.
pub struct Site {
    pub name: String,
    pub image: Value,
    pub reference: String,
    bytes: Range<usize>,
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

fn reference(object: &Value) -> Option<&str> {
    object.pointer(REFERENCE)?.as_str().filter(|text| is_bundle_deployment(object) && !text.is_empty())
}

/// Finds where each image reference is written. Its text may also occur in a comment or another object, so each
/// occurrence is marked with its offset, and parsing the marked file shows which one is the field.
pub fn sites(path: &str, text: &str) -> Result<Vec<Site>, Error> {
    let plain = objects(path, text.as_bytes(), &Limits::default())?;
    let is_edge = |c: Option<char>| c.is_none_or(|c| c.is_whitespace() || "\"',}]".contains(c));
    let mut ends = BTreeSet::new();
    for wanted in plain.iter().filter_map(reference).collect::<BTreeSet<_>>() {
        let whole = |(start, _): &(usize, &str)| {
            is_edge(text[..*start].chars().next_back()) && is_edge(text[start + wanted.len()..].chars().next())
        };
        ends.extend(text.match_indices(wanted).filter(whole).map(|(start, _)| start + wanted.len()));
    }
    let marked = splice(text, ends.iter().map(|end| (*end..*end, format!("{MARK}{end}"))));
    let marked = objects(path, marked.as_bytes(), &Limits::default())?;
    let site = |object: &Value, wanted: &str, twin: &Value| {
        let end: usize = reference(twin)?.strip_prefix(wanted)?.strip_prefix(MARK)?.parse().ok()?;
        let (name, image) = (string(&object["metadata"]["name"]).into(), object["spec"]["source"]["image"].clone());
        Some(Site { name, image, reference: wanted.into(), bytes: end.checked_sub(wanted.len())?..end })
    };
    let found = plain.iter().zip(&marked).filter_map(|(object, twin)| {
        let wanted = reference(object)?;
        Some(
            site(object, wanted, twin).ok_or_else(|| Error::NotLiteral { path: path.into(), reference: wanted.into() }),
        )
    });
    found.collect()
}

/// The text with each site's reference replaced, if that changes nothing else that the file says.
pub fn rewrite(path: &str, text: &str, sites: &[Site], references: &[String]) -> Result<String, Error> {
    let edits: BTreeMap<_, _> =
        sites.iter().zip(references).map(|(site, new)| (site.bytes.start, (site.bytes.clone(), new.clone()))).collect();
    let rewritten = splice(text, edits.into_values());
    let mut expected = objects(path, text.as_bytes(), &Limits::default())?;
    let fields = expected.iter_mut().filter(|object| reference(object).is_some());
    fields
        .filter_map(|object| object.pointer_mut(REFERENCE))
        .zip(references)
        .for_each(|(old, new)| *old = new.as_str().into());
    if objects(path, rewritten.as_bytes(), &Limits::default())? != expected {
        return Err(Error::Shared { path: path.into() });
    }
    Ok(rewritten)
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
        rewrite("f", text, &sites, &Vec::from_iter(sites.iter().map(|site| format!("{}@d", site.reference))))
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
    fn a_reference_that_another_field_shares_is_refused() {
        let shared = format!("{HEAD}note: &r r.io/a:1\r\nspec: {{source: {{image: {{ref: *r}}}}}}");
        assert_eq!(pin(&shared), Err(Error::Shared { path: "f".into() }));
    }
}
