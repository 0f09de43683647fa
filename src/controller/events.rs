//! Kubernetes Events. They are sent on the side, and dropped rather than waited for.

use std::collections::BTreeMap;

use futures::StreamExt;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use super::bundle_deployment::BundleDeployment;
use crate::api::{Status, condition, reason};
use crate::cluster::{Client, Resource};
use crate::converge::Activity;
use crate::task::Task;
use crate::text;

const QUEUE: usize = 2000;
/// The API server's limit.
const NOTE_BYTES: usize = 1024;
/// Where the Events of cluster-scoped objects go.
const NAMESPACE: &str = "default";

#[derive(Debug, PartialEq)]
pub struct Event {
    severity: &'static str,
    reason: &'static str,
    note: String,
}

impl Event {
    pub fn normal(reason: &'static str, note: String) -> Self {
        Self { severity: "Normal", reason, note }
    }

    pub fn warning(reason: &'static str, note: String) -> Self {
        Self { severity: "Warning", reason, note }
    }

    fn body(&self, name: &str, uid: &str) -> Value {
        json!({
            "apiVersion": "events.k8s.io/v1",
            "kind": "Event",
            "metadata": {"name": format!("{name}.{:016x}", fastrand::u64(..))},
            "eventTime": format!("{:.6}", jiff::Timestamp::now()),
            "reportingController": "davit.dev/controller",
            "reportingInstance": "davit",
            "action": "Converge",
            "type": self.severity,
            "reason": self.reason,
            "note": self.note,
            "regarding": {"apiVersion": "core.rukpak.io/v1alpha2", "kind": "BundleDeployment", "name": name, "uid": uid},
        })
    }
}

pub struct Recorder {
    queue: mpsc::Sender<String>,
    _task: Task,
}

impl Recorder {
    pub fn start(client: Client) -> Self {
        let (queue, mut queued) = mpsc::channel::<String>(QUEUE);
        let task = Task::spawn(async move {
            let (client, resource) = (&client, &Resource::known(("events.k8s.io", "Event"), "v1", "events", true));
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
        let _ = self.queue.try_send(event.body(&bd.name, &bd.uid).to_string());
    }
}

/// One Event for each kind of thing that a pass did, however many objects it touched.
pub fn of_activities(notes: &[Activity]) -> Vec<Event> {
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for note in notes {
        let (group, line) = match note {
            Activity::Repaired(key) => (("Normal", "Repaired", "restored"), key.to_string()),
            Activity::Pruned(key) => (("Normal", "Pruned", "deleted"), key.to_string()),
            Activity::Restarted(key) => {
                (("Normal", "Restarted", "restarted, since its ServiceAccount is new:"), key.to_string())
            }
            Activity::Recreated(key) => {
                (("Normal", "Recreated", "deleted and created again, for an immutable field:"), key.to_string())
            }
            Activity::Released(key, why) if why.contains("conversion webhook") => {
                (("Warning", "Released", "kept"), format!("{key}, since {why}"))
            }
            Activity::Released(key, why) => (("Normal", "Released", "kept"), format!("{key}, since {why}")),
            Activity::WebhookDeleted(key) => (
                ("Warning", "WebhookLifted", "removed until its backend is healthy, since it blocks its own bundle:"),
                key.to_string(),
            ),
            Activity::Warning(..) => continue,
        };
        groups.entry(group).or_default().push(line);
    }
    let event = |((severity, reason, verb), lines): ((_, _, &str), Vec<String>)| Event {
        severity,
        reason,
        note: format!("{verb} {}", text::some_of(lines, 8, "; ")),
    };
    groups.into_iter().map(event).collect()
}

pub fn of_status(old: &Status, new: &Status) -> Vec<Event> {
    let subject = |status: &Status| status.pending.as_ref().map(|pending| pending.revision.revision.clone());
    let began = |kind: &str, test: &dyn Fn(&crate::api::Condition) -> bool| {
        let found = new.condition(kind).filter(|found| test(found))?;
        let is_same = old.observed_generation == new.observed_generation && subject(old) == subject(new);
        (!is_same || old.condition(kind).is_none_or(|before| before.reason != found.reason))
            .then(|| found.message.clone())
    };
    let installed = new
        .installed
        .as_ref()
        .filter(|installed| old.installed.as_ref().is_none_or(|before| before.revision != installed.revision));
    let events = [
        installed.map(|installed| {
            Event::normal("Installed", format!("revision {} ({}) is applied", installed.revision, installed.version))
        }),
        began(condition::UNPACKED, &|found| !found.is_true()).map(|note| Event::warning("UnpackFailed", note)),
        began(condition::INSTALLED, &|found| found.reason == reason::INSTALL_FAILED)
            .map(|note| Event::warning("InstallFailed", note)),
        began(condition::HELD, &|found| found.is_true()).map(|note| Event::warning("Held", note)),
        began(condition::READY, &|found| found.reason == reason::TIMED_OUT)
            .map(|note| Event::warning("TimedOut", note)),
    ];
    events.into_iter().flatten().collect()
}
