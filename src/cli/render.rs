//! `davit render`

use std::error::Error;
use std::io::Read;
use std::path::{Path, PathBuf};

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::registry::RegistryArgs;
use crate::limits::Limits;
use crate::render::{self, Format, Options};
use crate::source::{self, Files, Sources};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle's folder, or its image
    #[arg(value_name = "DIR|IMAGE")]
    bundle: String,
    /// The folder inside it that is the bundle, as the source's directory
    #[arg(long, value_name = "FOLDER")]
    directory: Option<String>,
    /// The namespace of objects that name none, as spec.installNamespace
    #[arg(long, short, default_value = "default")]
    namespace: String,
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
    /// The Kubernetes version that a chart sees [default: Helm's]
    #[arg(long, value_name = "VERSION")]
    kube_version: Option<String>,
    /// An API that a chart sees besides the built-in ones, such as monitoring.coreos.com/v1/ServiceMonitor
    #[arg(long, value_name = "API", value_delimiter = ',')]
    api_versions: Vec<String>,
    /// A YAML file with a list of patches, as spec.patches
    #[arg(long, value_name = "FILE")]
    patches: Option<PathBuf>,
    /// A YAML file with a list of image rules, as spec.images
    #[arg(long, value_name = "FILE")]
    images: Option<PathBuf>,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args) -> super::Outcome {
    let deployment_config = args.deployment_config.as_deref().map(|path| settings(path, &args.limits)).transpose()?;
    let files = fetch(&args).await?.within(args.directory.as_deref().unwrap_or_default())?;
    let values = args.values.iter().map(|path| settings(path, &args.limits)).collect::<Result<_, _>>()?;
    let (patches, images) = (list(args.patches.as_deref(), &args.limits)?, list(args.images.as_deref(), &args.limits)?);
    let cluster = render::Capabilities { version: args.kube_version, apis: args.api_versions };
    let Args { name, namespace, create_namespace, format, watch_namespaces, limits, .. } = args;
    let options = Options {
        name,
        namespace,
        create_namespace,
        format,
        watch_namespaces,
        deployment_config,
        values,
        secret_values: Vec::new(),
        cluster,
        patches,
        images,
    };
    let rendered = render::render(&files, &options, &limits)?;
    for warning in &rendered.warnings {
        super::report(&format!("warning: {warning}"));
    }
    rendered.objects.iter().try_for_each(|object| super::print(&format!("---\n{}", render::to_yaml(&object.body))))
}

fn settings(path: &Path, limits: &Limits) -> Result<Value, Box<dyn Error + Send + Sync>> {
    const LARGEST: u64 = 1 << 20;
    let (name, mut data) = (path.display().to_string(), Vec::new());
    let length = std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut data));
    if length.map_err(|error| format!("cannot read {name}: {error}"))? as u64 > LARGEST {
        return Err(format!("{name} is larger than 1 MiB, which no BundleDeployment could hold").into());
    }
    Ok(render::read_value(&name, &data, limits)?)
}

fn list<T: DeserializeOwned>(path: Option<&Path>, limits: &Limits) -> Result<Vec<T>, Box<dyn Error + Send + Sync>> {
    let Some(path) = path else { return Ok(Vec::new()) };
    Ok(serde_json::from_value(settings(path, limits)?).map_err(|error| format!("{}: {error}", path.display()))?)
}

async fn fetch(Args { bundle, registry, limits, .. }: &Args) -> Result<Files, Box<dyn Error + Send + Sync>> {
    let path = Path::new(bundle);
    if path.is_file() {
        return Err(format!("{bundle} is a file, and a bundle is a folder or an image; name its folder").into());
    }
    if path.exists() || !looks_like_image(bundle) {
        return Ok(source::read_folder(path, limits)?);
    }
    let (sources, access) = (Sources::new(*limits), registry.access(bundle)?);
    let pinned = sources.resolve_image(bundle, &access).await?;
    Ok(sources.pull_image(&pinned, &access).await?)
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
