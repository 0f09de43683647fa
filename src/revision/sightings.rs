//! When polls first found each content of a source, for `minimumAge`.

use serde::{Deserialize, Serialize};

use crate::api::{Source, Upgrade, is_default};

/// A busy branch can move a thousand times within the minimum age. Forgetting some only delays an upgrade a little.
const MOST_OFFERED: usize = 32;
const MOST_WITHDRAWN: usize = 8;
/// How many of those that are old enough are tried, if the newest cannot be fetched.
const MOST_TRIED: usize = 3;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sighting {
    /// Pinned.
    pub source: Source,
    /// The version in its catalog.
    #[serde(skip_serializing_if = "is_default")]
    pub listed_version: Option<String>,
    /// Milliseconds since 1970.
    pub first_seen: i64,
    /// The id that it was last rendered to, which a waiver names.
    #[serde(skip_serializing_if = "is_default")]
    pub revision: String,
    /// The source has gone back behind it, an upgrade has passed it, or it is no valid bundle.
    #[serde(skip_serializing_if = "is_default")]
    pub withdrawn: bool,
}

/// The oldest comes first.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Sightings {
    /// Of the source that was polled.
    pub source_key: String,
    /// The content that the source had when it was put in the spec, if another source's revision was running.
    #[serde(skip_serializing_if = "is_default")]
    pub asked_for: Option<String>,
    all: Vec<Sighting>,
}

impl Sighting {
    fn is_old_enough(&self, upgrade: &Upgrade, unix_ms: i64) -> bool {
        upgrade.old_enough_at(self.first_seen).is_none_or(|moment| moment <= unix_ms)
            || upgrade.waives(crate::api::HoldReason::TooRecent, &self.revision)
    }
}

impl Sightings {
    pub fn of(source_key: &str) -> Self {
        Self { source_key: source_key.into(), ..Self::default() }
    }

    fn position(&self, source: &Source) -> Option<usize> {
        let identity = source.identity();
        self.all.iter().position(|sighting| sighting.source.identity() == identity)
    }

    pub fn get(&self, source: &Source) -> Option<&Sighting> {
        self.all.get(self.position(source)?)
    }

    pub fn get_mut(&mut self, source: &Source) -> Option<&mut Sighting> {
        self.position(source).map(|index| &mut self.all[index])
    }

    /// Takes in where the source points now. Doing so again changes nothing.
    pub fn see(&mut self, latest: Sighting, running: &Source) {
        let passed = self.position(running).map_or(0, |index| index + 1);
        let is_news = latest.source.identity() != running.identity();
        let kept = match self.position(&latest.source) {
            _ if !is_news => 0,
            Some(index) => index + 1,
            None => {
                self.all.push(latest);
                self.all.len()
            }
        };
        for (index, sighting) in self.all.iter_mut().enumerate() {
            sighting.withdrawn = index + 1 != kept && (sighting.withdrawn || index < passed || index >= kept);
        }
        self.thin_out();
    }

    fn thin_out(&mut self) {
        let mut surplus = self.all.iter().filter(|sighting| sighting.withdrawn).count().saturating_sub(MOST_WITHDRAWN);
        self.all.retain(|sighting| {
            let goes = sighting.withdrawn && surplus > 0;
            surplus -= usize::from(goes);
            !goes
        });
        let offered: Vec<_> = (0..self.all.len()).filter(|index| !self.all[*index].withdrawn).collect();
        let gap = |three: &&[usize]| self.all[three[2]].first_seen - self.all[three[0]].first_seen;
        if let Some(closest) = offered.windows(3).min_by_key(gap).filter(|_| offered.len() > MOST_OFFERED) {
            self.all.remove(closest[1]);
        }
    }

    fn offered(&self) -> impl DoubleEndedIterator<Item = &Sighting> {
        self.all.iter().filter(|sighting| !sighting.withdrawn)
    }

    /// Those that may start, the newest first.
    pub fn old_enough<'a>(&'a self, upgrade: &'a Upgrade, unix_ms: i64) -> impl Iterator<Item = &'a Sighting> {
        self.offered().rev().filter(move |sighting| sighting.is_old_enough(upgrade, unix_ms)).take(MOST_TRIED)
    }

    /// When the next one will be old enough.
    pub fn next_change(&self, upgrade: &Upgrade, unix_ms: i64) -> Option<i64> {
        let moments = self.offered().filter_map(|sighting| upgrade.old_enough_at(sighting.first_seen));
        moments.filter(|moment| unix_ms < *moment).min()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::ImageSource;

    fn source(number: i64) -> Source {
        Source::of_image(ImageSource { reference: number.to_string(), ..ImageSource::default() })
    }

    fn see(sightings: &mut Sightings, number: i64, second: i64, running: i64) {
        let latest = Sighting { source: source(number), first_seen: second * 1000, ..Sighting::default() };
        sightings.see(latest, &source(running));
    }

    fn newest(sightings: &Sightings, second: i64) -> Option<i64> {
        let upgrade = Upgrade { minimum_age: Some("1000s".into()), ..Upgrade::default() };
        let first = sightings.old_enough(&upgrade, second * 1000).next()?;
        first.source.image.as_ref()?.reference.parse().ok()
    }

    #[test]
    fn what_the_source_has_gone_back_behind_is_withdrawn_and_keeps_its_time() {
        let mut sightings = Sightings::default();
        for (number, second) in [(1, 10), (2, 20), (1, 30), (3, 500)] {
            see(&mut sightings, number, second, 0);
        }
        assert_eq!([1009, 1010, 1499, 1500].map(|at| newest(&sightings, at)), [None, Some(1), Some(1), Some(3)]);
        see(&mut sightings, 0, 600, 0);
        assert_eq!(newest(&sightings, 9999), None);
        see(&mut sightings, 2, 700, 0);
        assert_eq!(newest(&sightings, 1020), Some(2));
    }

    #[test]
    fn a_source_that_never_rests_is_followed_closely_in_little_room() {
        let (mut sightings, mut running) = (Sightings::default(), 0);
        for second in 1..5000 {
            see(&mut sightings, second, second, running);
            let next = newest(&sightings, second).unwrap_or(running);
            assert!(next >= running && (next == 0 || next <= second - 1000), "{next} at {second}");
            assert!(next >= second - 1200, "{next} at {second}");
            assert!(sightings.all.len() <= MOST_OFFERED + MOST_WITHDRAWN);
            running = next;
        }
    }
}
