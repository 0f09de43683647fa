//! What a BundleDeployment tells the others about itself.

use crate::api::{BundleDeployment, condition};

/// What a BundleDeployment's own spec and status say.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Summary {
    pub installed: bool,
    pub ready: bool,
    pub deleting: bool,
    /// Its removal has begun, so it claims no object.
    pub uninstalling: bool,
    /// The user that it acts as.
    pub account: Option<String>,
    pub namespace: String,
    pub depends_on: Vec<String>,
    /// The package of a catalog that it follows.
    pub package: Option<String>,
}

impl Summary {
    pub fn of(bd: &BundleDeployment) -> Self {
        let spec = bd.spec.as_deref().ok();
        Self {
            installed: bd.status.installed.is_some() && bd.status.installed == bd.status.current,
            ready: bd.is(condition::READY),
            deleting: bd.deleting,
            uninstalling: bd.uninstalling,
            account: spec.and_then(|spec| spec.service_account_user()),
            package: spec.and_then(|spec| Some(spec.source.catalog.as_ref()?.package.clone())),
            namespace: spec.map(|spec| spec.install_namespace.clone()).unwrap_or_default(),
            depends_on: spec.iter().flat_map(|spec| &spec.depends_on).map(|other| other.name.clone()).collect(),
        }
    }
}

/// Whether a candidate could start once the objects that it waits for are free.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Prospect {
    /// It lacks rights, is refused or is suspended, so nothing is kept or given up for it.
    Unlikely,
    #[default]
    Possible,
    OnlyConflicts,
    /// It waits only for sharers whose own candidates agree with it.
    OnlySharers,
}
