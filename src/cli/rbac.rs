//! `davit rbac`

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::cluster::{self, ClusterArgs};
use super::console::Outcome;
use super::rendering::{Bundle, Rendering};
use crate::api::kinds::{NAMESPACE, RBAC};
use crate::api::{DeletionPolicy, Recreate, StorageMigration};
use crate::hash;
use crate::preflight::least::{Rights, Scope};
use crate::render::to_yaml;

const LABEL: &str = "davit.dev/rights-of";

#[derive(clap::Args)]
pub struct Args {
    /// A bundle's image, its folder or a BundleDeployment file. For several, the rights cover them all
    #[arg(value_name = "REF", required = true)]
    bundles: Vec<String>,
    /// The account's name [default: the BundleDeployment's, or else installer]
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    service_account: Option<String>,
    /// Grant rights on whole kinds, so that a later version may rename its objects
    #[arg(long)]
    any_name: bool,
    /// Settings that take more rights; those of a BundleDeployment file count too
    #[arg(long, value_name = "SETTINGS", value_delimiter = ',')]
    allow: Vec<Setting>,
    #[command(flatten)]
    rendering: Rendering,
    #[command(flatten)]
    cluster: ClusterArgs,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Setting {
    /// deletionPolicy: Purge
    Purge,
    /// upgrade.recreate: Workloads
    Recreate,
    /// upgrade.storageMigration: Automatic
    Migration,
}

pub async fn run(mut args: Args) -> Outcome {
    args.rendering.finds_lookups = true;
    let mut bundles = Vec::new();
    for bundle in &args.bundles {
        bundles.extend(args.rendering.load(bundle, &args.cluster).await?);
    }
    let (mut rights, mut accounts) = (Rights::default(), BTreeSet::new());
    // Whether it will be the first install of an operator is known only when it starts.
    for bundle in &mut bundles {
        let Some(operator) = &bundle.operator else { continue };
        rights.add(&bundle.objects, args.scope(bundle));
        bundle.objects.iter_mut().for_each(|it| operator.tenancy.renaming.apply(&mut it.key, &mut it.body));
    }
    for bundle in &bundles {
        rights.add(&bundle.objects, args.scope(bundle));
        rights.add_lookups(&bundle.lookups, args.scope(bundle));
        let named = args
            .service_account
            .as_deref()
            .or(bundle.spec.as_ref().and_then(|spec| spec.service_account_name.as_deref()));
        accounts.insert((bundle.namespace.as_str(), named.unwrap_or("installer")));
    }
    let [(home, account)] = Vec::from_iter(accounts)[..] else {
        return Err("these bundles use different accounts or namespaces; run this once for each".into());
    };
    for role in &rights.escalated {
        super::console::warn(&format!(
            "{role} aggregates others, so the account may escalate it, and thereby grant any right"
        ));
    }
    let rules = rights.rules();
    // A Role needs its namespace before the bundle can create that.
    let shipped = bundles.iter().flat_map(|bundle| &bundle.objects).filter(|object| object.key.is(NAMESPACE));
    let needed: BTreeSet<_> = shipped
        .map(|object| object.key.name.as_str())
        .filter(|name| *name == home || rules.contains_key(name))
        .collect();
    let mut objects: Vec<_> = needed
        .iter()
        .map(|name| json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}}))
        .collect();
    objects
        .push(json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": account, "namespace": home}}));
    objects.extend(rules.into_iter().flat_map(|(namespace, rules)| grant(home, account, namespace, rules.into())));
    objects.iter().try_for_each(|object| super::console::print(&format!("---\n{}", to_yaml(object))))
}

impl Args {
    fn scope(&self, bundle: &Bundle) -> Scope {
        let spec = bundle.spec.clone().unwrap_or_default();
        Scope {
            purges: self.allow.contains(&Setting::Purge) || spec.deletion_policy == DeletionPolicy::Purge,
            migrates: self.allow.contains(&Setting::Migration)
                || spec.upgrade.storage_migration == StorageMigration::Automatic,
            recreate: if self.allow.contains(&Setting::Recreate) { Recreate::Workloads } else { spec.upgrade.recreate },
            any_name: self.any_name,
        }
    }
}

/// Named after its rules, so that the next version's role stands beside this one, which pruning still needs.
fn grant(home: &str, account: &str, namespace: &str, rules: Value) -> [Value; 2] {
    let name = format!("davit:{home}:{account}:{:08x}", hash::short([rules.to_string()]) >> 32);
    let label = format!("{home}.{account}");
    let mut metadata =
        json!({"name": name, "labels": {LABEL: label.get(..63).unwrap_or(&label).trim_end_matches(['.', '-'])}});
    let kind = if namespace.is_empty() { "ClusterRole" } else { "Role" };
    if !namespace.is_empty() {
        metadata["namespace"] = namespace.into();
    }
    let api_version = format!("{RBAC}/v1");
    [
        json!({"apiVersion": api_version, "kind": kind, "metadata": metadata, "rules": rules}),
        json!({
            "apiVersion": api_version,
            "kind": format!("{kind}Binding"),
            "metadata": metadata,
            "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
            "subjects": [{"kind": "ServiceAccount", "name": account, "namespace": home}],
        }),
    ]
}
