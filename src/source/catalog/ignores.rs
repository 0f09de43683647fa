//! `.indexignore` files.

use std::path::Path;

use ignore::gitignore::{Gitignore, GitignoreBuilder};

pub const NAME: &str = ".indexignore";

/// The patterns of one file.
pub struct Ignores<'a> {
    lines: Vec<&'a str>,
    matcher: Gitignore,
}

impl<'a> Ignores<'a> {
    pub fn parse(text: &'a str) -> Self {
        let lines: Vec<_> = text.lines().map(str::trim_end).collect();
        let mut builder = GitignoreBuilder::new(".");
        for line in &lines {
            // A malformed pattern matches nothing, as in Git.
            let _ = builder.add_line(None, line);
        }
        Self { lines, matcher: builder.build().unwrap_or_else(|_| Gitignore::empty()) }
    }

    /// Whether a file, given relative to this one's folder, is left out. `None` if no pattern speaks of it.
    ///
    /// The last pattern that matches the file or a folder above it decides, as in opm. So unlike in Git, `!` can
    /// bring back a file from a folder that is left out.
    pub fn excludes(&self, file: &str) -> Option<bool> {
        let paths = Path::new(file).ancestors().take_while(|path| !path.as_os_str().is_empty());
        let globs = paths.enumerate().filter_map(|(up, path)| self.matcher.matched(path, up > 0).inner().copied());
        let last = globs.max_by_key(|glob| self.lines.iter().rposition(|line| *line == glob.original()))?;
        Some(!last.is_whitelist())
    }
}
