//! Writes on behalf of others, under a field manager of its own, so that davit's applies leave those values alone.

use serde_json::{Value, json};

use super::requests::Write;
use crate::api::kinds::{CONFIG_MAP, SECRET};
use crate::api::names::{self, PROXY_MANAGER};
use crate::cluster::{ApiError, Apply, View};
use crate::converge::{carry, others_fields};
use crate::json::{self, escape_step};
use crate::revision::Generated;

impl Write<'_> {
    /// Goes before the apply.
    pub(super) async fn act_for_others(&self) -> Result<(), ApiError> {
        if self.is_dry() {
            return Ok(());
        }
        // A crash may have come between the creation of a replacement and this.
        if let Some(carried) = &self.past.carried {
            self.share_keys(&carried.values).await?;
        }
        self.trim_dropped_lists().await
    }

    async fn own_object(&self) -> Result<Option<Value>, ApiError> {
        let object = self.client.get_value(&self.resource, &self.item.key).await?;
        Ok(object.filter(|object| object["metadata"]["labels"][names::OWNER_NAME_LABEL] == self.session.owner()))
    }

    /// An immutable object has to be created with the keys of others, which makes them davit's.
    pub(super) async fn share_keys(&self, carried: &Generated) -> Result<(), ApiError> {
        let key = &self.item.key;
        let is_others = |(pointer, _): &(&String, &Value)| {
            let is_a_key = pointer.starts_with("/data/") || pointer.starts_with("/binaryData/");
            is_a_key && (key.is(SECRET) || key.is(CONFIG_MAP)) && carry::is_left_open(&key.kind, &self.body, pointer)
        };
        let mut keys: Vec<_> = carried.iter().filter(is_others).collect();
        if keys.is_empty() {
            return Ok(());
        }
        let Some(object) = self.own_object().await? else { return Ok(()) };
        keys.retain(|(pointer, value)| object.pointer(pointer) == Some(*value));
        if keys.iter().all(|(pointer, _)| others_fields::has_other_setter(&object, &json::steps(pointer))) {
            return Ok(());
        }
        let metadata = json!({"name": key.name, "resourceVersion": object["metadata"]["resourceVersion"]});
        let mut body = json!({"apiVersion": object["apiVersion"], "kind": object["kind"], "metadata": metadata});
        keys.into_iter().for_each(|(pointer, value)| json::set(&mut body, &json::steps(pointer), value.clone()));
        self.client.apply_as(PROXY_MANAGER, &self.resource, key, &body, Apply::write(View::Metadata)).await.map(drop)
    }

    /// An apply removes a list whole or not at all, and so cannot take the bundle's items from among a platform's.
    async fn trim_dropped_lists(&self) -> Result<(), ApiError> {
        let kind = &self.item.key.kind;
        if self.is_repair() || !others_fields::can_be_extended(kind) {
            return Ok(());
        }
        let previous = self.previous().await?;
        if !others_fields::drops_extensible(kind, &self.body, &previous) {
            return Ok(());
        }
        let Some(object) = self.own_object().await? else { return Ok(()) };
        let replace = |(path, value): (Vec<String>, Value)| {
            let pointer = String::from_iter(path.iter().map(|step| format!("/{}", escape_step(step))));
            json!({"op": "replace", "path": pointer, "value": value})
        };
        let mut patch = Vec::from_iter(others_fields::remains(kind, &self.body, &object, &previous).map(replace));
        if patch.is_empty() {
            return Ok(());
        }
        let version = object["metadata"]["resourceVersion"].clone();
        patch.push(replace((json::steps("/metadata/resourceVersion"), version)));
        let (path, how) = (self.resource.path(&self.item.key), Apply::write(View::Metadata));
        self.client.patch_as(PROXY_MANAGER, path, &patch.into(), how).await.map(drop)
    }
}
