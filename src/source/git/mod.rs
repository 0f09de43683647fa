//! Bundles in git repositories.

mod remote;
mod workspace;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

pub use remote::{Remote, Wanted};

use self::remote::checked_commit;
use self::workspace::{Failure, Workspace, disk_error};
use super::archive::{self, Entry, Kind, Quota};
use super::credentials::Credentials;
use super::error::{Error, Retry};
use super::files::{Files, folder_prefix};
use super::shared::Sources;
use crate::text::quoted;

const LISTING_DEADLINE: Duration = Duration::from_secs(60);
const AFTER_LARGE_HISTORY: Duration = Duration::from_secs(600);
const LISTING_BYTES: u64 = 1 << 20;
/// These outrank a repository's own attributes, so that each file is archived as it was committed.
const ATTRIBUTES: &str = "* -export-ignore -export-subst -text -eol -ident -filter -working-tree-encoding\n";
/// What a Git LFS pointer starts with. Its specification keeps it under 1,024 bytes.
const LFS_POINTER: &[u8] = b"version https://git-lfs.github.com/spec/v1\n";
/// git commits no file of this name.
const SUBMODULE_MARKER: &str = "/.git";

impl Sources {
    /// The commit of a branch or tag, given from `refs/` on. It fetches no object.
    pub async fn resolve_ref(&self, remote: &Remote, name: &str, credentials: &Credentials) -> Result<String, Error> {
        let listed = tokio::time::timeout(LISTING_DEADLINE, self.list(remote, name, credentials)).await;
        let listed = listed.unwrap_or_else(|_| Err(Error::transient(format!("timed out after {LISTING_DEADLINE:?}"))));
        listed.map_err(|error| {
            error.retried().context(format!("cannot resolve {} of {}", quoted(name), quoted(&remote.to_string())))
        })
    }

    async fn list(&self, remote: &Remote, name: &str, credentials: &Credentials) -> Result<String, Error> {
        let workspace = Workspace::new(remote, credentials, &self.registries.transport.proxies, self.limits)?;
        let (kind, peeled) =
            (if name.starts_with("refs/tags/") { "--tags" } else { "--heads" }, format!("{name}^{{}}"));
        let output = workspace.git(&["ls-remote", kind, "--", &remote.to_string(), name, &peeled]).await?;
        let output = BufReader::new(File::open(output).map_err(disk_error)?.take(LISTING_BYTES));
        let lines: Vec<_> = output.lines().map_while(Result::ok).collect();
        let find = |name: &str| lines.iter().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'));
        // An annotated tag has a hash of its own, and its peeled form gives the commit.
        checked_commit(find(&peeled).or(find(name)).ok_or_else(|| Error::transient("the repository has no such ref"))?)
    }

    /// All files of a commit. A broken link, a submodule or an LFS pointer is an error only inside `directory`.
    pub async fn fetch_commit(
        &self,
        remote: &Remote,
        commit: &str,
        directory: &str,
        credentials: &Credentials,
    ) -> Result<Files, Error> {
        let (commit, prefix) = (checked_commit(commit)?, folder_prefix(directory)?);
        let fetch = async {
            let workspace = Workspace::new(remote, credentials, &self.registries.transport.proxies, self.limits)?;
            download(&workspace, &remote.to_string(), &commit).await?;
            let markers = submodule_markers(&workspace, &commit).await?;
            let tar = workspace.git(&["archive", "--format=tar", &commit]).await?;
            self.unpack(tar.metadata().map_err(disk_error)?.len(), move |limits, lease| {
                let tar = BufReader::new(File::open(&tar).map_err(disk_error)?);
                let quota = Quota::new(limits, Some(lease));
                let mut entries = archive::read_entries(tar, &quota)?;
                entries.extend(
                    markers.iter().map(|path| Entry { path: path.clone(), kind: Kind::File(Default::default()) }),
                );
                let files = with_gaps(&archive::files_of(entries, &prefix, &quota)?);
                files.check_complete(&prefix).map(|()| files)
            })
            .await
        };
        let fetched = self.registries.in_time(fetch).await;
        fetched
            .map_err(|error| error.context(format!("cannot fetch commit {commit} of {}", quoted(&remote.to_string()))))
    }
}

async fn download(workspace: &Workspace, address: &str, commit: &str) -> Result<(), Error> {
    workspace.git(&["init", "--quiet", "--bare", "--template="]).await?;
    fs::create_dir(workspace.path("repository/info")).map_err(disk_error)?;
    workspace.write("repository/info/attributes", ATTRIBUTES)?;
    let refusal = match workspace.git(&["fetch", "--quiet", "--no-tags", "--depth=1", "--", address, commit]).await {
        Err(Failure::Refused(refusal)) => refusal,
        outcome => return Ok(outcome.map(drop)?),
    };
    // Some servers give only the commits that a ref points at, or nothing shallow, and each says so in its own words.
    let all = ["fetch", "--quiet", "--", address, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"];
    if let Err(failure) = workspace.git(&all).await {
        let error = Error::from(failure).context(format!("{refusal}; then, fetching all branches"));
        // A history that is too large is not final, since the first refusal may have been a passing fault.
        let retry = if error.retry == Retry::Never { Retry::After(AFTER_LARGE_HISTORY) } else { error.retry };
        return Err(Error { retry, ..error });
    }
    match workspace.git(&["cat-file", "-e", commit]).await {
        Err(Failure::Refused(_)) => Err(Error::transient("no branch or tag of the repository has this commit")),
        outcome => Ok(outcome.map(drop)?),
    }
}

/// `git archive` turns a submodule into an empty folder. A file in there shows it under each link that leads to it.
async fn submodule_markers(workspace: &Workspace, commit: &str) -> Result<Vec<String>, Error> {
    let listing = File::open(workspace.git(&["ls-tree", "-r", "-d", "-z", commit]).await?).map_err(disk_error)?;
    let mut markers = Vec::new();
    for line in BufReader::new(listing).split(0) {
        let line = line.map_err(disk_error)?;
        let Some(rest) = line.strip_prefix(b"160000 ") else { continue };
        let path = String::from_utf8_lossy(rest.splitn(2, |byte| *byte == b'\t').last().unwrap_or(rest));
        markers.push(format!("{path}{SUBMODULE_MARKER}"));
    }
    Ok(markers)
}

/// A pointer is left out, so that a kustomization that names it fails and does not embed it.
fn with_gaps(files: &Files) -> Files {
    let (mut gaps, mut rest) = (Vec::new(), Vec::new());
    for (path, data) in files.whole() {
        if let Some(folder) = path.strip_suffix(SUBMODULE_MARKER) {
            let cause =
                "is a submodule, which davit does not fetch; commit its files, use its repository as the source";
            gaps.push((folder.to_owned(), cause));
        } else if data.len() < 1024 && data.starts_with(LFS_POINTER) {
            gaps.push((path.to_owned(), "is stored in Git LFS, which davit does not fetch; commit the file itself"));
        } else {
            rest.push((path, data.clone()));
        }
    }
    Files::from_iter(rest).lacking(gaps)
}
