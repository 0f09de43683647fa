//! Carries one move out. The BundleDeployment comes first, so that OLM is left only for a controller that is ready to
//! take over. It is held for as long as OLM owns the objects.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use super::plan::{Checked, Plan, Planner, Prospect};
use crate::api::names::MOVING_REVISION;
use crate::api::{HoldReason, condition, id_of, reason};
use crate::cli::cluster::{self, Deployed};
use crate::cli::console::{Fallible, Outcome, say};
use crate::cli::output::{Progress, during};
use crate::cluster::{Apply, Client, Resource, View};
use crate::json;
use crate::migrate::olm::{MOVING, Move, Record};

const POLL: Duration = Duration::from_millis(250);
/// How long the controller may fail to fetch the bundle before that is taken for an answer.
const FETCH_PATIENCE: Duration = Duration::from_secs(20);

pub async fn carry_out(planner: &mut Planner<'_>, agreed: &Plan, timeout: Duration) -> Outcome {
    let (cluster, system_namespace, id) = (planner.cluster, planner.system_namespace, &agreed.id);
    // The question, and the moves before this one, may have taken a while.
    planner.refresh().await?;
    let plan = during(&format!("checking {id} again"), planner.plan(id)).await;
    let (client, is_new) = (&cluster.client, |blocker| !agreed.blockers.contains(blocker));
    if let Some((_, why)) = plan.blockers.iter().find(|blocker| is_new(blocker)) {
        return Err(why.as_str().into());
    }
    let mut moving = match plan.prospect {
        Prospect::Can(checked) if Some(&checked.record.manifest) == agreed.record().map(|it| &it.manifest) => {
            let moving = Move { cluster, system_namespace, record: checked.record.clone() };
            announce(client, &checked, timeout).await?;
            moving.save().await?;
            moving
        }
        Prospect::Can(_) => return Err("it has changed since the plan was shown".into()),
        Prospect::Begun(record) => {
            if Deployed::find(client, record.name()).await?.is_none() {
                client.create(&Resource::bundle_deployments(), "", &while_moving(&record), false).await?;
            }
            Move { cluster, system_namespace, record: *record }
        }
        Prospect::Moved(_) => return Ok(()),
        Prospect::Cannot(why) => return Err(why.into()),
    };
    during(&format!("taking {id} from OLM"), moving.release()).await?;
    let name = moving.record.name().to_owned();
    until(client, &name, timeout, |found, _| Ok(runs(found, &moving.record.revision))).await?;
    during(&format!("deleting what OLM has left of {id}"), moving.clear_up()).await?;
    if Deployed::get(client, &name).await?.object["metadata"]["annotations"][MOVING].is_string() {
        let upgrade = &moving.record.manifest["spec"]["upgrade"];
        let approval = json!({"approval": upgrade["approval"], "approvedRevisions": upgrade["approvedRevisions"]});
        edit(client, &name, json!({"metadata": {"annotations": {MOVING: null}}, "spec": {"upgrade": approval}}))
            .await?;
        until(client, &name, timeout, |found, _| Ok(found.is_observed())).await?;
    }
    if Deployed::get(client, &name).await?.object["metadata"]["annotations"][MOVING_REVISION].is_string() {
        mark(client, &name, None).await?;
    }
    moving.record.is_done = true;
    moving.save().await?;
    say(&format!("{id} has moved to BundleDeployment {name}"))
}

/// Only the installed version is approved, so that no upgrade starts while OLM's objects are still there.
fn while_moving(record: &Record) -> Value {
    let mut manifest = record.manifest.clone();
    json::set(&mut manifest, &["metadata", "annotations", MOVING], record.id().to_string().into());
    json::set(
        &mut manifest,
        &["spec", "upgrade"],
        json!({"approval": "Manual", "approvedRevisions": [record.revision]}),
    );
    manifest
}

