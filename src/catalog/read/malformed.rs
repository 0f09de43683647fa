//! Why a document of a catalog cannot be used.

use crate::catalog::version::InvalidVersion;

#[derive(Debug, thiserror::Error)]
pub enum Malformed {
    #[error("it is larger than {0} MiB")]
    TooLarge(usize),
    #[error("its names, edges and properties take more than {0} MiB")]
    TooHeavy(usize),
    #[error("it is nested more than {0} levels deep")]
    TooDeep(usize),
    #[error("it is not UTF-8")]
    NotUtf8,
    #[error("invalid JSON: {0}")]
    Json(serde_json::Error),
    #[error("invalid YAML: {} at line {}", .0.info(), .0.marker().line())]
    Yaml(granit_parser::ScanError),
    #[error("invalid YAML: it ends early")]
    Truncated,
    #[error("it has no {0}")]
    Missing(&'static str),
    #[error("its {0} is longer than {1} bytes")]
    TooLong(&'static str, usize),
    #[error("its {0} has a control character")]
    ControlCharacter(&'static str),
    #[error("its entries are wrong: {0}")]
    Entries(serde_json::Error),
    #[error("it needs one olm.package property, and has {0}")]
    Identities(usize),
    #[error("its olm.package property names another package")]
    OtherPackage,
    #[error(transparent)]
    Version(#[from] InvalidVersion),
}
