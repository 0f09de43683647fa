//! The command line: one file per command.

mod approve;
mod catalog;
mod cluster;
mod console;
mod controller;
mod crds;
mod describe;
mod diff;
mod duration;
mod history;
mod install;
mod manifest;
mod migrate;
mod output;
mod pin;
mod pods;
mod push;
mod rbac;
mod registry;
mod render;
mod rendering;
mod report;
mod rollback;
mod source;
mod status;
mod switches;
mod uninstall;
mod values;
mod wait;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};

use crate::text;
use console::{Differs, Outcome, print, report};

/// The stack that a thread needs to recurse through the most deeply nested value.
const STACK_BYTES: usize = 8 << 20;

/// Keeps a Kubernetes cluster converged on bundles of manifests
#[derive(Parser)]
#[command(name = "davit", version)]
enum Command {
    /// Show every BundleDeployment, or what one is doing and what holds it
    Status(status::Args),
    /// Pin a bundle or chart, install it and wait until it is Ready
    Install(install::Args),
    /// Show what would go and what would stay, then uninstall
    Uninstall(uninstall::Args),
    /// Show what a pending revision or an edited manifest would change, or compare two bundles
    Diff(diff::Args),
    /// Let a revision that needs approval start
    Approve(approve::Args),
    /// Stop upgrades and repair
    Suspend(switches::Args),
    /// Go on with upgrades and repair
    Resume(switches::Args),
    /// Poll the source and retry now
    Refresh(switches::Args),
    /// List the stored revisions
    History(history::Args),
    /// Go back to the source, values, patches and images of an earlier revision
    Rollback(rollback::Args),
    /// Pin the images, charts and downloads in BundleDeployment files to their digests
    Pin(pin::Args),
    /// Print the least-privileged ServiceAccount and roles for a bundle
    Rbac(rbac::Args),
    /// Print the objects that a bundle installs
    Render(render::Args),
    /// Push a folder, a file of manifests or a packaged chart as a bundle image, and print its pinned reference
    Push(push::Args),
    /// Look into a catalog image
    #[command(subcommand)]
    Catalog(catalog::Command),
    /// Take over from another installer
    #[command(subcommand)]
    Migrate(migrate::Command),
    /// Run the controller
    Controller(controller::Args),
    /// Print the BundleDeployment CRD
    Crds(crds::Args),
    /// Print a completion script
    Completions {
        /// The shell that will read it
        shell: clap_complete::Shell,
    },
}

/// Runs the command named by the process's arguments.
pub fn run() -> ExitCode {
    let program = std::env::args_os().next().map(std::path::PathBuf::from).unwrap_or_default();
    let name = if program.ends_with("kubectl-davit") { "kubectl davit" } else { "davit" };
    let command = Command::from_arg_matches(&Command::command().bin_name(name).get_matches())
        .unwrap_or_else(|error| error.exit());
    // These commands exit with 1 when something differs, as kubectl diff does.
    let failure = if matches!(command, Command::Diff(_) | Command::Pin(_)) { 2 } else { 1 };
    match execute(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) if error.is::<Differs>() => ExitCode::FAILURE,
        Err(error) => {
            report(&format!("error: {}", text::with_causes(error.as_ref())));
            ExitCode::from(failure)
        }
    }
}

fn execute(command: Command) -> Outcome {
    crate::memory::favour_size();
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let work: std::pin::Pin<Box<dyn Future<Output = Outcome>>> = match command {
        Command::Status(args) => Box::pin(status::run(args)),
        Command::Install(args) => Box::pin(install::run(args)),
        Command::Uninstall(args) => Box::pin(uninstall::run(args)),
        Command::Diff(args) => Box::pin(diff::run(args)),
        Command::Approve(args) => Box::pin(approve::run(args)),
        Command::Suspend(args) => Box::pin(switches::suspend(args, true)),
        Command::Resume(args) => Box::pin(switches::suspend(args, false)),
        Command::Refresh(args) => Box::pin(switches::refresh(args)),
        Command::History(args) => Box::pin(history::run(args)),
        Command::Rollback(args) => Box::pin(rollback::run(args)),
        Command::Pin(args) => Box::pin(pin::run(args)),
        Command::Rbac(args) => Box::pin(rbac::run(args)),
        Command::Render(args) => Box::pin(render::run(args)),
        Command::Push(args) => Box::pin(push::run(args)),
        Command::Catalog(command) => Box::pin(catalog::run(command)),
        Command::Migrate(command) => Box::pin(migrate::run(command)),
        Command::Controller(args) => Box::pin(controller::run(args)),
        Command::Crds(args) => return crds::run(&args),
        Command::Completions { shell } => return completions(shell),
    };
    let outcome = runtime.block_on(work);
    runtime.shutdown_background();
    outcome
}

fn completions(shell: clap_complete::Shell) -> Outcome {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "davit", &mut script);
    print(&String::from_utf8_lossy(&script))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_flags_are_consistent() {
        <super::Command as clap::CommandFactory>::command().debug_assert();
    }
}
