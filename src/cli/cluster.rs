//! The flags of the commands that talk to a cluster, and their access to BundleDeployments.

use std::path::PathBuf;
use std::time::Duration;

use serde_json::{Value, json};

use super::console::{Fallible, Outcome};
use crate::api::kinds::BUNDLE_DEPLOYMENT;
use crate::api::{Condition, ObjectKey, Status};
use crate::cluster::{ApiError, Apply, Client, List, Resource, View, configuration};
use crate::json::{items, string};
use crate::limits::Limits;
use crate::settings::Settings;
use crate::text;

const FIRST_ANSWER: Duration = Duration::from_secs(7);
const EDIT_TRIES: usize = 5;

#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Connection {
    /// The kubeconfig file [default: $KUBECONFIG, then ~/.kube/config]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    /// The kubeconfig's context [default: its current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
}

/// For the commands that read the stored revisions too.
#[derive(clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct ClusterArgs {
    /// The controller's namespace [default: $DAVIT_SYSTEM_NAMESPACE, then davit-system]
    #[arg(long, value_name = "NAME")]
    system_namespace: Option<String>,
    #[command(flatten)]
    connection: Connection,
}

impl Connection {
    pub async fn connect(&self) -> Fallible<Client> {
        let config = configuration(self.kubeconfig.as_deref(), self.context.as_deref()).map_err(|error| {
            let cause = text::with_causes(&error);
            format!("no usable kubeconfig ({cause}); check --kubeconfig, KUBECONFIG and --context")
        })?;
        let (server, client) = (config.cluster_url.to_string(), Client::new(config)?);
        let served = client.get_path::<Value>("/apis/core.rukpak.io/v1alpha2".into());
        let cause = match tokio::time::timeout(FIRST_ANSWER, served).await {
            Ok(Ok(Some(_))) => return Ok(client),
            Ok(Ok(None)) => {
                return Err(format!("{server} serves no BundleDeployments; install davit there first").into());
            }
            Ok(Err(error)) if error.code() == Some(401) => {
                return Err(format!("{server} refuses your login; renew it").into());
            }
            Ok(Err(ApiError::Unreachable(cause))) => cause,
            Ok(Err(error)) => error.to_string(),
            Err(_) => format!("no answer within {} s", FIRST_ANSWER.as_secs()),
        };
        Err(format!("{server}: {cause}; check that the cluster is up, and that the context is the right one").into())
    }
}

impl ClusterArgs {
    pub fn is_set(&self) -> bool {
        self.system_namespace.is_some() || self.connection.kubeconfig.is_some() || self.connection.context.is_some()
    }

    pub async fn connect(&self) -> Fallible<Client> {
        self.connection.connect().await
    }

    pub fn settings(&self, limits: Limits) -> Fallible<Settings> {
        let mut settings = Settings { limits, docker_login: true, ..super::controller::defaults()? };
        let inherited = std::env::var("DAVIT_SYSTEM_NAMESPACE").ok().filter(|name| !name.is_empty());
        if let Some(namespace) = self.system_namespace.clone().or(inherited) {
            settings.system_namespace = namespace;
        }
        Ok(settings)
    }
}

/// A BundleDeployment as the cluster has it.
pub struct Deployed {
    pub name: String,
    pub object: Value,
    pub status: Status,
}

pub fn key(name: &str) -> ObjectKey {
    ObjectKey::new(BUNDLE_DEPLOYMENT, "", name)
}

/// Checks a name on the command line.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_valid =
        text.starts_with(is_plain) && text.ends_with(is_plain) && text.chars().all(|c| is_plain(c) || "-.".contains(c));
    is_valid.then(|| text.into()).ok_or("a name has lowercase letters and digits, joined by - or .")
}

impl Deployed {
    pub fn new(object: Value) -> Self {
        let status = serde_json::from_value(object["status"].clone()).unwrap_or_default();
        Self { name: string(&object["metadata"]["name"]).into(), object, status }
    }

    pub async fn find(client: &Client, name: &str) -> Fallible<Option<Self>> {
        Ok(client.get_value(&Resource::bundle_deployments(), &key(name)).await?.map(Self::new))
    }

    pub async fn get(client: &Client, name: &str) -> Fallible<Self> {
        let missing = || format!("there is no BundleDeployment {name}; `davit status` lists them").into();
        Self::find(client, name).await?.ok_or_else(missing)
    }

    pub async fn all(client: &Client) -> Fallible<Vec<Self>> {
        let (resource, mut all) = (Resource::bundle_deployments(), Vec::new());
        let mut list = List::new(&resource, View::Full, 250);
        while let Some(page) = list.values(client).await? {
            all.extend(page.into_iter().map(Self::new));
        }
        Ok(all)
    }

    /// Changes the spec, and starts over if someone else has changed it meanwhile. `None` if there was nothing to do.
    pub async fn edit(client: &Client, name: &str, change: impl Fn(&mut Value) -> Outcome) -> Fallible<Option<Self>> {
        let (path, mut tries) = (Resource::bundle_deployments().path(&key(name)), 0);
        loop {
            let found = Self::get(client, name).await?;
            let mut spec = found.object["spec"].clone();
            change(&mut spec)?;
            if spec == found.object["spec"] {
                return Ok(None);
            }
            let patch = json!([
                {"op": "test", "path": "/metadata/generation", "value": found.object["metadata"]["generation"]},
                {"op": "replace", "path": "/spec", "value": spec},
            ]);
            tries += 1;
            match client.patch(path.clone(), &patch, Apply::write(View::Full)).await {
                Err(error) if error.is_invalid() && error.causes().is_empty() && tries < EDIT_TRIES => {}
                reply => {
                    let edited = Self::new(reply?.parse()?);
                    found.warn_of_gitops();
                    return Ok(Some(edited));
                }
            }
        }
    }

    pub fn is_observed(&self) -> bool {
        self.generation() == self.status.observed_generation
    }

    fn generation(&self) -> i64 {
        self.object["metadata"]["generation"].as_i64().unwrap_or(1)
    }

    pub fn is_deleting(&self) -> bool {
        self.object["metadata"]["deletionTimestamp"].is_string()
    }

    /// A condition that is true of the present spec.
    pub fn holds(&self, kind: &str) -> Option<&Condition> {
        self.status.true_of(self.generation(), kind)
    }

    pub fn warn_of_gitops(&self) {
        let metadata = &self.object["metadata"];
        let is_marked = |name: &str| metadata["labels"][name].is_string() || metadata["annotations"][name].is_string();
        let manages = |name: &str| items(&metadata["managedFields"]).any(|entry| entry["manager"] == name);
        let tools = [
            ("Flux", ["kustomize.toolkit.fluxcd.io/name", "helm.toolkit.fluxcd.io/name"], "kustomize-controller"),
            ("Argo CD", ["argocd.argoproj.io/tracking-id", "argocd.argoproj.io/instance"], "argocd-controller"),
        ];
        if let Some((tool, ..)) =
            tools.iter().find(|(_, marks, manager)| marks.iter().any(|mark| is_marked(mark)) || manages(manager))
        {
            super::console::warn(&format!(
                "{tool} manages {} and may undo this; make the same change in Git",
                self.name
            ));
        }
    }
}
