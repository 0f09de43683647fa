//! Recognises what OLM runs and owns. It deletes objects with their ClusterServiceVersion, whoever has them by then.

use serde_json::{Value, json};

use crate::api::ObjectKey;
use crate::api::kinds::{CLUSTER_SERVICE_VERSION, OPERATOR_CONDITION};
use crate::cluster::{self, ApiError, Cluster, List, View};
use crate::converge::Installer;
use crate::json::{items, members, string};
use crate::render::Watch;

/// Followed by `<package>.<namespace>`, it labels the objects of one operator.
pub const OPERATOR_LABEL: &str = "operators.coreos.com/";
/// Followed by a hash, it annotates a CRD with the `<namespace>/<name>` of a ClusterServiceVersion that ships it.
pub const ALONGSIDE: &str = "operatorframework.io/installed-alongside-";
pub const COPIED_FROM: &str = "olm.copiedFrom";
/// Selects the ClusterServiceVersions that are no copies.
pub const ORIGINALS: &str = "!olm.copiedFrom";

/// What OLM has on the cluster.
#[derive(Default)]
pub struct Operators {
    pub installs: Vec<OlmInstall>,
    /// The ClusterServiceVersions that OLM runs, each with the resources that it reconciles.
    pub watchers: Vec<(ObjectKey, Watch)>,
}

pub struct OlmInstall {
    pub package: String,
    pub version: String,
    pub phase: String,
    pub properties: Value,
}

/// The packages that a ClusterServiceVersion is labelled with. Only a package may have dots, and not a namespace.
pub fn packages_of(csv: &Value) -> impl Iterator<Item = &str> {
    members(&csv["metadata"]["labels"])
        .filter_map(|(label, _)| Some(label.strip_prefix(OPERATOR_LABEL)?.rsplit_once('.')?.0))
}

/// What a ClusterServiceVersion provides and requires, as a list of properties.
pub fn properties_of(csv: &Value) -> Value {
    let noted = string(&csv["metadata"]["annotations"]["operatorframework.io/properties"]);
    let (noted, spec) = (serde_json::from_str::<Value>(noted).unwrap_or_default(), &csv["spec"]);
    let mut properties: Vec<_> =
        items(&noted["properties"]).filter(|property| property["type"] != "olm.bundle.object").cloned().collect();
    let identity = |name| json!({"type": "olm.package", "value": {"packageName": name, "version": spec["version"]}});
    properties.extend(packages_of(csv).map(identity));
    for (list, kind) in [("owned", "olm.gvk"), ("required", "olm.gvk.required")] {
        for api in items(&spec["customresourcedefinitions"][list]).chain(items(&spec["apiservicedefinitions"][list])) {
            let group = api["group"].as_str().or_else(|| Some(string(&api["name"]).split_once('.')?.1));
            let value = json!({"group": group, "version": api["version"], "kind": api["kind"]});
            properties.push(json!({"type": kind, "value": value}));
        }
    }
    properties.into()
}

fn installs_of(csv: &Value) -> Vec<OlmInstall> {
    let install = |package: &str| OlmInstall {
        package: package.into(),
        version: string(&csv["spec"]["version"]).into(),
        phase: csv["status"]["phase"].as_str().unwrap_or("Pending").into(),
        properties: properties_of(csv),
    };
    packages_of(csv).map(install).collect()
}

/// The ClusterServiceVersions that an object names as its owners.
pub fn owners_of(object: &Value) -> Vec<ObjectKey> {
    let (metadata, labels) = (&object["metadata"], &object["metadata"]["labels"]);
    let (group, kind) = CLUSTER_SERVICE_VERSION;
    // An OperatorCondition has its ClusterServiceVersion's name, and passes the ownership on to a Role and its binding.
    let is_olms = |owner: &&Value| {
        string(&owner["apiVersion"]).starts_with(group)
            && (owner["kind"] == kind || owner["kind"] == OPERATOR_CONDITION.1)
    };
    // What OLM copies into a watched namespace is owned by the copy of the ClusterServiceVersion there.
    let home = |namespace| labels[COPIED_FROM].as_str().unwrap_or(string(namespace));
    let referenced =
        items(&metadata["ownerReferences"]).filter(is_olms).map(|owner| (&metadata["namespace"], &owner["name"]));
    let labelled = (labels["olm.owner.kind"] == kind).then(|| (&labels["olm.owner.namespace"], &labels["olm.owner"]));
    let keys = referenced
        .chain(labelled)
        .map(|(namespace, name)| ObjectKey::new(CLUSTER_SERVICE_VERSION, home(namespace), string(name)));
    keys.filter(|key| !key.namespace.is_empty() && !key.name.is_empty()).collect()
}

/// Without target namespaces it is in no OperatorGroup, and OLM does not run it. Nor does it run a second provider.
fn watcher_of(csv: &Value) -> Option<(ObjectKey, Watch)> {
    let (metadata, is_refused) = (&csv["metadata"], csv["status"]["reason"] == "InterOperatorGroupOwnerConflict");
    let targets = metadata["annotations"]["olm.targetNamespaces"].as_str().filter(|_| !is_refused)?;
    let owned = items(&csv["spec"]["customresourcedefinitions"]["owned"]).map(|api| string(&api["name"]).to_owned());
    let key = ObjectKey::new(CLUSTER_SERVICE_VERSION, string(&metadata["namespace"]), string(&metadata["name"]));
    Some((key, Watch::new(owned, targets)))
}

impl Operators {
    pub async fn read(cluster: &Cluster) -> Result<Self, ApiError> {
        let Some(resource) = cluster.discovery.resolve_any(&CLUSTER_SERVICE_VERSION.into(), None).await? else {
            return Ok(Self::default());
        };
        let read = |json: &[u8]| cluster::parse(json).map(|csv| (installs_of(&csv), watcher_of(&csv)));
        let list = List::new(&resource, View::Full, 20).labelled(ORIGINALS);
        let (installs, watchers): (Vec<_>, Vec<_>) = list.all(&cluster.client, read).await?.into_iter().unzip();
        let (installs, watchers) = (installs.into_iter().flatten(), watchers.into_iter().flatten());
        Ok(Self { installs: installs.collect(), watchers: watchers.collect() })
    }
}

/// The ClusterServiceVersions that ship a CRD. They do not own it, and may be gone.
fn users_of(crd: &Value) -> impl Iterator<Item = ObjectKey> {
    let noted = members(&crd["metadata"]["annotations"]).filter(|(name, _)| name.starts_with(ALONGSIDE));
    let names = noted.filter_map(|(_, value)| string(value).split_once('/'));
    names.map(|(namespace, name)| ObjectKey::new(CLUSTER_SERVICE_VERSION, namespace, name))
}

/// The ClusterServiceVersions that own or ship an object.
pub fn installers_of(object: &Value) -> Vec<Installer> {
    let installer = |owns, key: ObjectKey| {
        let explanation = format!(
            "it {} OLM's ClusterServiceVersion {}/{}; move that operator with `davit migrate olm`, or delete this BundleDeployment to leave it to OLM",
            if owns { "belongs to" } else { "is also shipped by" },
            key.namespace,
            key.name
        );
        Installer { key, owns, explanation }
    };
    let owners = owners_of(object).into_iter().map(|key| installer(true, key));
    owners.chain(users_of(object).map(|key| installer(false, key))).collect()
}
