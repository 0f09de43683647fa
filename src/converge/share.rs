//! What a write does to an existing object that other owners may ship too. It does no I/O.

use std::fmt;

use crate::api::names::OWNER_KIND;
use crate::text;

#[derive(Clone, Debug, PartialEq)]
pub enum Share {
    /// The owner's copy is applied. A CRD keeps the fields of the other copies too.
    Own,
    /// The owner holds a CRD that another has written, which keeps all that it has.
    Extend,
    /// The named owner holds the object, which stays as it is.
    Join(String),
    /// A chart uses a CRD that is nobody's.
    Leave,
    Differs(Difference),
    /// A rollback leaves the object as the other owner ships it, and makes that one the holder.
    Yield(Difference),
}

/// Another owner ships a copy that differs.
#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    pub owner: String,
    /// JSON pointers.
    pub fields: Vec<String>,
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{OWNER_KIND} {} ships a copy that differs at {}", self.owner, text::some_of(&self.fields, 5, ", "))
    }
}

/// For any kind but a CRD. A rollback cannot wait for the others, which have no reason to follow it.
pub fn of_copies(differences: &[Difference], holder: Option<&str>, is_rollback: bool) -> Share {
    let of_holder = differences.iter().find(|difference| Some(difference.owner.as_str()) == holder);
    match of_holder.or(differences.first()).cloned() {
        Some(difference) if is_rollback => Share::Yield(difference),
        Some(difference) => Share::Differs(difference),
        None => holder.map_or(Share::Own, |holder| Share::Join(holder.into())),
    }
}

/// How a copy stands to the one that its owner shipped before.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Novelty {
    First,
    Changed,
    Same,
}

#[derive(Clone, Copy)]
pub struct CrdFacts<'a> {
    pub novelty: Novelty,
    /// The other owner that ships it and is named in its label.
    pub holder: Option<&'a str>,
    /// Another owner ships it, or has passed it on to this one.
    pub is_shared: bool,
    /// Its spec may be another owner's.
    pub is_inherited: bool,
    /// Another owner has created it again, perhaps from an older copy.
    pub is_recreated: bool,
    pub is_covered: bool,
    pub is_same: bool,
}

/// Only `Own` can take a version or a field away, and only a copy that has been through the CRD checks gets it.
pub fn of_crd(facts: CrdFacts<'_>) -> Share {
    match (facts.novelty, facts.holder) {
        (Novelty::Changed, _) => Share::Own,
        (Novelty::First, _) if !facts.is_shared || !facts.is_covered => Share::Own,
        (_, Some(holder)) if facts.is_covered || !facts.is_recreated => Share::Join(holder.into()),
        _ if facts.is_inherited && !facts.is_same => Share::Extend,
        _ => Share::Own,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const COVERED: CrdFacts<'_> = CrdFacts {
        novelty: Novelty::First,
        holder: Some("red"),
        is_shared: true,
        is_inherited: true,
        is_recreated: false,
        is_covered: true,
        is_same: false,
    };

    #[test]
    fn a_newcomer_joins_unless_it_brings_more_and_a_changed_copy_is_written() {
        assert_eq!(of_crd(COVERED), Share::Join("red".into()));
        assert_eq!(of_crd(CrdFacts { is_covered: false, ..COVERED }), Share::Own);
        assert_eq!(of_crd(CrdFacts { novelty: Novelty::Changed, ..COVERED }), Share::Own);
        assert_eq!(of_crd(CrdFacts { holder: None, is_shared: false, ..COVERED }), Share::Own);
    }

    #[test]
    fn a_copy_that_differs_stops_an_upgrade_but_not_a_rollback() {
        let both = ["blue", "red"].map(|owner| Difference { owner: owner.into(), fields: vec!["/rules/0".into()] });
        let [blue, red] = both.clone();
        assert_eq!(blue.to_string(), "BundleDeployment blue ships a copy that differs at /rules/0");
        assert_eq!(of_copies(&both, None, false), Share::Differs(blue.clone()));
        assert_eq!(of_copies(&both, None, true), Share::Yield(blue));
        assert_eq!(of_copies(&both, Some("red"), true), Share::Yield(red));
        assert_eq!(of_copies(&[], Some("red"), true), Share::Join("red".into()));
        assert_eq!(of_copies(&[], None, true), Share::Own);
    }

    #[test]
    fn an_unchanged_copy_never_replaces_anothers() {
        let same = CrdFacts { novelty: Novelty::Same, is_covered: false, ..COVERED };
        assert_eq!(of_crd(same), Share::Join("red".into()));
        assert_eq!(of_crd(CrdFacts { is_recreated: true, ..same }), Share::Extend);
        assert_eq!(of_crd(CrdFacts { holder: None, is_shared: false, ..same }), Share::Extend);
        assert_eq!(of_crd(CrdFacts { holder: None, is_same: true, ..same }), Share::Own);
        assert_eq!(of_crd(CrdFacts { holder: None, is_inherited: false, ..same }), Share::Own);
    }
}
