//! One side of a comparison.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::ObjectKey;

pub type Objects = BTreeMap<ObjectKey, Value>;
