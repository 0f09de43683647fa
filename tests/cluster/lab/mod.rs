//! The harness. A test starts with `use crate::lab::*` and takes a [`Lab`]:
//!
//! ```text
//! let lab = Lab::shared();
//! let settings = config("settings", json!({"level": "info"}));
//! let bd = lab.install([&settings]);
//! lab.assert_repaired(&settings);
//! bd.uninstall();
//! ```
//!
//! A manifest is also the handle of its live object, and one that names no namespace is in the lab's own.

mod admission;
mod api;
mod audit;
mod bundle_deployment;
mod chart;
mod cluster;
mod controller;
mod front;
mod gateway;
pub mod https;
mod layer;
mod link;
mod manifests;
#[cfg(feature = "e2e")]
mod node;
mod objects;
mod olm;
mod operator;
mod process;
mod proxy;
mod registry;
mod site;
mod ssh;
mod wait;

use std::cell::{Cell, Ref, RefCell};
use std::path::PathBuf;
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

pub use chart::*;
pub use serde_json::{Value, json};

pub use admission::Verdict;
pub use bundle_deployment::BundleDeployment;
pub use front::{Front, Reply};
pub use layer::Layer;
pub use link::Listener;
pub use manifests::*;
#[cfg(feature = "e2e")]
pub use node::Node;
pub use olm::{Subscribed, olm_object};
pub use operator::Operator;
pub use process::{Run, Scratch, davit, repository, setting, tool};
pub use proxy::Proxy;
pub use registry::{Registry, digest_of};
pub use site::Site;
pub use ssh::Ssh;
pub use wait::{eventually, eventually_eq, eventually_some, steadily};

use cluster::Cluster;
use controller::Controller;
use gateway::Gateway;
use link::Link;

/// One test's share of a cluster. If the test fails, it prints the BundleDeployments and the controller's log.
pub struct Lab {
    /// The test's own namespace. Every name that the lab makes contains it.
    pub namespace: String,
    /// Where the controller keeps its Secrets and looks for users' Secrets.
    pub system_namespace: String,
    pub registry: &'static Registry,
    cluster: Arc<Cluster>,
    controller: RefCell<Option<Arc<Controller>>>,
    /// Only a private lab has one.
    link: Option<Link>,
    gateway: Option<Gateway>,
    distance: Option<Listener>,
    reusable: Cell<bool>,
    audit_start: u64,
    deployed: RefCell<Vec<String>>,
}

const SHARED_SYSTEM_NAMESPACE: &str = "davit-system";

static SHARED: LazyLock<(Arc<Cluster>, Arc<Controller>)> = LazyLock::new(|| {
    let cluster = Arc::new(Cluster::start());
    let log = cluster.folder.join("controller.log");
    let controller = Controller::start(&cluster, cluster.api.address(), SHARED_SYSTEM_NAMESPACE, &log, &[]);
    (cluster, Arc::new(controller))
});

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::open);

fn next_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    format!("lab{:04}", COUNT.fetch_add(1, Ordering::Relaxed))
}

impl Lab {
    /// A namespace in the cluster that most tests share, with its controller running.
    pub fn shared() -> Self {
        let (cluster, controller) = SHARED.clone();
        Self::new(next_name(), cluster, Some(controller))
    }

    /// A whole cluster and a running controller, for a test that would disturb others. Such tests queue.
    pub fn private() -> Self {
        Self::private_with(&[])
    }

    /// Like [`Lab::private`], with more flags for the controller.
    pub fn private_with(flags: &[&str]) -> Self {
        let lab = Self::private_named(&next_name());
        lab.start_controller(flags);
        lab
    }

    /// Like [`Lab::private_with`], with a [`Gateway`] between the link and the API server.
    pub fn private_behind_gateway(flags: &[&str]) -> Self {
        let mut lab = Self::private_named(&next_name());
        let gateway = Gateway::to(&lab.cluster);
        (lab.link, lab.gateway) = (Some(Link::to(gateway.listener.address)), Some(gateway));
        lab.start_controller(flags);
        lab
    }

