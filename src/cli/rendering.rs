//! The flags of the commands that render a bundle, and their way from a folder, an image or a file to its objects.

use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::cluster::ClusterArgs;
use super::console::{Fallible, Outcome, warn};
use super::manifest::{self, Manifest};
use super::output::during;
use super::registry::RegistryArgs;
use super::source;
use crate::api::{ImageSource, Source, Spec};
use crate::diff::generated;
use crate::limits::Limits;
use crate::local;
use crate::preflight::least::Shipped;
use crate::preview::Renderer;
use crate::render::{self, Format, Options, Release};
use crate::resolve::Parent;
use crate::settings::Settings;
use crate::source::{Files, Sources};

/// How the commands that need no cluster get at a bundle's objects.
#[derive(clap::Args)]
#[command(next_help_heading = "Rendering")]
pub struct Rendering {
    /// For a BundleDeployment file: read the Secrets and ConfigMaps that it names from the cluster
    #[arg(long)]
    pub from_cluster: bool,
    /// The namespace of objects that name none, as spec.installNamespace [default: default]
    #[arg(long, short)]
    namespace: Option<String>,
    /// The folder inside it that is the bundle, as the source's directory
    #[arg(long, value_name = "FOLDER")]
    directory: Option<String>,
    /// Add that Namespace, as spec.createNamespace
    #[arg(long)]
    create_namespace: bool,
    /// Add the owner labels of the BundleDeployment of this name
    #[arg(long)]
    name: Option<String>,
    /// The bundle's format [default: detected from its content]
    #[arg(long)]
    format: Option<Format>,
    /// A namespace for an operator to watch, as spec.config.watchNamespaces [default: all if supported, else its own]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    watch_namespaces: Option<Vec<String>>,
    /// A YAML file of changes to an operator's Deployments, as spec.config.deploymentConfig
    #[arg(long, value_name = "FILE")]
    deployment_config: Option<PathBuf>,
    /// A YAML file of a chart's values, as spec.config.values; a later one wins
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// The name of a chart's release, as spec.config.releaseName [default: --name, or else release-name]
    #[arg(long, value_name = "NAME", value_parser = super::cluster::name)]
    release_name: Option<String>,
    /// Leave out a chart's crds/, as spec.config.skipCRDs
    #[arg(long)]
    skip_crds: bool,
    /// The Kubernetes version that a chart sees [default: Helm's]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// An API that a chart sees besides the built-in ones, such as monitoring.coreos.com/v1/ServiceMonitor
    #[arg(long, value_name = "API", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// Render a chart for an upgrade, not for an install
    #[arg(long)]
    is_upgrade: bool,
    /// Find all that a chart needs rights for: its lookups, and its objects in an upgrade too.
    #[arg(skip)]
    pub finds_lookups: bool,
    /// A YAML file with a list of patches, as spec.patches
    #[arg(long, value_name = "FILE")]
    patches: Option<PathBuf>,
    /// A YAML file with a list of image rules, as spec.images
    #[arg(long, value_name = "FILE")]
    images: Option<PathBuf>,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    pub limits: Limits,
}

pub struct Bundle {
    pub objects: Vec<Shipped>,
    pub namespace: String,
    /// If it came from a BundleDeployment.
    pub spec: Option<Spec>,
    pub name: Option<String>,
    /// The texts in the objects that depend on values from Secrets.
    pub secrets: Vec<String>,
    /// With `finds_lookups`.
    pub lookups: Vec<render::Lookup>,
    pub operator: Option<render::Operator>,
    /// The one that it declares, or else its tag.
    pub version: Option<String>,
}

/// What becomes of the values that a chart makes up on each run.
#[derive(Clone, Copy, PartialEq)]
pub enum Generated {
    Kept,
    /// They are found by rendering again, and replaced by a word.
    Marked,
}

impl Rendering {
    /// A BundleDeployment says all this itself.
    pub fn refuse_for_a_spec(&self) -> Outcome {
        let named = self.namespace.is_some() || self.create_namespace || self.name.is_some() || self.format.is_some();
        let files = self.deployment_config.is_some() || self.patches.is_some() || self.images.is_some();
        let chart =
            self.is_upgrade || !self.values.is_empty() || self.kube_version.is_some() || !self.api_versions.is_empty();
        if named
            || files
            || chart
            || self.release_name.is_some()
            || self.skip_crds
            || self.watch_namespaces.is_some()
            || self.directory.is_some()
            || self.registry.is_set()
        {
            return Err("the rendering and registry flags are for a bundle; \
                a BundleDeployment has these settings in its spec"
                .into());
        }
        Ok(())
    }

