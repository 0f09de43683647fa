//! Holds a revision that could never turn healthy, since a rule for its health is bad.

use super::findings::Findings;
use super::input::Input;
use crate::api::HoldReason;
use crate::cluster::Topic;

pub fn check(input: &Input, found: &mut Findings) {
    let rules = &input.session.policy.health;
    let judged = input.revision.entries.iter().filter(|entry| !entry.ignore_health);
    for rule in rules.own().chain(judged.filter_map(|entry| rules.rule_for(&entry.key))) {
        if let Some(flaw) = rule.flaw() {
            found.hold(HoldReason::Rejected, flaw.to_string());
            found.topics.extend(rule.config_map().map(|name| Topic::SystemConfigMap(name.into())));
        }
    }
}
