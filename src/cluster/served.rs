//! All that the cluster serves, in two requests and never from a cache.

use http::Method;
use serde::Deserialize;

use super::client::Request;
use super::{ApiError, Client, Resource};
use crate::api::GroupKind;

const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
                          application/json;g=apidiscovery.k8s.io;v=v2beta1;as=APIGroupDiscoveryList";

#[derive(Deserialize)]
struct Groups {
    items: Option<Vec<Group>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Group {
    metadata: Metadata,
    versions: Vec<Version>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Metadata {
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Version {
    version: String,
    resources: Vec<Served>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Served {
    #[serde(alias = "subresource")]
    resource: String,
    response_kind: Option<Kind>,
    scope: String,
    verbs: Option<Vec<String>>,
    subresources: Vec<Served>,
}

#[derive(Deserialize)]
struct Kind {
    kind: String,
}

impl Client {
    /// Subresources too. A version that shows no kinds, as a dead aggregated API does, is one resource with an empty kind.
    pub async fn served(&self) -> Result<Vec<Resource>, ApiError> {
        let ask = async |path: &str| {
            let reply = self.call(Request::new(Method::GET, path.into()).accept(AGGREGATED)).await?;
            Ok::<_, ApiError>(reply.parse::<Groups>()?.items.unwrap_or_default())
        };
        let (core, others) = futures::try_join!(ask("/api"), ask("/apis"))?;
        let mut all = Vec::new();
        for Group { metadata: Metadata { name: group }, versions } in core.into_iter().chain(others) {
            for Version { version, resources } in versions {
                let resource = |served: &Served, plural: String, namespaced| Resource {
                    kind: GroupKind::new(&group, served.response_kind.as_ref().map_or("", |it| &it.kind)),
                    version: version.clone(),
                    plural,
                    namespaced,
                    watchable: served.verbs.iter().flatten().any(|verb| verb == "watch"),
                    has_status: served.subresources.iter().any(|it| it.resource == "status"),
                };
                all.extend(resources.is_empty().then(|| resource(&Served::default(), String::new(), false)));
                for served in &resources {
                    let (plural, namespaced) = (&served.resource, served.scope == "Namespaced");
                    all.push(resource(served, plural.clone(), namespaced));
                    all.extend(
                        served
                            .subresources
                            .iter()
                            .map(|it| resource(it, format!("{plural}/{}", it.resource), namespaced)),
                    );
                }
            }
        }
        Ok(all)
    }
}
