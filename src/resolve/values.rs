//! The Secrets of `config.valuesFrom`.

use super::resolver::Resolver;
use crate::api::Spec;
use crate::hash;
use crate::render::SecretValues;

#[derive(Clone, Debug, thiserror::Error)]
pub enum ValuesError {
    /// A watch tells when the Secret or its key comes.
    #[error("{0}")]
    Missing(String),
    #[error("{0}")]
    Unreadable(String),
}

impl Resolver {
    pub(super) async fn values(&self, spec: &Spec) -> Result<Vec<SecretValues>, ValuesError> {
        let mut all = Vec::new();
        for reference in &spec.config.values_from {
            let (name, key) = (&reference.secret.name, reference.key());
            let secret = format!("valuesFrom Secret {}/{name}", self.settings.system_namespace);
            let data =
                self.secret(name).await.map_err(|error| ValuesError::Unreadable(format!("{secret}: {error}")))?;
            let mut data = data
                .ok_or_else(|| ValuesError::Missing(format!("{secret} does not exist; create it in that namespace")))?;
            let yaml = data.remove(key).ok_or_else(|| ValuesError::Missing(format!("{secret} has no key {key}")))?;
            all.push(SecretValues { place: format!("{key} of {secret}"), yaml });
        }
        Ok(all)
    }

    /// Values could be guessed from the digest, so it goes nowhere but into davit's own Secrets.
    pub async fn values_digest(&self, spec: &Spec) -> Result<String, ValuesError> {
        Ok(hex::encode(hash::of_parts(self.values(spec).await?.iter().map(|values| &values.yaml))))
    }
}
