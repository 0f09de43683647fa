//! A bundle's objects, without a look at what runs.

use std::sync::Arc;

use serde_json::Value;

use super::request::{Fallible, read, request, resolve};
use crate::cluster::Client;
use crate::preflight::least::Shipped;
use crate::resolve::{Request, Resolver};
use crate::revision::Facts;
use crate::services::Services;
use crate::settings::Settings;

/// Renders BundleDeployments as the controller would. Without a client, a source that needs a cluster is refused.
pub struct Renderer(Resolver);

impl Renderer {
    pub fn new(settings: Settings, client: Option<&Client>) -> Self {
        Self(match client {
            Some(client) => Services::start(settings, client.read_only()).resolver,
            None => Resolver::new(Arc::new(settings), None),
        })
    }

    pub fn resolver(&self) -> &Resolver {
        &self.0
    }

    /// The objects of a BundleDeployment's bundle in the order of their phases, and what is known of the bundle.
    pub async fn render(&self, manifest: &Value, finds_lookups: bool) -> Fallible<(Vec<Shipped>, Facts)> {
        let (bd, spec) = read(manifest)?;
        let (revision, origin) =
            resolve(&self.0, Request { finds_lookups, ..request(&self.0, &bd, &spec).await }).await?;
        let mut items: Vec<_> = revision.items().chain(revision.hook_items()).collect();
        items.sort_by_key(|item| item.phase);
        let mut objects = Vec::new();
        for item in items {
            objects.push(Shipped { key: item.key.clone(), body: self.0.body(&item).await?, if_absent: item.if_absent });
        }
        let mut facts = Facts { version: Some(origin.version), ..revision.facts.clone() };
        facts
            .warnings
            .extend(revision.observed.get().and_then(|it| it.missing_rights(&spec)).filter(|_| !finds_lookups));
        Ok((objects, facts))
    }
}
