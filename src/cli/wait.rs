//! Follows a BundleDeployment until it is Ready or gone.

use std::time::{Duration, Instant};

use super::cluster::Deployed;
use super::console::{Fallible, Outcome, say};
use super::output::Progress;
use crate::api::{HoldReason, condition};
use crate::cluster::Client;

const POLL: Duration = Duration::from_millis(300);
/// Polls that may fail in a row, so that a short outage of the API server does not end the wait.
const FAILED_POLLS: u32 = 5;

#[derive(clap::Args)]
pub struct Wait {
    /// Return at once
    #[arg(long, conflicts_with = "timeout")]
    pub no_wait: bool,
    /// How long to wait; the controller goes on regardless
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = super::duration::duration)]
    timeout: Duration,
}

impl Wait {
    pub async fn until_ready(&self, client: &Client, name: &str) -> Outcome {
        self.follow(client, name, |found| match found {
            None => Some(Err(format!("{name} has been deleted").into())),
            Some(found) => {
                let running = found.holds(condition::READY).and(found.status.current.as_ref())?;
                Some(Ok(format!("{name} is Ready at version {}, revision {}", running.version, running.revision)))
            }
        })
        .await
    }

    pub async fn until_gone(&self, client: &Client, old: &Deployed) -> Outcome {
        let is_it = |found: &Deployed| found.object["metadata"]["uid"] == old.object["metadata"]["uid"];
        let gone =
            |found: Option<&Deployed>| (!found.is_some_and(is_it)).then(|| Ok(format!("{} is uninstalled", old.name)));
        self.follow(client, &old.name, gone).await
    }

    async fn follow(
        &self,
        client: &Client,
        name: &str,
        ending: impl Fn(Option<&Deployed>) -> Option<Fallible<String>>,
    ) -> Outcome {
        if self.no_wait {
            return Ok(());
        }
        let (began, mut progress, mut failures) = (Instant::now(), Progress::new(), 0);
        loop {
            tokio::time::sleep(POLL).await;
            let found = match Deployed::find(client, name).await {
                Err(_) if failures < FAILED_POLLS => {
                    failures += 1;
                    continue;
                }
                found => found?,
            };
            failures = 0;
            if let Some(ending) = ending(found.as_ref()) {
                drop(progress);
                return say(&ending?);
            }
            let Some(found) = found else { continue };
            if let Some(obstacle) = obstacle(&found) {
                drop(progress);
                listed_holds(&found).iter().for_each(|line| super::console::report(line));
                return Err(obstacle.into());
            }
            let activity = activity(&found);
            if began.elapsed() > self.timeout {
                return Err(format!("gave up waiting: {activity}; follow it with: davit status {name} --watch").into());
            }
            progress.show(&activity);
        }
    }
}

fn activity(found: &Deployed) -> String {
    match found.status.condition(condition::READY).filter(|_| found.is_observed()) {
        Some(ready) => format!("{}: {}", ready.reason, ready.message),
        None => "waiting for the controller to take it up".into(),
    }
}

/// The holds, if one of them has too many findings for one line.
fn listed_holds(found: &Deployed) -> Vec<String> {
    let holds = found.status.pending.as_ref().map(|pending| &pending.holds[..]).unwrap_or_default();
    if holds.iter().all(|hold| hold.findings.is_empty()) { Vec::new() } else { super::report::holds(holds, None) }
}

/// Why the BundleDeployment cannot go on without a person, if that is so.
fn obstacle(found: &Deployed) -> Option<String> {
    let name = &found.name;
    if found.object["spec"]["suspend"] == true && found.is_observed() && !found.is_deleting() {
        return Some(format!("{name} is suspended; go on with: davit resume {name}"));
    }
    let stalled = found.holds(condition::STALLED)?;
    Some(if stalled.reason == HoldReason::ApprovalRequired.as_str() {
        format!("{name} needs approval; see `davit diff {name}`, then run: davit approve {name}")
    } else if !listed_holds(found).is_empty() {
        format!("{name} is stalled ({}); for more, run: davit status {name}", stalled.reason)
    } else {
        format!("{name} is stalled ({}): {}; for more, run: davit status {name}", stalled.reason, stalled.message)
    })
}