    pub async fn load(&self, bundle: &str, cluster: &ClusterArgs) -> Fallible<Vec<Bundle>> {
        self.load_as(bundle, cluster, Generated::Kept).await
    }

    pub async fn load_as(&self, bundle: &str, cluster: &ClusterArgs, generated: Generated) -> Fallible<Vec<Bundle>> {
        if cluster.is_set() && !self.from_cluster {
            return Err("this reads no cluster; drop the cluster flags, or add --from-cluster".into());
        }
        let (path, mut file) = (Path::new(bundle), None);
        if bundle == "-" || path.metadata().is_ok_and(|found| !found.is_dir()) {
            let data = manifest::bytes(path, &self.limits)?;
            if !local::is_archive(path, &data) {
                let manifests = manifest::parse(bundle, &data, &self.limits)?;
                if !manifests.is_empty() {
                    return self.load_specs(manifests, cluster, generated).await;
                }
            }
            file = Some(local::of_file(path, data, &self.limits)?);
        }
        if self.from_cluster {
            return Err(format!("--from-cluster is for a file of BundleDeployments, and {bundle} is none").into());
        }
        let options = self.options()?;
        let files = match file {
            Some(files) => files,
            None => during(&format!("reading {bundle}"), fetch(bundle, self)).await?,
        };
        let files = files.within(self.directory.as_deref().unwrap_or_default())?;
        let files = with_dependencies(files, bundle, self.format, &self.limits).await?;
        let rendered = render::render(&files, &options, &self.limits)?;
        rendered.warnings.iter().for_each(|warning| warn(warning));
        let ship = |object: render::Object| Shipped { key: object.key, body: object.body, if_absent: object.if_absent };
        // An upgrade can have objects and hooks of its own. Many charts refuse one in which they find no password.
        let upgrade = (self.finds_lookups && rendered.format == Format::Helm && !self.is_upgrade)
            .then(|| Options { release: Release::FIRST_UPGRADE, finds_lookups: false, ..options.clone() })
            .and_then(|options| render::render(&files, &options, &self.limits).ok());
        let mut objects: Vec<_> = rendered.objects.into_iter().map(render::Object::unpacked).map(ship).collect();
        if generated == Generated::Marked && rendered.format == Format::Helm {
            mark_generated(&mut objects, render::render(&files, &options, &self.limits)?.objects.into_iter().map(ship));
        }
        objects.extend(upgrade.into_iter().flat_map(|upgrade| upgrade.objects).map(ship));
        let tag = crate::source::reference_parts(bundle).1.filter(|_| !path.exists());
        let (version, lookups) = (rendered.version.or(tag.map(String::from)), rendered.lookups);
        Ok(vec![Bundle {
            objects,
            namespace: options.namespace,
            spec: None,
            name: None,
            secrets: Vec::new(),
            lookups,
            version,
            operator: rendered.operator,
        }])
    }

    fn options(&self) -> Fallible<Options> {
        let deployment_config = self.deployment_config.as_deref().map(|path| settings(path, &self.limits));
        Ok(Options {
            name: self.name.clone(),
            namespace: self.namespace.clone().unwrap_or_else(|| "default".into()),
            create_namespace: self.create_namespace,
            format: self.format,
            watch_namespaces: self.watch_namespaces.clone(),
            deployment_config: deployment_config.transpose()?,
            values: self.values.iter().map(|path| settings(path, &self.limits)).collect::<Result<_, _>>()?,
            secret_values: Vec::new(),
            release_name: self.release_name.clone(),
            skip_crds: self.skip_crds,
            cluster: render::Capabilities { version: self.kube_version.clone(), apis: self.api_versions.clone() },
            live: None,
            release: if self.is_upgrade { Release::FIRST_UPGRADE } else { Release::INSTALL },
            finds_random: false,
            finds_lookups: self.finds_lookups,
            patches: list(self.patches.as_deref(), &self.limits)?,
            images: list(self.images.as_deref(), &self.limits)?,
        })
    }

