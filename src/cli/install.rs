//! `davit install`

use serde_json::{Value, json};

use super::cluster::{self, Connection, Deployed};
use super::console::{Outcome, say};
use super::output::during;
use super::registry::RegistryArgs;
use super::wait::Wait;
use crate::api::RegistryOptions;
use crate::cluster::Resource;
use crate::json::{self, members};
use crate::limits::Limits;
use crate::render::to_yaml;
use crate::source::Sources;

#[derive(clap::Args)]
pub struct Args {
    /// The BundleDeployment. One that exists gets the new image and the flags given, and keeps its other settings
    #[arg(value_parser = cluster::name)]
    name: String,
    /// The bundle's image
    #[arg(value_name = "REF")]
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
    /// The image pull Secret in the controller's namespace
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    pull_secret: Option<String>,
    /// A namespace for an operator to watch [default: all if supported, else its own]
    #[arg(long = "watch-namespace", value_name = "NAMESPACE", value_delimiter = ',')]
    watch_namespaces: Option<Vec<String>>,
    /// Start no revision until it is approved
    #[arg(long)]
    manual_approval: bool,
    /// Print the manifest, and leave the cluster alone
    #[arg(long, conflicts_with_all = ["no_wait", "timeout", "kubeconfig", "context"])]
    export: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    connection: Connection,
}

pub async fn run(args: Args) -> Outcome {
    let client = if args.export { None } else { Some(args.connection.connect().await?) };
    let (name, access, sources) = (&args.name, args.registry.access(&args.reference)?, Sources::new(Limits::default()));
    let resolved =
        during(&format!("resolving {}", args.reference), sources.resolve_image(&args.reference, &access)).await;
    let pinned = crate::pin::pinned(&args.reference, &resolved?);
    let mut image = json!(RegistryOptions {
        pull_secret: args.pull_secret.clone().unwrap_or_default(),
        certificate_data: access.certificate_data.clone().unwrap_or_default(),
        insecure_skip_tls_verify: access.insecure_skip_tls_verify,
        plain_http: access.plain_http,
    });
    image["ref"] = pinned.as_str().into();

    let mut spec = json!({"installNamespace": name});
    if args.namespace.is_none() {
        spec["createNamespace"] = true.into();
    }
    args.put_into(&mut spec, &image);
    let manifest = json!({"apiVersion": "core.rukpak.io/v1alpha2", "kind": "BundleDeployment", "metadata": {"name": name}, "spec": spec});
    let Some(client) = client else { return super::console::print(&to_yaml(&manifest)) };
    let done = match Deployed::find(&client, name).await? {
        None => client.create(&Resource::bundle_deployments(), "", &manifest, false).await.map(|_| "created with")?,
        Some(found) if found.is_deleting() => {
            return Err(format!("{name} is being uninstalled; wait for that, or see: davit status {name}").into());
        }
        Some(_) => {
            let change = |_: &Deployed, spec: &mut Value| {
                args.put_into(spec, &image);
                Ok(())
            };
            Deployed::edit(&client, name, change).await?.map_or("already has", |_| "changed to")
        }
    };
    say(&format!("{name} {done} {pinned}"))?;
    args.wait.until_ready(&client, name).await
}

impl Args {
    fn put_into(&self, spec: &mut Value, image: &Value) {
        let mut merged = spec.pointer("/source/image").cloned().unwrap_or_default();
        if let Some(secret) = spec.pointer("/source/catalog/pullSecret") {
            json::set(&mut merged, &["pullSecret"], secret.clone());
        }
        // A range would go on moving it.
        json::remove(&mut merged, &["version"]);
        members(image).for_each(|(field, value)| json::set(&mut merged, &[field], value.clone()));
        let source = if spec["source"]["type"].is_string() {
            json!({"type": "image", "image": merged})
        } else {
            json!({"image": merged})
        };
        let fields: [(&[&str], Value); 6] = [
            (&["source"], source),
            (&["installNamespace"], json!(self.namespace)),
            (&["createNamespace"], json!(self.create_namespace.then_some(true))),
            (&["serviceAccountName"], json!(self.service_account)),
            (&["config", "watchNamespaces"], json!(self.watch_namespaces)),
            (&["upgrade", "approval"], json!(self.manual_approval.then_some("Manual"))),
        ];
        fields.into_iter().filter(|(_, value)| !value.is_null()).for_each(|(path, value)| json::set(spec, path, value));
    }
}
