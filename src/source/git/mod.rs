//! Bundles in git repositories.

mod remote;
mod workspace;

use std::fs::{self, File};
use std::io::{BufRead, BufReader, Read};
use std::time::Duration;

pub use remote::{Remote, Wanted};

use self::remote::checked_commit;
use self::workspace::{Workspace, disk_error};
use super::archive::{self, Quota};
use super::error::quoted;
use super::{Credentials, Error, Files, Sources, folder_prefix};

const LISTING_DEADLINE: Duration = Duration::from_secs(60);
const LISTING_BYTES: u64 = 1 << 20;
/// These outrank a repository's own attributes, so that each file is archived as it was committed.
const ATTRIBUTES: &str = "* -export-ignore -export-subst -text -eol -ident -filter -working-tree-encoding\n";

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
        let workspace = Workspace::new(remote, credentials, self.limits)?;
        let (kind, peeled) =
            (if name.starts_with("refs/tags/") { "--tags" } else { "--heads" }, format!("{name}^{{}}"));
        let output = workspace.git(&["ls-remote", kind, "--", &remote.to_string(), name, &peeled]).await?;
        let output = BufReader::new(File::open(output).map_err(disk_error)?.take(LISTING_BYTES));
        let lines: Vec<_> = output.lines().map_while(Result::ok).collect();
        let find = |name: &str| lines.iter().find_map(|line| line.strip_suffix(name)?.strip_suffix('\t'));
        // An annotated tag is an object of its own.
        checked_commit(find(&peeled).or(find(name)).ok_or_else(|| Error::transient("the repository has no such ref"))?)
    }

    /// All files of a commit. A broken link is an error only inside `directory`.
    pub async fn fetch_commit(
        &self,
        remote: &Remote,
        commit: &str,
        directory: &str,
        credentials: &Credentials,
    ) -> Result<Files, Error> {
        let (commit, prefix) = (checked_commit(commit)?, folder_prefix(directory)?);
        let fetch = async {
            let workspace = Workspace::new(remote, credentials, self.limits)?;
            download(&workspace, &remote.to_string(), &commit).await?;
            let tar = workspace.git(&["archive", "--format=tar", &commit]).await?;
            self.within_budget(|lease| {
                let (file, prefix) = (File::open(&tar), prefix.clone());
                async move {
                    let (file, quota) = (file.map_err(disk_error)?, Quota::new(&self.limits, Some(lease.clone())));
                    let size = file.metadata().map_err(disk_error)?.len();
                    let files =
                        self.unpackers.run(size, move || archive::unpack(BufReader::new(file), &prefix, &quota));
                    Ok(files.await?.holding(lease))
                }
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
    match workspace.git(&["fetch", "--quiet", "--no-tags", "--depth=1", "--", address, commit]).await {
        // An old server gives only what a ref points at, and one that serves plain files nothing shallow.
        Err(error) if ["unadvertised", "support shallow"].iter().any(|sign| error.message.contains(sign)) => {
            let all = ["fetch", "--quiet", "--", address, "refs/heads/*:refs/heads/*", "refs/tags/*:refs/tags/*"];
            workspace.git(&all).await.map(drop)
        }
        outcome => outcome.map(drop),
    }
}
