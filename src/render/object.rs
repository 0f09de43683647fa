//! A rendered object, and when it is applied if it is a Helm hook.

use std::borrow::Cow;

use serde::{Deserialize, Serialize};
use serde_json::Value;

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
    /// To be created if missing, and otherwise left as it is.
    pub if_absent: bool,
    /// To be skipped while the cluster does not serve its kind.
    pub optional: bool,
    pub hook: Option<Hook>,
    /// JSON pointers to what a chart makes up on each run, such as a password.
    pub generated: Vec<String>,
}

impl Object {
    pub fn new(key: ObjectKey, version: String, body: Value, origin: String) -> Self {
        let (schemas, generated) = (None, Vec::new());
        Self { key, version, body, schemas, origin, if_absent: false, optional: false, hook: None, generated }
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

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Moment {
    Before,
    After,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Hook {
    pub install: Option<Moment>,
    pub upgrade: Option<Moment>,
    pub rollback: Option<Moment>,
    pub weight: i32,
    /// It is a Job or a Pod: each revision starts it anew, and waits for its end.
    pub runs: bool,
}

impl Hook {
    pub fn first_moment(&self) -> Option<Moment> {
        self.install.or(self.upgrade).or(self.rollback)
    }
}
