//! Finds the objects that OLM has marked as one operator's.

use std::collections::BTreeMap;

use futures::TryStreamExt;
use serde_json::Value;

use super::marks::{Marked, Owner};
use super::objects::csv_key;
use crate::api::kinds::{CLUSTER_SERVICE_VERSION, OPERATOR_CONDITION, RBAC, ROLE_BINDING, SERVICE};
use crate::cluster::{ApiError, Client, Cluster, List, Resource, View, parse};
use crate::json::items;

pub async fn scan(cluster: &Cluster, csv: &Value, package: &str) -> Result<Vec<Marked>, ApiError> {
    let owner = &Owner { csv: csv_key(csv), package };
    // An aggregated API that is down has nothing that a bundle could have shipped.
    let (resources, errors) = cluster.discovery.everything().await?;
    if let Some(error) = errors.into_iter().find(|error| !error.is_unavailable() && !error.is_not_found()) {
        return Err(error.context("cannot tell which kinds the cluster has"));
    }
    let may_be_marked = |resource: &Resource| {
        resource.kind.kind != "Event"
            && (resource.kind.group != CLUSTER_SERVICE_VERSION.0 || resource.is(OPERATOR_CONDITION))
    };
    let lists =
        resources.iter().filter(|it| may_be_marked(it)).map(|resource| marked(&cluster.client, resource, owner));
    let lists: Vec<_> = cluster.client.width().buffered(lists.collect()).try_collect().await?;
    let mut found: BTreeMap<_, _> = lists.into_iter().flatten().map(|marked| (marked.key.clone(), marked)).collect();
    for service in Vec::from_iter(found.keys().filter(|key| key.is(SERVICE)).map(|key| key.name.clone())) {
        found.extend(authentication_reader(&cluster.client, &service, owner).await?.map(|it| (it.key.clone(), it)));
    }
    Ok(found.into_values().collect())
}

async fn marked(client: &Client, resource: &Resource, owner: &Owner<'_>) -> Result<Vec<Marked>, ApiError> {
    let (home, named, labelled) =
        (owner.csv.namespace.as_str(), format!("olm.owner={}", owner.csv.name), owner.label());
    // A name that is too long for a label is in none.
    let by_name = (owner.csv.name.len() <= 63).then_some(("", named.as_str()));
    let places: Vec<_> = match (resource.namespaced, resource.kind.group == RBAC) {
        (true, false) => vec![(home, "")],
        (true, true) => [(home, "")].into_iter().chain(by_name).collect(),
        (false, _) if resource.kind.is_built_in() && resource.kind.kind != "Node" => vec![("", "")],
        (false, _) => [("", labelled.as_str())].into_iter().chain(by_name).collect(),
    };
    let read =
        |json: &[u8]| parse::<Value>(json).ok().filter(|it| owner.has_marked(it)).map(|it| owner.note(resource, &it));
    let mut found = Vec::new();
    for (namespace, selector) in places {
        match List::new(resource, View::Metadata, 500).within(namespace).labelled(selector).all(client, read).await {
            Ok(marked) => found.extend(marked),
            // OLM installs no kind that needs a conversion webhook or an aggregated API.
            Err(error)
                if !resource.kind.is_built_in()
                    && (error.is_unavailable() || error.is_not_found() || error.is_conversion_failure()) => {}
            Err(error) => return Err(error.context(format!("cannot list {}", resource.kind))),
        }
    }
    // Kubernetes copies a Service's labels to these.
    found.retain(|marked| !matches!(marked.key.kind.kind.as_str(), "Endpoints" | "EndpointSlice"));
    Ok(found)
}

/// The binding in `kube-system` that OLM makes for a webhook's Service. Only its name and its subject tell whose it is.
async fn authentication_reader(client: &Client, service: &str, owner: &Owner<'_>) -> Result<Option<Marked>, ApiError> {
    let resource = Resource::known(ROLE_BINDING, "v1", "rolebindings", true);
    let binding = client.get_value(&resource, &resource.key("kube-system", &format!("{service}-auth-reader"))).await?;
    let is_its = |binding: &Value| {
        binding["roleRef"]["name"] == "extension-apiserver-authentication-reader"
            && items(&binding["subjects"]).all(|subject| subject["namespace"] == *owner.csv.namespace)
    };
    Ok(binding.filter(is_its).map(|binding| Marked { is_replaceable: true, ..owner.note(&resource, &binding) }))
}
