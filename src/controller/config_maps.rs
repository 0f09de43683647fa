//! ConfigMaps as a source.

use std::collections::BTreeMap;
use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;

use super::Context;
use super::fetch::failure;
use crate::api::ConfigMapSource;
use crate::api::kinds::CONFIG_MAP;
use crate::cluster::{ApiError, Cluster, EventHandler, Name, Query, Reflector, Signals, Topic, View};
use crate::source::{self, Files, Retry};
use crate::text;

pub struct Changes(Arc<Signals>);

impl EventHandler for Changes {
    type Value = ();

    fn read(&self, _: &[u8]) -> Result<(), ApiError> {
        Ok(())
    }

    fn changed(&self, name: &Name, _: Option<&Arc<()>>, _: Option<&Arc<()>>) {
        self.0.publish(&Topic::SystemConfigMap(name.parts().1.into()));
    }
}

/// A mirror, so that a change between two lists is noticed too.
pub fn watch(cluster: &Cluster, namespace: &str) -> Reflector<Changes> {
    let query = Query { namespace: namespace.into(), ..Query::all(CONFIG_MAP, Some("v1"), View::Metadata) };
    Reflector::start(&cluster.watcher, query, Changes(cluster.signals.clone()))
}

pub async fn read(context: &Context, maps: &[ConfigMapSource]) -> Result<Files, source::Error> {
    let namespace = context.shared.store.namespace();
    let (mut files, mut bytes) = (BTreeMap::new(), 0);
    for ConfigMapSource { config_map, path } in maps {
        let name = &config_map.name;
        let unusable = |cause: &str, retry| failure(format!("ConfigMap {namespace}/{name}: {cause}"), retry);
        if name.is_empty() {
            return Err(failure("an entry of configMaps has no configMap.name".into(), Retry::Never));
        }
        let prefix = source::folder_prefix(path)?;
        let address = format!("/api/v1/namespaces/{namespace}/configmaps/{name}");
        let found: Option<ConfigMap> = context
            .shared
            .cluster
            .client
            .get_path(address)
            .await
            .map_err(|error| unusable(&error.to_string(), Retry::Backoff))?;
        let found = found.ok_or_else(|| unusable("it does not exist; create it in that namespace", Retry::Backoff))?;
        let texts = found.data.into_iter().flatten().map(|(key, text)| (key, text.into_bytes()));
        for (key, data) in texts.chain(found.binary_data.into_iter().flatten().map(|(key, data)| (key, data.0))) {
            let path = format!("{prefix}{key}");
            bytes += (path.len() + data.len()) as u64;
            context.sources.check_size(bytes)?;
            if files.insert(path.clone(), data).is_some() {
                let cause = format!("an earlier ConfigMap also gives the file {}", text::bounded(&path, 200));
                return Err(unusable(&cause, Retry::Never));
            }
        }
    }
    Ok(files.into_iter().collect())
}