    /// Like [`Lab::private`], with so much added to each round trip through the link.
    pub fn private_at(latency: std::time::Duration) -> Self {
        let mut lab = Self::private_named(&next_name());
        if !latency.is_zero() {
            let distance = link::far_from(lab.cluster.api.address(), latency);
            (lab.link, lab.distance) = (Some(Link::to(distance.address)), Some(distance));
        }
        lab.start_controller(&[]);
        lab
    }

    /// The API server as its administrator, from where the controller is.
    #[allow(dead_code, reason = "only the benchmark asks")]
    pub fn api_through_link(&self) -> api::Api {
        api::Api::of(&self.cluster.folder).at(self.link().address)
    }

    /// A whole cluster whose controller is not started yet. No other test may use the name.
    pub fn private_named(name: &str) -> Self {
        let lab = Self::new(name.into(), cluster::borrow(), None);
        lab.apply(&namespace(&lab.system_namespace));
        lab
    }

    fn new(name: String, cluster: Arc<Cluster>, shared: Option<Arc<Controller>>) -> Self {
        let lab = Self {
            system_namespace: if shared.is_some() { SHARED_SYSTEM_NAMESPACE.into() } else { format!("{name}-system") },
            namespace: name,
            registry: &REGISTRY,
            link: shared.is_none().then(|| Link::to(cluster.api.address())),
            gateway: None,
            distance: None,
            controller: RefCell::new(shared),
            reusable: Cell::new(true),
            audit_start: cluster.audit_length(),
            deployed: RefCell::default(),
            cluster,
        };
        lab.apply(&namespace(&lab.namespace));
        lab
    }

    /// A name that no other test uses, for what is cluster-scoped or lives in the system namespace.
    pub fn unique(&self, name: &str) -> String {
        format!("{}-{name}", self.namespace)
    }

    /// Pushes the objects as a plain bundle, and returns its pinned reference.
    pub fn push<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> String {
        self.push_layers(&[Layer::of(objects)])
    }

    pub fn push_layers(&self, layers: &[Layer]) -> String {
        self.registry.push(&self.namespace, "pinned", layers)
    }

