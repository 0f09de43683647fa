#[derive(clap::Args)]
pub struct Args {}

pub async fn run(_: Args) -> super::Outcome {
    Err("not built yet".into())
}
