//! Judges a changed CRD by what it would do to the resources that exist.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::changes::Diff;
use super::findings::Findings;
use super::input::Input;
use super::schema::Schema;
use super::validations::{Occasion, Report, Validations, not_evaluated};
use crate::api::kinds::CRD;
use crate::api::{HoldReason, ObjectKey, StorageMigration, names};
use crate::cel::NoVerdict;
use crate::cluster::{ApiError, Crd, List, Resource, Topic, View, parse};
use crate::converge::Migration;
use crate::json::{items, members, string};
use crate::text;

const UNSAFE: HoldReason = HoldReason::UnsafeCrdChange;
const EXAMPLES: usize = 3;
const PAGE: usize = 100;

struct Change<'a> {
    key: &'a ObjectKey,
    old: &'a Crd,
    new: &'a Crd,
}

/// One schema that stored resources are about to meet, and the one that they meet now.
struct Trial<'a> {
    /// The version in which to read them.
    read_as: &'a str,
    before: Version<'a>,
    after: Version<'a>,
}

struct Version<'a> {
    schema: Schema<'a>,
    rules: Validations<'a>,
}

impl<'a> Version<'a> {
    fn new(root: &'a Value) -> Self {
        Self { schema: Schema::new(root), rules: Validations::new(root) }
    }

    /// As on the API server, the rules are tried only on what fits the schema.
    fn check(&self, object: &Value) -> Report<'a> {
        match self.schema.faults(object) {
            faults if faults.is_empty() => self.rules.check(&self.schema.completed(object), Occasion::Stored),
            faults => Report { faults, ..Report::default() },
        }
    }
}

#[derive(Default)]
struct Tally {
    count: usize,
    examples: Vec<String>,
}

#[derive(Default)]
struct Harm {
    /// The CEL rules that could not be evaluated, each with the reason.
    unchecked: BTreeMap<String, NoVerdict>,
    losing: Tally,
    failing: Tally,
}

/// Returns the CRDs whose stored versions or scope it has accounted for.
pub async fn check(input: &Input, diff: &Diff, found: &mut Findings) -> Result<BTreeSet<ObjectKey>, ApiError> {
    let mut explained = BTreeSet::new();
    for item in diff.items().filter(|item| item.key.is(CRD)) {
        let old = match input.session.client.crd(&item.key).await {
            Ok(Some(old)) => old,
            Err(error) if !error.is_forbidden() => return Err(error),
            _ => continue,
        };
        let mut body = input.session.shared.store.body(item).await?;
        input.session.extend_by(item, &mut body, input.session.sharers(&item.key)).await?;
        // The dry run refuses a malformed CRD.
        let Some(new) = Crd::read(body) else { continue };
        let change = Change { key: &item.key, old: &old, new: &new };
        let before = found.lines.get(&UNSAFE).map(Vec::len);
        let migration = change.check_storage(input, found);
        let is_waived = input.spec.upgrade.waives(UNSAFE, &input.revision.id);
        if migration.is_some() || (!is_waived && found.lines.get(&UNSAFE).map(Vec::len) != before) {
            explained.insert(item.key.clone());
        }
        let is_skipped = is_waived || input.spec.preflight.crd_upgrade_safety.disabled;
        if migration.is_some() || !is_skipped {
            change.check_resources(input, migration.as_ref(), is_skipped, found).await?;
        }
        found.migrations.extend(migration);
        if found.lines.get(&UNSAFE).map(Vec::len) != before {
            found.topics.insert(Topic::Object(item.key.clone()));
        }
    }
    Ok(explained)
}

impl<'a> Change<'a> {
    fn stored(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.old.stored_versions()
    }

