//! What an operator declares that it needs: a Kubernetes version, APIs, and other operators.

use serde_json::Value;

use super::findings::Findings;
use super::input::Input;
use super::olm::Olm;
use crate::api::kinds::CLUSTER_SERVICE_VERSION;
use crate::api::{GroupKind, HoldReason};
use crate::catalog::{Constraint, Range, Version, properties_meet};
use crate::cluster::{ApiError, Topic};
use crate::fleet::Provider;
use crate::json::string;
use crate::render::Requirement;
use crate::text;

pub async fn check(input: &Input, olm: &Olm<'_>, found: &mut Findings) -> Result<(), ApiError> {
    for requirement in &input.release.requirements {
        let lack = match requirement {
            Requirement::KubeVersion(lowest) => kubernetes(input, lowest).await?,
            Requirement::Api { group, version, kind } => {
                api(input, GroupKind::new(group, kind), version, found).await?
            }
            Requirement::Package { name, range } => package(input, olm, name, range, found).await?,
            Requirement::Label(label) => {
                let is_met = input.fleet.meets(requirement)
                    || run_by_olm(olm, found).await?.iter().any(|other| properties_meet(other, requirement));
                (!is_met).then(|| format!("it requires an operator with the label {label}"))
            }
            Requirement::Constraint(json) => constraint(input, olm, json, found).await?,
        };
        if let Some(line) = lack {
            found.missing.push(requirement.clone());
            found.hold(HoldReason::RequirementsNotMet, line);
        }
    }
    if !found.missing.is_empty() {
        found.topics.insert(Topic::Fleet);
        let owner = input.session.owner();
        if let Some(chain) = input.fleet.requirement_cycle(owner, &found.missing) {
            let remedy = "list RequirementsNotMet in the spec.upgrade.waive of one of them";
            found.hold(
                HoldReason::RequirementsNotMet,
                format!("the requirements form a cycle: {owner} -> {}; {remedy}", chain.join(" -> ")),
            );
            found.hopeless = true;
        }
        for provider in input.fleet.locked_providers(input.session.owner()) {
            let remedy = "so they can only move together: list RequirementsNotMet in spec.upgrade.waive";
            found.hold(
                HoldReason::RequirementsNotMet,
                format!("the upgrade of BundleDeployment {provider} waits for this one, {remedy}"),
            );
            found.hopeless = true;
        }
    }
    Ok(())
}

/// The properties of each operator that OLM runs.
async fn run_by_olm(olm: &Olm<'_>, found: &mut Findings) -> Result<Vec<Value>, ApiError> {
    found.topics.extend([Topic::Fleet, Topic::Kind(CLUSTER_SERVICE_VERSION.into())]);
    let installs = olm.operators().await?.installs.iter();
    Ok(installs.filter(|install| install.phase == "Succeeded").map(|install| install.properties.clone()).collect())
}

async fn constraint(
    input: &Input,
    olm: &Olm<'_>,
    json: &str,
    found: &mut Findings,
) -> Result<Option<String>, ApiError> {
    let shown = text::bounded(json, 400);
    let constraint = match Constraint::parse(json) {
        Ok(constraint) => constraint,
        Err(cause) => {
            found.hopeless |= !input.spec.upgrade.waives(HoldReason::RequirementsNotMet, &input.revision.id);
            let remedy = "check it yourself, and list RequirementsNotMet in spec.upgrade.waive";
            return Ok(Some(format!("the olm.constraint {shown} cannot be evaluated, since {cause}; {remedy}")));
        }
    };
    let mut served = Vec::new();
    for named in constraint.named() {
        if let Requirement::Api { group, version, kind } = named {
            found.topics.insert(Topic::Group(group.clone()));
            served.extend(api(input, GroupKind::new(group, kind), version, found).await?.is_none().then_some(named));
        }
    }
    let mut operators = run_by_olm(olm, found).await?;
    operators.extend(input.fleet.properties(input.session.owner()));
    operators.push(input.release.properties());
    let message = serde_json::from_str::<Value>(json).unwrap_or_default()["failureMessage"].take();
    let message = message.as_str().map(|message| format!(": {}", text::bounded(message, 400))).unwrap_or_default();
    Ok((!constraint.holds(&operators, &served)).then(|| format!("the olm.constraint {shown} is not met{message}")))
}

async fn kubernetes(input: &Input, lowest: &str) -> Result<Option<String>, ApiError> {
    let info: Value = input.session.shared.cluster.client.get_path("/version".into()).await?.unwrap_or_default();
    // What follows the numbers is a vendor's, and no prerelease.
    let running = string(&info["gitVersion"]).split(['-', '+']).next().unwrap_or_default();
    let is_older =
        Version::parse(running).ok().zip(Version::parse(lowest).ok()).is_some_and(|(running, lowest)| running < lowest);
    Ok(is_older.then(|| format!("it requires Kubernetes {lowest} or newer, and the cluster runs {running}")))
}

async fn api(input: &Input, kind: GroupKind, version: &str, found: &mut Findings) -> Result<Option<String>, ApiError> {
    let api = crate::revision::Api { kind, version: version.into() };
    let lack = match input.session.shared.cluster.discovery.resolve(&api.kind, version).await {
        Ok(Some(_)) => return Ok(None),
        _ if input.revision.provides(&api) => return Ok(None),
        Ok(None) => "the cluster does not serve; install what provides it".into(),
        Err(error) if error.is_unavailable() => format!("is unavailable: {error}"),
        Err(error) => return Err(error),
    };
    found.topics.insert(Topic::Group(api.kind.group.clone()));
    Ok(Some(format!("it requires {api}, which {lack}")))
}

async fn package(
    input: &Input,
    olm: &Olm<'_>,
    name: &str,
    range: &str,
    found: &mut Findings,
) -> Result<Option<String>, ApiError> {
    let accepted = match Range::declared(range) {
        Ok(accepted) => accepted,
        Err(error) => {
            return Ok(Some(format!(
                "it requires the package {name}, but {error}; list RequirementsNotMet in spec.upgrade.waive"
            )));
        }
    };
    let providers = input.fleet.providers(name);
    let mut installed =
        providers.iter().filter(|provider| provider.is_installed).filter_map(|provider| provider.running.clone());
    if installed.any(|version| accepted.contains(&version)) {
        return Ok(None);
    }
    let by_olm = Vec::from_iter(olm.operators().await?.installs.iter().filter(|install| install.package == name));
    let is_accepted = |version: &str| Version::parse(version).is_ok_and(|version| accepted.contains(&version));
    if by_olm.iter().any(|install| install.phase == "Succeeded" && is_accepted(&install.version)) {
        return Ok(None);
    }
    found.topics.extend([Topic::Fleet, Topic::Kind(CLUSTER_SERVICE_VERSION.into())]);
    found.topics.extend(providers.iter().map(|provider| Topic::Deployment(provider.name.clone())));
    let state = match providers.first() {
        None if by_olm.is_empty() => "nothing installs it".into(),
        None => {
            let installs = by_olm.iter().map(|it| text::bounded(&format!("{} ({})", it.version, it.phase), 100));
            format!("OLM has {}", text::some_of(installs, 3, ", "))
        }
        Some(Provider { name, running: Some(running), .. }) if !accepted.contains(running) => {
            format!("BundleDeployment {name} runs {running}")
        }
        Some(Provider { name, .. }) => format!("BundleDeployment {name} has not installed it yet"),
    };
    Ok(Some(format!("it requires the package {name} {range}; {state}")))
}
