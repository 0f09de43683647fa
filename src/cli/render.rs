//! `davit render`

use super::cluster::ClusterArgs;
use super::console::{Outcome, print};
use super::rendering::Rendering;
use crate::render::to_yaml;

#[derive(clap::Args)]
pub struct Args {
    /// The bundle's folder, image, file of manifests or packaged chart; or a file of BundleDeployments
    #[arg(value_name = "DIR|IMAGE|FILE")]
    bundle: String,
    #[command(flatten)]
    rendering: Rendering,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Outcome {
    let bundles = args.rendering.load(&args.bundle, &args.cluster).await?;
    // Objects are printed one by one, since indentation can make the output a hundred times the bundle.
    let mut objects = bundles.iter().flat_map(|bundle| &bundle.objects);
    objects.try_for_each(|object| print(&format!("---\n{}", to_yaml(&object.body))))
}
