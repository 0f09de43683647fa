//! What is kept of a repository's index, and the choice of a version from it.

use std::collections::HashMap;
use std::io::{self, BufRead};

use quick_cache::sync::Cache;

use super::entry::{self, Entry};
use super::outline;
use crate::catalog::{Range, Version};
use crate::source::error::Error;
use crate::text::quoted;

/// An index of 50 MB comes to about 2 MiB.
const MOST_BYTES: usize = 16 << 20;
/// What a list costs besides its bytes and its chart's name.
const LIST_COST: usize = 128;

/// A chart, a version or range, and the SHA-256 to prefer.
pub type Question = (String, Option<String>, Option<String>);

pub struct Index {
    /// Each chart's lists of entries, compressed.
    charts: HashMap<String, Vec<Box<[u8]>>>,
    pub bytes: usize,
    /// Spares a poll the parsing.
    answers: Cache<Question, Entry>,
}

impl Index {
    /// It blocks.
    pub fn read(input: impl BufRead) -> io::Result<Self> {
        let mut index = Self { charts: HashMap::new(), bytes: 0, answers: Cache::new(128) };
        let mut compressor = zstd::bulk::Compressor::new(1)?;
        outline::read(input, &mut |chart, list| {
            let packed = Box::<[u8]>::from(&compressor.compress(list)?[..]);
            index.bytes += LIST_COST + chart.len() + packed.len();
            if index.bytes > MOST_BYTES {
                return Err(io::Error::other(format!("its versions take more than {} MiB", MOST_BYTES >> 20)));
            }
            index.charts.entry(chart.into()).or_default().push(packed);
            Ok(())
        })?;
        Ok(index)
    }

    /// Chooses as Helm does: the version that is spelled so, or else the highest in the range. It blocks.
    pub fn choose(&self, question: &Question) -> Result<Entry, Error> {
        self.answers.get_or_insert_with(question, || self.search(question))
    }

