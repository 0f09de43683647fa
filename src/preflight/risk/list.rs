//! The list of an upgrade's risks.

use std::fmt;

use super::objects::Upgrade;
use super::{admission, crds, pods, removals, rights};
use crate::catalog::Version;
use crate::render::Hidden;

/// In the order of reporting. The kinds that can run to hundreds of lines come last.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Downgrade,
    Provider,
    Removal,
    Privilege,
    Admission,
    Rights,
    Crd,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Risk {
    pub kind: Kind,
    pub detail: String,
}

impl Risk {
    pub fn hiding(self, hidden: &Hidden) -> Self {
        Self { detail: hidden.hide(&self.detail), ..self }
    }
}

impl fmt::Display for Risk {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let lead = match self.kind {
            Kind::Downgrade => "Downgrade ",
            Kind::Provider => "Another operator is installed, with its own rights, for ",
            Kind::Removal | Kind::Privilege | Kind::Admission => "",
            Kind::Rights => "RBAC rights gained by ",
            Kind::Crd => "Lost from CRD ",
        };
        write!(f, "{lead}{}", self.detail)
    }
}

impl serde::Serialize for Risk {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

pub fn list(upgrade: &Upgrade<'_>) -> Vec<Risk> {
    let found = [
        (Kind::Provider, upgrade.effects.providers.clone()),
        (Kind::Removal, removals::of(upgrade)),
        (Kind::Privilege, pods::gained(upgrade)),
        (Kind::Admission, admission::widened(upgrade)),
        (Kind::Rights, rights::risky(upgrade)),
        (Kind::Crd, crds::lost(upgrade.old, upgrade.new)),
    ];
    let risks = found.into_iter().flat_map(|(kind, lines)| lines.into_iter().map(move |detail| Risk { kind, detail }));
    let mut risks: Vec<_> = risks.chain(upgrade.versions.and_then(downgrade)).collect();
    risks.sort();
    risks.dedup();
    risks
}

pub fn downgrade((from, to): (&str, &str)) -> Option<Risk> {
    is_downgrade(from, to).then(|| Risk { kind: Kind::Downgrade, detail: format!("from {from} to {to}") })
}

/// A digest or a commit stands in for a missing version, and can happen to consist of digits.
pub fn is_downgrade(from: &str, to: &str) -> bool {
    let parse = |text: &str| Version::parse(text).ok().filter(|_| text.len() < 7 || text.contains(['.', 'v']));
    parse(from).zip(parse(to)).is_some_and(|(from, to)| to < from)
}
