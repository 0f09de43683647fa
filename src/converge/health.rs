//! Whether an object is doing its job, where no user's rule says. It follows kstatus, and knows more of custom resources.

use serde_json::Value;

use crate::api::kinds::{API_SERVICE, CLAIM, CRD, DEPLOYMENT, JOB, POD, SERVICE, STATEFUL_SET};
use crate::api::{GroupKind, ObjectKey};
use crate::json::{items, string};
use crate::text;

#[derive(Clone, Debug, Default, PartialEq)]
pub enum Health {
    #[default]
    Current,
    InProgress(Box<str>),
    Failed(Box<str>),
}

/// An object's health, once rules and other objects have had their say.
pub struct Judged {
    pub health: Health,
    /// A watch is about to say more, so nothing may be concluded yet.
    pub is_settling: bool,
}

impl From<Health> for Judged {
    fn from(health: Health) -> Self {
        Self { health, is_settling: false }
    }
}

/// How far a custom resource's status shows that its controller has seen the present spec.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd)]
pub enum Evidence {
    #[default]
    NoStatus,
    /// The status may be that of an earlier spec.
    Undated,
    Dated,
}

impl Evidence {
    pub fn of(object: &Value) -> Self {
        let status = &object["status"];
        let is_present = |condition: &Value| condition["observedGeneration"] == object["metadata"]["generation"];
        if status.is_null() {
            Self::NoStatus
        } else if !status["observedGeneration"].is_null() || items(&status["conditions"]).any(is_present) {
            Self::Dated
        } else {
            Self::Undated
        }
    }
}

/// Another object that has a say in this one's health.
#[derive(Clone, Debug, PartialEq)]
pub enum Reliance {
    /// The StorageClass of a claim for which no volume and no node has been chosen.
    Class(Box<str>),
    /// The Service that converts between a CRD's versions.
    Conversion(ObjectKey),
}

impl Reliance {
    pub fn of_claim<'a>(claim: &'a Value, annotation: impl Fn(&str) -> Option<&'a str>) -> Option<Self> {
        let class =
            annotation("volume.beta.kubernetes.io/storage-class").or(claim["spec"]["storageClassName"].as_str());
        let is_untouched = claim["status"]["phase"] == "Pending"
            && string(&claim["spec"]["volumeName"]).is_empty()
            && annotation("volume.kubernetes.io/selected-node").is_none();
        class.filter(|class| is_untouched && !class.is_empty()).map(|class| Self::Class(class.into()))
    }

    pub fn of_crd(conversion: &Value, versions: usize) -> Option<Self> {
        let service = conversion["webhook"]["clientConfig"].get("service")?;
        let key = ObjectKey::new(SERVICE, string(&service["namespace"]), string(&service["name"]));
        (conversion["strategy"] == "Webhook" && versions > 1).then_some(Self::Conversion(key))
    }
}

/// A custom resource is not healthy while one of these conditions is false.
const GOOD_CONDITIONS: [&str; 5] = ["Available", "Healthy", "Synced", "Accepted", "Programmed"];
const FAILING_PHASES: [&str; 6] = ["Failed", "Failing", "Failure", "Error", "Errored", "Degraded"];

const UNSEEN: &str = "its controller has not seen the latest change";

type Check = Result<(), Health>;

impl Health {
    pub fn trouble(&self) -> Option<&str> {
        match self {
            Self::Current => None,
            Self::InProgress(cause) | Self::Failed(cause) => Some(cause),
        }
    }
}

fn rules(kind: &GroupKind) -> Option<fn(&Value) -> Check> {
    Some(match kind.pair() {
        DEPLOYMENT => deployment,
        STATEFUL_SET => stateful_set,
        ("apps", "DaemonSet") => daemon_set,
        ("apps", "ReplicaSet") => replica_set,
        JOB => job,
        POD => pod,
        CRD => crd,
        CLAIM => |ownership| require(ownership["status"]["phase"] == "Bound", || "not bound to a volume".into()),
        API_SERVICE => |service| require(is(service, "Available", "True"), || explain(service, "Available")),
        _ if kind.is_built_in() => return None,
        _ => custom_resource,
    })
}

