//! The dependencies that a chart lacks in `charts/`, and their packaging, as by `helm dependency build`.

use std::collections::BTreeSet;
use std::io::{Read, Write};

use flate2::Compression;
use flate2::read::MultiGzDecoder;
use flate2::write::GzEncoder;
use serde_json::Value;

use super::package::{Ignores, is_package};
use super::{CHART_FILE, folder};
use crate::catalog::{InvalidRange, Range, Version};
use crate::json::{items, string};
use crate::limits::Limits;
use crate::render::report::Error;
use crate::render::yaml::read_value;
use crate::source::{Files, archive};
use crate::text::quoted;

const MOST: usize = 100;
const METADATA_BYTES: u64 = 1 << 20;

#[derive(Clone, Debug, PartialEq)]
pub struct Dependency {
    pub name: String,
    pub version: String,
    pub repository: Repository,
    /// Where its package belongs in the bundle.
    pub path: String,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Repository {
    /// The URL of a classic repository.
    Classic(String),
    /// The chart's reference, with its tag.
    Oci(String),
    /// The chart's folder, from the bundle's.
    Folder(String),
}

/// Like Helm, it takes any chart of the right name in `charts/` for the dependency, and leaves those of subcharts alone.
pub fn missing(files: &Files, limits: &Limits) -> Result<Vec<Dependency>, Error> {
    // Rendering tells what is wrong with a chart that cannot be read.
    let Ok(folder) = folder(files) else { return Ok(Vec::new()) };
    let read = |name: &str| files.get(&format!("{folder}{name}")).map(|data| read_value(name, data, limits));
    let (list, lock) = match read("requirements.yaml") {
        Some(list) => (list, "requirements.lock"),
        None => (read(CHART_FILE).unwrap_or(Ok(Value::Null)), "Chart.lock"),
    };
    let list = list.unwrap_or_default();
    if items(&list["dependencies"]).next().is_none() {
        return Ok(Vec::new());
    }
    let (present, mut missing) = (present(files, folder, limits), Vec::new());
    let mut lacking =
        items(&list["dependencies"]).filter(|wanted| !present.contains(string(&wanted["name"]))).peekable();
    let locked = lacking.peek().and_then(|_| read(lock)).transpose()?;
    for wanted in lacking {
        let place = format!("dependency {}", quoted(string(&wanted["name"])));
        let dependency = resolve(wanted, locked.as_ref(), lock, folder).map_err(|cause| Error::at(&place, cause))?;
        if !missing.iter().any(|other: &Dependency| other.path == dependency.path) {
            missing.push(dependency);
        }
        if missing.len() > MOST {
            return Err(Error::new(format_args!("the chart lacks over {MOST} dependencies; put them in charts/")));
        }
    }
    Ok(missing)
}

/// The names of the charts in `charts/`.
fn present(files: &Files, folder: &str, limits: &Limits) -> BTreeSet<String> {
    let (charts, mut budget) = (format!("{folder}charts/"), limits.bundle_bytes());
    let name_in = |metadata: &[u8]| Some(read_value(CHART_FILE, metadata, limits).ok()?["name"].as_str()?.to_owned());
    let own = files.iter().filter_map(|(path, data)| Some((path.strip_prefix(&charts)?, data)));
    let names =
        own.filter(|(path, _)| !path.starts_with(['_', '.'])).filter_map(|(path, data)| match path.split_once('/') {
            Some((_, CHART_FILE)) => name_in(data),
            None if path.ends_with(".tgz") => name_in(&metadata_in(data, &mut budget)?),
            _ => None,
        });
    names.collect()
}

/// `budget` is the number of bytes that may still be unpacked.
fn metadata_in(package: &[u8], budget: &mut u64) -> Option<Vec<u8>> {
    let mut archive = tar::Archive::new(MultiGzDecoder::new(package).take(*budget));
    let is_metadata =
        |path: &[u8]| String::from_utf8_lossy(path).split_once('/').is_some_and(|(_, name)| name == CHART_FILE);
    let mut metadata = Vec::new();
    let found = archive.entries().ok()?.map_while(Result::ok).find(|entry| is_metadata(&entry.path_bytes()));
    let read = found.and_then(|entry| entry.take(METADATA_BYTES).read_to_end(&mut metadata).ok());
    *budget = archive.into_inner().limit();
    read.map(|_| metadata)
}

#[derive(Debug, thiserror::Error)]
enum Unresolved<'a> {
    #[error("it has no repository, and is not in charts/")]
    NoRepository,
    #[error("its repository must be an https://, http:// or oci:// URL, or a relative file:// path")]
    Repository,
    #[error(transparent)]
    Range(#[from] InvalidRange),
    #[error("{lock} is out of date; run helm dependency update, and keep the new {lock}")]
    StaleLock { lock: &'a str },
    #[error("no {lock} says which version to take; run helm dependency update, and keep {lock}")]
    NoLock { lock: &'a str },
    #[error("its name or version is not valid")]
    Name,
}

fn resolve<'a>(
    wanted: &Value,
    locked: Option<&Value>,
    lock: &'a str,
    folder: &str,
) -> Result<Dependency, Unresolved<'a>> {
    let text = |value: &Value| value.as_number().map_or_else(|| string(value).trim().to_owned(), ToString::to_string);
    let [name, asked, address] = ["name", "version", "repository"].map(|field| text(&wanted[field]));
    if address.is_empty() {
        return Err(Unresolved::NoRepository);
    }
    let is_alias = address.starts_with('@') || address.starts_with("alias:");
    let range = Range::user(if asked.is_empty() { "*" } else { &asked })?;
    let fits = |entry: &&Value| {
        let version = text(&entry["version"]);
        entry["name"] == *name
            && (is_alias || string(&entry["repository"]).trim_end_matches('/') == address.trim_end_matches('/'))
            && (version == asked || Version::parse(&version).is_ok_and(|version| range.contains(&version)))
    };
    let (version, address) = match locked.map(|locked| items(&locked["dependencies"]).find(fits)) {
        _ if address.starts_with("file://") => ("local".into(), address),
        Some(Some(entry)) => (text(&entry["version"]), text(&entry["repository"])),
        Some(None) => return Err(Unresolved::StaleLock { lock }),
        None if semver::Version::parse(asked.trim_start_matches('v')).is_ok() => (asked, address),
        None => return Err(Unresolved::NoLock { lock }),
    };
    let is_plain = |text: &str| {
        text.starts_with(char::is_alphanumeric) && text.chars().all(|c| c.is_alphanumeric() || "-_.+".contains(c))
    };
    if !is_plain(&name) || !is_plain(&version) {
        return Err(Unresolved::Name);
    }
    let repository = match address.split_once("://") {
        Some(("https" | "http", _)) => Repository::Classic(address),
        Some(("oci", at)) => {
            Repository::Oci(format!("{}/{name}:{}", at.trim_end_matches('/'), version.replace('+', "_")))
        }
        Some(("file", path)) if !path.starts_with('/') => Repository::Folder(format!("{folder}{path}")),
        _ => return Err(Unresolved::Repository),
    };
    Ok(Dependency { path: format!("{folder}charts/{name}-{version}.tgz"), name, version, repository })
}

impl Dependency {
    /// The package of the chart in `files`, and the digest of what it holds.
    pub fn package(&self, files: &Files, limits: &Limits) -> Result<(Vec<u8>, String), Error> {
        let unfit = |cause: &dyn std::fmt::Display| Error::at(&format!("dependency {}", quoted(&self.name)), cause);
        let folder = folder(files).map_err(|error| unfit(&error))?;
        let metadata = files.get(&format!("{folder}{CHART_FILE}")).map(|data| read_value(CHART_FILE, data, limits));
        let metadata = metadata.transpose().map_err(|error| unfit(&error))?.unwrap_or_default();
        if metadata["name"] != *self.name {
            return Err(unfit(&format_args!("its repository gives the chart {}", quoted(string(&metadata["name"])))));
        }
        let is_packed = !matches!(self.repository, Repository::Folder(_)) && is_package(files, folder, &self.name);
        let ignores = Ignores::of(files, folder);
        let own = files.iter().filter_map(|(path, data)| Some((path.strip_prefix(folder)?, data.clone())));
        let kept = own.filter(|(path, _)| is_packed || !ignores.excludes(path));
        let content = Files::from_iter(kept.map(|(path, data)| (format!("{}/{path}", self.name), data)));
        let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
        let written = encoder.write_all(&archive::pack(&content).map_err(|error| unfit(&error))?);
        Ok((written.and_then(|()| encoder.finish()).map_err(|error| unfit(&error))?, content.digest()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    const URL: &str = "https://charts.example";

    fn list(entries: &[[&str; 3]]) -> String {
        let entries =
            entries.iter().map(|[name, version, at]| json!({"name": name, "version": version, "repository": at}));
        json!({"name": "shop", "dependencies": Vec::from_iter(entries)}).to_string()
    }

    fn missing_of(files: &[(&str, String)]) -> Result<Vec<Dependency>, Error> {
        missing(&Files::from_iter(files.iter().cloned()), &Limits::default())
    }

    #[test]
    fn the_lock_chooses_each_version_and_resolves_aliases() {
        let wanted = list(&[
            ["db", "^1", "@team"],
            ["db", "2.x", URL],
            ["ui", "*", "oci://r.example/c"],
            ["lib", "", "file://../lib"],
        ]);
        let locked = list(&[["db", "2.1.0", URL], ["db", "1.4.0", URL], ["ui", "3.0.0+1", "oci://r.example/c/"]]);
        let found = missing_of(&[("shop/Chart.yaml", wanted), ("shop/Chart.lock", locked)]).unwrap();
        assert_eq!(
            Vec::from_iter(found.iter().map(|it| (it.path.as_str(), it.repository.clone()))),
            [
                ("shop/charts/db-1.4.0.tgz", Repository::Classic(URL.into())),
                ("shop/charts/db-2.1.0.tgz", Repository::Classic(URL.into())),
                ("shop/charts/ui-3.0.0+1.tgz", Repository::Oci("r.example/c/ui:3.0.0_1".into())),
                ("shop/charts/lib-local.tgz", Repository::Folder("shop/../lib".into())),
            ]
        );
    }

    #[test]
    fn a_package_or_folder_counts_by_the_name_in_it() {
        let chart = ("Chart.yaml", list(&[["db", "1.0.0", URL], ["ui", "^1", URL]]));
        let ui = ("charts/other/Chart.yaml", "name: ui".to_owned());
        let [db] = &missing_of(&[chart.clone(), ui.clone()]).unwrap()[..] else { panic!("only db is missing") };
        let (package, _) = db.package(&Files::from_iter([("Chart.yaml", "name: db")]), &Limits::default()).unwrap();
        let mut files = Files::from_iter([chart, ui]);
        files.add_archive("charts/any.tgz", package.into(), String::new());
        assert_eq!(missing(&files, &Limits::default()), Ok(Vec::new()));
    }

    #[test]
    fn what_does_not_say_where_one_version_is_gets_a_remedy() {
        for (wanted, locked, cause) in [
            (["db", "^1", URL], None, "no Chart.lock"),
            (["db", "^2", URL], Some(["db", "1.0.0", URL]), "out of date"),
            (["db", "^1", URL], Some(["db", "1.0.0", "https://other.example"]), "out of date"),
            (["db", "1.0.0", ""], None, "no repository"),
            (["db", "1.0.0", "@team"], None, "must be an https://"),
            (["db", "1.0.0", "file:///srv/db"], None, "relative"),
            (["../db", "1.0.0", URL], None, "not valid"),
        ] {
            let mut files = vec![("Chart.yaml", list(&[wanted]))];
            files.extend(locked.map(|locked| ("Chart.lock", list(&[locked]))));
            let error = missing_of(&files).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
