//! A rendered object, and when it is applied if it is a Helm hook.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::api::ObjectKey;

#[derive(Clone, Debug)]
pub struct Object {
    pub key: ObjectKey,
    /// The API version without its group.
    pub version: String,
    pub body: Value,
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
        Self { key, version, body, origin, if_absent: false, optional: false, hook: None, generated: Vec::new() }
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