/// Other kinds are healthy by existing, so watching their metadata is enough.
pub fn depends_on_status(kind: &GroupKind) -> bool {
    rules(kind).is_some()
}

pub fn judge(kind: &GroupKind, object: &Value) -> Health {
    let judged = rules(kind).map(|rules| any_kind(object).and_then(|()| rules(object)));
    judged.and_then(Result::err).unwrap_or_default()
}

/// Whether a Job is over for good: it succeeded, or it failed and will be cleaned up.
pub fn job_has_ended(job: &Value) -> bool {
    is(job, "Complete", "True") || (is(job, "Failed", "True") && job["spec"]["ttlSecondsAfterFinished"].is_number())
}

/// A hook's Job or Pod has done its job only once it has succeeded.
pub fn judge_hook(kind: &GroupKind, object: &Value) -> Health {
    let phase = &object["status"]["phase"];
    let ran = if kind.pair() == JOB { job(object) } else { fail_if(phase == "Failed", || "its pod failed".into()) };
    let succeeded = phase == "Succeeded" || is(object, "Complete", "True");
    ran.and_then(|()| require(succeeded, || "it has not completed".into())).err().unwrap_or_default()
}

fn require(holds: bool, cause: impl FnOnce() -> String) -> Check {
    if holds { Ok(()) } else { Err(Health::InProgress(text::bounded(&cause(), 400).into())) }
}

fn fail_if(failed: bool, cause: impl FnOnce() -> String) -> Check {
    if failed { Err(Health::Failed(text::bounded(&cause(), 400).into())) } else { Ok(()) }
}

fn condition<'a>(object: &'a Value, kind: &str) -> &'a Value {
    items(&object["status"]["conditions"]).find(|condition| condition["type"] == kind).unwrap_or(&Value::Null)
}

fn is(object: &Value, kind: &str, status: &str) -> bool {
    condition(object, kind)["status"] == status
}

fn explain(object: &Value, kind: &str) -> String {
    describe(condition(object, kind), kind)
}

fn describe(condition: &Value, kind: &str) -> String {
    let detail = [&condition["message"], &condition["reason"]].map(string).into_iter().find(|text| !text.is_empty());
    let status = condition["status"].as_str().unwrap_or("not reported");
    detail.map_or_else(|| format!("{kind} is {status}"), |detail| format!("{kind} is {status}: {detail}"))
}

fn count(object: &Value, field: &str) -> i64 {
    object["status"][field].as_i64().unwrap_or(0)
}

fn reaches(object: &Value, wanted: i64, fields: &[(&str, &str)]) -> Check {
    fields.iter().try_for_each(|(field, word)| {
        let found = count(object, field);
        require(found >= wanted, || format!("{found} of {wanted} pods are {word}"))
    })
}

fn replicas(object: &Value) -> i64 {
    object["spec"]["replicas"].as_i64().unwrap_or(1)
}

fn no_surplus(object: &Value) -> Check {
    require(count(object, "replicas") <= replicas(object), || "old pods are still running".into())
}

/// Whether the status describes the present spec, as far as it says.
pub fn is_observed(object: &Value) -> Check {
    let observed = &object["status"]["observedGeneration"];
    let is_behind = object["metadata"]["generation"].as_i64().is_some_and(|latest| match observed.as_str() {
        // Some controllers write a hash there, which may be all digits.
        Some(text) => text.parse::<i64>().is_ok_and(|observed| observed < latest),
        None => observed.as_i64().is_some_and(|observed| observed != latest),
    });
    require(!is_behind, || UNSEEN.into())
}

/// The generation that a condition describes. Some controllers write 0 for none.
fn generation_of(condition: &Value) -> Option<i64> {
    condition["observedGeneration"].as_i64().filter(|seen| *seen > 0)
}

