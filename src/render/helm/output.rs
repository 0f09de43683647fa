//! Reads what Helm prints.

use super::hooks;
use super::origin::{ORIGIN, is_from_crds, is_in_crds};
use crate::api::kinds::CRD;
use crate::json::{items, string};
use crate::limits::Limits;
use crate::render::lookup::ServedKind;
use crate::render::manifest::Collector;
use crate::render::object::Object;
use crate::render::plain;
use crate::render::report::{Error, Warnings};

const SOURCE_MARK: &[u8] = b"---\n# Source: ";

/// The objects in the output of `helm template`.
pub fn objects(output: &[u8], limits: &Limits, warnings: &mut Warnings) -> Result<Vec<Object>, Error> {
    let mut collector = Collector::new(limits);
    for (path, text) in by_template(output) {
        collector.add(&format!("{ORIGIN}{path}"), text, warnings)?;
    }
    let mut manifests = collector.into_manifests();
    manifests.retain(|manifest| is_in_crds(&manifest.origin) || !hooks::is_idle(&manifest.fields));
    manifests.iter_mut().for_each(|manifest| hooks::name(&mut manifest.fields));
    let mut objects = plain::identify(manifests, warnings)?;
    objects.iter_mut().for_each(|object| object.if_absent = object.key.is(CRD) && is_from_crds(object));
    Ok(objects)
}

/// The objects in the output of `helm show crds`; none if it cannot be read.
pub fn crds(output: &[u8], limits: &Limits) -> Vec<Object> {
    objects(&[SOURCE_MARK, b"chart/crds/all\n", output].concat(), limits, &mut Warnings::default()).unwrap_or_default()
}

pub fn defined_kinds<'a>(objects: impl Iterator<Item = &'a Object>) -> Vec<ServedKind> {
    let of_crd = |crd: &'a Object| {
        let spec = &crd.body["spec"];
        items(&spec["versions"]).filter(|version| version["served"] == true).map(|version| ServedKind {
            group: string(&spec["group"]).into(),
            version: string(&version["name"]).into(),
            kind: string(&spec["names"]["kind"]).into(),
            plural: string(&spec["names"]["plural"]).into(),
            namespaced: spec["scope"] != "Cluster",
        })
    };
    objects.filter(|object| object.key.is(CRD)).flat_map(of_crd).collect()
}

/// The rendered kinds that Helm could not resolve. It prints nothing then, so only its error names them.
pub fn unresolved(complaint: &str) -> impl Iterator<Item = ServedKind> {
    complaint.split("no matches for kind \"").skip(1).filter_map(|rest| {
        let (kind, rest) = rest.split_once("\" in version \"")?;
        Some(ServedKind::guessed(rest.split_once('"')?.0, kind, true))
    })
}

/// Cuts the output at the comments by which Helm names the templates.
fn by_template(output: &[u8]) -> Vec<(String, &[u8])> {
    let is_start = |at: &usize| (*at == 0 || output[at - 1] == b'\n') && output[*at..].starts_with(SOURCE_MARK);
    let starts: Vec<_> = (0..output.len()).filter(is_start).chain([output.len()]).collect();
    let mut pieces = vec![("helm".to_owned(), &output[..starts[0]])];
    for pair in starts.windows(2) {
        let mut lines = output[pair[0] + SOURCE_MARK.len()..pair[1]].splitn(2, |byte| *byte == b'\n');
        let path = String::from_utf8_lossy(lines.next().unwrap_or_default()).into_owned();
        pieces.push((path, lines.next().unwrap_or_default()));
    }
    pieces
}
