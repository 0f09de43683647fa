//! A rendered set of objects, its id, and its store.

mod cache;
mod converged_hook;
mod entry;
mod footprint;
mod further;
mod hook_run;
mod id;
mod index;
mod last_applied;
mod observed;
mod occasion;
mod payload;
pub mod phase;
mod rendered_from;
mod sightings;
mod spec_hash;
mod state;
mod store;
#[cfg(test)]
pub mod testing;
mod watch;

pub use entry::{Api, Entry, Facts, Leftover};
pub use footprint::{WriteRoom, room_for};
pub use hook_run::{HookFailure, HookRun, HookRuns, HookStep};
pub use id::id;
pub use index::{Item, Revision};
pub use last_applied::{AppliedEntry, Carried, Generated, LastApplied, Trust};
pub use observed::{Observed, Seen};
pub use occasion::Occasion;
pub use payload::PackError;
pub use rendered_from::RenderedFrom;
pub use sightings::{Sighting, Sightings};
pub use spec_hash::{SpecHash, render_options};
pub use state::{HelmRelease, Listing, Origin, Record, RolledBack, State};
pub use store::{Owner, SecretData, Store};