fn lags(object: &Value, condition: &Value) -> bool {
    generation_of(condition).zip(object["metadata"]["generation"].as_i64()).is_some_and(|(seen, latest)| seen < latest)
}

/// A condition of another type may have been set once and for all, so it counts only if none is newer.
fn are_fresh(object: &Value, conditions: &Value) -> bool {
    let dated = || items(conditions).filter(|it| generation_of(it).is_some());
    let tells_health = |it: &Value| it["type"] == "Ready" || GOOD_CONDITIONS.contains(&string(&it["type"]));
    let mut lagging = dated().filter(|it| lags(object, it));
    if dated().all(|it| lags(object, it)) { lagging.next().is_none() } else { !lagging.any(tells_health) }
}

fn any_kind(object: &Value) -> Check {
    is_observed(object)?;
    require(!is(object, "Reconciling", "True"), || explain(object, "Reconciling"))?;
    require(!is(object, "Stalled", "True") || !lags(object, condition(object, "Stalled")), || UNSEEN.into())?;
    fail_if(is(object, "Stalled", "True"), || explain(object, "Stalled"))
}

fn custom_resource(object: &Value) -> Check {
    let status = &object["status"];
    let is_seen_by = |parent: &Value| are_fresh(object, &parent["conditions"]);
    let parents = || items(&status["parents"]);
    require(is_seen_by(status) && (parents().next().is_none() || parents().any(is_seen_by)), || UNSEEN.into())?;
    let phase = string(&status["phase"]);
    fail_if(FAILING_PHASES.iter().any(|failing| failing.eq_ignore_ascii_case(phase)), || {
        status["message"].as_str().map_or(format!("its phase is {phase}"), |why| format!("its phase is {phase}: {why}"))
    })?;
    require(!is(object, "Ready", "False") && !is(object, "Ready", "Unknown"), || explain(object, "Ready"))?;
    // A route of the Gateway API has conditions for each parent, and those of a former parent may linger.
    let of_parents = items(&status["parents"]).flat_map(|parent| items(&parent["conditions"]));
    let is_fresh =
        |it: &&Value| it.get("observedGeneration").is_none_or(|seen| *seen == object["metadata"]["generation"]);
    items(&status["conditions"]).chain(of_parents.filter(is_fresh)).try_for_each(|condition| {
        let kind = string(&condition["type"]);
        require(condition["status"] != "False" || !GOOD_CONDITIONS.contains(&kind), || describe(condition, kind))
    })
}

fn deployment(object: &Value) -> Check {
    let progress = &condition(object, "Progressing")["reason"];
    let judged = (|| {
        reaches(object, replicas(object), &[("replicas", "created"), ("updatedReplicas", "updated")])?;
        reaches(object, replicas(object), &[("availableReplicas", "available"), ("readyReplicas", "ready")])?;
        no_surplus(object)?;
        let untimed =
            object["spec"]["progressDeadlineSeconds"].as_i64().is_none_or(|seconds| seconds == i64::from(i32::MAX));
        require(untimed || progress == "NewReplicaSetAvailable", || "the rollout has not ended".into())?;
        require(is(object, "Available", "True"), || explain(object, "Available"))
    })();
    let refused = is(object, "ReplicaFailure", "True");
    let cause = || explain(object, if refused { "ReplicaFailure" } else { "Progressing" });
    fail_if(progress == "ProgressDeadlineExceeded", cause)?;
    // Why no pod can be created says more than how many there are.
    require(judged.is_ok() || !(refused || progress == "ReplicaSetCreateError"), cause)?;
    judged
}

