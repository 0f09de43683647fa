//! A control plane, and the pool of those that tests borrow whole.

use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::sync::{Arc, Condvar, Mutex};

use serde_json::{Value, json};

use super::api::{Api, client, send};
use super::bundle_deployment::{COLLECTION, path};
use super::process::binary;
use super::{Manifest, items, repository};

pub struct Cluster {
    pub folder: PathBuf,
    pub api: Api,
    script: Child,
    output: Mutex<BufReader<ChildStdout>>,
}

impl Cluster {
    pub fn start() -> Self {
        Self::run("hack/control-plane.sh")
    }

    pub fn run(script: &str) -> Self {
        let mut script = Command::new(repository(script))
            .env("DAVIT", binary())
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        let mut output = BufReader::new(script.stdout.take().unwrap());
        let line = (&mut output).lines().next();
        let folder = PathBuf::from(line.expect("the control plane did not start; its script said why above").unwrap());
        Self { api: Api::of(&folder), folder, script, output: Mutex::new(output) }
    }

    /// Kills it, and waits for a new one.
    pub fn restart_api_server(&self) {
        writeln!(self.script.stdin.as_ref().unwrap()).unwrap();
        assert!(self.output.lock().unwrap().read_line(&mut String::new()).unwrap() > 0, "it did not come back");
    }

    /// Drops all history, so that no watch can resume from before now.
    pub fn compact_etcd(&self) {
        let etcd = std::fs::read_to_string(self.folder.join("etcd-server")).unwrap();
        let post = |verb: &str, body: Value| {
            let reply = send(client("").post(format!("{etcd}/v3/kv/{verb}")).body(body.to_string())).unwrap();
            assert!(reply.status().is_success(), "{}", reply.body());
            serde_json::from_str::<Value>(reply.body()).unwrap()
        };
        let revision = &post("range", json!({"key": "AA=="}))["header"]["revision"];
        post("compaction", json!({"revision": revision, "physical": true}));
    }

    pub fn audit_length(&self) -> u64 {
        std::fs::metadata(self.folder.join("audit.log")).map_or(0, |file| file.len())
    }

    /// Removes every BundleDeployment without uninstalling it, and tells whether none is left.
    fn forget_bundle_deployments(&self) -> reqwest::Result<bool> {
        for one in items(&self.api.try_call("LIST", COLLECTION, None)?.body["items"]) {
            self.api.try_call("DELETE", &path(one.name()), None)?;
            self.api.try_call("PATCH", &path(one.name()), Some(&json!({"metadata": {"finalizers": null}})))?;
        }
        let left = self.api.try_call("LIST", COLLECTION, None)?;
        Ok(left.is_ok() && items(&left.body["items"]).is_empty())
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        // `wait` closes standard input first, which tells the script to end.
        let _ = self.script.wait();
    }
}

/// A cluster takes seconds of CPU to start, so private ones are few, and reused. `None` is one not started yet.
static POOL: Mutex<Vec<Option<Arc<Cluster>>>> = Mutex::new(Vec::new());
static RETURNED: Condvar = Condvar::new();
const POOL_SIZE: usize = 2;

pub fn borrow() -> Arc<Cluster> {
    static FILL: std::sync::Once = std::sync::Once::new();
    FILL.call_once(|| POOL.lock().unwrap().resize(POOL_SIZE, None));
    let slot = RETURNED.wait_while(POOL.lock().unwrap(), |pool| pool.is_empty()).unwrap().pop().flatten();
    slot.unwrap_or_else(|| {
        let started = std::panic::catch_unwind(Cluster::start);
        Arc::new(started.unwrap_or_else(|panic| {
            put(None);
            std::panic::resume_unwind(panic)
        }))
    })
}

pub fn give_back(cluster: &Arc<Cluster>, reusable: bool) {
    put((reusable && cluster.forget_bundle_deployments().unwrap_or(false)).then(|| cluster.clone()));
}

fn put(slot: Option<Arc<Cluster>>) {
    POOL.lock().unwrap().push(slot);
    RETURNED.notify_one();
}
