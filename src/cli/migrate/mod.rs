//! `davit migrate`

mod helm;
mod olm;

use super::console::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a release over from Helm while it runs
    Helm(helm::Args),
    /// List OLM's Subscriptions, or take operators over from OLM while they run
    Olm(olm::Args),
}

pub async fn run(command: Command) -> Outcome {
    match command {
        Command::Helm(args) => Box::pin(helm::run(args)).await,
        Command::Olm(args) => Box::pin(olm::run(args)).await,
    }
}
