//! From a manifest to its revision, for a command.

use std::sync::Arc;

use serde_json::Value;

use crate::api::{BundleDeployment, Spec};
use crate::cluster;
use crate::resolve::{Content, Request, Resolver};
use crate::revision::{Origin, Revision, SpecHash};

pub type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// Resolving reports a Secret of `valuesFrom` that cannot be read.
pub async fn request(resolver: &Resolver, bd: &BundleDeployment, spec: &Arc<Spec>) -> Request {
    let values = resolver.values_digest(spec).await.ok();
    Request::new(&bd.name, spec, SpecHash::of(spec, values.as_deref()))
}

pub async fn resolve(resolver: &Resolver, request: Request) -> Fallible<(Arc<Revision>, Origin)> {
    content(resolver.resolve(&request).await.result?.content)
}

pub fn content(content: Content) -> Fallible<(Arc<Revision>, Origin)> {
    match content {
        Content::Revision(revision, origin) => Ok((revision, *origin)),
        Content::Flawed(flaw) => Err(flaw.into()),
        Content::Known => Err("the source gave no content".into()),
    }
}

pub fn read(manifest: &Value) -> Fallible<(BundleDeployment, Arc<Spec>)> {
    let bd = cluster::read_bundle_deployment(manifest.to_string().as_bytes())?;
    let spec = bd.spec.clone()?;
    if !spec.is_ours() {
        return Err(format!("{} has a provisionerClassName that davit leaves alone", bd.name).into());
    }
    Ok((bd, spec))
}
