//! Where in a chart an object comes from.

use crate::render::object::Object;

pub const ORIGIN: &str = "the output of ";

/// Whether it comes from the `crds/` of the chart or of a subchart, and so is no template.
pub fn is_from_crds(object: &Object) -> bool {
    is_in_crds(&object.origin)
}

pub fn is_in_crds(origin: &str) -> bool {
    let mut folders = origin.strip_prefix(ORIGIN).unwrap_or_default().split('/').skip(1).step_by(2);
    folders.find(|folder| *folder != "charts") == Some("crds")
}
