//! What the controller has asked of the API server, from the audit log.

use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::time::{Duration, Instant};

use serde_json::Value;

use super::{Lab, eventually, eventually_some};

#[derive(Clone, Debug, PartialEq)]
pub struct Request {
    pub verb: String,
    pub uri: String,
    /// The user that the controller acted as; empty for its own rights.
    pub impersonated: String,
    pub code: u64,
    received: String,
}

impl Request {
    fn is_write(&self) -> bool {
        let is_question = self.uri.contains("dryRun") || self.uri.starts_with("/apis/authorization.k8s.io/");
        !["get", "list", "watch"].contains(&self.verb.as_str()) && !is_question
    }
}

impl Lab {
    /// The controller's requests since the lab began, in order of arrival. In a shared lab, only those that name
    /// something of this lab's. A request is logged a moment after its answer.
    pub fn requests(&self) -> Vec<Request> {
        let mut file = File::open(self.cluster.folder.join("audit.log")).unwrap();
        file.seek(SeekFrom::Start(self.audit_start)).unwrap();
        let mut text = String::new();
        file.read_to_string(&mut text).unwrap();
        let mut requests: Vec<_> = text
            .lines()
            .filter(|line| self.link.is_some() || line.contains(&self.namespace))
            // The first and the last line may be partial.
            .filter_map(|line| serde_json::from_str::<Value>(line).ok())
            // A watch is logged when it starts, and again when it ends.
            .filter(|entry| entry["verb"] != "watch" || entry["stage"] == "ResponseStarted")
            .filter_map(|entry| {
                let text = |field: &str| entry[field].as_str().map(String::from);
                Some(Request {
                    verb: text("verb")?,
                    uri: text("requestURI")?,
                    impersonated: entry["impersonatedUser"]["username"].as_str().unwrap_or_default().into(),
                    code: entry["responseStatus"]["code"].as_u64().unwrap_or(0),
                    received: text("requestReceivedTimestamp")?,
                })
            })
            .collect();
        requests.sort_by(|a, b| a.received.cmp(&b.received));
        requests
    }

    /// Dry runs and access reviews are not writes.
    pub fn writes(&self) -> Vec<Request> {
        self.requests().into_iter().filter(Request::is_write).collect()
    }

    /// How often the controller has written, or tried to write, an object.
    pub fn writes_to(&self, manifest: &Value) -> usize {
        let path = self.path(manifest);
        self.writes().iter().filter(|write| write.uri.split('?').next() == Some(&path)).count()
    }

    /// The place among the writes of the controller's first deletion of an object. Waits for it.
    #[track_caller]
    pub fn deletion_of(&self, path: &str) -> usize {
        let is_it = |write: &Request| write.verb == "delete" && write.uri.split('?').next() == Some(path);
        eventually_some(&format!("{path} is deleted"), || self.writes().iter().position(is_it))
    }

    /// Waits until the controller has made no request but watches for a while. A loop never gets there.
    #[track_caller]
    pub fn falls_silent(&self) {
        let (mut count, mut since) = (usize::MAX, Instant::now());
        eventually("the controller falls silent", || {
            let now = self.requests().iter().filter(|request| request.verb != "watch").count();
            if now != count {
                (count, since) = (now, Instant::now());
            }
            since.elapsed() > Duration::from_millis(1500)
        });
    }
}
