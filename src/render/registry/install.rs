//! The inputs of one operator's installation.

use super::csv::Csv;
use super::metadata::Metadata;
use super::modes::Targets;

/// What the generated objects are made from.
pub struct Install<'a> {
    pub csv: Csv,
    pub metadata: Metadata,
    pub namespace: &'a str,
    pub targets: Targets,
}