    fn check_storage(&self, input: &Input, found: &mut Findings) -> Option<Migration> {
        let (name, old, new) = (&self.key.name, self.old, self.new);
        let (from, to) = (&old.spec().scope, &new.spec().scope);
        if from != to {
            found.hold(UNSAFE, format!("CRD {name} changes its scope from {from} to {to}, which Kubernetes cannot do; save its resources, and delete the CRD by hand"));
            return None;
        }
        let dropped: Vec<_> = self.stored().filter(|stored| !new.has(stored)).collect();
        if dropped.is_empty() {
            return None;
        }
        let common = new.versions().filter(|name| old.serves(name) && new.serves(name));
        let remedy = match common.max_by_key(|name| (*name == new.storage_version(), *name == old.storage_version())) {
            None => "no version is served by both, so go through a release that has both".into(),
            Some(target) if input.spec.upgrade.storage_migration == StorageMigration::Automatic => {
                return Some(Migration {
                    crd: self.key.clone(),
                    target: target.into(),
                    surviving: new.versions().map(String::from).collect(),
                });
            }
            Some(target) => format!(
                "set spec.upgrade.storageMigration to Automatic, or store {target}, rewrite each resource and then trim status.storedVersions"
            ),
        };
        found.hold(
            UNSAFE,
            format!("CRD {name} drops {}, in which resources may be stored; {remedy}", dropped.join(" and ")),
        );
        None
    }

