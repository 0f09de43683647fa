//! Flux and Argo CD, which would undo a takeover, and delete the objects once their own resource is deleted.

use std::collections::BTreeMap;

use serde_json::Value;

use crate::api::ObjectKey;
use crate::api::kinds::Kind;
use crate::cluster::{ApiError, Cluster, List, View};
use crate::json::{items, string};

const HELM_RELEASE: Kind = ("helm.toolkit.fluxcd.io", "HelmRelease");
const APPLICATION: Kind = ("argoproj.io", "Application");

/// The `metadata` of each live object that is about to be taken over.
pub type Taken = BTreeMap<ObjectKey, Value>;

pub struct Driver {
    pub key: ObjectKey,
    /// What it drives, and how to let go of that.
    pub explanation: String,
}

/// The namespace and name of the release that Helm has marked an object with.
pub fn release_of(metadata: &Value) -> Option<(&str, &str)> {
    let annotation = |name: &str| metadata["annotations"][name].as_str();
    annotation("meta.helm.sh/release-namespace").zip(annotation("meta.helm.sh/release-name"))
}

pub async fn find(cluster: &Cluster, taken: &Taken) -> Result<Vec<Driver>, ApiError> {
    let mut drivers = Vec::new();
    for (kind, judge) in [(HELM_RELEASE, of_flux as fn(&Value, &Taken) -> _), (APPLICATION, of_argo)] {
        let Some(resource) = cluster.discovery.resolve_any(&kind.into(), None).await? else { continue };
        let read = |json: &[u8]| judge(&crate::cluster::parse(json).unwrap_or_default(), taken);
        drivers.extend(List::new(&resource, View::Full, 20).all(&cluster.client, read).await?);
    }
    Ok(drivers)
}

fn namespace_and_name(object: &Value) -> (&str, &str) {
    (string(&object["metadata"]["namespace"]), string(&object["metadata"]["name"]))
}

fn of_flux(object: &Value, taken: &Taken) -> Option<Driver> {
    let ((namespace, name), spec) = (namespace_and_name(object), &object["spec"]);
    let target = spec["targetNamespace"].as_str();
    let default_name = target.map_or_else(|| name.to_owned(), |target| format!("{target}-{name}"));
    let release = (target.unwrap_or(namespace), spec["releaseName"].as_str().unwrap_or(&default_name));
    let is_driven = |metadata: &&Value| {
        let label = |field: &str| string(&metadata["labels"][format!("helm.toolkit.fluxcd.io/{field}")]);
        (label("namespace"), label("name")) == (namespace, name) || release_of(metadata) == Some(release)
    };
    // With a kubeConfig it installs into another cluster.
    taken.values().find(is_driven).filter(|_| spec["kubeConfig"].is_null())?;
    let explanation = format!(
        "Flux's HelmRelease {namespace}/{name} still drives the release. Deleting it would uninstall the release unless it \
         is suspended, so first set its spec.suspend to true, in Git if it comes from there, and then delete it"
    );
    Some(Driver { key: ObjectKey::new(HELM_RELEASE, namespace, name), explanation })
}

fn of_argo(object: &Value, taken: &Taken) -> Option<Driver> {
    let ((namespace, name), destination) = (namespace_and_name(object), &object["spec"]["destination"]);
    let is_here = destination["server"]
        .as_str()
        .is_none_or(|server| server.is_empty() || server.contains("//kubernetes.default"))
        && destination["name"].as_str().is_none_or(|name| matches!(name, "" | "in-cluster"));
    let is_listed = |resource: &Value| {
        let [group, kind, namespace, name] =
            ["group", "kind", "namespace", "name"].map(|field| string(&resource[field]));
        taken.contains_key(&ObjectKey::new((group, kind), namespace, name))
    };
    // An Application outside Argo CD's own namespace is tracked as namespace_name.
    let is_it = |tracked: &str| tracked == name || tracked.split_once('_') == Some((namespace, name));
    let is_tracked = |metadata: &Value| {
        let id = string(&metadata["annotations"]["argocd.argoproj.io/tracking-id"]);
        let instance = |label: &str| is_it(string(&metadata["labels"][label]));
        // Charts set the last label too, so it counts only while the Application does not say what it has.
        id.split_once(':').is_some_and(|(application, _)| is_it(application))
            || instance("argocd.argoproj.io/instance")
            || (is_here && object["status"]["resources"].is_null() && instance("app.kubernetes.io/instance"))
    };
    let drives = (is_here && items(&object["status"]["resources"]).any(is_listed)) || taken.values().any(is_tracked);
    let explanation = format!(
        "Argo CD's Application {namespace}/{name} still drives these objects. Deleting it could delete them, so first remove \
         its resources-finalizer.argocd.argoproj.io finalizer, in Git or its ApplicationSet if it comes from there, and \
         then run: argocd app delete {namespace}/{name} --cascade=false"
    );
    drives.then(|| Driver { key: ObjectKey::new(APPLICATION, namespace, name), explanation })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn taken(metadata: Value) -> Taken {
        Taken::from([(ObjectKey::new(("apps", "Deployment"), "app", "db"), metadata)])
    }

    #[test]
    fn a_helm_release_is_told_by_its_labels_or_by_the_name_of_its_release() {
        let marked =
            |name| json!({"annotations": {"meta.helm.sh/release-namespace": "app", "meta.helm.sh/release-name": name}});
        let labelled =
            json!({"labels": {"helm.toolkit.fluxcd.io/namespace": "flux", "helm.toolkit.fluxcd.io/name": "db"}});
        for (spec, metadata, drives) in [
            (json!({"targetNamespace": "app"}), marked("app-db"), true),
            (json!({"targetNamespace": "app", "releaseName": "x", "suspend": true}), marked("x"), true),
            (json!({}), labelled.clone(), true),
            (json!({}), marked("db"), false),
            (json!({"kubeConfig": {}}), labelled, false),
        ] {
            let object = json!({"metadata": {"namespace": "flux", "name": "db"}, "spec": spec});
            assert_eq!(of_flux(&object, &taken(metadata)).is_some(), drives, "{object}");
        }
    }

    #[test]
    fn an_application_is_told_by_what_it_lists_in_this_cluster_or_by_its_tracking_id() {
        let listed = json!([{"group": "apps", "kind": "Deployment", "namespace": "app", "name": "db"}]);
        let tracked = |id| json!({"annotations": {"argocd.argoproj.io/tracking-id": id}});
        let of_chart = json!({"labels": {"app.kubernetes.io/instance": "db"}});
        for (server, resources, metadata, drives) in [
            ("https://kubernetes.default.svc", listed.clone(), json!({}), true),
            ("https://other.example", listed, json!({}), false),
            ("https://other.example", json!([]), tracked("argocd_db:apps/Deployment:app/db"), true),
            ("", json!([]), tracked("other:apps/Deployment:app/db"), false),
            ("", json!([]), of_chart.clone(), false),
            ("", Value::Null, of_chart, true),
        ] {
            let mut object =
                json!({"metadata": {"namespace": "argocd", "name": "db"}, "status": {"resources": resources}});
            object["spec"] = json!({"destination": {"server": server}});
            assert_eq!(of_argo(&object, &taken(metadata)).is_some(), drives, "{object}");
        }
    }
}