fn stateful_set(object: &Value) -> Check {
    let (strategy, wanted) = (&object["spec"]["updateStrategy"], replicas(object));
    reaches(object, wanted, &[("replicas", "created"), ("readyReplicas", "ready")])?;
    // Its pods are updated only when someone deletes them.
    if strategy["type"] == "OnDelete" {
        return Ok(());
    }
    no_surplus(object)?;
    if let Some(partition) = strategy["rollingUpdate"]["partition"].as_i64() {
        return reaches(object, wanted.saturating_sub(partition), &[("updatedReplicas", "updated")]);
    }
    reaches(object, wanted, &[("currentReplicas", "current")])?;
    require(object["status"]["currentRevision"] == object["status"]["updateRevision"], || {
        "the rollout has not ended".into()
    })
}

fn daemon_set(object: &Value) -> Check {
    require(object["status"]["observedGeneration"].is_number(), || "its controller has not seen it".into())?;
    let mut fields = vec![
        ("currentNumberScheduled", "scheduled"),
        ("updatedNumberScheduled", "updated"),
        ("numberAvailable", "available"),
        ("numberReady", "ready"),
    ];
    if object["spec"]["updateStrategy"]["type"] == "OnDelete" {
        fields.retain(|(field, _)| *field != "updatedNumberScheduled");
    }
    reaches(object, count(object, "desiredNumberScheduled"), &fields)
}

fn replica_set(object: &Value) -> Check {
    require(!is(object, "ReplicaFailure", "True"), || explain(object, "ReplicaFailure"))?;
    let fields = [("fullyLabeledReplicas", "created"), ("availableReplicas", "available"), ("readyReplicas", "ready")];
    reaches(object, replicas(object), &fields)?;
    no_surplus(object)
}

fn job(object: &Value) -> Check {
    fail_if(is(object, "Failed", "True"), || explain(object, "Failed"))?;
    let started = object["status"]["startTime"].is_string() || is(object, "Complete", "True");
    require(started || is(object, "Suspended", "True"), || "it has not started".into())
}

fn pod(object: &Value) -> Check {
    let phase = string(&object["status"]["phase"]);
    if matches!(phase, "Succeeded" | "Failed") || (phase == "Running" && is(object, "Ready", "True")) {
        return Ok(());
    }
    let crashing = items(&object["status"]["containerStatuses"])
        .find(|one| one["state"]["waiting"]["reason"] == "CrashLoopBackOff");
    fail_if(crashing.is_some(), || {
        format!("container {} keeps crashing", crashing.map_or("", |one| string(&one["name"])))
    })?;
    require(false, || explain(object, if is(object, "PodScheduled", "False") { "PodScheduled" } else { "Ready" }))
}

