//! A rendered set of objects, its id, and its store.

mod cache;
mod entry;
mod footprint;
mod id;
mod index;
mod last_applied;
mod payload;
pub mod phase;
mod rendered_from;
mod sightings;
mod spec_hash;
mod state;
mod store;
#[cfg(test)]
pub mod testing;

pub use entry::{Api, Entry, Facts};
pub use footprint::{WriteRoom, room_for};
pub use id::id;
pub use index::{Item, Revision};
pub use last_applied::{AppliedEntry, Generated, LastApplied, Trust};
pub use rendered_from::RenderedFrom;
pub use sightings::{Sighting, Sightings};
pub use spec_hash::{SpecHash, render_options};
pub use state::{HelmRelease, Listing, Occasion, Origin, Record, RolledBack, State};
pub use store::{Owner, SecretData, Store};
