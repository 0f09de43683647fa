//! Why the pods of a workload do not run, for `davit status`.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::Selector;
use serde::Deserialize;
use serde_json::Value;

use super::console::Fallible;
use crate::api::ObjectKey;
use crate::api::kinds::{DEPLOYMENT, JOB, POD};
use crate::cluster::{Client, List, Resource, View};
use crate::json::{items, string};
use crate::preview::Shape;
use crate::text;

const MOST_WORKLOADS: usize = 20;
const PODS_FOR_EACH: usize = 3;
const PAGE: usize = 250;
const MOST_PAGES: usize = 8;

/// One line for each pod in trouble, and for each workload that cannot create its pods.
pub async fn troubles(client: &Client, objects: &[(ObjectKey, Shape)]) -> Vec<String> {
    let with = |wanted: fn(&ObjectKey, &Shape) -> bool| objects.iter().filter(move |(key, shape)| wanted(key, shape));
    // A Job counts as healthy once it has started, whatever its pods do.
    let troubled = with(|key, shape| key.kind.is_workload() && matches!(shape, Shape::Troubled(_)))
        .chain(with(|key, shape| key.is(JOB) && *shape == Shape::Healthy));
    let asked = troubled.take(MOST_WORKLOADS).map(async |(key, _)| {
        of_workload(client, key).await.unwrap_or_else(|error| vec![format!("{key}: its pods cannot be read: {error}")])
    });
    futures::future::join_all(asked).await.concat()
}

async fn of_workload(client: &Client, key: &ObjectKey) -> Fallible<Vec<String>> {
    let resource = Resource::known(key.kind.clone(), "v1", &format!("{}s", key.kind.kind.to_lowercase()), true);
    let Some(workload) = client.get_value(&resource, key).await? else { return Ok(Vec::new()) };
    if key.is(POD) {
        return Ok(Vec::from_iter(trouble(&workload).map(|trouble| format!("{key}: {trouble}"))));
    }
    let selector = Selector::try_from(LabelSelector::deserialize(&workload["spec"]["selector"])?)?.to_string();
    if selector.is_empty() || condition(&workload, "Complete", "True").is_some() {
        return Ok(Vec::new());
    }
    let (pods, mut lines) = (Resource::pods(), Vec::new());
    let mut list = List::new(&pods, View::Full, PAGE).within(&key.namespace).labelled(&selector);
    for _ in 0..MOST_PAGES {
        let Some(page) = list.values(client).await? else { break };
        let line = |pod: &Value| {
            let pod_key = pods.key(&key.namespace, string(&pod["metadata"]["name"]));
            Some(format!("{pod_key}: {}", trouble(pod)?))
        };
        lines.extend(page.iter().filter_map(line));
    }
    if lines.is_empty() {
        let refusal = refusal(client, key, &workload).await?;
        return Ok(Vec::from_iter(refusal.map(|cause| format!("{key} cannot create its pods: {cause}"))));
    }
    let rest = lines.split_off(PODS_FOR_EACH.min(lines.len())).len();
    lines.extend((rest > 0).then(|| format!("and {rest} more of {key}")));
    Ok(lines)
}

/// A quota or a policy that refuses pods shows in a Deployment's status, and for other kinds only in Events.
async fn refusal(client: &Client, key: &ObjectKey, workload: &Value) -> Fallible<Option<String>> {
    if key.is(DEPLOYMENT) {
        return Ok(condition(workload, "ReplicaFailure", "True").map(|found| brief(&found["message"])));
    }
    let (status, wanted) = (&workload["status"], workload["spec"]["replicas"].as_u64());
    let count = |field: &str| status[field].as_u64().unwrap_or(0);
    let has_its_pods = count("active") > 0
        || wanted.is_some_and(|wanted| count("replicas") >= wanted)
        || status["desiredNumberScheduled"].as_u64().is_some_and(|wanted| count("currentNumberScheduled") >= wanted);
    if has_its_pods {
        return Ok(None);
    }
    let events = Resource::known(("", "Event"), "v1", "events", true);
    let fields = format!("involvedObject.uid={},reason=FailedCreate", string(&workload["metadata"]["uid"]));
    let page = List::new(&events, View::Full, PAGE).within(&key.namespace).with_fields(&fields).values(client).await?;
    let latest = page.iter().flatten().max_by_key(|event| string(&event["lastTimestamp"]));
    Ok(latest.map(|event| brief(&event["message"])))
}

fn condition<'a>(object: &'a Value, kind: &str, status: &str) -> Option<&'a Value> {
    items(&object["status"]["conditions"]).find(|found| found["type"] == kind && found["status"] == status)
}

