//! Tells an unpacked chart package from a chart's source folder.

use ignore::gitignore::{Gitignore, GitignoreBuilder};

use crate::source::Files;
use crate::text;

pub const IGNORE_FILE: &str = ".helmignore";

/// `helm package` puts everything in one folder with the chart's name, and leaves out what `.helmignore` excludes of
/// the chart's own files. `folder` is the chart's within the bundle.
pub fn is_package(files: &Files, folder: &str, name: &str) -> bool {
    let top = format!("{name}/");
    if !files.whole().all(|(path, _)| path.starts_with(&top))
        || format!("{}/{folder}", files.directory()).trim_matches('/') != name
    {
        return false;
    }
    let ignores = Ignores::of(files, folder);
    let own = files.whole().filter_map(|(path, _)| path.strip_prefix(&top));
    own.filter(|path| !path.starts_with("charts/")).all(|path| !ignores.excludes(path))
}

/// The rules of a chart's `.helmignore`.
pub struct Ignores(Gitignore);

impl Ignores {
    pub fn of(files: &Files, folder: &str) -> Self {
        let patterns = files.get(&format!("{folder}{IGNORE_FILE}")).and_then(|data| text::decode(data).ok());
        let mut builder = GitignoreBuilder::new(".");
        patterns.unwrap_or_default().lines().for_each(|line| _ = builder.add_line(None, line.trim()));
        Self(builder.build().unwrap_or_else(|_| Gitignore::empty()))
    }

    /// `path` is from the chart's folder.
    pub fn excludes(&self, path: &str) -> bool {
        self.0.matched_path_or_any_parents(path, false).is_ignore()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_package_has_one_folder_of_the_charts_name_and_nothing_that_it_ignores() {
        let with =
            |extra: &str| Files::from_iter(["shop/Chart.yaml", "shop/.helmignore", extra].map(|path| (path, "ci/")));
        assert!(is_package(&with("shop/charts/db/ci/a"), "shop/", "shop"));
        assert!(is_package(&with("shop/values.yaml").within("shop").unwrap(), "", "shop"));
        assert!(!is_package(&with("shop/values.yaml"), "shop/", "other"));
        assert!(!is_package(&with("shop/ci/a"), "shop/", "shop"));
        assert!(!is_package(&with("README.md"), "shop/", "shop"));
    }
}
