//! A user's own test of health.

use kube::KubeSchema;
use serde::{Deserialize, Serialize};

use super::{Target, is_default};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, KubeSchema)]
#[x_kube(validation = Rule::new("has(self.healthy) || has(self.failed)").message("set healthy or failed"))]
pub struct HealthRule {
    /// The objects that the rule covers; all of them if left out.
    #[serde(default, skip_serializing_if = "is_default")]
    pub target: Target,
    /// CEL over the live object's fields, such as status.stage == 'Serving'. If left out, davit's own test applies.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub healthy: Option<String>,
    /// CEL that is true once the object has given up. It wins over healthy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 4096))]
    pub failed: Option<String>,
}
