//! Keeps Helm from deleting what davit has taken over.

use crate::cluster::{ApiError, Apply, Client, View};
use crate::helm::Records;
use crate::revision::HelmRelease;

/// The write is made as `user`, so that a tenant retires no release that it could not have uninstalled.
pub async fn retire(client: &Client, user: Option<String>, release: &HelmRelease) -> Result<(), ApiError> {
    match Records::find(client, release).await? {
        Some(records) => records.retire(&client.acting_as(user), Apply::write(View::Metadata)).await,
        None => Ok(()),
    }
}
