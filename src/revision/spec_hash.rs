//! What a spec asks for, as hashes that are stored with each revision.

use super::state::Origin;
use crate::api::{HELM_CLASS, PLAIN_CLASS, REGISTRY_CLASS, Source, Spec};
use crate::hash;
use crate::render::{Format, Options};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SpecHash {
    pub source_key: String,
    pub render_key: String,
}

impl SpecHash {
    /// A later field joins a hash only when it is set, so that a new release finds old revisions still current.
    /// `values` is the digest of what `valuesFrom` names, if that could be read.
    pub fn of(spec: &Spec, values: Option<&str>) -> Self {
        let key = |parts: &[String]| hex::encode(&hash::of_parts(parts)[..12]);
        let mut rendering =
            vec![spec.install_namespace.clone(), spec.provisioner_class_name.clone().unwrap_or_default()];
        rendering.extend(render_options("", spec).settings());
        if !spec.config.values_from.is_empty() {
            rendering.extend(["valuesFrom", values.unwrap_or_default()].map(String::from));
        }
        Self { source_key: key(&[spec.source.identity()]), render_key: key(&rendering) }
    }

    pub fn is_met_by(&self, origin: &Origin) -> bool {
        self.source_key == origin.source_key && self.render_key == origin.render_key
    }

    pub fn origin(&self, version: String, source: Source) -> Origin {
        let Self { source_key, render_key } = self.clone();
        Origin { version, source, source_key, render_key, ..Origin::default() }
    }
}

/// The fields of a spec that affect rendering.
pub fn render_options(name: &str, spec: &Spec) -> Options {
    Options {
        name: Some(name.into()),
        namespace: spec.install_namespace.clone(),
        create_namespace: spec.create_namespace,
        format: match spec.provisioner_class_name.as_deref() {
            Some(PLAIN_CLASS) => Some(Format::Plain),
            Some(REGISTRY_CLASS) => Some(Format::Registry),
            Some(HELM_CLASS) => Some(Format::Helm),
            _ => None,
        },
        watch_namespaces: spec.config.watch_namespaces.clone(),
        deployment_config: spec.config.deployment_config.clone(),
        values: Vec::from_iter(spec.config.values.clone()),
        release_name: spec.config.release_name.clone().filter(|release| release != name),
        skip_crds: spec.config.skip_crds,
        patches: spec.patches.clone(),
        images: spec.images.clone(),
        ..Options::default()
    }
}
