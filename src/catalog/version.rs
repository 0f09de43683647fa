//! The version of a bundle.

use std::cmp::Ordering;
use std::fmt;

use crate::text::bounded;

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("\"{}\" is not a version such as 1.2.3", bounded(.0, 100))]
pub struct InvalidVersion(String);

/// A semantic version. Build metadata breaks ties, since publishers number their rebuilds with it.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(semver::Version);

impl Version {
    /// Also takes what published bundles hold: a `v` prefix, missing parts and leading zeros.
    pub fn parse(text: &str) -> Result<Self, InvalidVersion> {
        let bare = text.trim();
        let bare = bare.strip_prefix(['v', 'V']).unwrap_or(bare);
        Self::exact(bare).or_else(|| Self::exact(&tidy(bare))).ok_or_else(|| InvalidVersion(text.into()))
    }

    pub(super) fn exact(text: &str) -> Option<Self> {
        semver::Version::parse(text).ok().map(Self)
    }

    pub(super) fn new([major, minor, patch]: [u64; 3]) -> Self {
        Self(semver::Version::new(major, minor, patch))
    }

    /// The earliest prerelease of this version.
    pub(super) fn lowest_prerelease(mut self) -> Self {
        self.0.pre = semver::Prerelease::new("0").unwrap_or_default();
        self
    }

    pub(super) fn is_prerelease(&self) -> bool {
        !self.0.pre.is_empty()
    }

    pub(super) fn numbers(&self) -> [u64; 3] {
        [self.0.major, self.0.minor, self.0.patch]
    }

    /// The order that ranges use, which ignores build metadata.
    pub(super) fn precedence(&self, other: &Self) -> Ordering {
        self.0.cmp_precedence(&other.0)
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

fn tidy(text: &str) -> String {
    let (text, build) = text.split_at(text.find('+').unwrap_or(text.len()));
    let (core, pre) = text.split_once('-').map_or((text, None), |(core, pre)| (core, Some(pre)));
    let padding = ".0".repeat(3usize.saturating_sub(core.split('.').count()));
    let pre = pre.map(|pre| format!("-{}", without_leading_zeros(pre))).unwrap_or_default();
    format!("{}{padding}{pre}{build}", without_leading_zeros(core))
}

fn without_leading_zeros(dotted: &str) -> String {
    let tidy = |part: &str| part.parse::<u64>().map_or_else(|_| part.to_owned(), |number| number.to_string());
    dotted.split('.').map(tidy).collect::<Vec<_>>().join(".")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loose_versions_are_tidied() {
        for (loose, tidy) in [
            (" v1.2.3 ", "1.2.3"),
            ("1.2", "1.2.0"),
            ("7", "7.0.0"),
            ("2024.01.05", "2024.1.5"),
            ("1.2-rc.01+007", "1.2.0-rc.1+007"),
        ] {
            assert_eq!(Version::parse(loose).unwrap().to_string(), tidy);
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "v", "latest", "1.2.3.4", "1..2", "1.2.x", "1.2.3-", "-1", "99999999999999999999.0.0"] {
            assert!(Version::parse(text).is_err(), "{text}");
        }
    }

    #[test]
    fn prereleases_come_first_and_rebuilds_last() {
        let texts = ["1.0.0-rc.2", "1.0.0-rc.10", "1.0.0", "1.0.0+2", "1.0.0+10", "1.0.1", "1.10.0"];
        assert!(texts.map(|text| Version::parse(text).unwrap()).is_sorted_by(|a, b| a < b));
    }
}
