//! A running `davit controller`.

use std::fs;
use std::net::SocketAddr;
use std::path::Path;

use super::api::{client, send};
use super::cluster::Cluster;
use super::process::{Daemon, free_address};
use super::{Run, davit, eventually_some, tool};

pub struct Controller {
    daemon: Daemon,
    health: SocketAddr,
    metrics: SocketAddr,
}

impl Controller {
    /// It reaches the API server at `server`. A flag without dashes, `NAME=value`, sets a variable.
    pub fn start(cluster: &Cluster, server: SocketAddr, system_namespace: &str, log: &Path, flags: &[&str]) -> Self {
        let (flags, variables): (Vec<&str>, Vec<&str>) = flags.iter().partition(|flag| flag.starts_with('-'));
        let (health, metrics) = (free_address(), free_address());
        let settings = fs::read_to_string(cluster.folder.join("controller.kubeconfig")).unwrap();
        let kubeconfig = log.with_extension("own-kubeconfig");
        fs::write(&kubeconfig, settings.replace(&cluster.api.address().to_string(), &server.to_string())).unwrap();
        let mut command = davit(&["controller", "--system-namespace", system_namespace]);
        command.arg(format!("--health-probe-bind-address={health}")).arg(format!("--metrics-bind-address={metrics}"));
        command.env("PATH", format!("{}:{}", tool("").display(), std::env::var("PATH").unwrap()));
        command.envs(variables.iter().filter_map(|variable| variable.split_once('=')));
        let daemon = Daemon::start(command.args(flags).env("KUBECONFIG", kubeconfig), log);
        let controller = Self { daemon, health, metrics };
        controller.daemon.wait_until("the controller is ready", || controller.probe("/readyz"));
        controller
    }

    /// Whether `/healthz` or `/readyz` answers with success.
    pub fn probe(&self, path: &str) -> bool {
        send(client("").get(format!("http://{}{path}", self.health))).is_ok_and(|reply| reply.status().is_success())
    }

    /// Sends a signal, such as `TERM`.
    pub fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.daemon.pid());
        Run::of(std::process::Command::new("sh").args(["-c", &kill])).output();
    }

    /// Waits for it to end, and tells whether it succeeded.
    #[track_caller]
    pub fn exit(&self) -> bool {
        eventually_some("the controller ends", || self.daemon.outcome())
    }

    pub fn metrics(&self) -> String {
        send(client("").get(format!("http://{}/metrics", self.metrics))).unwrap().into_body()
    }

    /// The sum of all series of a metric, or one series if `name` has its labels.
    pub fn metric(&self, name: &str) -> f64 {
        let text = self.metrics();
        let series =
            text.lines().filter(|line| line.strip_prefix(name).is_some_and(|rest| rest.starts_with(['{', ' '])));
        series.map(|line| line.rsplit(' ').next().unwrap().parse::<f64>().unwrap()).sum()
    }

    #[allow(dead_code, reason = "only the benchmark asks")]
    pub fn cpu_seconds(&self) -> f64 {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.daemon.pid())).unwrap();
        let ticks = stat.rsplit_once(") ").unwrap().1.split(' ').skip(11).take(2);
        ticks.map(|ticks| ticks.parse::<f64>().unwrap()).sum::<f64>() / 100.0
    }

    /// The most memory that it has held, in bytes.
    pub fn peak_memory(&self) -> usize {
        self.memory("VmHWM:")
    }

    /// A line of the kernel's account of its memory, in bytes.
    pub fn memory(&self, name: &str) -> usize {
        let status = fs::read_to_string(format!("/proc/{}/status", self.daemon.pid())).unwrap();
        let line = status.lines().find_map(|line| line.strip_prefix(name)).unwrap();
        line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10
    }
}
