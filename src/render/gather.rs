//! Reads many files of manifests. The outcome is the same on any number of threads.

use std::sync::atomic::{AtomicUsize, Ordering};

use super::Error;
use super::manifest::{Collector, Manifest};
use super::report::Warnings;
use crate::limits::Limits;
use crate::parallel;

/// `advise` may add to the error of a file.
pub fn manifests(
    files: &[(&str, &[u8])],
    threads: usize,
    limits: &Limits,
    warnings: &mut Warnings,
    advise: impl Fn(&str, Error) -> Error,
) -> Result<Vec<Manifest>, Error> {
    if let Some(manifests) = at_once(files, threads, limits) {
        return Ok(manifests);
    }
    let mut collector = Collector::new(limits);
    for (path, data) in files {
        collector.add(path, data, warnings).map_err(|error| advise(path, error))?;
    }
    Ok(collector.into_manifests())
}

/// Gives up where the order of the files could matter: at an error, a warning, an alias or a limit.
fn at_once(files: &[(&str, &[u8])], threads: usize, limits: &Limits) -> Option<Vec<Manifest>> {
    let threads = Some(threads.min(files.len())).filter(|threads| *threads > 1)?;
    let count = &AtomicUsize::new(0);
    let has_room = || count.load(Ordering::Relaxed) <= limits.max_objects;
    let read = parallel::map(files, threads, || {
        let mut collector = Some(Collector::one_of(threads, limits));
        move |(path, data): &(&str, &[u8])| {
            let (mut sound, mut warnings) = (collector.take().filter(|_| has_room())?, Warnings::default());
            sound.add(path, data, &mut warnings).ok().filter(|()| warnings.into_lines().is_empty())?;
            let manifests = collector.insert(sound).take_manifests();
            count.fetch_add(manifests.len(), Ordering::Relaxed);
            Some(manifests)
        }
    });
    let read: Vec<_> = read.into_iter().collect::<Option<_>>()?;
    has_room().then(|| read.into_iter().flatten().collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    const TIDY: &str = "kind: A\n---\nkind: List\nitems:\n- {kind: B}\n";
    const ALIASES: &str = "a: &a [1, 2, 3]\nb: *a\n";

    fn outcome(texts: &[&str], threads: usize, limits: &Limits) -> (bool, String) {
        let paths = Vec::from_iter((0..texts.len()).map(|index| format!("{index}.yaml")));
        let files = Vec::from_iter(paths.iter().zip(texts).map(|(path, text)| (path.as_str(), text.as_bytes())));
        let mut warnings = Warnings::default();
        let found = manifests(&files, threads, limits, &mut warnings, |_, error| error)
            .map(|found| Vec::from_iter(found.into_iter().map(|manifest| (manifest.origin, manifest.fields))));
        (at_once(&files, threads, limits).is_some(), format!("{found:?} {:?}", warnings.into_lines()))
    }

    #[test]
    fn tidy_files_are_read_at_once_and_keep_their_order() {
        let (texts, limits) = ([TIDY, "", "{\"kind\": \"C\"}", "a: &unused 1"].repeat(50), Limits::default());
        assert_eq!(outcome(&texts, 3, &limits), (true, outcome(&texts, 1, &limits).1));
    }

    #[test]
    fn errors_warnings_and_limits_are_those_of_reading_in_turn() {
        let limits = Limits { max_objects: 7, max_yaml_alias_nodes: 10, max_bundle_mib: 1, ..Limits::default() };
        let greedy = format!("a: [{}]", "{},".repeat(40_000));
        let cases: [(&[&str], &str); 6] = [
            (&[TIDY, "a: [", "b: {"], "1.yaml:"),
            (&["a: 1\na: 2", TIDY, "b: 1\nb: 2"], "more than once"),
            (&[TIDY; 4], "more than 7 objects"),
            (&[ALIASES; 2], "Ok("),
            (&[ALIASES; 3], "more than 10 values"),
            (&[greedy.as_str(); 3], "MiB of memory"),
        ];
        for (texts, expected) in cases {
            let (_, in_turn) = outcome(texts, 1, &limits);
            assert!(in_turn.contains(expected), "{expected}");
            assert_eq!(outcome(texts, 3, &limits), (false, in_turn));
        }
    }
}
