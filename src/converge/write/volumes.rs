//! What a StatefulSet's new `volumeClaimTemplates` mean for the claims that exist.

use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use serde_json::{Value, json};

use super::requests::Write;
use crate::api::ObjectKey;
use crate::cluster::{self, ApiError, Apply, List, Resource, View};
use crate::json::{self, items, string};

const SIZE: &str = "/spec/resources/requests/storage";

#[derive(Default)]
pub struct Resize {
    /// Nothing else that is immutable changes.
    pub is_only_change: bool,
    pub shrinks: bool,
    /// The claims that the API server lets grow, each with its new size.
    pub growing: Vec<(ObjectKey, Value)>,
    /// The claims that keep another size than their template's.
    pub staying: Vec<ObjectKey>,
    /// Why the first of those cannot grow.
    pub refusal: Option<ApiError>,
}

/// A Kubernetes quantity. Sizes are only compared, so a float is exact enough.
fn bytes(quantity: &Value) -> Option<f64> {
    let Some(text) = quantity.as_str() else { return quantity.as_f64() };
    let scaled = (1..).zip(["K", "M", "G", "T", "P", "E"]).find_map(|(power, prefix)| {
        let binary = text.strip_suffix(&format!("{prefix}i")).map(|number| (number, 1024f64.powi(power)));
        binary.or(text.strip_suffix(if power == 1 { "k" } else { prefix }).map(|number| (number, 1000f64.powi(power))))
    });
    let (number, unit) = scaled.or(text.strip_suffix('m').map(|number| (number, 0.001))).unwrap_or((text, 1.0));
    Some(number.parse::<f64>().ok()? * unit)
}

impl Write<'_> {
    /// Found by dry runs. `None` if no template changes its size.
    pub(super) async fn plan_resize(&self, object: &Value, body: &Value) -> Result<Option<Resize>, ApiError> {
        let (mut resize, mut sizes, mut at_old_sizes) = (Resize::default(), Vec::new(), body.clone());
        for (index, template) in items(&body["spec"]["volumeClaimTemplates"]).enumerate() {
            let name = &template["metadata"]["name"];
            let live = items(&object["spec"]["volumeClaimTemplates"]).find(|live| live["metadata"]["name"] == *name);
            let Some((new, old)) = template.pointer(SIZE).zip(live.and_then(|live| live.pointer(SIZE))) else {
                continue;
            };
            if bytes(new) != bytes(old) {
                resize.shrinks |= bytes(new) < bytes(old);
                sizes.push((format!("{}-{}-", string(name), self.item.key.name), new));
                json::set(
                    &mut at_old_sizes,
                    &json::steps(&format!("/spec/volumeClaimTemplates/{index}{SIZE}")),
                    old.clone(),
                );
            }
        }
        if sizes.is_empty() {
            return Ok(None);
        }
        resize.is_only_change = self.accepts(&at_old_sizes).await?;
        let (claims, namespace) = (Resource::claims(), &self.item.key.namespace);
        let mut list = List::new(&claims, View::Full, 250).within(namespace);
        // With the controller's rights, so that the account needs only `patch` on claims.
        while let Some(page) = list.page(&self.session.shared.cluster.client, |json| cluster::parse(json)).await? {
            for claim in page {
                let PersistentVolumeClaim { metadata, spec, .. } = claim?;
                let key = claims.key(namespace, metadata.name.as_deref().unwrap_or_default());
                let is_of =
                    |prefix: &str| key.name.strip_prefix(prefix).is_some_and(|rest| rest.parse::<u32>().is_ok());
                let Some((_, size)) = sizes.iter().find(|(prefix, _)| is_of(prefix)) else { continue };
                let present = spec
                    .and_then(|spec| spec.resources?.requests?.remove("storage"))
                    .and_then(|it| bytes(&it.0.into()));
                if present > bytes(size) {
                    resize.staying.push(key);
                } else if present < bytes(size) {
                    match self.grow(&key, size, true).await {
                        Ok(()) => resize.growing.push((key, (*size).clone())),
                        Err(error) if error.is_transient() || error.is_forbidden() => return Err(error),
                        Err(error) => {
                            resize.refusal.get_or_insert(error.context(format!("{key} cannot grow")));
                            resize.staying.push(key);
                        }
                    }
                }
            }
        }
        Ok(Some(resize))
    }

    pub(super) async fn grow(&self, claim: &ObjectKey, size: &Value, dry_run: bool) -> Result<(), ApiError> {
        let patch = json!({"spec": {"resources": {"requests": {"storage": size}}}});
        self.client
            .patch(Resource::claims().path(claim), &patch, Apply { dry_run, view: View::Metadata })
            .await
            .map(drop)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_are_compared_by_value() {
        let sizes = [json!("1024Mi"), json!("1Gi"), json!("1073741824"), json!(1_073_741_824), json!("1073741824000m")];
        assert!(sizes.iter().all(|size| bytes(size) == Some(1_073_741_824.0)));
        assert_eq!(
            ["1.5k", "1e3", "2G", "large"].map(|text| bytes(&text.into())),
            [Some(1500.0), Some(1e3), Some(2e9), None]
        );
    }
}
