//! `davit render`

use super::cluster::ClusterArgs;
use super::rendering::Rendering;
use crate::parallel;
use crate::preflight::least::Shipped;
use crate::render::to_yaml;

#[derive(clap::Args)]
pub struct Args {
    /// The bundle's folder, its image, or a file of BundleDeployments
    #[arg(value_name = "DIR|IMAGE|FILE")]
    bundle: String,
    #[command(flatten)]
    rendering: Rendering,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> super::Outcome {
    let bundles = args.rendering.load(&args.bundle, &args.cluster).await?;
    // The process is about to end, and freeing every value would only delay that.
    for bundle in bundles.leak() {
        let texts = parallel::map(&bundle.objects, parallel::threads(), || |object: &Shipped| to_yaml(&object.body));
        texts.iter().flat_map(|text| ["---\n", text]).try_for_each(super::print)?;
    }
    Ok(())
}