fn brief(message: &Value) -> String {
    text::bounded(string(message).trim(), 300)
}

/// A reason, and its message if there is one.
fn explain(state: &Value) -> String {
    let parts = [brief(&state["reason"]), brief(&state["message"])];
    Vec::from_iter(parts.into_iter().filter(|part| !part.is_empty())).join(": ")
}

fn trouble(pod: &Value) -> Option<String> {
    let status = &pod["status"];
    if status["phase"] == "Succeeded" || pod["metadata"]["deletionTimestamp"].is_string() {
        return None;
    }
    if let Some(unscheduled) = condition(pod, "PodScheduled", "False") {
        return Some(format!("it is not scheduled: {}", explain(unscheduled)));
    }
    if status["phase"] == "Failed" && status["reason"].is_string() {
        return Some(explain(status));
    }
    let containers = items(&status["initContainerStatuses"]).chain(items(&status["containerStatuses"]));
    // A container that only waits for the others, or runs and is not ready, says less than one that fails.
    let failure = containers.clone().find_map(|container| Some((container, failure(container)?)));
    let (container, cause) =
        failure.or_else(|| containers.clone().find_map(|container| Some((container, delay(container)?))))?;
    Some(format!("container {} {cause}", string(&container["name"])))
}

fn failure(container: &Value) -> Option<String> {
    let exit = |ended: &Value| {
        let why = Some(explain(ended)).filter(|why| !why.is_empty()).map(|why| format!(" ({why})"));
        Some(format!("exit code {}{}", ended["exitCode"].as_i64().filter(|code| *code != 0)?, why.unwrap_or_default()))
    };
    let (waiting, last) = (&container["state"]["waiting"], &container["lastState"]["terminated"]);
    let restarts = container["restartCount"].as_u64().unwrap_or(0);
    match waiting["reason"].as_str() {
        Some("CrashLoopBackOff") => {
            let ending = exit(last).unwrap_or_else(|| "exit code 0".into());
            Some(format!("is in CrashLoopBackOff after {restarts} restarts, last with {ending}"))
        }
        Some("ImagePullBackOff" | "ErrImagePull" | "ErrImageNeverPull" | "InvalidImageName") => {
            Some(format!("cannot pull {}: {}", string(&container["image"]), explain(waiting)))
        }
        Some("ContainerCreating" | "PodInitializing") => None,
        Some(_) => Some(format!("cannot start: {}", explain(waiting))),
        None if container["ready"] == true => None,
        None => (exit(&container["state"]["terminated"]).map(|exit| format!("ended with {exit}")))
            .or_else(|| exit(last).map(|exit| format!("is not ready after {restarts} restarts, last with {exit}"))),
    }
}

fn delay(container: &Value) -> Option<String> {
    match &container["state"] {
        _ if container["ready"] == true => None,
        state if state["waiting"].is_object() => Some(format!("waits: {}", explain(&state["waiting"]))),
        state => state["running"].is_object().then(|| "runs, and is not ready".into()),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_pod_tells_its_most_useful_reason() {
        let of = |status: Value| trouble(&json!({"status": status})).unwrap_or_default();
        let waiting =
            |name: &str, reason: &str| json!({"name": name, "image": "a:1", "state": {"waiting": {"reason": reason}}});
        let mut crashing = waiting("setup", "CrashLoopBackOff");
        crashing["lastState"] = json!({"terminated": {"exitCode": 137, "reason": "OOMKilled"}});
        crashing["restartCount"] = 4.into();
        assert_eq!(
            of(json!({"initContainerStatuses": [crashing], "containerStatuses": [waiting("main", "PodInitializing")]})),
            "container setup is in CrashLoopBackOff after 4 restarts, last with exit code 137 (OOMKilled)"
        );
        assert_eq!(
            of(json!({"containerStatuses": [waiting("a", "ContainerCreating"), waiting("b", "ErrImagePull")]})),
            "container b cannot pull a:1: ErrImagePull"
        );
        let unscheduled =
            json!({"type": "PodScheduled", "status": "False", "reason": "Unschedulable", "message": "no node"});
        assert_eq!(of(json!({"conditions": [unscheduled]})), "it is not scheduled: Unschedulable: no node");
        assert_eq!(of(json!({"phase": "Failed", "reason": "Evicted", "message": "no disk"})), "Evicted: no disk");
        assert_eq!(of(json!({"containerStatuses": [{"name": "a", "ready": true, "state": {"running": {}}}]})), "");
    }
}
