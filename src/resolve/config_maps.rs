//! ConfigMaps as a source.

use std::collections::BTreeMap;

use super::resolver::{Resolver, failure};
use crate::api::ConfigMapSource;
use crate::source::{self, Files, Retry};
use crate::text;

pub async fn read(resolver: &Resolver, maps: &[ConfigMapSource]) -> Result<Files, source::Error> {
    let namespace = &resolver.settings.system_namespace;
    let (mut files, mut bytes) = (BTreeMap::new(), 0);
    for ConfigMapSource { config_map, path } in maps {
        let name = &config_map.name;
        let unusable = |cause: &str, retry| failure(format!("ConfigMap {namespace}/{name}: {cause}"), retry);
        if name.is_empty() {
            return Err(failure("an entry of configMaps has no configMap.name".into(), Retry::Never));
        }
        let prefix = source::folder_prefix(path)?;
        let found = resolver.config_map(name).await;
        let found = found.map_err(|error| unusable(&error.to_string(), Retry::Backoff))?;
        let found = found.ok_or_else(|| unusable("it does not exist; create it in that namespace", Retry::Backoff))?;
        for (key, data) in found {
            let path = format!("{prefix}{key}");
            bytes += (path.len() + data.len()) as u64;
            resolver.sources.check_size(bytes)?;
            if files.insert(path.clone(), data).is_some() {
                let cause = format!("an earlier ConfigMap also gives the file {}", text::bounded(&path, 200));
                return Err(unusable(&cause, Retry::Never));
            }
        }
    }
    Ok(files.into_iter().collect())
}
