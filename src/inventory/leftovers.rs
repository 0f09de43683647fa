//! What the hooks of earlier revisions have left in the cluster. Upgrades leave it alone, and an uninstall has to find it
//! long after those revisions are gone.

use std::collections::HashSet;

use crate::revision::{Entry, Leftover, Revision};

/// A chart that names its hooks after the revision adds some with each upgrade.
const MOST: usize = 500;

/// The leftovers once `incoming` has replaced `outgoing`.
pub fn after(before: &[Leftover], outgoing: Option<&Revision>, incoming: &Revision) -> Vec<Leftover> {
    let added = outgoing.into_iter().flat_map(|revision| {
        let may_have_run = |hook: &&Entry| hook.policy().events.iter().any(|event| !event.is_of_deletion());
        // Pruning removes those that an unfinished run has not deleted yet.
        let hooks = revision.hooks.iter().filter(may_have_run).filter(|hook| !hook.policy().deletes_on_success);
        hooks.chain(revision.entries.iter().filter(|entry| entry.converged_hook.is_some() && !entry.runs()))
    });
    let added = added.map(|entry| Leftover { key: entry.key.clone(), version: entry.version.clone() });
    let (mut all, mut seen) = (Vec::from_iter(before.iter().cloned().chain(added)), HashSet::new());
    all.retain(|leftover| !incoming.lists(&leftover.key) && seen.insert(leftover.key.clone()));
    // Ended Jobs matter least, so the oldest of those are forgotten first.
    while all.len() > MOST {
        all.remove(all.iter().position(|leftover| crate::render::Hook::runs(&leftover.key)).unwrap_or(0));
    }
    all
}
