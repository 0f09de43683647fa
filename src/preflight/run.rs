//! Runs the checks in order.

use std::collections::BTreeSet;

use super::changes::Diff;
use super::findings::{Findings, PreflightResult};
use super::input::Input;
use super::olm::Olm;
use super::{
    approval, crd_safety, declared, dependents, dry_run, health_rules, operator, requirements, rights, risk, sharing,
    shipped, takeover, tenancy, timing,
};
use crate::api::{Changes, DeletionPolicy, HoldReason, Spec};
use crate::cluster::ApiError;
use crate::converge::{Plan, Session};
use crate::fleet::Fleet;
use crate::revision::State;

/// An error means that there is no result yet. The revision in `input` gets the scopes that the cluster gives its kinds.
pub async fn check(input: &mut Input) -> Result<PreflightResult, ApiError> {
    let mut found = Findings::default();
    let scoped = match tenancy::with_own_names(input) {
        Ok(revision) => revision.in_cluster_scope(&input.session.shared.cluster.discovery).await,
        failed => failed,
    };
    match scoped {
        Ok(revision) => input.revision = revision,
        Err(cause) => {
            found.hold(HoldReason::Rejected, cause.to_string());
            return Ok(found.into_result(Changes::default()));
        }
    }
    let input = &*input;
    let relies_on = input.release.requirements.iter().filter(|needed| input.fleet.meets(needed)).cloned().collect();
    let (copies, mut diff) = (input.fleet.copies(&input.revision), Diff::new(input));
    approval::check(input, &mut found);
    dependents::check(input, &mut found);
    health_rules::check(input, &mut found);
    requirements::check(input, &diff, &mut found).await?;
    {
        let olm = Olm::of(&input.session.shared.cluster);
        declared::check(input, &olm, &mut found).await?;
        tenancy::check(input, &olm, &mut found).await?;
    }
    sharing::check(input, &mut diff, &mut found).await?;
    let may_read = rights::check(input, &diff, &mut found).await?;
    let mut explained = BTreeSet::new();
    if may_read {
        explained = crd_safety::check(input, &diff, &mut found).await?;
        shipped::check(input, &diff, &mut found).await?;
        operator::check(input, &diff, &mut found).await?;
        takeover::check(input, &diff, &mut found).await?;
    }
    if may_read {
        dry_run::check(input, &mut diff, &explained, &mut found).await?;
    }
    found.waive(&input.spec, &input.revision.id);
    approval::ask(input, &diff, &mut found).await?;
    let unix_ms = jiff::Timestamp::now().as_millisecond();
    found.waits = timing::holds(&input.spec.upgrade, &input.revision.id, input.arrival, unix_ms);
    let mut live = input.revision.entries.iter().filter_map(|entry| input.session.caches.get(&entry.key));
    Ok(PreflightResult {
        finds_a_workload: diff.finds_a_workload(),
        finds_own_objects: live.any(|live| *live.owner == *input.session.owner() && live.fields != 0),
        relies_on,
        effects: risk::effects(input, &diff, &found.missing),
        copies,
        ..found.into_result(diff.summary())
    })
}

/// What holds the deletion of a BundleDeployment: a lack of rights, and others that need it.
pub async fn check_uninstall(
    session: &Session,
    fleet: &Fleet,
    spec: &Spec,
    (state, plan): (&State, &Plan),
    policy: DeletionPolicy,
) -> Result<PreflightResult, ApiError> {
    let current = state.current().map_or("", |record| &record.id);
    let mut result = rights::for_uninstall(session, spec, plan, policy).await?;
    let others = dependents::against_deletion(fleet, session, spec, current).await?;
    result.needs_person |= others.needs_person;
    result.holds.extend(others.holds);
    result.topics.extend(others.topics);
    Ok(result)
}
