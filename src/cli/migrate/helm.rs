//! `davit migrate helm`

use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::api::names::LONGEST_OWNER_NAME;
use crate::api::{HELM_CLASS, Spec};
use crate::cli::cluster::{self, ClusterArgs, Deployed};
use crate::cli::console::{Fallible, Outcome, confirm, print, report, say, warn};
use crate::cli::output::{Page, Tone, during};
use crate::cli::source::{Fallback, SourceArgs};
use crate::cli::wait::Wait;
use crate::cli::{diff, install, values};
use crate::cluster::{Client, Resource};
use crate::diff::Repeats;
use crate::helm::{Records, Release};
use crate::json::{self, string};
use crate::limits::Limits;
use crate::migrate::helm::{Split, as_installed, split};
use crate::preview::Preview;
use crate::render::{self, Options, to_yaml};
use crate::resolve::Resolver;
use crate::revision::render_options;
use crate::text;

const VALUES_KEY: &str = "values.yaml";

#[derive(clap::Args)]
pub struct Args {
    /// The release, as `helm list` shows it
    #[arg(value_name = "NAMESPACE/RELEASE", value_parser = release)]
    release: (String, String),
    /// Where its chart is: an image, with or without oci://, or the URL of a Helm repository or of a package. The
    /// release's own chart and version are taken unless you name others
    #[arg(value_name = "SOURCE")]
    reference: String,
    /// The BundleDeployment's name [default: RELEASE, or NAMESPACE-RELEASE if that is taken]
    #[arg(long, value_parser = cluster::name)]
    name: Option<String>,
    /// Act as this ServiceAccount of the namespace; see `davit rbac`
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    service_account: Option<String>,
    /// Only show the BundleDeployment and what it would change
    #[arg(long, conflicts_with_all = ["yes", "no_wait", "timeout"])]
    dry_run: bool,
    /// Print the BundleDeployment, and leave the cluster alone
    #[arg(long, conflicts_with_all = ["dry_run", "yes", "no_wait", "timeout"])]
    export: bool,
    /// With --export: write the Secret with the secret values to this new file
    #[arg(long, value_name = "FILE", requires = "export")]
    secret_file: Option<PathBuf>,
    /// Do not ask
    #[arg(long, short)]
    yes: bool,
    #[command(flatten)]
    wait: Wait,
    #[command(flatten)]
    source: SourceArgs,
    #[command(flatten)]
    cluster: ClusterArgs,
}

/// What the migration creates.
struct Plan {
    name: String,
    manifest: Value,
    secret: Option<ValuesSecret>,
}

struct ValuesSecret {
    namespace: String,
    name: String,
    yaml: String,
    /// The paths of the values in it.
    moved: Vec<String>,
}

fn release(text: &str) -> Result<(String, String), &'static str> {
    let (namespace, name) = text.split_once('/').ok_or("expected NAMESPACE/RELEASE, such as shop/db")?;
    Ok((cluster::name(namespace)?, cluster::name(name)?))
}

pub async fn run(args: Args) -> Outcome {
    let client = args.cluster.connect().await?;
    let mut preview = Preview::start(args.cluster.settings(Limits::default())?, &client);
    let Plan { name, manifest, secret } = &plan(&args, &client, preview.resolver()).await?;
    if args.export {
        secret.iter().try_for_each(|secret| secret.export(args.secret_file.as_deref()))?;
        return print(&to_yaml(manifest));
    }

    diff::validate(&client, manifest).await?;
    let mut page = Page::new();
    to_yaml(manifest).lines().for_each(|line| page.line(Tone::Plain, line));
    if let Some(secret) = secret {
        secret.exists(&client).await?;
        let data = [(VALUES_KEY.into(), secret.yaml.clone().into())];
        preview.resolver().assumed_secrets.insert(secret.name.clone(), data.into());
        page.section(
            &format!("Values that go into the Secret {}/{}", secret.namespace, secret.name),
            Tone::Plain,
            &secret.moved,
        );
    }
    let report = diff::propose(Repeats::Folded, &mut preview, name, manifest, false).await?;
    report.write(&mut page);
    print(&page.text)?;
    if args.dry_run {
        return Ok(());
    }
    if !report.holds.is_empty() {
        return Err("nothing was changed, since the takeover would be held; lift the holds first".into());
    }
    let (namespace, release) = &args.release;
    if !args.yes {
        confirm(&format!("Take {namespace}/{release} over from Helm?"), "nothing was changed")?;
    }
    if let Some(secret) = secret
        && !secret.exists(&client).await?
    {
        client.create(&Resource::secrets(), &secret.namespace, &secret.manifest(), false).await?;
    }
    client.create(&Resource::bundle_deployments(), "", manifest, false).await?;
    say("")?;
    say(&format!("{name} created; Helm loses sight of {namespace}/{release} once its objects are taken over"))?;
    drop(preview);
    install::finish(&args.wait, &client, name, &args.cluster).await
}

