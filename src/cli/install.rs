//! `davit install`

use std::path::PathBuf;

use serde_json::{Value, json};

use super::cluster::{self, ClusterArgs, Deployed};
use super::console::{Fallible, Outcome, say};
use super::output::{Page, Tone};
use super::source::{Fallback, Pinned, SourceArgs};
use super::wait::Wait;
use super::{rendering, values};
use crate::cluster::{Client, Resource};
use crate::json;
use crate::limits::Limits;
use crate::preview::{Preview, Renderer};
use crate::render::{merge_values, to_yaml};

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment. One that exists gets the new source and the flags given, and keeps its other settings
    #[arg(value_parser = cluster::name)]
    name: String,
    /// The bundle's image, with or without oci://; or the URL of a Helm repository, an archive or a YAML file
    #[arg(value_name = "REF|URL")]
    reference: String,
    /// The namespace of objects that name none [default: NAME, created if it is missing]
    #[arg(long, short, value_parser = cluster::name)]
    namespace: Option<String>,
    /// Create that namespace if it is missing
    #[arg(long)]
    create_namespace: bool,
    /// Act as this ServiceAccount of the namespace; see `davit rbac`
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    service_account: Option<String>,
    /// A YAML file of a chart's values, which replace spec.config.values; a later one wins
    #[arg(long, short = 'f', value_name = "FILE")]
    values: Vec<PathBuf>,
    /// The name of a chart's release [default: NAME]
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    release_name: Option<String>,
    /// Leave out a chart's crds/
    #[arg(long)]
    skip_crds: bool,
    /// A namespace for an operator to watch [default: all if supported, else its own]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    watch_namespaces: Option<Vec<String>>,
    /// Start no revision until it is approved
    #[arg(long)]
    manual_approval: bool,
    /// Print the manifest, and leave the cluster alone
    #[arg(long, conflicts_with_all = ["no_wait", "timeout"])]
    export: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Outcome {
    let (name, values) = (&args.name, args.values()?);
    let needs_cluster = !args.export || args.source.auth_secret.is_some();
    if args.cluster.is_set() && !needs_cluster {
        return Err("--export reads no cluster; drop the cluster flags".into());
    }
    let client = if needs_cluster { Some(args.cluster.connect().await?) } else { None };
    let found = match client.as_ref().filter(|_| !args.export) {
        Some(client) => Deployed::find(client, name).await?,
        None => None,
    };
    let source = found.as_ref().map_or(&Value::Null, |found| &found.object["spec"]["source"]);
    let fallback = Fallback { chart: source["helm"]["chart"].as_str().unwrap_or(name), version: None, source };
    let renderer = Renderer::new(args.cluster.settings(Limits::default())?, client.as_ref());
    let pinned = args.source.pin(&args.reference, &fallback, renderer.resolver()).await?;
    drop(renderer);

    let mut spec = json!({"installNamespace": name});
    if args.namespace.is_none() {
        spec["createNamespace"] = true.into();
    }
    args.put_into(&mut spec, &pinned, &values);
    let manifest = crate::api::manifest(json!({"name": name}), spec);
    let Some(client) = client.filter(|_| !args.export) else { return super::console::print(&to_yaml(&manifest)) };
    let done = match found {
        None => client.create(&Resource::bundle_deployments(), "", &manifest, false).await.map(|_| "created with")?,
        Some(found) if found.is_deleting() => {
            return Err(format!("{name} is being uninstalled; wait for that, or see: davit status {name}").into());
        }
        Some(_) => {
            let change = |spec: &mut Value| {
                args.put_into(spec, &pinned, &values);
                Ok(())
            };
            Deployed::edit(&client, name, change).await?.map_or("already has", |_| "changed to")
        }
    };
    say(&format!("{name} {done} {}", pinned.shown))?;
    finish(&args.wait, &client, name, &args.cluster).await
}

/// Waits until it is Ready, and shows a chart's notes.
pub async fn finish(wait: &Wait, client: &Client, name: &str, cluster: &ClusterArgs) -> Outcome {
    wait.until_ready(client, name).await?;
    let Some(found) = Deployed::find(client, name).await?.filter(|_| !wait.no_wait) else { return Ok(()) };
    let preview = Preview::start(cluster.settings(Limits::default())?, client);
    // Reading them takes rights on davit's Secrets, which installing does not.
    let notes = preview.notes(&found.object).await.unwrap_or_default();
    let mut page = Page::new();
    page.section("Notes", Tone::Plain, &notes);
    if notes.is_empty() { Ok(()) } else { super::console::print(&format!("\n{}", page.text)) }
}

impl Args {
    /// Null if no file is named.
    fn values(&self) -> Fallible<Value> {
        let read = |path: &PathBuf| Ok((path.display().to_string(), rendering::settings(path, &Limits::default())?));
        let files = self.values.iter().map(read).collect::<Fallible<Vec<_>>>()?;
        Ok(if files.is_empty() { Value::Null } else { values::for_spec(merge_values(files)?) })
    }

    fn put_into(&self, spec: &mut Value, source: &Pinned, values: &Value) {
        let fields: [(&[&str], Value); 9] = [
            (&["source"], source.over(&spec["source"])),
            (&["config", "values"], values.clone()),
            (&["config", "releaseName"], json!(self.release_name)),
            (&["config", "skipCRDs"], json!(self.skip_crds.then_some(true))),
            (&["installNamespace"], json!(self.namespace)),
            (&["createNamespace"], json!(self.create_namespace.then_some(true))),
            (&["serviceAccountName"], json!(self.service_account)),
            (&["config", "watchNamespaces"], json!(self.watch_namespaces)),
            (&["upgrade", "approval"], json!(self.manual_approval.then_some("Manual"))),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(path, value)| json::set(spec, path, value));
    }
}
