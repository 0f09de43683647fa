//! `davit push`

use std::path::PathBuf;

use super::console::{Outcome, print, report, warn};
use super::manifest;
use super::registry::RegistryArgs;
use super::rendering::with_dependencies;
use crate::limits::Limits;
use crate::local;
use crate::render::{self, Format};
use crate::source::Sources;

#[derive(clap::Args)]
pub struct Args {
    /// The bundle: a folder, a file of manifests, or a packaged chart; - for standard input
    #[arg(value_name = "DIR|FILE")]
    bundle: PathBuf,
    /// Where to push it, as registry/repository[:tag]
    #[arg(value_name = "REF", value_parser = super::source::image_argument)]
    reference: String,
    /// How to read the bundle when checking it [default: detected from its content]
    #[arg(long, value_enum)]
    format: Option<Format>,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    limits: Limits,
}

pub async fn run(args: Args) -> Outcome {
    let files = if args.bundle.is_dir() {
        let selection = local::select(&args.bundle, args.format, &args.limits)?;
        selection.left_out.iter().for_each(|line| report(&format!("left out: {line}")));
        selection
            .needed
            .iter()
            .for_each(|line| warn(&format!("pushed all the same, since the bundle needs it: {line}")));
        selection.files
    } else {
        local::of_file(&args.bundle, manifest::bytes(&args.bundle, &args.limits)?, &args.limits)?
    };
    let completed = with_dependencies(files.clone(), &args.bundle.to_string_lossy(), args.format, &args.limits).await;
    let files = completed.unwrap_or_else(|error| {
        warn(&format!("the chart is pushed without the dependencies that it lacks: {error}"));
        files
    });
    for warning in render::check(&files, args.format, &args.limits)? {
        warn(&warning);
    }
    let access = args.registry.access(&args.reference)?;
    let (sources, activity) = (Sources::new(args.limits), format!("pushing {}", args.reference));
    let pinned = super::output::during(&activity, sources.push_image(&files, &args.reference, &access)).await?;
    print(&format!("{pinned}\n"))
}

#[cfg(test)]
mod tests {
    use std::io::ErrorKind;
    use std::net::TcpListener;

    use clap::Parser;

    use crate::cli::Command;

    #[tokio::test]
    async fn a_folder_that_does_not_render_never_reaches_the_registry() {
        let registry = TcpListener::bind("127.0.0.1:0").unwrap();
        registry.set_nonblocking(true).unwrap();
        let reference = format!("{}/shop:v1", registry.local_addr().unwrap());
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("a.yaml"), "apiVersion: v1\nkind: ConfigMap\n").unwrap();

        let command = Command::parse_from(["davit", "push", folder.path().to_str().unwrap(), &reference]);
        let Command::Push(args) = command else { panic!("parsed as another command") };
        let error = super::run(args).await.unwrap_err().to_string();
        assert!(error.contains("a.yaml:1") && error.contains("name"), "{error}");
        assert_eq!(registry.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
    }
}
