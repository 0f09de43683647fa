//! Under `minimumAge`, which earlier content to offer while the latest is too recent. It does no I/O.

use super::target::Target;
use crate::api::{Source, Upgrade, timestamp};
use crate::revision::{Sighting, Sightings};

/// What a poll has to know of the earlier ones.
pub struct Aging {
    pub sightings: Sightings,
    pub running: Source,
    pub unix_ms: i64,
}

/// What a poll has found, besides the content that it offers.
#[derive(Default)]
pub struct Poll {
    /// Where the source points.
    pub latest: Target,
    /// Earlier content that has proved to be no valid bundle.
    pub flawed: Vec<Source>,
}

impl Aging {
    /// What to try in the place of `latest`, the newest first.
    pub fn instead_of(&self, latest: &Target, upgrade: &Upgrade) -> Vec<Sighting> {
        let mut sightings = self.sightings.clone();
        sightings.see(latest.sighted(self.unix_ms), &self.running);
        let old_enough = sightings.old_enough(upgrade, self.unix_ms);
        old_enough.take_while(|sighting| !latest.has_content_of(&sighting.source)).cloned().collect()
    }

    /// Says that `latest` exists, since the status shows another.
    pub fn note(&self, latest: &Target, version: &str, upgrade: &Upgrade) -> Option<String> {
        let seen = self.sightings.get(&latest.pinned).map_or(self.unix_ms, |sighting| sighting.first_seen);
        let moment = timestamp(upgrade.old_enough_at(seen)?);
        Some(format!("a newer version, {version}, will be old enough at {moment}"))
    }
}
