//! Which entries of a folder its ignore files, or their names, exclude.

use std::collections::HashMap;
use std::fmt;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

use super::error::{Error, unreadable};

const DAVIT: &str = ".davitignore";
const GIT: &str = ".gitignore";
const HELM: &str = ".helmignore";
const LARGEST_MIB: u64 = 1;

/// Why an entry is excluded. Of several reasons, the first here counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reason {
    DavitIgnore,
    /// By a `.helmignore` that Helm obeys too.
    HelmIgnore,
    /// By a `.helmignore` that Helm may not obey: it is a subchart's or no chart's, or the entry is in `charts/`.
    OtherHelmIgnore,
    GitIgnore,
    Dotfile,
}

impl Reason {
    /// Whether rendering the folder does not see the entry either, so that the bundle cannot need it.
    pub fn is_final(self) -> bool {
        matches!(self, Self::DavitIgnore | Self::HelmIgnore)
    }
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::DavitIgnore => write!(f, "listed in {DAVIT}"),
            Self::HelmIgnore | Self::OtherHelmIgnore => write!(f, "listed in {HELM}"),
            Self::GitIgnore => write!(f, "listed in {GIT}"),
            Self::Dotfile => f.write_str("hidden"),
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub enum Rules {
    DavitIgnore,
    All,
}

pub struct Ignores {
    root: PathBuf,
    /// The root of the Git repository around `root`, or else `root`.
    repository: PathBuf,
    rules: Rules,
    /// By the path of the ignore file.
    patterns: HashMap<PathBuf, Gitignore>,
}

impl Ignores {
    /// `root` is canonical.
    pub fn new(root: &Path, rules: Rules) -> Self {
        let repository = root.ancestors().find(|folder| folder.join(".git").exists()).unwrap_or(root);
        Self { root: root.into(), repository: repository.into(), rules, patterns: HashMap::new() }
    }

    /// `inherited` is why the folder that holds `path` is excluded. A `!` in `.davitignore` overrides every reason.
    pub fn reason(&mut self, path: &Path, is_folder: bool, inherited: Option<Reason>) -> Result<Option<Reason>, Error> {
        match self.nearest(DAVIT, path, is_folder)? {
            Match::Ignore(_) => return Ok(Some(Reason::DavitIgnore)),
            Match::Whitelist(_) => return Ok(None),
            Match::None if self.rules == Rules::DavitIgnore => return Ok(inherited),
            Match::None => {}
        }
        let helm = match self.nearest(HELM, path, is_folder)? {
            Match::Ignore(folder) if self.is_top_chart(folder) && !path.starts_with(folder.join("charts")) => {
                Some(Reason::HelmIgnore)
            }
            found => found.is_ignore().then_some(Reason::OtherHelmIgnore),
        };
        let git = self.nearest(GIT, path, is_folder)?.is_ignore().then_some(Reason::GitIgnore);
        let name = path.file_name().unwrap_or_default();
        let is_read = name == HELM && path.parent().is_some_and(is_chart);
        let dotfile = (name.as_encoded_bytes().starts_with(b".") && !is_read).then_some(Reason::Dotfile);
        Ok([inherited, helm, git, dotfile].into_iter().flatten().min())
    }

    fn is_top_chart(&self, folder: &Path) -> bool {
        is_chart(folder) && !folder.ancestors().skip(1).any(|above| above.starts_with(&self.root) && is_chart(above))
    }

    /// The verdict of the nearest file called `name` that has one, and that file's folder.
    fn nearest<'a>(&mut self, name: &str, path: &'a Path, is_folder: bool) -> Result<Match<&'a Path>, Error> {
        let top = if name == GIT { &self.repository } else { &self.root };
        for folder in path.ancestors().skip(1).take_while(|folder| folder.starts_with(top)) {
            let file = folder.join(name);
            if !self.patterns.contains_key(&file) {
                self.patterns.insert(file.clone(), load(&file)?);
            }
            let found = self.patterns[&file].matched(path.strip_prefix(folder).unwrap_or(path), is_folder);
            if !found.is_none() {
                return Ok(found.map(|_| folder));
            }
        }
        Ok(Match::None)
    }
}

fn is_chart(folder: &Path) -> bool {
    folder.join("Chart.yaml").is_file()
}

fn load(path: &Path) -> Result<Gitignore, Error> {
    if !path.is_file() {
        return Ok(Gitignore::empty());
    }
    let (mut data, most) = (Vec::new(), LARGEST_MIB << 20);
    if File::open(path).and_then(|file| file.take(most + 1).read_to_end(&mut data)).map_err(unreadable(path))? as u64
        > most
    {
        return Err(Error::LargeIgnoreFile(path.into(), LARGEST_MIB));
    }
    let mut builder = GitignoreBuilder::new(".");
    // As in Git, a line with a malformed pattern or malformed bytes matches nothing, and the others still count.
    encoding_rs::UTF_8.decode(&data).0.lines().for_each(|line| _ = builder.add_line(None, line));
    builder.build().map_err(|error| Error::Unreadable(path.into(), std::io::Error::other(error)))
}
