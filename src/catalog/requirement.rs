//! What an operator needs, as its bundle or its catalog declares it.

use std::fmt;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::text::bounded;

/// It is stored with revisions and in their state, so its form must not change.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Requirement {
    /// The lowest that will do, always as `major.minor.patch`.
    KubeVersion(String),
    /// The group is empty for the core group.
    Api {
        group: String,
        version: String,
        kind: String,
    },
    /// The range is as the bundle or the catalog wrote it, in OLM's dialect.
    Package {
        name: String,
        range: String,
    },
    Label(String),
    /// The value of an `olm.constraint` with `any`, `not` or `cel`, as JSON; or of a catalog's malformed requirement.
    Constraint(String),
}

impl Requirement {
    /// From the value of an `olm.gvk` property, or of a constraint's `gvk`.
    pub(super) fn api(value: &Value) -> Option<Self> {
        Self::api_from(|key| text(value, key))
    }

    pub(super) fn package(value: &Value) -> Option<Self> {
        Self::package_from(|key| text(value, key))
    }

    /// `field` reads a key. A CRD's entry in a ClusterServiceVersion has its group in its name.
    pub fn api_from(field: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let in_name = || Some(field("name")?.split_once('.')?.1.to_owned());
        let group = field("group").or_else(in_name).filter(|group| group != "core").unwrap_or_default();
        Some(Self::Api { group, version: field("version")?, kind: field("kind")? })
    }

    pub fn package_from(field: impl Fn(&str) -> Option<String>) -> Option<Self> {
        let name = field("packageName").or_else(|| field("name"))?;
        Some(Self::Package { name, range: field("versionRange").or_else(|| field("version"))? })
    }
}

/// A string that is not empty.
pub(super) fn text(value: &Value, key: &str) -> Option<String> {
    value[key].as_str().filter(|text| !text.is_empty()).map(String::from)
}

impl fmt::Display for Requirement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Self::KubeVersion(lowest) => format!("Kubernetes {lowest}"),
            Self::Api { group, version, kind } if group.is_empty() => format!("API {version} {kind}"),
            Self::Api { group, version, kind } => format!("API {group}/{version} {kind}"),
            Self::Package { name, range } => format!("package {name} {range}"),
            Self::Label(label) => format!("label {label}"),
            Self::Constraint(json) => format!("constraint {json}"),
        };
        f.write_str(&bounded(&text, 400))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn each_spelling_of_an_api_and_a_package_is_read() {
        let api = |value| Requirement::api(&value).map(|it| it.to_string());
        assert_eq!(api(json!({"group": "core", "version": "v1", "kind": "Pod"})).unwrap(), "API v1 Pod");
        assert_eq!(api(json!({"name": "as.b.io", "version": "v1", "kind": "A"})).unwrap(), "API b.io/v1 A");
        assert_eq!(api(json!({"group": "b.io", "version": "", "kind": "A"})), None);
        for value in [json!({"packageName": "p", "versionRange": ">1.0.0"}), json!({"name": "p", "version": ">1.0.0"})]
        {
            assert_eq!(Requirement::package(&value).unwrap().to_string(), "package p >1.0.0");
        }
    }

    #[test]
    fn the_stored_form_is_frozen() {
        let stored = concat!(
            r#"[{"kubeVersion":"1.30.0"},{"api":{"group":"g","version":"v1","kind":"K"}},"#,
            r#"{"package":{"name":"p","range":">=1.0.0"}},{"label":"l"},{"constraint":"{}"}]"#
        );
        let read: Vec<Requirement> = serde_json::from_str(stored).unwrap();
        assert!(read.is_sorted());
        assert_eq!(serde_json::to_string(&read).unwrap(), stored);
    }
}
