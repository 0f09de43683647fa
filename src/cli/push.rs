//! `davit push`

use std::path::PathBuf;

use super::registry::RegistryArgs;
use crate::limits::Limits;
use crate::render::{self, Format, Options};
use crate::source::{self, Sources};

#[derive(clap::Args)]
pub struct Args {
    /// The bundle's folder
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Where to push it, as registry/repository[:tag]
    #[arg(value_name = "REF")]
    reference: String,
    /// How to read the folder when checking it [default: detected from its content]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args) -> super::Outcome {
    let files = source::read_folder(&args.folder, &args.limits)?;
    // The namespace is the installer's choice, so any will do to learn whether the bundle renders.
    let options = Options { name: None, namespace: "default".to_owned(), create_namespace: false, format: args.format };
    for warning in render::render(&files, &options, &args.limits)?.warnings {
        super::report(&format!("warning: {warning}"));
    }
    let access = args.registry.access(&args.reference)?;
    let pinned = Sources::new(args.limits).push_image(&files, &args.reference, &access).await?;
    super::print(&format!("{pinned}\n"))
}