async fn plan(args: &Args, client: &Client, resolver: &Resolver) -> Fallible<Plan> {
    let (namespace, release_name) = &args.release;
    let release = read_release(client, namespace, release_name).await?;
    let (name, chart) = (free_name(args, client).await?, &release.chart.metadata);
    let fallback = Fallback { chart: &chart.name, version: Some(&chart.version), source: &Value::Null };
    let source = args.source.pin(&args.reference, &fallback, resolver).await?.over(&Value::Null);
    let mut spec = json!({"installNamespace": namespace, "provisionerClassName": HELM_CLASS, "adoption": "Unowned", "source": source});
    spec["config"] = json!({"releaseName": release_name});
    if let Some(account) = &args.service_account {
        spec["serviceAccountName"] = account.as_str().into();
    }
    let typed = serde_json::from_value(spec.clone())?;
    let Split { public, secret, moved } =
        during("looking for the values that end up in Secrets", split_values(resolver, &name, &typed, &release))
            .await?;
    if public != json!({}) {
        json::set(&mut spec, &["config", "values"], values::for_spec(public));
    }
    let namespace = args.cluster.settings(Limits::default())?.system_namespace;
    let secret = ValuesSecret { namespace, name: format!("{name}-values"), yaml: to_yaml(&secret), moved };
    let secret = Some(secret).filter(|secret| !secret.moved.is_empty());
    if let Some(secret) = &secret {
        json::set(&mut spec, &["config", "valuesFrom"], json!([{"secret": {"name": secret.name}}]));
    }
    let manifest = crate::api::manifest(json!({"name": name}), spec);
    Ok(Plan { name, manifest, secret })
}

async fn read_release(client: &Client, namespace: &str, name: &str) -> Fallible<Release> {
    let missing = || {
        format!("there is no Helm release {namespace}/{name}; `helm list -A` shows those that davit has not taken over")
    };
    let found = Records::of_release(client, namespace, name).await?;
    let (records, release) = found.ok_or_else(missing)?;
    if records.is_busy() {
        return Err(
            format!("{namespace}/{name} is {}; wait for that, or end it with helm rollback", records.status()).into()
        );
    }
    if records.status() == "failed" {
        warn("the release's last operation failed; the values are those of its last deployed revision, if it has one");
    }
    Ok(release)
}

async fn free_name(args: &Args, client: &Client) -> Fallible<String> {
    let (namespace, release) = &args.release;
    let names =
        args.name.clone().map_or_else(|| vec![release.clone(), format!("{namespace}-{release}")], |name| vec![name]);
    let all = Deployed::all(client).await?;
    let has_it = |other: &&Deployed| {
        let spec = &other.object["spec"];
        spec["installNamespace"] == **namespace
            && spec["config"]["releaseName"].as_str().unwrap_or(&other.name) == release
    };
    if let Some(Deployed { name, .. }) = all.iter().find(has_it) {
        return Err(format!(
            "the BundleDeployment {name} has that namespace and release name already; see: davit status {name}"
        )
        .into());
    }
    let is_free = |name: &&String| name.len() <= LONGEST_OWNER_NAME && all.iter().all(|other| other.name != **name);
    let taken =
        || format!("the name {} is taken or too long; choose one with --name", text::some_of(&names, 2, " or ")).into();
    names.iter().find(is_free).cloned().ok_or_else(taken)
}

async fn split_values(resolver: &Resolver, name: &str, spec: &Spec, release: &Release) -> Fallible<Split> {
    let files = resolver.files(spec, &spec.source, None).await??;
    let options = Options { cluster: resolver.capabilities().await?, ..render_options(name, spec) };
    let (values, installed) = (release.values.clone(), Vec::from_iter(release.objects().chain(release.hooks())));
    let render = move |values: &Value| {
        let rendered =
            render::render(&files, &Options { values: vec![values.clone()], ..options.clone() }, &Limits::default());
        Some(rendered.ok()?.objects.into_iter().map(|object| object.body).collect())
    };
    Ok(tokio::task::spawn_blocking(move || split(&as_installed(&values, &installed, &render), &installed, &render))
        .await?)
}

impl ValuesSecret {
    fn manifest(&self) -> Value {
        let metadata = json!({"name": self.name, "namespace": self.namespace});
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": {VALUES_KEY: BASE64_STANDARD.encode(&self.yaml)}})
    }

    /// One that an earlier run has left will do. Any other of that name is an error.
    async fn exists(&self, client: &Client) -> Fallible<bool> {
        let (Self { namespace, name, .. }, secrets) = (self, Resource::secrets());
        match client.get_value(&secrets, &secrets.key(namespace, name)).await? {
            Some(live) if string(&live["data"][VALUES_KEY]) != BASE64_STANDARD.encode(&self.yaml) => {
                Err(format!("the Secret {namespace}/{name} exists with other values; choose another --name").into())
            }
            live => Ok(live.is_some()),
        }
    }

    /// It never goes to standard output, which tends to end up in Git.
    fn export(&self, path: Option<&Path>) -> Outcome {
        let (Self { namespace, name, .. }, moved) = (self, text::some_of(&self.moved, 10, ", "));
        let Some(path) = path else {
            warn(&format!("this needs the Secret {namespace}/{name} with {moved}; write that with --secret-file"));
            return Ok(());
        };
        let file = std::fs::OpenOptions::new().write(true).create_new(true).mode(0o600).open(path);
        let written = file.and_then(|mut file| file.write_all(to_yaml(&self.manifest()).as_bytes()));
        written.map_err(|error| format!("cannot write {}: {error}", path.display()))?;
        report(&format!("{} holds {moved}; encrypt it before you commit it", path.display()));
        Ok(())
    }
}
