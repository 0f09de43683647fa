//! The cluster of `make e2e`: a real node, on which davit runs from its image as `deploy/` installs it.

use std::fs;
use std::net::SocketAddr;
use std::ops::Deref;
use std::process::Command;
use std::sync::{Arc, LazyLock, Mutex, MutexGuard, PoisonError};

use serde_json::{Value, json};
use tokio::io::copy_bidirectional;
use tokio::net::TcpStream;

use super::api::{client, send};
use super::cluster::Cluster;
use super::link::Listener;
use super::process::free_address;
use super::{BundleDeployment, Lab, Manifest, Registry, Run, SHARED_SYSTEM_NAMESPACE};
use super::{eventually, eventually_some, items, object, repository};

static CLUSTER: LazyLock<Arc<Cluster>> = LazyLock::new(|| Arc::new(Cluster::run("hack/node.sh")));

/// On the node's own address, so that pods reach it.
static REGISTRY: LazyLock<Registry> =
    LazyLock::new(|| Registry::open_at(format!("{}:{}", CLUSTER.api.address().ip(), free_address().port())));

static TURN: Mutex<()> = Mutex::new(());

/// A [`Lab`] that has the node to itself.
pub struct Node {
    lab: Lab,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Node {
    type Target = Lab;

    fn deref(&self) -> &Lab {
        &self.lab
    }
}

impl Node {
    pub fn with_davit() -> Self {
        let turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
        let mut lab = Lab::new(super::next_name(), CLUSTER.clone(), None);
        (lab.link, lab.registry, lab.system_namespace) = (None, &REGISTRY, SHARED_SYSTEM_NAMESPACE.into());
        let node = Self { lab, _turn: turn };
        node.install_davit(&[]);
        node
    }

    /// The image of `davit` or of the test `operator`.
    pub fn image_of(&self, program: &str) -> String {
        fs::read_to_string(self.cluster.folder.join(format!("{program}.image"))).unwrap().trim().into()
    }

    /// Writes the install manifest with these components, and returns its path.
    pub fn manifest(&self, components: &[&str]) -> String {
        let mut command = Command::new(repository("hack/manifest.sh"));
        let path = self.cluster.folder.join("install.yaml");
        fs::write(&path, Run::of(command.arg(self.image_of("davit")).args(components)).output()).unwrap();
        path.to_str().unwrap().into()
    }

    #[track_caller]
    pub fn install_davit(&self, components: &[&str]) {
        self.shell(&format!("kubectl apply --server-side --force-conflicts -f {}", self.manifest(components))).output();
        self.rolled_out(&self.davit());
    }

    pub fn davit(&self) -> Value {
        object("apps/v1", "Deployment", "davit").in_namespace(&self.system_namespace)
    }

    /// Waits until a Deployment's pods are all current and ready, and the old ones have ended.
    #[track_caller]
    pub fn rolled_out(&self, deployment: &Value) {
        eventually(&format!("{} has rolled out", deployment.name()), || {
            let live = self.get(deployment);
            let (status, wanted) = (&live["status"], &live["spec"]["replicas"]);
            status["observedGeneration"] == live["metadata"]["generation"]
                && ["replicas", "updatedReplicas", "availableReplicas"].iter().all(|count| status[count] == *wanted)
                && *wanted == self.pods(deployment).len()
        });
    }

    /// The pods in a Deployment's namespace that are named after it.
    #[track_caller]
    pub fn pods(&self, deployment: &Value) -> Vec<Value> {
        let collection = self.collection(&deployment.with(json!({"apiVersion": "v1", "kind": "Pod"})));
        let all = self.call("GET", &collection, None).ok();
        let is_its = |pod: &&Value| pod.name().starts_with(&format!("{}-", deployment.name()));
        items(&all["items"]).iter().filter(is_its).map(|pod| pod.with(object("v1", "Pod", pod.name()))).collect()
    }

    /// The pod that holds the Lease, once a ready one does.
    #[track_caller]
    pub fn leader(&self) -> Value {
        let lease = object("coordination.k8s.io/v1", "Lease", "davit").in_namespace(&self.system_namespace);
        eventually_some("a pod of davit leads", || {
            let holder = self.field(&lease, "/spec/holderIdentity");
            self.pods(&self.davit()).into_iter().find(|pod| {
                pod["metadata"]["deletionTimestamp"].is_null()
                    && holder.as_str().is_some_and(|holder| holder.starts_with(pod.name()))
            })
        })
    }

    /// Sends a signal to the first container of a pod.
    #[track_caller]
    pub fn signal(&self, pod: &Value, signal: &str) {
        let container = pod["status"]["containerStatuses"][0]["containerID"].as_str().unwrap();
        let mut command = Command::new("ctr");
        command.args(["--namespace", "k8s.io", "tasks", "kill", "--signal", signal]);
        Run::of(command.arg(container.trim_start_matches("containerd://"))).output();
    }

    /// Like [`Lab::deploy_with`], for the node's registry.
    #[track_caller]
    pub fn run(&self, image: &str, spec: Value) -> BundleDeployment<'_> {
        let bd = self.deploy_with(image, spec.with(json!({"source": {"image": {"plainHTTP": true}}})));
        bd.ready();
        bd
    }

    /// What a Service answers on port 80 of its cluster IP, or null.
    #[track_caller]
    pub fn ask(&self, service: &Value) -> Value {
        let address = self.field(service, "/spec/clusterIP");
        let request = client("").get(format!("http://{}", address.as_str().unwrap()));
        let reply = send(request.timeout(std::time::Duration::from_secs(5)));
        reply.ok().and_then(|reply| serde_json::from_str(reply.body()).ok()).unwrap_or_default()
    }

    /// Lets pods reach a loopback server, on the same port of the node's address.
    pub fn expose(&self, server: SocketAddr) -> Listener {
        Listener::serve_at((self.cluster.api.address().ip(), server.port()).into(), move |mut client| async move {
            if let Ok(mut server) = TcpStream::connect(server).await {
                let _ = copy_bidirectional(&mut client, &mut server).await;
            }
        })
    }

    pub fn davit_log(&self) -> String {
        self.shell("kubectl -n davit-system logs -l app.kubernetes.io/name=davit --tail=-1").stdout
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        // The lab shows it after a failure, and looks in it for panics.
        let _ = fs::write(self.log(), self.davit_log());
        if std::thread::panicking() {
            let state = self
                .shell("kubectl get pods -A -o wide; kubectl events -A --types=Warning | grep -v ClusterDNS")
                .stdout;
            eprintln!("--- pods and warnings\n{state}");
        }
    }
}
