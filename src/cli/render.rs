//! `davit render`

use std::error::Error;
use std::io::Read;
use std::path::{Path, PathBuf};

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
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args) -> super::Outcome {
    let deployment_config = args.deployment_config.as_deref().map(|path| settings(path, &args.limits)).transpose()?;
    let files = fetch(&args).await?;
    let Args { name, namespace, create_namespace, format, watch_namespaces, limits, .. } = args;
    let options = Options { name, namespace, create_namespace, format, watch_namespaces, deployment_config };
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
