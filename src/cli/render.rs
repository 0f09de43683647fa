//! `davit render`

use std::sync::atomic::{AtomicUsize, Ordering};

use super::cluster::ClusterArgs;
use super::rendering::Rendering;
use crate::parallel;
use crate::preflight::least::Shipped;
use crate::render::to_yaml;

/// Indentation can make the output a hundred times the bundle, so the rest is made as it is printed.
const MOST_PREPARED_BYTES: usize = 16 << 20;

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
    bundles.leak().iter().try_for_each(|bundle| print(&bundle.objects))
}

fn print(objects: &[Shipped]) -> super::Outcome {
    let (text, held) = (|object: &Shipped| format!("---\n{}", to_yaml(&object.body)), AtomicUsize::new(0));
    let prepare = |object: &Shipped| {
        let prepared = (held.load(Ordering::Relaxed) < MOST_PREPARED_BYTES).then(|| text(object))?;
        held.fetch_add(prepared.len(), Ordering::Relaxed);
        Some(prepared)
    };
    let prepared = parallel::map(objects, parallel::threads(), || prepare);
    objects.iter().zip(prepared).try_for_each(|(object, ready)| super::print(&ready.unwrap_or_else(|| text(object))))
}
