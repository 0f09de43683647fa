//! The command line: one file per command.

mod catalog;
mod controller;
mod crds;
mod push;
mod registry;
mod render;

use std::io::{ErrorKind, Write};
use std::process::ExitCode;

use clap::Parser;

use crate::text;

type Outcome = Result<(), Box<dyn std::error::Error + Send + Sync>>;

/// Keeps a Kubernetes cluster converged on bundles of manifests
#[derive(Parser)]
#[command(name = "davit", version)]
enum Command {
    /// Run the controller
    Controller(controller::Args),
    /// Print the BundleDeployment CRD
    Crds,
    /// Print the objects that a bundle installs
    Render(render::Args),
    /// Push a folder as a bundle image and print its pinned reference
    Push(push::Args),
    /// Look into a catalog image
    #[command(subcommand)]
    Catalog(catalog::Command),
}

/// Runs the command named by the process's arguments.
pub fn run() -> ExitCode {
    match execute(Command::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            report(&format!("error: {}", text::with_causes(error.as_ref())));
            ExitCode::FAILURE
        }
    }
}

fn execute(command: Command) -> Outcome {
    crate::memory::tune();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(8 << 20).build()?;
    let outcome = runtime.block_on(async {
        match command {
            Command::Controller(args) => controller::run(args).await,
            Command::Crds => crds::run(),
            Command::Render(args) => render::run(args).await,
            Command::Push(args) => push::run(args).await,
            Command::Catalog(command) => catalog::run(command).await,
        }
    });
    runtime.shutdown_background();
    outcome
}

/// Writes to standard output. A reader that has gone away is no error.
fn print(text: &str) -> Outcome {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    }
}

/// Writes one line to standard error.
fn report(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::printable(line));
}
