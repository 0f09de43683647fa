//! `davit suspend`, `davit resume` and `davit refresh`

use serde_json::{Value, json};

use super::cluster::{self, Connection, Deployed};
use super::console::{Outcome, say};
use crate::api::names;
use crate::cluster::{Apply, Resource, View};
use crate::json;

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment
    #[arg(value_parser = cluster::name)]
    name: String,
    #[command(flatten)]
    connection: Connection,
}

pub async fn suspend(Args { name, connection }: Args, on: bool) -> Outcome {
    let change = |spec: &mut Value| {
        if on {
            json::set(spec, &["suspend"], true.into());
        } else if spec["suspend"] == true {
            json::remove(spec, &["suspend"]);
        }
        Ok(())
    };
    let edited = Deployed::edit(&connection.connect().await?, &name, change).await?;
    say(&match (on, edited) {
        (true, Some(_)) => format!("{name} is suspended: no upgrade and no repair until `davit resume {name}`"),
        (true, None) => format!("{name} was suspended already"),
        (false, Some(_)) => format!("{name} is resumed"),
        (false, None) => format!("{name} was not suspended"),
    })
}

pub async fn refresh(Args { name, connection }: Args) -> Outcome {
    let client = connection.connect().await?;
    if Deployed::get(&client, &name).await?.object["spec"]["suspend"] == true {
        return Err(format!("{name} is suspended; go on with: davit resume {name}").into());
    }
    let patch = json!({"metadata": {"annotations": {names::REFRESH: jiff::Timestamp::now().to_string()}}});
    client
        .patch(Resource::bundle_deployments().path(&cluster::key(&name)), &patch, Apply::write(View::Metadata))
        .await?;
    say(&format!("{name} is asked to poll and retry now"))
}
