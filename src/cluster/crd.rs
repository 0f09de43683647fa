//! A CustomResourceDefinition as davit reads it.

use std::collections::BTreeMap;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, CustomResourceDefinitionSpec, CustomResourceDefinitionVersion,
};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use serde_json::Value;

use super::{ApiError, Client, Resource};
use crate::api::{GroupKind, ObjectKey};
use crate::json::{self, string};

/// The schemas stay JSON: typed, each of their nodes takes a kilobyte, and a deep one could overflow the stack.
pub struct Crd {
    definition: CustomResourceDefinition,
    schemas: BTreeMap<String, Value>,
}

impl Crd {
    /// `None` if it is malformed, which only a bundle's can be.
    pub fn read(mut object: Value) -> Option<Self> {
        let versions = object.pointer_mut("/spec/versions").and_then(Value::as_array_mut).into_iter().flatten();
        let take_schema = |version: &mut Value| {
            let schema = json::remove(version, &["schema", "openAPIV3Schema"]).unwrap_or_default();
            (string(&version["name"]).to_owned(), schema)
        };
        let schemas = versions.map(take_schema).collect();
        Some(Self { definition: serde_json::from_value(object).ok()?, schemas })
    }

    pub fn metadata(&self) -> &ObjectMeta {
        &self.definition.metadata
    }

    pub fn spec(&self) -> &CustomResourceDefinitionSpec {
        &self.definition.spec
    }

    pub fn versions(&self) -> impl Iterator<Item = &str> + Clone {
        self.spec().versions.iter().map(|version| version.name.as_str())
    }

    fn version(&self, name: &str) -> Option<&CustomResourceDefinitionVersion> {
        self.spec().versions.iter().find(|version| version.name == name)
    }

    pub fn has(&self, version: &str) -> bool {
        self.version(version).is_some()
    }

    pub fn serves(&self, version: &str) -> bool {
        self.version(version).is_some_and(|version| version.served)
    }

    pub fn schema(&self, version: &str) -> Option<&Value> {
        self.schemas.get(version)
    }

    pub fn storage_version(&self) -> &str {
        self.spec().versions.iter().find(|version| version.storage).map_or("", |version| &version.name)
    }

    /// The versions in which resources may be stored.
    pub fn stored_versions(&self) -> impl Iterator<Item = &str> {
        self.definition.status.iter().flat_map(|status| status.stored_versions.iter().flatten()).map(String::as_str)
    }

    pub fn has_conversion_webhook(&self) -> bool {
        self.spec().conversion.as_ref().is_some_and(|conversion| conversion.strategy == "Webhook")
    }

    /// The Service without which its resources cannot be used in all of its versions.
    pub fn conversion_service(&self) -> Option<ObjectKey> {
        let conversion =
            self.spec().conversion.as_ref().filter(|_| self.has_conversion_webhook() && self.versions().count() > 1)?;
        let service = conversion.webhook.as_ref()?.client_config.as_ref()?.service.as_ref()?;
        Some(ObjectKey::new(crate::api::kinds::SERVICE, &service.namespace, &service.name))
    }

    pub fn is_established(&self) -> bool {
        let mut conditions = self.definition.status.iter().flat_map(|status| status.conditions.iter().flatten());
        conditions.any(|condition| condition.type_ == "Established" && condition.status == "True")
    }

    /// Its custom resources, in one of its versions.
    pub fn instances_in(&self, version: &str) -> Resource {
        let CustomResourceDefinitionSpec { group, names, scope, .. } = self.spec();
        Resource::known(GroupKind::new(group, &names.kind), version, &names.plural, scope == "Namespaced")
    }

    /// Its custom resources in a served version: the storage version if possible, since that needs no conversion.
    pub fn instances(&self) -> Option<Resource> {
        let served = self.spec().versions.iter().filter(|version| version.served);
        served.max_by_key(|version| version.storage).map(|version| self.instances_in(&version.name))
    }
}

impl Client {
    /// Where a CRD's resources are served now. Nothing can reach or delete those of a CRD that serves no version.
    pub(super) async fn served_by_crd(&self, key: &ObjectKey) -> Result<Option<Resource>, ApiError> {
        Ok(self.crd(key).await?.filter(Crd::is_established).and_then(|crd| crd.instances()))
    }

    pub async fn crd(&self, key: &ObjectKey) -> Result<Option<Crd>, ApiError> {
        let object = self.get_value(&Resource::crds(), key).await?;
        let unreadable = || ApiError::Transport(format!("the API server sent a malformed {key}"));
        object.map(|object| Crd::read(object).ok_or_else(unreadable)).transpose()
    }
}
