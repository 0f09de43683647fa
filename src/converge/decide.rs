//! What one object needs, told from its watch and its last-applied entry alone.

use super::live::Live;
use crate::revision::{AppliedEntry, Trust};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sync {
    /// It is as davit left it.
    Yes,
    /// Something changed that may or may not be one of davit's fields.
    Unsure,
    No,
}

/// `fields` is the live object's fingerprint under the present policy.
pub fn sync(entry: &AppliedEntry, live: Option<(&Live, u64)>) -> Sync {
    let Some((live, fields)) = live else {
        return if entry.finished { Sync::Yes } else { Sync::No };
    };
    if fields != entry.fields || live.patched {
        Sync::No
    } else if live.stamp == entry.stamp {
        Sync::Yes
    } else if entry.trust == Trust::Stored && live.other_manager.is_none() {
        // Repaired since the entry was stored: nobody else has a field in it.
        Sync::Yes
    } else {
        Sync::Unsure
    }
}

/// Whether an entry with this hash has been applied, and nothing newer since.
pub fn is_reached(entry: Option<&AppliedEntry>, hash: u64) -> bool {
    entry.is_some_and(|entry| entry.hash == hash && entry.trust != Trust::Doubtful)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_is_told_without_a_read() {
        let entry = AppliedEntry { fields: 1, stamp: 2, ..AppliedEntry::default() };
        let live = |stamp| Live { stamp, ..Live::default() };
        assert_eq!(sync(&entry, Some((&live(2), 1))), Sync::Yes);
        assert_eq!(sync(&entry, Some((&live(2), 9))), Sync::No);
        assert_eq!(sync(&entry, Some((&live(9), 1))), Sync::Unsure);
        assert_eq!(sync(&AppliedEntry { trust: Trust::Stored, ..entry }, Some((&live(9), 1))), Sync::Yes);
        assert_eq!(sync(&entry, None), Sync::No);
        assert_eq!(sync(&AppliedEntry { finished: true, ..entry }, None), Sync::Yes);
    }
}
