//! The Secrets and ConfigMaps of `config.valuesFrom`.

use super::resolver::Resolver;
use crate::api::Spec;
use crate::render::SecretValues;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ValuesError {
    /// A watch tells when the object or its key comes.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Unreadable(String),
}

impl Resolver {
    pub(super) async fn values(&self, spec: &Spec) -> Result<Vec<SecretValues>, ValuesError> {
        let mut all = Vec::new();
        for reference in &spec.config.values_from {
            let (kind, name, found) = match (&reference.secret, &reference.config_map) {
                (Some(secret), None) => ("Secret", &secret.name, self.secret(&secret.name).await),
                (None, Some(map)) => ("ConfigMap", &map.name, self.config_map(&map.name).await),
                _ => return Err(ValuesError::Missing("valuesFrom: set exactly one of secret and configMap".into())),
            };
            let (object, key) =
                (format!("valuesFrom {kind} {}/{name}", self.settings.system_namespace), reference.key());
            let data = found.map_err(|error| ValuesError::Unreadable(format!("{object}: {error}")))?;
            let mut data = data
                .ok_or_else(|| ValuesError::Missing(format!("{object} does not exist; create it in that namespace")))?;
            let yaml = data.remove(key).ok_or_else(|| ValuesError::Missing(format!("{object} has no key {key}")))?;
            all.push(SecretValues { place: format!("{key} of {object}"), yaml, is_secret: reference.secret.is_some() });
        }
        Ok(all)
    }

    /// Values could be guessed from the digest, so it goes nowhere but into davit's own Secrets.
    pub async fn values_digest(&self, spec: &Spec) -> Result<String, ValuesError> {
        Ok(hex::encode(SecretValues::digest(&self.values(spec).await?)))
    }
}