    /// Points this lab's one moving tag at the objects. Returns the tagged and the pinned reference.
    pub fn move_tag<'a>(&self, objects: impl IntoIterator<Item = &'a Value>) -> (String, String) {
        let pinned = self.registry.push(&self.namespace, "moving", &[Layer::of(objects)]);
        (format!("{}/{}:moving", self.registry.host, self.namespace), pinned)
    }

    /// kubectl as the administrator, in the lab's namespace.
    pub fn kubectl(&self, args: &[&str]) -> Run {
        Run::of(self.as_administrator(tool("kubectl")).args(["--namespace", &self.namespace]).args(args))
    }

    /// davit's command line, as the administrator.
    pub fn cli(&self, args: &[&str]) -> Command {
        let mut command = davit(args);
        command.env("KUBECONFIG", self.cluster.folder.join("admin.kubeconfig"));
        command.env("DAVIT_SYSTEM_NAMESPACE", &self.system_namespace);
        command
    }

    /// A gateway for [`Lab::cli_through`], which the controller does not use.
    pub fn second_gateway(&self) -> Gateway {
        Gateway::to(&self.cluster)
    }

    pub fn cli_through(&self, gateway: &Gateway, args: &[&str]) -> Command {
        let settings = std::fs::read_to_string(self.cluster.folder.join("admin.kubeconfig")).unwrap();
        let (server, path) =
            (self.cluster.api.address().to_string(), self.cluster.folder.join(self.unique("kubeconfig")));
        std::fs::write(&path, settings.replace(&server, &gateway.listener.address.to_string())).unwrap();
        let mut command = self.cli(args);
        command.env("KUBECONFIG", path);
        command
    }

    pub fn davit(&self, args: &[&str]) -> Run {
        Run::of(&mut self.cli(args))
    }

    /// As the controller's user, so that its requests count among [`Lab::requests`].
    pub fn audited_davit(&self, args: &[&str]) -> Run {
        Run::of(self.cli(args).env("KUBECONFIG", self.cluster.folder.join("controller.kubeconfig")))
    }

    /// A command line as the administrator would paste it.
    pub fn shell(&self, line: &str) -> Run {
        Run::of(self.as_administrator("/bin/sh".into()).env("PATH", tool("")).args(["-c", line]))
    }

    pub fn as_administrator(&self, program: PathBuf) -> Command {
        let (mut command, folder) = (Command::new(program), &self.cluster.folder);
        command.env("KUBECONFIG", folder.join("admin.kubeconfig")).env("KUBECACHEDIR", folder.join("cache"));
        command
    }

    /// What the live `settings()` says.
    #[track_caller]
    pub fn version(&self) -> Value {
        self.field(&settings(""), "/data/version")
    }

    pub fn controller(&self) -> Ref<'_, Controller> {
        Ref::map(self.controller.borrow(), |running| running.as_deref().expect("the controller is stopped"))
    }

    /// What lies between a private lab's controller and its API server.
    pub fn link(&self) -> &Link {
        self.link.as_ref().expect("only Lab::private() may do this")
    }

    pub fn gateway(&self) -> &Gateway {
        self.gateway.as_ref().expect("only Lab::private_behind_gateway() may do this")
    }

    /// Starts it as a new pod would start, with nothing on disk.
    pub fn start_controller(&self, flags: &[&str]) {
        self.kill_controller();
        let started = Controller::start(&self.cluster, self.link().address, &self.system_namespace, &self.log(), flags);
        self.controller.replace(Some(Arc::new(started)));
    }

    /// One more controller, which does not go through the link. Dropping it sends SIGKILL.
    pub fn second_controller(&self, flags: &[&str]) -> Controller {
        let log = self.cluster.folder.join(self.unique("second.log"));
        Controller::start(&self.cluster, self.cluster.api.address(), &self.system_namespace, &log, flags)
    }

    /// Sends SIGKILL.
    pub fn kill_controller(&self) {
        assert!(self.link.is_some(), "only Lab::private() may do this");
        self.controller.take();
    }

    /// Keeps later tests off this private cluster, because this one leaves it damaged or crowded.
    pub fn discard_cluster_afterwards(&self) {
        assert!(self.link.is_some(), "only Lab::private() may do this");
        self.reusable.set(false);
    }

    /// For faults of the control plane, from which its other clients take a while to recover.
    pub fn control_plane(&self) -> &Cluster {
        self.discard_cluster_afterwards();
        &self.cluster
    }

    fn log(&self) -> PathBuf {
        self.cluster.folder.join(if self.link.is_some() {
            self.unique("controller.log")
        } else {
            "controller.log".into()
        })
    }

    pub fn controller_log(&self) -> String {
        String::from_utf8_lossy(&std::fs::read(self.log()).unwrap_or_default()).into_owned()
    }

    /// Runs while a panic unwinds, so it must not panic.
    fn explain_failure(&self) {
        for name in self.deployed.borrow().iter() {
            let found = self.cluster.api.try_call("GET", &bundle_deployment::path(name), None);
            let found = found.map_or_else(|error| json!({"status": error.to_string()}), |reply| reply.body);
            eprintln!("--- {name}\nspec: {}\nstatus: {:#}", found["spec"], found["status"]);
        }
        let log = self.controller_log();
        let relevant = |line: &&str| self.link.is_some() || line.contains(&self.namespace) || !line.contains("lab0");
        let tail: Vec<_> = log.lines().rev().filter(relevant).take(40).collect();
        eprintln!("--- the end of the controller's log");
        tail.iter().rev().for_each(|line| eprintln!("{line:.600}"));
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        let failed = std::thread::panicking();
        if failed {
            self.explain_failure();
        }
        let log = self.controller_log();
        if self.link.is_some() {
            self.kill_controller();
            cluster::give_back(&self.cluster, self.reusable.get() && !failed);
        } else {
            // Otherwise their polls and retries would go on costing time.
            for name in self.deployed.borrow().iter() {
                let _ = self.cluster.api.try_call("DELETE", &bundle_deployment::path(name), None);
            }
        }
        if let Some(at) = log.find("panicked at").filter(|_| !failed) {
            panic!("the controller {:.600}", &log[at..]);
        }
    }
}
