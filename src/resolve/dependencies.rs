//! Fetches the dependencies that a chart lacks.

use bytes::Bytes;
use reqwest::Url;

use super::credentials;
use super::queue::{Input, blocking};
use super::request::Flaw;
use super::resolver::{Resolver, failure};
use crate::api::{Auth, RegistryOptions, Source, Spec};
use crate::memory;
use crate::net::proxy::is_loopback;
use crate::render::Format;
use crate::render::dependencies::{self, Dependency, Repository};
use crate::source::{self, ChartRequest, Download, Error, Files, ImageRef, Retry};

/// A package up to this size waits in memory for the others.
const SMALL_PACKAGE: usize = 32 << 10;

type ReadFolder<'a> = dyn Fn(&str) -> Result<Files, Box<dyn std::error::Error + Send + Sync>> + Sync + 'a;

/// Where the chart came from.
pub struct Parent<'a> {
    pub spec: &'a Spec,
    pub format: Option<Format>,
    /// For a chart on this machine: reads a folder by its path from the bundle's.
    pub read_folder: Option<&'a ReadFolder<'a>>,
}

impl Resolver {
    /// The bundle with a package in `charts/` for each dependency that it lacks. Any other bundle stays as it is.
    pub async fn with_dependencies(&self, files: Files, parent: &Parent<'_>) -> Result<Result<Files, Flaw>, Error> {
        if parent.format.unwrap_or_else(|| Format::detect(&files)) != Format::Helm {
            return Ok(Ok(files));
        }
        let (mut input, limits) = (Input::from(files), self.settings.limits);
        let missing =
            match self.queue.run(&mut input, None, 0, move |files| Ok(dependencies::missing(files, &limits)?)).await {
                Ok(missing) if missing.is_empty() => return Ok(Ok(input.into())),
                Ok(missing) => missing,
                Err(flaw) => return Ok(Err(flaw)),
            };
        // Files that hold part of the memory for unpacking must not wait for more of it.
        if let Err(flaw) = self.queue.spill(&mut input).await {
            return Ok(Err(flaw));
        }
        let mut files = Files::from(input);
        let mut size = files.size();
        for dependency in missing {
            let fetched = Box::pin(self.fetch_dependency(&dependency, &files, parent)).await.map_err(|error| {
                failure(format!("dependency {} {}: {error}", dependency.name, dependency.version), error.retry)
            })?;
            let (path, bytes) = (dependency.path.clone(), fetched.size());
            size += bytes;
            self.sources.check_size(size)?;
            let package = move |files: &Files| Ok(dependency.package(files, &limits)?);
            match self.queue.run(&mut Input::from(fetched), None, 3 * bytes, package).await {
                Ok((package, digest)) => files.add_archive(&path, set_aside(package).await?, digest),
                Err(flaw) => return Ok(Err(flaw)),
            }
        }
        Ok(Ok(files))
    }

    async fn fetch_dependency(
        &self,
        dependency: &Dependency,
        files: &Files,
        parent: &Parent<'_>,
    ) -> Result<Files, Error> {
        let spec = parent.spec;
        match &dependency.repository {
            Repository::Folder(path) => in_folder(files, path, parent),
            _ if spec.source.verify().is_some() => {
                let cause =
                    "it is not in the image, so the signature does not cover it; push the chart with its dependencies";
                Err(failure(cause.into(), Retry::Never))
            }
            Repository::Classic(address) => {
                self.in_repository(dependency, &Download::parse(address)?, &spec.source).await
            }
            Repository::Oci(reference) => self.in_registry(reference, spec).await,
        }
    }

    async fn in_repository(
        &self,
        dependency: &Dependency,
        repository: &Download,
        source: &Source,
    ) -> Result<Files, Error> {
        let own = source.address().and_then(|(address, auth)| Some((Download::parse(address).ok()?, auth)));
        let mut credentials = match own.filter(|(own, _)| own.is_on_server_of(repository)) {
            Some((own, auth)) => own.credentials_for(repository, &credentials::credentials(self, auth).await?),
            None => credentials::credentials(self, &Auth::default()).await?,
        };
        credentials.access.remote_only = is_remote(source);
        let (chart, version) = (&dependency.name, Some(dependency.version.as_str()));
        let request = ChartRequest { repository, credentials: &credentials, chart, version };
        let found = self.sources.resolve_chart(&request).await?;
        match found.files {
            Some(files) => Ok(files),
            None => self.sources.fetch_chart(&request, &found.sha256).await,
        }
    }

    async fn in_registry(&self, reference: &str, spec: &Spec) -> Result<Files, Error> {
        let registry = |reference: &str| ImageRef::parse(reference).ok().map(|image| image.registry().to_owned());
        let own = spec.source.image.as_ref().filter(|own| registry(&own.reference) == registry(reference));
        let options = own.map_or_else(RegistryOptions::default, |own| own.registry.clone());
        credentials::registry(self, spec, &options, reference, |at, mut access| {
            // An administrator names the mirrors.
            access.remote_only = at == reference && is_remote(&spec.source);
            async move {
                let pinned = self.sources.resolve_image(&at, &access).await?;
                self.sources.pull_directory(&pinned, "", &access).await
            }
        })
        .await
    }
}

fn in_folder(files: &Files, path: &str, parent: &Parent<'_>) -> Result<Files, Error> {
    if let Some(read) = parent.read_folder {
        return read(path).map_err(|cause| failure(cause.to_string(), Retry::Never));
    }
    let prefix = source::folder_prefix(&format!("{}/{path}", files.directory()))?;
    files.check_complete(&prefix)?;
    let own = files.whole().filter_map(|(path, data)| Some((path.strip_prefix(&prefix)?, data.clone())));
    Some(Files::from_iter(own)).filter(|files| files.iter().next().is_some()).ok_or_else(|| {
        let remedy = "put the chart in charts/, as davit push does";
        failure(format!("its folder is not among the source's files; {remedy}"), Retry::Never)
    })
}

/// Whether another machine gave the chart, and so named its repositories.
fn is_remote(source: &Source) -> bool {
    let of_image =
        source.image.as_ref().map(|image| format!("https://{}", image.reference.split('/').next().unwrap_or_default()));
    let address = of_image.or(source.address().map(|(address, _)| address.into()));
    source.catalog.is_some() || address.is_some_and(|address| !Url::parse(&address).is_ok_and(|url| is_loopback(&url)))
}

async fn set_aside(package: Vec<u8>) -> Result<Bytes, Error> {
    if package.len() <= SMALL_PACKAGE {
        return Ok(package.into());
    }
    let spilled = blocking(move || memory::spill(&memory::budget().waiting_files, &[&package])).await;
    let spilled =
        spilled.map_err(|flaw| flaw.to_string()).and_then(|spilled| spilled.map_err(|error| error.to_string()));
    spilled.map_err(|cause| failure(format!("cannot keep the chart's dependencies: {cause}"), Retry::Backoff))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_chart_from_this_machine_or_the_cluster_may_name_local_repositories() {
        let git = |repository: &str| json!({"git": {"repository": repository, "ref": {}}});
        let remote = [git("git@git.example:a"), git("https://git.example/a"), json!({"image": {"ref": "team/shop"}})];
        let local =
            [git("https://127.0.0.1:1/a"), json!({"image": {"ref": "localhost:1/a"}}), json!({"configMaps": []})];
        let is_remote = |source| is_remote(&serde_json::from_value(source).unwrap());
        assert_eq!((remote.map(is_remote), local.map(is_remote)), ([true; 3], [false; 3]));
    }
}
