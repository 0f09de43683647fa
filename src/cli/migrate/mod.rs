//! `davit migrate`

mod helm;

use super::console::Outcome;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Take a release over from Helm while it runs
    Helm(helm::Args),
}

pub async fn run(command: Command) -> Outcome {
    match command {
        Command::Helm(args) => Box::pin(helm::run(args)).await,
    }
}
