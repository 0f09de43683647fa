//! The files of a folder that could be pushed.

use std::collections::BTreeMap;

use bytes::Bytes;

#[derive(Clone, Copy, PartialEq)]
pub enum Exclusion {
    /// Its name, or a folder's above it, starts with a dot.
    Hidden,
    /// An ignore file lists it.
    Ignored,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    /// Rendering picks it up, or may, but nothing says that the author means it to be published.
    Possible,
    /// The bundle names it, or its format requires it.
    Certain,
}

pub struct Candidates<'a> {
    /// By path, with why each would be left out.
    pub files: BTreeMap<&'a str, Option<Exclusion>>,
    /// Reads a file on demand, since excluded folders can be huge.
    pub read: &'a dyn Fn(&str) -> Option<Bytes>,
}

impl<'a> Candidates<'a> {
    pub fn is_excluded(&self, path: &str) -> bool {
        self.files.get(path).is_some_and(Option::is_some)
    }

    /// The files whose path starts with `prefix`, each with the rest of its path.
    pub fn under(&self, prefix: &str) -> impl Iterator<Item = (&'a str, &'a str, Option<Exclusion>)> {
        let from = self.files.range::<str, _>((std::ops::Bound::Included(prefix), std::ops::Bound::Unbounded));
        from.map_while(move |(path, exclusion)| Some((*path, path.strip_prefix(prefix)?, *exclusion)))
    }
}
