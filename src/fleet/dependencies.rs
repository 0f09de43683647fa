//! Who needs whom, through `dependsOn`, APIs and an operator's requirements.

use std::sync::Arc;

use serde_json::Value;

use super::{Fleet, Member, Members, Release};
use crate::catalog::{Constraint, Version};
use crate::render::Requirement;
use crate::task::lock;

pub struct Provider {
    pub name: String,
    pub is_installed: bool,
    pub running: Option<Version>,
}

impl Members {
    pub(super) fn users(&self, name: &str, next: Option<&Release>) -> Vec<(String, String)> {
        let Some(current) = self.by_name.get(name).and_then(|member| member.current.as_deref()) else {
            return Vec::new();
        };
        let is_lost = |gives: &dyn Fn(&Release) -> bool| {
            // A BundleDeployment that waits to take the objects over, as in a rename, goes on providing them.
            let staying = self.others(name).filter(|(_, member)| !member.summary.deleting);
            let mut substitutes = staying
                .flat_map(|(_, member)| member.current.as_deref().into_iter().chain(member.next_owner_of(current)));
            gives(current) && !next.is_some_and(gives) && !substitutes.any(gives)
        };
        let mut users = Vec::new();
        // A dependent that is not installed yet holds its provider's upgrade, but not its provider's deletion.
        let counted = self.others(name).filter_map(|(user, member)| {
            Some((user, member.current.as_deref().or(next.and(member.viable_candidate()))?))
        });
        for (user, release) in counted {
            let apis = release.apis.iter().filter(|api| is_lost(&|other| other.provides(api)));
            users.extend(apis.map(|api| (user.clone(), format!("uses {api}"))));
            for requirement in release.requirements.iter().filter(|needed| is_lost(&|other| other.meets(needed))) {
                users.extend(match requirement {
                    Requirement::Package { name, range } => {
                        Some((user.clone(), format!("requires the package {name} {range}")))
                    }
                    Requirement::Label(label) => Some((user.clone(), format!("requires the label {label}"))),
                    _ => None,
                });
            }
            let broken = release.requirements.iter().filter(|needed| self.breaks(name, (current, next), needed));
            users.extend(broken.map(|constraint| (user.clone(), format!("requires the {constraint}"))));
        }
        users
    }

    /// Whether a constraint that holds would no longer hold after `name` has moved to `next`, or has gone.
    fn breaks(&self, name: &str, (current, next): (&Release, Option<&Release>), requirement: &Requirement) -> bool {
        let Requirement::Constraint(json) = requirement else { return false };
        let Ok(constraint) = Constraint::parse(json) else { return false };
        let others = self.properties(name);
        let holds_with = |own: Option<&Release>| {
            constraint.holds(&Vec::from_iter(others.iter().cloned().chain(own.map(Release::properties))), &[])
        };
        holds_with(Some(current)) && !holds_with(next)
    }

    fn properties(&self, asker: &str) -> Vec<Value> {
        let staying = self.others(asker).filter(|(_, member)| !member.summary.deleting);
        staying.filter_map(|(_, member)| Some(member.current.as_ref()?.properties())).collect()
    }

    pub(super) fn meets(&self, requirement: &Requirement) -> bool {
        let staying = self.by_name.values().filter(|member| !member.summary.deleting);
        staying.filter_map(|member| member.current.as_ref()).any(|release| release.meets(requirement))
    }
}

impl Fleet {
    /// The chain of `dependsOn` that leads back to `name`.
    pub fn cycle(&self, name: &str) -> Option<Vec<String>> {
        lock(&self.0).path(name, name, |_, member| member.summary.depends_on.clone())
    }

    /// Who needs something that `name` provides now and would not after moving to `next`, or after its deletion.
    pub fn users(&self, name: &str, next: Option<&Release>) -> Vec<(String, String)> {
        lock(&self.0).users(name, next)
    }

    /// Whether `user` keeps `provider` from its candidate, while its own candidate needs that very one.
    pub fn are_locked(&self, user: &str, provider: &str) -> bool {
        let releases = |name: &str| {
            lock(&self.0).by_name.get(name).and_then(|member| member.current.clone().zip(member.candidate.clone()))
        };
        let Some(((_, next_user), (old, new))) = releases(user).zip(releases(provider)) else { return false };
        let needs_new = next_user.requirements.iter().any(|needed| new.meets(needed) && !old.meets(needed))
            || next_user.apis.iter().any(|api| new.provides(api) && !old.provides(api));
        needs_new && self.users(provider, Some(&new)).iter().any(|(other, _)| other == user)
    }

    /// The BundleDeployments that run a package, or are about to.
    pub fn providers(&self, package: &str) -> Vec<Provider> {
        let version = |release: &Option<Arc<Release>>| release.as_ref()?.version_of(package).cloned();
        let provider = |(name, member): (&String, &Member)| {
            let (running, offered) = (version(&member.current), version(&member.candidate));
            let is_one = (running.is_some() || offered.is_some()) && !member.summary.deleting;
            is_one.then(|| Provider { name: name.clone(), is_installed: member.summary.installed, running })
        };
        lock(&self.0).by_name.iter().filter_map(provider).collect()
    }