    /// Only the versions in which resources are or will be stored can lose or invalidate them.
    fn trials(&self, migration: Option<&'a Migration>, only_migration: bool, found: &mut Findings) -> Vec<Trial<'a>> {
        let (old, new) = (self.old, self.new);
        let mut pairs = Vec::new();
        if let Some(migration) = migration.filter(|_| !old.has_conversion_webhook()) {
            pairs.extend(self.stored().map(|stored| (stored, old.schema(stored), old.schema(&migration.target))));
        }
        let targets: BTreeSet<_> = self.stored().chain([new.storage_version()]).filter(|_| !only_migration).collect();
        for target in targets {
            let is_stored = self.stored().any(|stored| stored == target);
            if is_stored || (new.has_conversion_webhook() && old.serves(target)) {
                pairs.push((
                    if old.has_conversion_webhook() { target } else { old.storage_version() },
                    old.schema(target),
                    new.schema(target),
                ));
            } else if new.has_conversion_webhook() {
                found
                    .unchecked
                    .insert(format!("{}: resources reach {target} only through the new conversion webhook", self.key));
            } else {
                pairs.push((old.storage_version(), old.schema(old.storage_version()), new.schema(target)));
            }
        }
        let trial = |(read_as, before, after): (&'a str, Option<&'a Value>, Option<&'a Value>)| {
            let read_as = if old.serves(read_as) { read_as } else { old.versions().find(|name| old.serves(name))? };
            (before != after).then_some(Trial { read_as, before: Version::new(before?), after: Version::new(after?) })
        };
        pairs.into_iter().filter_map(trial).collect()
    }

    async fn check_resources(
        &self,
        input: &Input,
        migration: Option<&'a Migration>,
        only_migration: bool,
        found: &mut Findings,
    ) -> Result<(), ApiError> {
        let name = &self.key.name;
        for trial in self.trials(migration, only_migration, found) {
            let harm = match trial.run(input, &self.old.instances_in(trial.read_as)).await {
                Ok(harm) => harm,
                Err(error) if error.is_conversion_failure() => {
                    found.unchecked.insert(format!(
                        "{}: its resources cannot be read until its conversion webhook is running",
                        self.key
                    ));
                    continue;
                }
                Err(error) if error.is_forbidden() && found.has(HoldReason::Forbidden) => continue,
                Err(error) if error.is_not_found() => {
                    let live = input.session.client.crd(self.key).await?;
                    if live.is_some_and(|live| live.metadata().generation != self.old.metadata().generation) {
                        return Err(ApiError::NotYet(format!("{} has changed during its check", self.key)));
                    }
                    continue;
                }
                Err(error) => return Err(error),
            };
            let remedy = "change or delete these resources, or list UnsafeCRDChange in spec.upgrade.waive";
            for (tally, effect) in [(&harm.losing, "lose a value"), (&harm.failing, "fail validation")] {
                if tally.count > 0 {
                    let examples = tally.examples.join(", ");
                    found.hold(UNSAFE, format!("under the new CRD {name}, {} of its resources would {effect}, such as {examples}; {remedy}", tally.count));
                    found.topics.extend(self.old.instances().map(|resource| Topic::Kind(resource.kind)));
                }
            }
            for (rule, why) in harm.unchecked.iter().filter(|(rule, _)| !trial.before.rules.contains(rule)) {
                found.unchecked.insert(not_evaluated(self.key, rule, why));
            }
        }
        Ok(())
    }
}

/// What the candidate does to a live resource.
#[derive(Clone, Copy, PartialEq)]
enum PlannedAction {
    Stays,
    /// It gets a new manifest, which is judged on its own. What others have added to it stays.
    Rewritten,
    Pruned,
}

impl PlannedAction {
    fn of(input: &Input, key: &ObjectKey, object: &Value) -> Self {
        let Some(running) = input.plan.revisions.iter().find_map(|revision| revision.entry(key)) else {
            return Self::Stays;
        };
        let is_released = running.keep
            || names::says_keep(|name| object["metadata"]["annotations"][name].as_str())
            || input.session.shared.owners.next_owner(input.session.owner(), key).is_some();
        match input.revision.entry(key) {
            Some(next) if next.hash != running.hash => Self::Rewritten,
            None if !is_released => Self::Pruned,
            _ => Self::Stays,
        }
    }
}

/// Whether a field manager other than davit has a value at, inside or around a path such as `.spec.parts[*].name`.
fn is_set_by_others(object: &Value, path: &str) -> bool {
    fn reaches(set: &Value, path: &str) -> bool {
        let follows = |(name, inner): (&String, &Value)| {
            let rest = match name.strip_prefix("f:") {
                Some(field) => path.strip_prefix('.').and_then(|path| path.strip_prefix(field)),
                None => path.strip_prefix("[*]").filter(|_| name != "."),
            };
            // A field without members is indivisible.
            rest.is_some_and(|rest| {
                rest.is_empty()
                    || rest.starts_with(['.', '[']) && (members(inner).next().is_none() || reaches(inner, rest))
            })
        };
        members(set).any(follows)
    }
    items(&object["metadata"]["managedFields"])
        .any(|entry| entry["manager"] != names::FIELD_MANAGER && reaches(&entry["fieldsV1"], path))
}

impl Tally {
    fn add(&mut self, key: &ObjectKey, findings: Vec<String>) {
        if findings.is_empty() {
            return;
        }
        self.count += 1;
        if self.examples.len() < EXAMPLES {
            let findings: BTreeSet<_> =
                findings.iter().map(|finding| text::bounded(finding.trim_start_matches('.'), 150)).collect();
            let name =
                if key.namespace.is_empty() { key.name.clone() } else { format!("{}/{}", key.namespace, key.name) };
            self.examples.push(format!("{name} ({})", text::some_of(findings, EXAMPLES, ", ")));
        }
    }
}

impl Trial<'_> {
    /// Holds one resource in memory at a time, besides a page of JSON.
    async fn run(&self, input: &Input, resource: &Resource) -> Result<Harm, ApiError> {
        let (mut list, mut harm) = (List::new(resource, View::Full, PAGE), Harm::default());
        let mut judge = |json: &[u8]| {
            let object: Value = parse(json)?;
            let key = resource.key(string(&object["metadata"]["namespace"]), string(&object["metadata"]["name"]));
            let action = PlannedAction::of(input, &key, &object);
            if action == PlannedAction::Pruned {
                return Ok(());
            }
            let lost_already = self.before.schema.losses(&object, None);
            let mut lost = self.after.schema.losses(&object, Some(&self.before.schema));
            lost.retain(|path| {
                !lost_already.contains(path) && (action == PlannedAction::Stays || is_set_by_others(&object, path))
            });
            harm.losing.add(&key, lost);
            if action == PlannedAction::Rewritten {
                return Ok(());
            }
            let Report { faults, unchecked } = self.after.check(&object);
            harm.unchecked.extend(unchecked.into_iter().map(|(rule, why)| (rule.to_owned(), why)));
            if !faults.is_empty() && self.before.check(&object).faults.is_empty() {
                harm.failing.add(&key, faults);
            }
            Ok::<_, ApiError>(())
        };
        while let Some(page) = list.page(&input.session.client, &mut judge).await? {
            page.into_iter().collect::<Result<(), _>>()?;
        }
        Ok(harm)
    }
}