/// Waits until the controller, with its own network and logins, finds nothing in the way but OLM.
async fn announce(client: &Client, checked: &Checked, timeout: Duration) -> Outcome {
    let (record, resource) = (&checked.record, Resource::bundle_deployments());
    let (name, manifest) = (record.name(), while_moving(record));
    match Deployed::find(client, name).await? {
        _ if checked.is_given => mark(client, name, Some(id_of(&record.revision))).await?,
        None => drop(client.create(&resource, "", &manifest, false).await?),
        Some(_) => edit(client, name, json!([{"op": "replace", "path": "/spec", "value": manifest["spec"]}])).await?,
    }
    let agreed = until(client, name, timeout, |found, waited| agrees(found, &record.revision, waited)).await;
    if agreed.is_err() && !checked.is_given && Deployed::get(client, name).await?.status.current.is_none() {
        client.delete(&resource, &cluster::key(name), None, "Background").await?;
    }
    if agreed.is_err() && checked.is_given {
        mark(client, name, None).await?;
    }
    agreed.map_err(|error| format!("OLM still has it, since {error}").into())
}

fn agrees(found: &Deployed, revision: &str, waited: Duration) -> Fallible<bool> {
    let status = &found.status;
    let pending = status.pending.as_ref().filter(|pending| !pending.holds.is_empty());
    let unfetched =
        status.condition(condition::UNPACKED).filter(|it| !it.is_true() && it.reason == reason::UNPACK_FAILED);
    match (pending, unfetched) {
        _ if !found.is_observed() => Ok(false),
        _ if found.object["spec"]["suspend"] == true => Err(format!("{} is suspended", found.name).into()),
        _ if status.current.as_ref().is_some_and(|current| current.revision == revision) => Ok(true),
        (Some(pending), _) if pending.revision.revision != revision => {
            Err("the controller finds other content at the source".into())
        }
        (Some(pending), _) => match pending.holds.iter().find(|hold| hold.reason != HoldReason::OwnershipConflict) {
            Some(hold) => {
                Err(format!("the controller would hold it ({}): {}", hold.reason.as_str(), hold.message).into())
            }
            None => Ok(true),
        },
        (_, Some(failure)) if waited > FETCH_PATIENCE || found.holds(condition::STALLED).is_some() => {
            Err(format!("the controller cannot fetch it: {}", failure.message).into())
        }
        _ => Ok(false),
    }
}

/// An upgrade that was committed meanwhile is held, and keeps the BundleDeployment from being Ready.
fn runs(found: &Deployed, revision: &str) -> bool {
    let is_installed = found.status.installed.as_ref().is_some_and(|installed| installed.revision == id_of(revision));
    let holds = |kind| found.holds(kind).is_some();
    holds(condition::READY) || (is_installed && holds(condition::HEALTHY) && holds(condition::HELD))
}

/// Holds the upgrades of a BundleDeployment whose spec is someone else's to write.
async fn mark(client: &Client, name: &str, revision: Option<&str>) -> Outcome {
    edit(client, name, json!({"metadata": {"annotations": {MOVING_REVISION: revision}}})).await
}

async fn edit(client: &Client, name: &str, patch: Value) -> Outcome {
    client
        .patch(Resource::bundle_deployments().path(&cluster::key(name)), &patch, Apply::write(View::Metadata))
        .await?;
    Ok(())
}

async fn until(
    client: &Client,
    name: &str,
    timeout: Duration,
    is_done: impl Fn(&Deployed, Duration) -> Fallible<bool>,
) -> Outcome {
    let (began, mut progress) = (Instant::now(), Progress::new());
    loop {
        tokio::time::sleep(POLL).await;
        let found = Deployed::get(client, name).await?;
        if is_done(&found, began.elapsed())? {
            return Ok(());
        }
        let ready = found.status.condition(condition::READY).filter(|_| found.is_observed());
        let state =
            ready.map_or("the controller has not taken it up".into(), |it| format!("{}: {}", it.reason, it.message));
        if began.elapsed() > timeout {
            return Err(format!("BundleDeployment {name} took too long ({state})").into());
        }
        progress.show(&format!("waiting for BundleDeployment {name}"));
    }
}
