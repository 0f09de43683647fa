//! `deploymentConfig`: the installer's changes to every Deployment, merged as OLM v1 merges them.

use serde_json::{Map, Value};

use super::output::{edit_list, map_at, maps_in, upsert};
use super::shape;
use crate::json::items;
use crate::render::report::{Error, Warnings};
use crate::render::yaml::type_name;

const PLACE: &str = "deploymentConfig";

pub struct Config(Value);

impl Config {
    /// Unlike a bundle, this can be corrected by whoever wrote it, so a mistyped value is refused.
    pub fn read(given: Option<&Value>, warnings: &mut Warnings) -> Result<Self, Error> {
        let mut fields = match given {
            None | Some(Value::Null) => return Ok(Self(Value::Null)),
            Some(Value::Object(fields)) => fields.clone(),
            Some(other) => return Err(Error::at(PLACE, format_args!("must be a mapping, not {}", type_name(other)))),
        };
        let findings = shape::conform_config(&mut fields);
        if let Some(cause) = findings.mistyped() {
            return Err(Error::at(PLACE, cause));
        }
        findings.warn("config", PLACE, warnings);
        let config = Value::Object(fields);
        for (list, key) in
            [("env", "name"), ("volumes", "name"), ("volumeMounts", "name"), ("volumeMounts", "mountPath")]
        {
            if let Some(at) = items(&config[list]).position(|item| item[key].as_str().is_none_or(str::is_empty)) {
                return Err(Error::at(PLACE, format_args!("{list}[{at}] has no {key}")));
            }
        }
        Ok(Self(config))
    }

    pub fn apply(&self, deployment: &mut Value) {
        if let Some(annotations) = self.0["annotations"].as_object() {
            for path in [&["metadata", "annotations"][..], &["spec", "template", "metadata", "annotations"]] {
                let found = map_at(deployment, path);
                for (key, value) in annotations {
                    found.entry(key).or_insert_with(|| value.clone());
                }
            }
        }
        let pod = map_at(deployment, &["spec", "template", "spec"]);
        self.by_name(pod, "volumes");
        self.append(pod, "tolerations");
        self.replace(pod, "nodeSelector");
        self.affinity(pod);
        for container in maps_in(pod.get_mut("containers")) {
            self.by_name(container, "env");
            self.by_name(container, "volumeMounts");
            self.append(container, "envFrom");
            self.replace(container, "resources");
        }
    }

    fn by_name(&self, target: &mut Map<String, Value>, key: &str) {
        edit_list(target, key, |found| {
            let given = items(&self.0[key]).as_slice();
            // One volume may be mounted at several paths.
            let is_repeat =
                |at: usize| key == "volumeMounts" && given[..at].iter().any(|m| m["name"] == given[at]["name"]);
            for (at, item) in given.iter().enumerate() {
                if is_repeat(at) { found.push(item.clone()) } else { upsert(found, item) }
            }
        });
    }

    fn append(&self, target: &mut Map<String, Value>, key: &str) {
        edit_list(target, key, |found| {
            for item in items(&self.0[key]) {
                if !found.contains(item) {
                    found.push(item.clone());
                }
            }
        });
    }

    fn replace(&self, target: &mut Map<String, Value>, key: &str) {
        match self.0[key].as_object() {
            Some(given) if given.is_empty() => target.remove(key),
            Some(given) => target.insert(key.into(), given.clone().into()),
            None => None,
        };
    }

    /// An absent part stays, an empty one erases, and any other replaces.
    fn affinity(&self, pod: &mut Map<String, Value>) {
        let Some(given) = self.0["affinity"].as_object() else { return };
        let mut merged = match pod.remove("affinity") {
            Some(Value::Object(found)) if !given.is_empty() => found,
            _ => Map::new(),
        };
        merged.extend(given.clone());
        merged.retain(|_, part| part.as_object().is_some_and(|part| !part.is_empty()));
        if !merged.is_empty() {
            pod.insert("affinity".into(), merged.into());
        }
    }
}
