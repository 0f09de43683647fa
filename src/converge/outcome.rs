//! Why an object is written, and how that can end.

use std::fmt;
use std::sync::Arc;

use super::live::Live;
use super::owners::Installer;
use super::ownership::Ownership;
use super::share::Difference;
use crate::api::ObjectKey;
use crate::api::names::OWNER_KIND;
use crate::cluster::{ApiError, redact};
use crate::revision::{Api, Generated, Item};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Purpose {
    /// A dry run of an upgrade.
    Check,
    Upgrade,
    Repair,
    /// A dry run of a repair.
    Compare,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Created,
    Changed,
    Unchanged,
    Adopted,
    Recreated,
    /// A Namespace, or a chart's CRD, that is there already and not ours to change.
    LeftAlone,
    /// Another owner holds it.
    Joined,
}

pub struct Written {
    pub effect: Effect,
    /// The object afterwards; for a dry run, as it is.
    pub live: Option<Arc<Live>>,
    pub warnings: Vec<String>,
    /// The digest of the certificate that went with it.
    pub addition: u32,
    /// What it holds in the place of the values that rendering made up, and in a Secret's ignored keys.
    pub generated: Option<Generated>,
    /// The fields that a repair has put right.
    pub changed: Vec<String>,
    /// Its kind has a status subresource.
    pub has_status: bool,
}

impl Written {
    pub fn of(effect: Effect) -> Self {
        Self {
            effect,
            live: None,
            warnings: Vec::new(),
            addition: 0,
            generated: None,
            changed: Vec::new(),
            has_status: false,
        }
    }
}

#[derive(Clone, Debug)]
pub enum Failure {
    Api(ApiError),
    Unserved(Api),
    Conflict(Ownership),
    Differs(Difference),
    /// It belongs to another tool, which would delete it later.
    Foreign(Box<Installer>),
    Terminating(String),
    Immutable(ApiError, &'static str),
    /// It collides with this object, which its revision drops.
    InTheWay(ApiError, Box<ObjectKey>),
    /// The old object has been deleted and is not gone yet.
    Recreating,
    /// It can be recreated once these live values are stored.
    MustStore(Arc<Generated>),
}

/// Hides the values from Secrets that the API server has quoted.
pub fn without_secrets(outcome: Result<Written, Failure>, item: &Item) -> Result<Written, Failure> {
    if item.revision.facts.secrets.is_empty() {
        return outcome;
    }
    let secrets = serde_json::json!({"values": item.revision.facts.secrets});
    match outcome {
        Ok(written) => {
            Ok(Written { warnings: written.warnings.iter().map(|text| redact(text, &secrets)).collect(), ..written })
        }
        Err(Failure::Api(error)) => Err(Failure::Api(error.without_values_of(&secrets))),
        Err(Failure::Immutable(error, remedy)) => Err(Failure::Immutable(error.without_values_of(&secrets), remedy)),
        Err(Failure::InTheWay(error, key)) => Err(Failure::InTheWay(error.without_values_of(&secrets), key)),
        Err(other) => Err(other),
    }
}

impl From<ApiError> for Failure {
    fn from(error: ApiError) -> Self {
        Self::Api(error)
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Api(error) => error.fmt(f),
            Self::Unserved(api) => write!(f, "the cluster does not serve {api}"),
            Self::Conflict(Ownership::Other(owner)) => write!(f, "it belongs to {OWNER_KIND} {owner}"),
            Self::Conflict(_) => {
                f.write_str("it exists and davit did not create it; set spec.adoption to Unowned to take it over")
            }
            Self::Differs(difference) => write!(f, "{difference}; it changes once both ship the same"),
            Self::Foreign(installer) => f.write_str(&installer.explanation),
            Self::Terminating(cause) => f.write_str(cause),
            Self::Immutable(error, remedy) => write!(f, "{error}; {remedy}"),
            Self::InTheWay(error, key) => write!(
                f,
                "{error}; {key} is in the way, and this revision drops it: delete it by hand, or set spec.upgrade.recreate to Workloads to let davit replace it"
            ),
            Self::Recreating | Self::MustStore(_) => f.write_str("it is being recreated"),
        }
    }
}
