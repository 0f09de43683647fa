//! Chooses the files of a folder that `davit push` publishes.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::error::Error;
use super::ignores::{Reason, Rules};
use super::listing::{Listing, list};
use crate::limits::Limits;
use crate::render::{Candidates, Exclusion, Format, Need, needs};
use crate::source::{Files, read_folder};
use crate::text;

const MOST_NAMED: usize = 100;

#[derive(Debug)]
pub struct Selection {
    pub files: Files,
    /// A line for each reason for which files are left out.
    pub left_out: Vec<String>,
    /// A line for each reason for which files would be left out, if the bundle did not need them.
    pub needed: Vec<String>,
}

pub fn select(folder: &Path, format: Option<Format>, limits: &Limits) -> Result<Selection, Error> {
    let mut listing = list(folder, Rules::All)?;
    let exclusion = |reason| if reason == Reason::Dotfile { Exclusion::Hidden } else { Exclusion::Ignored };
    let files = listing.iter().filter(|(path, reason)| !path.ends_with('/') && !reason.is_some_and(Reason::is_final));
    let candidates = Candidates {
        files: files.map(|(path, reason)| (path.as_str(), reason.map(exclusion))).collect(),
        read: &|path| read_folder(folder, [path], limits).ok()?.get(path).cloned(),
    };
    let needs = needs(&candidates, format, limits);

    let with_reason = |path: &String| Some((path.clone(), listing.get(path).copied()??));
    let with =
        |wanted| needs.iter().filter(move |(_, need)| **need == wanted).filter_map(|(path, _)| with_reason(path));
    if let Some((first, _)) = with(Need::Possible).next() {
        let listed = with(Need::Possible).map(|(path, reason)| format!("{path} ({reason})"));
        return Err(Error::Undecided { listed: text::some_of(listed, 10, ", "), first });
    }
    let needed = by_reason(with(Need::Certain));
    listing.extend(needs.into_keys().map(|path| (path, None)));
    Ok(Selection { files: read_kept(folder, &listing, limits)?, left_out: by_reason(left_out(&listing)), needed })
}

pub fn read_kept(folder: &Path, listing: &Listing, limits: &Limits) -> Result<Files, Error> {
    let kept = listing.iter().filter(|(_, reason)| reason.is_none());
    Ok(read_folder(folder, kept.map(|(path, _)| path.as_str()), limits)?)
}

/// An excluded folder of which nothing is kept stands for all that it holds.
fn left_out(listing: &Listing) -> Vec<(String, Reason)> {
    let kept: BTreeSet<_> = listing.iter().filter(|(_, reason)| reason.is_none()).map(|(path, _)| path).collect();
    let mut named: Vec<(String, Reason)> = Vec::new();
    for (path, reason) in listing.iter().filter_map(|(path, reason)| Some((path, (*reason)?))) {
        let is_covered = named.last().is_some_and(|(last, _)| last.ends_with('/') && path.starts_with(last));
        let holds_kept =
            path.ends_with('/') && kept.range::<&String, _>(path..).next().is_some_and(|next| next.starts_with(path));
        if !is_covered && !holds_kept {
            named.push((path.clone(), reason));
        }
    }
    named
}

fn by_reason(paths: impl IntoIterator<Item = (String, Reason)>) -> Vec<String> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    paths.into_iter().for_each(|(path, reason)| groups.entry(reason.to_string()).or_default().push(path));
    groups.into_iter().map(|(reason, paths)| format!("{} ({reason})", text::some_of(paths, MOST_NAMED, ", "))).collect()
}