    /// Whether some BundleDeployment runs the package, or is about to.
    pub fn follows(&self, package: &str) -> bool {
        let follows = lock(&self.0).by_name.values().any(|member| member.summary.package.as_deref() == Some(package));
        follows || !self.providers(package).is_empty()
    }

    /// What the others require of whoever provides for them.
    pub fn demands(&self, asker: &str) -> Vec<Requirement> {
        let members = lock(&self.0);
        let releases =
            members.others(asker).filter_map(|(_, member)| member.current.as_deref().or(member.viable_candidate()));
        releases.flat_map(|release| release.requirements.iter().cloned()).collect()
    }

    /// What they will require once their candidates have started.
    pub fn coming_demands(&self, asker: &str) -> Vec<Requirement> {
        let members = lock(&self.0);
        let releases =
            members.others(asker).filter_map(|(_, member)| member.candidate.as_ref().or(member.current.as_ref()));
        releases.flat_map(|release| release.requirements.iter().cloned()).collect()
    }

    /// The chain of candidates, each waiting for the next, that leads back to `name`.
    pub fn requirement_cycle(&self, name: &str, missing: &[Requirement]) -> Option<Vec<String>> {
        let members = lock(&self.0);
        let awaited = |waiter: &str, member: &Member| {
            let declared = member.candidate.iter().flat_map(|candidate| &candidate.requirements);
            let needs: Vec<_> = declared.filter(|needed| waiter != name || missing.contains(needed)).collect();
            let gives =
                |release: &Option<Arc<Release>>, needed| release.as_ref().is_some_and(|release| release.meets(needed));
            let would_give = |other: &Member| {
                needs.iter().any(|needed| gives(&other.candidate, needed) && !gives(&other.current, needed))
            };
            members.others(waiter).filter(|(_, other)| would_give(other)).map(|(other, _)| other.clone()).collect()
        };
        members.path(name, name, awaited)
    }

    pub fn meets(&self, requirement: &Requirement) -> bool {
        lock(&self.0).meets(requirement)
    }

    /// The properties of what each of the others runs.
    pub fn properties(&self, asker: &str) -> Vec<Value> {
        lock(&self.0).properties(asker)
    }

    /// The other BundleDeployments that `user` could move on only together with.
    pub fn locked_providers(&self, user: &str) -> Vec<String> {
        let waiting = |member: &Member| member.current.is_some() && member.candidate.is_some();
        let names: Vec<_> =
            lock(&self.0).others(user).filter(|(_, member)| waiting(member)).map(|(name, _)| name.clone()).collect();
        names.into_iter().filter(|provider| self.are_locked(user, provider)).collect()
    }

    /// The installed BundleDeployments that name this one in `dependsOn`.
    pub fn dependents(&self, name: &str) -> Vec<String> {
        let depends =
            |member: &Member| member.current.is_some() && member.summary.depends_on.iter().any(|other| other == name);
        lock(&self.0).others(name).filter(|(_, member)| depends(member)).map(|(name, _)| name.clone()).collect()
    }

    /// Of deleted BundleDeployments that need each other, one has to go first.
    pub fn goes_before(&self, name: &str, user: &str) -> bool {
        let members = lock(&self.0);
        let needs = |name: &str, member: &Member| {
            let deleted = members.others(name).filter(|(_, other)| other.summary.deleting);
            let needed = deleted.filter(|(other_name, other)| {
                member.summary.depends_on.contains(other_name)
                    || member.current.as_ref().zip(other.current.as_ref()).is_some_and(|(own, other)| own.needs(other))
            });
            needed.map(|(name, _)| name.clone()).collect()
        };
        name < user && members.path(name, user, needs).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Summary;

    fn fleet(edges: &[(&str, &str)], deleting: bool) -> Fleet {
        let fleet = Fleet::default();
        for (name, on) in edges {
            fleet.describe(name, Summary { depends_on: vec![on.to_string()], deleting, ..Summary::default() });
        }
        fleet
    }

    #[test]
    fn a_cycle_is_found_only_by_its_members() {
        let fleet = fleet(&[("a", "b"), ("b", "c"), ("c", "a"), ("d", "a")], false);
        assert_eq!(fleet.cycle("a").unwrap(), ["b", "c", "a"]);
        assert_eq!(fleet.cycle("d"), None);
    }

    #[test]
    fn one_member_of_a_deleted_cycle_goes_first() {
        let fleet = fleet(&[("a", "b"), ("b", "a"), ("c", "a")], true);
        assert!(fleet.goes_before("a", "b") && !fleet.goes_before("b", "a") && !fleet.goes_before("a", "c"));
    }
}
