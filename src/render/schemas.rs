//! Keeps a CRD's schemas as text while its bundle is rendered. Parsed, a provider's worth takes gigabytes.

use serde::Deserialize;
use serde_json::Value;

use crate::api::kinds::CRD;

const VERSIONS: &str = "/spec/versions";

/// A CRD's `spec.versions` as JSON. The body keeps the versions without their schemas.
#[derive(Clone, Debug)]
pub struct Packed(Box<str>);

impl Packed {
    /// Also returns the schemas that it took out. `None` for anything but a CRD.
    pub fn take_from(body: &mut Value) -> Option<(Self, Vec<Value>)> {
        if (body["apiVersion"].as_str()?.split('/').next()?, body["kind"].as_str()?) != CRD {
            return None;
        }
        let versions = body.pointer_mut(VERSIONS).filter(|versions| versions.is_array())?;
        let packed = Self(versions.to_string().into());
        let schemas =
            versions.as_array_mut()?.iter_mut().filter_map(|version| version.as_object_mut()?.remove("schema"));
        Some((packed, schemas.collect()))
    }

    pub fn put_into(&self, body: &mut Value) {
        let mut reader = serde_json::Deserializer::from_str(&self.0);
        // `--max-yaml-depth` has bounded it.
        reader.disable_recursion_limit();
        if let Some(versions) = body.pointer_mut(VERSIONS) {
            *versions = Value::deserialize(&mut reader).expect("serde_json reads what it has written");
        }
    }

    pub fn bytes(&self) -> usize {
        self.0.len()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::api::Patch;
    use crate::limits::Limits;
    use crate::render::tests::options;
    use crate::render::{Options, render};
    use crate::source::Files;

    fn crd(index: usize, fields: usize) -> Value {
        let properties: Value = (0..fields).map(|at| (format!("f{at}"), json!({"type": "string"}))).collect();
        let version = json!({"name": "v1", "schema": {"openAPIV3Schema": {"properties": properties}}});
        let metadata = json!({"name": format!("things{index}.example.com")});
        json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": CRD.1, "metadata": metadata, "spec": {"versions": [version]}})
    }

    #[test]
    fn only_one_crd_at_a_time_counts_as_parsed() {
        let limits = Limits { max_bundle_mib: 3, ..Limits::default() };
        let text: String = (0..100).map(|index| format!("{}\n", crd(index, 1000))).collect();
        let rendered = render(&Files::from_iter([("all.json", text.clone())]), &options(), &limits).unwrap();
        assert_eq!(*rendered.objects[7].whole(), crd(7, 1000));

        let others = Files::from_iter([("all.json", text.replace(CRD.1, "Sample"))]);
        assert!(render(&others, &options(), &limits).unwrap_err().to_string().contains("--max-bundle-mib"));
    }

    #[test]
    fn a_patch_reaches_into_a_schema() {
        let path = "/spec/versions/0/schema/openAPIV3Schema/properties/f1";
        let patch = json!({"target": {"kind": CRD.1}, "patch": [{"op": "remove", "path": path}]});
        let options = Options { patches: vec![Patch::deserialize(patch).unwrap()], ..options() };
        let files = Files::from_iter([("a.json", crd(0, 2).to_string())]);
        assert_eq!(*render(&files, &options, &Limits::default()).unwrap().objects[0].whole(), crd(0, 1));
    }
}
