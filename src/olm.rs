//! Recognises what OLM runs and owns. It deletes objects with their ClusterServiceVersion, whoever has them by then.

use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::Kind;
use crate::cluster::{ApiError, Cluster, List, View};
use crate::converge::Installer;
use crate::json::{items, members, string};

pub const CLUSTER_SERVICE_VERSION: Kind = ("operators.coreos.com", "ClusterServiceVersion");

pub struct OlmInstall {
    pub package: String,
    pub version: String,
    pub phase: String,
}

/// OLM labels a ClusterServiceVersion `operators.coreos.com/<package>.<namespace>`. Only a package may have dots.
fn installs_of(csv: &Value) -> Vec<OlmInstall> {
    let install = |label: &str| {
        Some(OlmInstall {
            package: label.strip_prefix("operators.coreos.com/")?.rsplit_once('.')?.0.into(),
            version: string(&csv["spec"]["version"]).into(),
            phase: csv["status"]["phase"].as_str().unwrap_or("Pending").into(),
        })
    };
    members(&csv["metadata"]["labels"]).filter_map(|(label, _)| install(label)).collect()
}

fn named_owners(object: &Value) -> Vec<ObjectKey> {
    let (metadata, labels) = (&object["metadata"], &object["metadata"]["labels"]);
    let (group, kind) = CLUSTER_SERVICE_VERSION;
    // An OperatorCondition has its ClusterServiceVersion's name, and passes the ownership on to a Role and its binding.
    let is_olms = |owner: &&Value| {
        string(&owner["apiVersion"]).starts_with(group)
            && (owner["kind"] == kind || owner["kind"] == "OperatorCondition")
    };
    let referenced =
        items(&metadata["ownerReferences"]).filter(is_olms).map(|owner| (&metadata["namespace"], &owner["name"]));
    let labelled = (labels["olm.owner.kind"] == kind).then(|| (&labels["olm.owner.namespace"], &labels["olm.owner"]));
    let keys = referenced
        .chain(labelled)
        .map(|(namespace, name)| ObjectKey::new(CLUSTER_SERVICE_VERSION, string(namespace), string(name)));
    keys.filter(|key| !key.namespace.is_empty() && !key.name.is_empty()).collect()
}

pub async fn installs(cluster: &Cluster) -> Result<Vec<OlmInstall>, ApiError> {
    let Some(resource) = cluster.discovery.resolve_any(&CLUSTER_SERVICE_VERSION.into(), None).await? else {
        return Ok(Vec::new());
    };
    let read = |json: &[u8]| installs_of(&crate::cluster::parse(json).unwrap_or_default());
    let (mut list, mut found) = (List::new(&resource, View::Full, 20).labelled("!olm.copiedFrom"), Vec::new());
    while let Some(page) = list.page(&cluster.client, read).await? {
        found.extend(page.into_iter().flatten());
    }
    Ok(found)
}

/// The ClusterServiceVersions that an object names as its owners.
pub fn installers_of(object: &Value) -> Vec<Installer> {
    let installer = |key: ObjectKey| Installer {
        explanation: format!(
            "it belongs to OLM's ClusterServiceVersion {}/{} and is never adopted, since OLM would delete it later; \
             remove the Subscription and that ClusterServiceVersion first",
            key.namespace, key.name
        ),
        key,
    };
    named_owners(object).into_iter().map(installer).collect()
}
