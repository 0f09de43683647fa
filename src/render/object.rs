//! A rendered object.

use std::borrow::Cow;

use serde_json::Value;

use super::hook::Hook;
use super::schemas::Packed;
use crate::api::ObjectKey;

#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    /// The API version without its group.
    pub version: String,
    /// A CRD may lack its schemas here; see [`Object::whole`].
    pub body: Value,
    pub(super) schemas: Option<Packed>,
    /// Where the bundle defines it, such as `manifests/a.yaml:12`.
    pub origin: String,
    /// To be created if missing, and left as it is if it is someone else's: the install namespace, or a CRD in `crds/`.
    pub if_absent: bool,
    /// To be skipped while the cluster does not serve its kind.
    pub optional: bool,
    pub hook: Option<Hook>,
    pub order: Order,
    /// JSON pointers to all that differs between two runs of a chart.
    pub random: Vec<String>,
    /// JSON pointers to what a chart makes up, such as a password, and what therefore keeps its live value.
    pub generated: Vec<String>,
    /// It is a Secret with such a value in some key that is applied as it stands.
    pub holds_generated: bool,
}

impl Object {
    pub fn new(key: ObjectKey, version: String, body: Value, origin: String) -> Self {
        let (schemas, if_absent, optional, hook, order, random, generated, holds_generated) = Default::default();
        Self {
            key,
            version,
            body,
            schemas,
            origin,
            if_absent,
            optional,
            hook,
            order,
            random,
            generated,
            holds_generated,
        }
    }

    pub fn with_hook(self, hook: Hook) -> Self {
        Self { hook: Some(hook), ..self }
    }

    /// The body with its schemas.
    pub fn whole(&self) -> Cow<'_, Value> {
        let mut body = Cow::Borrowed(&self.body);
        self.schemas.iter().for_each(|schemas| schemas.put_into(body.to_mut()));
        body
    }

    /// The object with its schemas in its body.
    pub fn unpacked(mut self) -> Self {
        self.schemas.take().iter().for_each(|schemas| schemas.put_into(&mut self.body));
        self
    }

    /// Has the schemas in the body for as long as `edit` runs.
    pub(super) fn edit_whole<T>(&mut self, edit: impl FnOnce(&mut Self) -> T) -> T {
        let Some(schemas) = self.schemas.take() else { return edit(self) };
        schemas.put_into(&mut self.body);
        let result = edit(self);
        self.schemas = Packed::take_from(&mut self.body).map(|(packed, _)| packed);
        result
    }
}

/// Where an object of a chart stands towards the hooks that run before it is applied.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Order {
    /// Namespaces and CRDs come before them, and all else after.
    #[default]
    ByKind,
    BeforeHooks,
    AfterHooks,
}
