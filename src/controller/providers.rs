//! Creates a BundleDeployment for each provider that a catalog's follower lacks.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use crate::api::{CatalogSource, Source, Spec, Upgrade, names};
use crate::catalog::{Bundle, Catalog, Provider};
use crate::cluster::Resource;
use crate::converge::Session;
use crate::fleet::Fleet;
use crate::lifecycle::Obstacles;
use crate::render::Requirement;
use crate::{olm, resolve, text};

pub async fn install(
    session: &Session,
    fleet: &Fleet,
    spec: &Spec,
    catalog: &Catalog,
    missing: &[Requirement],
) -> Obstacles {
    let mut missing: Vec<_> = missing.iter().filter_map(resolve::sought).collect();
    let Some(source) = spec.source.catalog.as_ref().filter(|it| it.install_dependencies && !missing.is_empty()) else {
        return Obstacles::default();
    };
    let olms: BTreeSet<_> = match olm::Operators::read(&session.shared.cluster).await {
        Ok(operators) => operators.installs.into_iter().map(|install| install.package).collect(),
        Err(error) => {
            let of_olm = [format!("cannot tell which providers OLM has: {error}")].into();
            return Obstacles { of_olm, ..Obstacles::default() };
        }
    };
    let mut of_olm = BTreeSet::new();
    // A second copy of an operator would fight the first over the same resources.
    let mut is_left_to_olm = |package: &str| {
        let has_it = olms.contains(package);
        of_olm.extend(has_it.then(|| format!("OLM has the package {package}, so davit adds no second copy")));
        has_it
    };
    let (mut obstacles, mut coming) = (Vec::new(), BTreeSet::new());
    // A package that is asked for by name settles who provides its APIs.
    missing.sort_by_key(|requirement| !matches!(requirement, Requirement::Package { .. }));
    for requirement in &missing {
        let mut is_coming =
            |package: &str| coming.contains(package) || fleet.follows(package) || is_left_to_olm(package);
        match catalog.provider(requirement) {
            Provider::None => obstacles.push(format!("no package of the catalog provides {requirement}")),
            Provider::Ambiguous(packages) if packages.iter().any(|package| is_coming(package)) => {}
            Provider::Ambiguous(packages) => obstacles.push(format!(
                "the provider of {requirement} is ambiguous: install one of the packages {} yourself",
                text::some_of(packages, 10, ", ")
            )),
            Provider::One { bundle, .. } if is_coming(&bundle.package) => {}
            Provider::One { bundle, .. } if fleet.summary(&bundle.package).is_some() => obstacles.push(format!(
                "its provider cannot be created, since BundleDeployment {} is something else; install that package under another name",
                bundle.package
            )),
            Provider::One { bundle, channel } => {
                // It has to meet all that is asked of this package, since it cannot go back later.
                let listed = catalog.package(&bundle.package).and_then(|package| package.channel(channel));
                let all: Vec<_> = listed.iter().flat_map(|&listed| listed.bundles()).collect();
                let asked: Vec<_> = missing.iter().filter(|need| all.iter().any(|it| it.meets(need))).collect();
                let bundle = all.into_iter().find(|it| asked.iter().all(|need| it.meets(need))).unwrap_or(bundle);
                let head = listed.map(|channel| &channel.head);
                let is_head = head.is_ok_and(|head| head.name == bundle.name);
                let body = manifest(session.owner(), spec, source, bundle, channel, is_head);
                coming.insert(bundle.package.as_str());
                // As the service account, if there is one: a catalog must not get more rights than its follower.
                match session.client.create(&Resource::bundle_deployments(), "", &body, false).await {
                    Err(error) if !error.is_conflict() => obstacles.push(format!("cannot create BundleDeployment {}: {error}", bundle.package)),
                    _ => tracing::info!(name = session.owner(), provider = bundle.package, "provider created"),
                }
            }
        }
    }
    Obstacles { for_a_person: obstacles, of_olm }
}

fn manifest(
    user: &str,
    spec: &Spec,
    source: &CatalogSource,
    bundle: &Bundle,
    channel: Option<&str>,
    is_head: bool,
) -> Value {
    let catalog = CatalogSource {
        package: bundle.package.clone(),
        channel: channel.map(String::from),
        version: None,
        starting_version: (!is_head).then(|| bundle.version.to_string()),
        ..source.clone()
    };
    let spec = Spec {
        install_namespace: spec.install_namespace.clone(),
        create_namespace: spec.create_namespace,
        source: Source { catalog: Some(catalog.into()), ..Source::default() },
        poll_interval: spec.poll_interval.clone(),
        service_account_name: spec.service_account_name.clone(),
        upgrade: Upgrade {
            approval: spec.upgrade.approval,
            minimum_age: spec.upgrade.minimum_age.clone(),
            windows: spec.upgrade.windows.clone(),
            ..Upgrade::default()
        },
        ..Spec::default()
    };
    let metadata = json!({"name": bundle.package, "annotations": {names::REQUIRED_BY: user}});
    crate::api::manifest(metadata, json!(spec))
}
