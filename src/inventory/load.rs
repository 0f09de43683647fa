//! Reads an inventory from the store.

use std::collections::BTreeMap;

use super::recovery::recover;
use super::revisions::Inventory;
use crate::api::BundleDeployment;
use crate::cluster::ApiError;
use crate::revision::Store;

pub async fn load(store: &Store, bd: &BundleDeployment) -> Result<Inventory, ApiError> {
    let (stored, unix_ms) = (store.state(&bd.name).await?, jiff::Timestamp::now().as_millisecond());
    let recovered = recover(bd, stored, store.ids(&bd.name), unix_ms);
    let mut loaded = BTreeMap::new();
    for id in recovered.live_ids() {
        loaded.extend(store.revision(&bd.name, id).await?.map(|revision| (id.to_owned(), revision)));
    }
    Ok(recovered.with_revisions(loaded))
}
