//! Why OLM is in no state to let an operator go.

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum Obstacle {
    #[error("OLM has not installed it")]
    NotInstalled,
    #[error("its ClusterServiceVersion {0} is being deleted")]
    Deleting(String),
    #[error("OLM is upgrading it to {0}; let that finish")]
    Upgrading(String),
    #[error("its ClusterServiceVersion {csv} is {phase}, and has to be Succeeded")]
    Unsettled { csv: String, phase: String },
    #[error("the namespace {0} needs exactly one OperatorGroup")]
    NoSingleGroup(String),
    #[error("its CatalogSource {0} does not exist; name its bundle with --image")]
    NoCatalog(String),
    #[error("its CatalogSource {0} is no image; name its bundle with --image")]
    NoCatalogImage(String),
}
