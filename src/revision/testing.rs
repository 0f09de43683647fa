//! Revisions for unit tests.

use std::sync::Arc;

use serde_json::Value;

use super::Revision;
use crate::api::ObjectKey;
use crate::json::string;
use crate::render::{Format, Object, Rendered};

pub fn object(body: Value) -> Object {
    let api_version = string(&body["apiVersion"]);
    let (group, version) = api_version.rsplit_once('/').unwrap_or(("", api_version));
    let metadata = &body["metadata"];
    let key = ObjectKey::new((group, string(&body["kind"])), string(&metadata["namespace"]), string(&metadata["name"]));
    Object::new(key, version.into(), body.clone(), String::new())
}

pub fn revision(id: &str, bodies: impl IntoIterator<Item = Value>) -> Arc<Revision> {
    of_objects(id, bodies.into_iter().map(object).collect())
}

pub fn of_objects(id: &str, objects: Vec<Object>) -> Arc<Revision> {
    Arc::new(Revision::new("shop", id.into(), Rendered::of(Format::Plain, objects), None).unwrap())
}
