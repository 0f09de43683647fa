//! The controller's settings that a preview needs too.

use std::time::Duration;

use crate::cluster::Timing;
use crate::limits::{CatalogLimits, Limits};
use crate::source::Defaults;

pub struct Settings {
    pub system_namespace: String,
    pub require_service_account: bool,
    /// Use the Docker login of whoever runs this, where a source has no pull Secret that can be read.
    pub docker_login: bool,
    pub manual_managers: Vec<String>,
    pub certificate_lifetime: Duration,
    pub timing: Timing,
    pub sources: Defaults,
    pub limits: Limits,
    pub catalog_limits: CatalogLimits,
}