fn crd(object: &Value) -> Check {
    fail_if(is(object, "NamesAccepted", "False"), || explain(object, "NamesAccepted"))?;
    require(is(object, "Established", "True"), || "it is not established yet".into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn result(kind: (&str, &str), spec: Value, status: Value) -> &'static str {
        match judge(
            &GroupKind::new(kind.0, kind.1),
            &json!({"metadata": {"generation": 2}, "spec": spec, "status": status}),
        ) {
            Health::Current => "current",
            Health::InProgress(_) => "in progress",
            Health::Failed(_) => "failed",
        }
    }

    #[test]
    fn a_deployment_is_current_once_its_rollout_has_ended() {
        let with = |field: &str, value: Value| {
            let conditions = json!([{"type": "Available", "status": "True"}, {"type": "Progressing", "reason": "NewReplicaSetAvailable"}]);
            let mut status = json!({"observedGeneration": 2, "replicas": 1, "updatedReplicas": 1, "availableReplicas": 1, "readyReplicas": 1, "conditions": conditions});
            status[field] = value;
            result(DEPLOYMENT, json!({"progressDeadlineSeconds": 600}), status)
        };
        assert_eq!(with("replicas", json!(1)), "current");
        assert_eq!(with("replicas", json!(2)), "in progress");
        assert_eq!(with("observedGeneration", json!(1)), "in progress");
        assert_eq!(
            with("conditions", json!([{"type": "Progressing", "reason": "ProgressDeadlineExceeded"}])),
            "failed"
        );
    }

    #[test]
    fn a_custom_resource_is_judged_by_the_standard_conditions() {
        let with = |kind, status| {
            result(("example.com", "Widget"), json!({}), json!({"conditions": [{"type": kind, "status": status}]}))
        };
        assert_eq!(with("Other", "False"), "current");
        assert_eq!(with("Ready", "False"), "in progress");
        assert_eq!(with("Reconciling", "True"), "in progress");
        assert_eq!(with("Stalled", "True"), "failed");
        assert_eq!(result(("example.com", "Widget"), json!(1), json!("text")), "current");
    }

    #[test]
    fn a_custom_resource_is_judged_by_what_operators_commonly_report() {
        let with = |status| result(("example.com", "Widget"), json!({}), status);
        let observed = ["1", "2", "5d8f9c7b", "58697078"].map(|it| with(json!({"observedGeneration": it})));
        assert_eq!(observed, ["in progress", "current", "current", "current"]);
        let phases = ["Degraded", "error", "Running"].map(|phase| with(json!({"phase": phase})));
        assert_eq!(phases, ["failed", "failed", "current"]);
        for kind in ["Available", "Healthy", "Synced", "Accepted", "Programmed"] {
            let conditions = |status| json!({"conditions": [{"type": kind, "status": status}]});
            assert_eq!([with(conditions("False")), with(conditions("True"))], ["in progress", "current"]);
        }
        let route = |seen| json!({"parents": [{"conditions": [{"type": "Accepted", "status": "False", "observedGeneration": seen}]}]});
        assert_eq!([with(route(2)), with(route(1))], ["in progress"; 2]);
    }

    #[test]
    fn a_condition_about_an_older_generation_says_nothing_yet() {
        let with = |status| result(("example.com", "Widget"), json!({}), status);
        let dated = |all: &[(&str, u32)]| {
            let one = |(kind, seen): &(&str, u32)| json!({"type": kind, "status": "True", "observedGeneration": seen});
            json!({"conditions": Value::from_iter(all.iter().map(one))})
        };
        for lagging in [&[("Ready", 1)][..], &[("Stalled", 1)], &[("Other", 1)], &[("Accepted", 2), ("Programmed", 1)]]
        {
            assert_eq!(with(dated(lagging)), "in progress", "{lagging:?}");
        }
        for fresh in [&[("Ready", 2), ("Initialized", 1)][..], &[("Ready", 0)]] {
            assert_eq!(with(dated(fresh)), "current", "{fresh:?}");
        }
        let route = |seen: [u32; 2]| with(json!({"parents": seen.map(|seen| dated(&[("Accepted", seen)]))}));
        assert_eq!([route([1, 1]), route([1, 2])], ["in progress", "current"]);
    }

    #[test]
    fn an_on_delete_workload_needs_ready_pods_and_no_updated_ones() {
        let spec = json!({"replicas": 2, "updateStrategy": {"type": "OnDelete"}});
        let set = |ready| result(STATEFUL_SET, spec.clone(), json!({"replicas": 2, "readyReplicas": ready}));
        let daemons = |ready| {
            let status = json!({"observedGeneration": 2, "desiredNumberScheduled": 2, "currentNumberScheduled": 2, "numberAvailable": ready, "numberReady": ready});
            result(("apps", "DaemonSet"), spec.clone(), status)
        };
        assert_eq!([set(2), daemons(2), set(1), daemons(1)], ["current", "current", "in progress", "in progress"]);
    }

    #[test]
    fn a_partitioned_stateful_set_updates_only_its_share() {
        let spec = json!({"replicas": 3, "updateStrategy": {"rollingUpdate": {"partition": 2}}});
        let with = |updated| {
            result(STATEFUL_SET, spec.clone(), json!({"replicas": 3, "readyReplicas": 3, "updatedReplicas": updated}))
        };
        assert_eq!([with(0), with(1)], ["in progress", "current"]);
    }
}