    async fn load_specs(
        &self,
        manifests: Vec<Manifest>,
        cluster: &ClusterArgs,
        generated: Generated,
    ) -> Fallible<Vec<Bundle>> {
        self.refuse_for_a_spec()?;
        let client = if self.from_cluster { Some(cluster.connect().await?) } else { None };
        let renderer = Renderer::new(cluster.settings(self.limits)?, client.as_ref());
        let mut bundles = Vec::new();
        for Manifest { name, object, spec } in manifests {
            let rendered =
                during(&format!("reading the bundle of {name}"), renderer.render(&object, self.finds_lookups)).await;
            let (mut objects, facts) = rendered.map_err(|error| format!("BundleDeployment {name}: {error}"))?;
            if generated == Generated::Marked && facts.format == Format::Helm.name() {
                mark_generated(&mut objects, renderer.render(&object, false).await?.0);
            }
            facts.warnings.iter().for_each(|warning| warn(warning));
            bundles.push(Bundle {
                objects,
                namespace: spec.install_namespace.clone(),
                spec: Some(spec),
                name: Some(name),
                secrets: facts.secrets,
                lookups: facts.lookups,
                version: facts.version,
                operator: facts.operator.map(|operator| *operator),
            });
        }
        Ok(bundles)
    }
}

fn mark_generated(objects: &mut [Shipped], again: impl IntoIterator<Item = Shipped>) {
    let mut again: Vec<_> = again.into_iter().collect();
    let keys: BTreeSet<_> = objects.iter().map(|object| object.key.clone()).collect();
    let mut unnamed = 0;
    for object in objects {
        // One whose name is made up is the next of its kind that has no namesake either.
        let namesake = again.iter().position(|other| other.key == object.key);
        let alike = || again.iter().position(|other| other.key.kind == object.key.kind && !keys.contains(&other.key));
        let Some(twin) = namesake.or_else(alike).map(|at| again.remove(at)) else { continue };
        generated::mark(&mut object.body, &twin.body);
        if namesake.is_none() {
            unnamed += 1;
            object.key.name = format!("{} {unnamed}", generated::GENERATED);
        }
    }
}

pub fn settings(path: &Path, limits: &Limits) -> Fallible<Value> {
    const LARGEST: u64 = 1 << 20;
    let (name, mut data) = (path.display().to_string(), Vec::new());
    let length = std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut data));
    if length.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > LARGEST {
        return Err(format!("{name} is larger than 1 MiB, which no BundleDeployment could hold").into());
    }
    Ok(render::read_value(&name, &data, limits)?)
}

fn list<T: DeserializeOwned>(path: Option<&Path>, limits: &Limits) -> Fallible<Vec<T>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    Ok(serde_json::from_value(settings(path, limits)?).map_err(|error| format!("{}: {error}", path.display()))?)
}

async fn fetch(bundle: &str, Rendering { registry, limits, directory, .. }: &Rendering) -> Fallible<Files> {
    let path = Path::new(bundle);
    if path.exists() || !looks_like_image(bundle) {
        return Ok(local::read(path, limits)?);
    }
    let (sources, access) = (Sources::new(*limits), registry.access(&source::image(bundle))?);
    let pinned = source::pin_image(&sources, bundle, None, &access).await?;
    Ok(sources.pull_directory(&pinned, directory.as_deref().unwrap_or_default(), &access).await?)
}

/// Adds the dependencies that a chart lacks. `bundle` is the argument that named it.
pub async fn with_dependencies(files: Files, bundle: &str, format: Option<Format>, limits: &Limits) -> Fallible<Files> {
    let (path, mut spec) = (Path::new(bundle), Spec::default());
    if bundle != "-" && !path.exists() {
        spec.source = Source::of_image(ImageSource { reference: source::image(bundle), ..ImageSource::default() });
    }
    let root = path.join(files.directory());
    let read = |folder: &str| Ok(local::read(&root.join(folder), limits)?);
    let parent = Parent { spec: &spec, format, read_folder: if path.is_dir() { Some(&read) } else { None } };
    let settings = Settings { limits: *limits, docker_login: true, ..super::controller::defaults()? };
    let renderer = Renderer::new(settings, None);
    Ok(during("looking at its dependencies", renderer.resolver().with_dependencies(files, &parent)).await??)
}

/// A mistyped folder such as `examples/shop` is a valid reference too, but must not be looked up on Docker Hub.
fn looks_like_image(text: &str) -> bool {
    let has_registry = text.split_once('/').is_some_and(|(host, _)| host.contains('.') || host == "localhost");
    !text.starts_with(['.', '/']) && (has_registry || text.contains(':'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_names_a_registry_a_tag_or_a_digest() {
        for image in ["registry.example/shop", "localhost/shop", "[::1]:5000/shop", "team/shop:v1", "shop@sha256:0a"] {
            assert!(looks_like_image(image), "{image}");
        }
        for folder in ["shop", "shop.v1", "examples/shop", "./a.b/shop", "../shop:v1", "/srv/shop:v1", ""] {
            assert!(!looks_like_image(folder), "{folder}");
        }
    }
}
