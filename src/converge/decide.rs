//! What one object needs, told from its watch and its mark alone.

use super::live::Live;
use crate::revision::{Mark, Trust};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sync {
    /// It is as davit left it.
    Yes,
    /// Something changed that may or may not be one of davit's fields.
    Unsure,
    No,
}

/// `fields` is the live object's fingerprint under the present policy.
pub fn sync(mark: &Mark, live: Option<(&Live, u64)>) -> Sync {
    let Some((live, fields)) = live else {
        return if mark.finished { Sync::Yes } else { Sync::No };
    };
    if fields != mark.fields || live.patched {
        Sync::No
    } else if live.stamp == mark.stamp {
        Sync::Yes
    } else if mark.trust == Trust::Stored && live.rival.is_none() {
        // Repaired since the mark was stored: nobody else has a field in it.
        Sync::Yes
    } else {
        Sync::Unsure
    }
}

/// Whether an entry with this hash has been applied, and nothing newer since.
pub fn is_reached(mark: Option<&Mark>, hash: u64) -> bool {
    mark.is_some_and(|mark| mark.hash == hash && mark.trust != Trust::Doubtful)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn drift_is_told_without_a_read() {
        let mark = Mark { fields: 1, stamp: 2, ..Mark::default() };
        let live = |stamp| Live { stamp, ..Live::default() };
        assert_eq!(sync(&mark, Some((&live(2), 1))), Sync::Yes);
        assert_eq!(sync(&mark, Some((&live(2), 9))), Sync::No);
        assert_eq!(sync(&mark, Some((&live(9), 1))), Sync::Unsure);
        assert_eq!(sync(&Mark { trust: Trust::Stored, ..mark }, Some((&live(9), 1))), Sync::Yes);
        assert_eq!(sync(&mark, None), Sync::No);
        assert_eq!(sync(&Mark { finished: true, ..mark }, None), Sync::Yes);
    }
}