    fn search(&self, (chart, version, sha256): &Question) -> Result<Entry, Error> {
        let (name, asked) = (quoted(chart), version.as_deref().unwrap_or("*"));
        let lists = self.charts.get(chart).ok_or_else(|| Error::transient(format!("it has no chart {name}")))?;
        let range = Range::user(asked);
        let (mut best, mut highest) = (None, None);
        for list in lists {
            let text =
                zstd::decode_all(&list[..]).map_err(|error| Error::transient(format!("chart {name}: {error}")))?;
            let entries = entry::read(&String::from_utf8_lossy(&text));
            for entry in
                entries.map_err(|_| Error::transient(format!("chart {name}: its entries are not valid YAML")))?
            {
                let Ok(version) = Version::parse(entry.version()) else { continue };
                highest = highest.max(Some(version.clone()));
                let is_exact = entry.version() == asked;
                let is_in_range = range.as_ref().is_ok_and(|range| range.offers(&version));
                let rank = (sha256.is_some() && entry.sha256() == *sha256, is_exact, version);
                if (is_exact || is_in_range)
                    && entry.url().is_some()
                    && best.as_ref().is_none_or(|(best, _)| rank > *best)
                {
                    best = Some((rank, entry));
                }
            }
        }
        best.map(|(_, entry)| entry).ok_or_else(|| match range {
            Err(error) => Error::permanent(error.to_string()),
            Ok(range) => {
                let highest = highest.map(|version| format!("; its highest is {version}")).unwrap_or_default();
                Error::transient(format!("chart {name} has no version in {range}{highest}"))
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn choose(index: &str, chart: &str, version: Option<&str>) -> Result<Entry, Error> {
        Index::read(index.as_bytes()).unwrap().choose(&(chart.into(), version.map(String::from), None))
    }

    #[test]
    fn each_layout_gives_the_same_entry_whatever_the_other_fields_hold() {
        let of_helm = "apiVersion: v1
entries:
  other:
  - urls:
    - other.tgz
    version: 9.0.0
  shop:
  - annotations:
      changes: |
        - version: 7.0.0
        urls:
    dependencies:
    - name: db
      version: 8.0.0
    description: 'two

      version: 6.0.0'
    digest: sha256:0A
    urls:
    - a.tgz
    - b.tgz
    version: 1.10
generated: today";
        let indented = "\u{feff}---\r\n\"entries\": # all\r\n    'shop':\r\n        -\r\n            version: \"1.10\"\r\n            \
            icon: x\r\n# note\r\n            digest: 0a\r\n            urls: [a.tgz]";
        let flow_entry = "entries:\n  shop:\n  - {name: {version: 5}, version: 1.10,\n    digest: 0a, urls: [a.tgz]}\n";
        let flow_list = "entries:\n  shop: [\n    {version: 1.10, digest: 0a, urls: [a.tgz]}\n  ]\n  empty: []\n";
        let entry =
            json!({"dependencies": [{"version": "8.0.0"}], "version": "1.10", "digest": "0a", "urls": ["a.tgz"]});
        let json =
            json!({"apiVersion": "v1", "entries": {"none": null, "shop": [null, entry, {"urls": null}]}}).to_string();
        for index in [of_helm, indented, flow_entry, flow_list, &json] {
            let entry = choose(index, "shop", None).unwrap_or_else(|error| panic!("{error}: {index}"));
            assert_eq!((entry.version(), entry.sha256().as_deref(), entry.url()), ("1.10", Some("0a"), Some("a.tgz")));
        }
    }

    #[test]
    fn the_highest_version_in_the_range_is_chosen_and_a_prerelease_only_if_asked_for() {
        let versions = ["1.2.0", "v1.10.0", "2.0.0-rc.1", "1.3.0+a", "1.3.0+b", "nightly", "0.9.0"];
        let index =
            format!("entries:\n  a:\n{}", versions.map(|it| format!("  - version: {it}\n    urls: [u]\n")).concat());
        for (asked, chosen) in [
            (None, "v1.10.0"),
            (Some("1.10.0"), "v1.10.0"),
            (Some("~1.2"), "1.2.0"),
            (Some("1.3.0+a"), "1.3.0+a"),
            (Some(">=1.0.0-0"), "2.0.0-rc.1"),
            (Some("2.0.0-rc.1"), "2.0.0-rc.1"),
        ] {
            assert_eq!(choose(&index, "a", asked).unwrap().version(), chosen);
        }
        for (chart, asked, cause) in
            [("a", "^3", "highest is 2.0.0-rc.1"), ("b", "1", "no chart"), ("a", "new", "range")]
        {
            assert!(choose(&index, chart, Some(asked)).unwrap_err().message.contains(cause), "{cause}");
        }
    }

    #[test]
    fn a_long_index_is_kept_small_and_no_entry_is_cut() {
        let entry =
            |at| format!("  - description: {}\n    urls:\n    - a-{at}.tgz\n    version: 1.{at}.0\n", "x".repeat(500));
        let text = format!("entries:\n  a:\n{}", String::from_iter((0..4000).map(entry)));
        let index = Index::read(text.as_bytes()).unwrap();
        assert!(index.charts["a"].len() > 1 && index.bytes < text.len() / 50);
        assert_eq!(index.choose(&("a".into(), None, None)).unwrap().url(), Some("a-3999.tgz"));
    }

    #[test]
    fn what_is_no_index_is_refused() {
        for text in
            ["", "<html>\n<body>", "{\"a\": 1}", "{\"entries\": {\"a\": [", "entries: {a: []}", &"x".repeat(5 << 20)]
        {
            assert!(Index::read(text.as_bytes()).is_err(), "{text:.20}");
        }
        assert!(choose("entries:\n  a:\n  - version: '1", "a", None).unwrap_err().message.contains("not valid YAML"));
    }
}
