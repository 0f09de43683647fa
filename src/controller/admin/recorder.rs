//! Kubernetes Events. They are sent on the side, and dropped rather than waited for.

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::api::BundleDeployment;
use crate::cluster::{Client, Resource};
use crate::lifecycle::Event;
use crate::task::Task;
use crate::text;

const QUEUE: usize = 2000;
/// The API server's limit.
const NOTE_BYTES: usize = 1024;
/// Where the Events of cluster-scoped objects go.
const NAMESPACE: &str = "default";

fn body(event: &Event, name: &str, uid: &str) -> Value {
    let mut metadata = json!({"name": format!("{name}.{:016x}", fastrand::u64(..))});
    if let Some([from, to]) = &event.versions {
        metadata["annotations"] = json!({"davit.dev/from-version": from, "davit.dev/to-version": to});
    }
    json!({
        "apiVersion": "events.k8s.io/v1",
        "kind": "Event",
        "metadata": metadata,
        "eventTime": format!("{:.6}", jiff::Timestamp::now()),
        "reportingController": "davit.dev/controller",
        "reportingInstance": "davit",
        "action": "Converge",
        "type": event.severity,
        "reason": event.reason,
        "note": event.note,
        "regarding": {"apiVersion": crate::api::names::API_VERSION, "kind": "BundleDeployment", "name": name, "uid": uid},
    })
}

pub struct Recorder {
    queue: mpsc::Sender<String>,
    _task: Task,
}

impl Recorder {
    pub fn start(client: Client) -> Self {
        let (queue, mut queued) = mpsc::channel::<String>(QUEUE);
        let task = Task::spawn(async move {
            let (client, resource) = (&client, &Resource::events());
            let send = |json: String| async move {
                let body = serde_json::from_str(&json).unwrap_or_default();
                if let Err(error) = client.create(resource, NAMESPACE, &body, false).await {
                    tracing::warn!(%error, "cannot record an Event");
                }
            };
            futures::stream::poll_fn(|context| queued.poll_recv(context)).for_each_concurrent(4, send).await;
        });
        Self { queue, _task: task }
    }

    pub fn send(&self, bd: &BundleDeployment, event: Event) {
        let event = Event { note: text::bounded(&event.note, NOTE_BYTES), ..event };
        tracing::info!(name = bd.name, reason = event.reason, "{}", event.note);
        // As text it takes a fraction of the room while it waits.
        let _ = self.queue.try_send(body(&event, &bd.name, &bd.uid).to_string());
    }
}
