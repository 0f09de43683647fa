//! The steps that all formats share: patches, image rules, cleaning and ownership.

use super::format::Format;
use super::object::Object;
use super::options::Options;
use super::report::{Error, Warnings};
use super::{clean, finish, helm, images, patch};
use crate::limits::Limits;
use crate::memory::allowance;

pub fn complete(
    mut objects: Vec<Object>,
    format: Format,
    options: &Options,
    limits: &Limits,
    warnings: &mut Warnings,
) -> Result<Vec<Object>, Error> {
    // Patches, and hooks that repeat another object, are matched by their final namespace.
    if !options.patches.is_empty() || format == Format::Helm {
        finish::place(&mut objects, &options.namespace)?;
    }
    patch::apply(&mut objects, &options.patches, limits)?;
    if format == Format::Helm {
        helm::sort_out(&mut objects, options);
    }
    images::apply(&mut objects, &options.images)?;
    clean::clean(&mut objects, &options.namespace, warnings)?;
    finish::finish(&mut objects, options)?;
    allowance::check().map_err(Error::new)?;
    Ok(objects)
}
