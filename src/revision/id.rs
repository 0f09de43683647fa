//! A revision's id.

use std::num::NonZeroU32;

use ring::pbkdf2;

use crate::hash;
use crate::render::{Format, Options, SecretValues};

/// An id is public, so one that depends on a Secret is made as a password's hash is.
const STRETCH: NonZeroU32 = NonZeroU32::new(210_000).unwrap();

/// The same inputs give the same id in every release and on every cluster.
pub fn id(content_digest: &str, format: Format, options: &Options) -> String {
    let name = options.name.as_deref().unwrap_or_default();
    let parts = ["davit revision", content_digest, name, format.name(), &options.namespace].map(String::from);
    let mut hash = hash::of_parts(parts.into_iter().chain(options.settings()));
    if !options.secret_values.is_empty() {
        let (salt, secret) = (hash, SecretValues::digest(&options.secret_values));
        pbkdf2::derive(pbkdf2::PBKDF2_HMAC_SHA512, STRETCH, &salt, &secret, &mut hash);
    }
    hex::encode(&hash[..16])
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Approvals in users' repositories name these ids.
    #[test]
    fn ids_are_frozen() {
        let mut options = Options { name: Some("shop".into()), namespace: "app".into(), ..Options::default() };
        assert_eq!(id("sha256:00", Format::Plain, &options), "faad3d1a2a382fd64227012e0e1b033e");
        options.create_namespace = true;
        assert_eq!(id("sha256:00", Format::Plain, &options), "610682cebd15d3c7c72e5600e79ab2aa");
        options.cluster.version = Some("v1.34.0".into());
        assert_eq!(id("sha256:00", Format::Plain, &options), "610682cebd15d3c7c72e5600e79ab2aa");
        options.values = vec![serde_json::json!({"a": 1})];
        options.secret_values = vec![SecretValues { place: "anywhere".into(), yaml: "b: 2".into(), is_secret: true }];
        assert_eq!(id("sha256:00", Format::Helm, &options), "139bfd5ae56156165fb189261013002d");
    }
}
