//! When a candidate is checked and started.

use super::controller::Controller;
use super::world::*;
use crate::api::{Approval, condition};
use crate::cluster::Topic;
use crate::converge::HANDOVER_WAIT;

#[test]
fn a_hold_is_checked_again_by_backoff_and_at_once_after_a_watched_change() {
    let mut davit = Controller::settled(Some(0));
    davit.faults.rejected = vec!["1".into()];
    davit.pin(1);
    davit.run(5 * TIMEOUT);
    assert!((10..16).contains(&davit.checks), "{}", davit.checks);
    // The wording changes with each check, and the status is written once all the same.
    assert_eq!((davit.writes, davit.reason(condition::HELD)), (1, "Rejected"));
    davit.faults.rejected.clear();
    davit.publish(Topic::Fleet);
    davit.run(SECOND);
    assert_eq!(davit.starts, ["1"]);
}

#[test]
fn a_hold_that_only_an_edit_lifts_is_not_checked_again_until_then() {
    let mut davit = Controller::settled(Some(0));
    davit.edit(|spec| (spec.source, spec.upgrade.approval) = (source(Some(1)), Approval::Manual));
    davit.run(5 * TIMEOUT);
    assert_eq!(davit.checks, 1);
    davit.edit(|spec| spec.upgrade.approved_revisions.push("1".into()));
    davit.run(SECOND);
    assert_eq!((davit.fetches.len(), davit.starts), (1, vec!["1".to_owned()]));
}

#[test]
fn a_check_for_an_earlier_generation_starts_nothing() {
    let mut davit = Controller::settled(Some(0));
    davit.pin(1);
    davit.run(SECOND * 3 / 20);
    davit.edit(|spec| spec.upgrade.approval = Approval::Manual);
    davit.run(TIMEOUT);
    assert!(davit.starts.is_empty() && davit.is(condition::HELD));
}

#[test]
fn a_hold_stays_in_the_status_across_a_restart() {
    let mut davit = Controller::settled(Some(0));
    davit.pin(REJECTED);
    davit.run(SECOND);
    let before = davit.world.bd().status.clone();
    davit.restart();
    davit.run(SECOND / 20);
    assert_eq!(davit.world.bd().status, before);
}

#[test]
fn an_operators_upgrade_waits_for_an_edited_neighbour_only_until_that_has_decided() {
    let mut davit = Controller::settled(Some(OPERATORS[0]));
    davit.fleet.set_undecided("other", davit.world.now + TIMEOUT);
    davit.pin(OPERATORS[1]);
    davit.run(SECOND);
    assert!(davit.starts.is_empty());
    davit.fleet.set_decided("other");
    davit.publish(Topic::Decided);
    davit.run(SECOND / 100);
    assert_eq!((davit.starts.len(), davit.checks), (1, 1));
}

#[test]
fn a_stream_of_edits_cannot_starve_an_operators_upgrade() {
    let mut davit = Controller::settled(Some(OPERATORS[0]));
    davit.pin(OPERATORS[1]);
    for _ in 0..4 {
        davit.fleet.set_undecided("other", davit.world.now + HANDOVER_WAIT);
        davit.run(SECOND);
    }
    assert_eq!((davit.starts.len(), davit.checks), (1, 1));
}

#[test]
fn a_result_that_has_waited_long_is_checked_again() {
    let mut davit = Controller::settled(Some(OPERATORS[0]));
    davit.fleet.set_recovering("other", davit.world.now + TIMEOUT);
    davit.pin(OPERATORS[1]);
    davit.run(TIMEOUT + SECOND);
    assert_eq!((davit.starts.len(), davit.checks), (1, 2));
}

#[test]
fn a_revision_whose_start_failed_does_not_stay_in_the_store() {
    let mut davit = Controller::settled(Some(0));
    davit.faults.is_store_down = true;
    davit.pin(1);
    davit.run(SECOND);
    assert_eq!(davit.world.owned(), ["common", "only-0", "data-0"]);
    davit.world.revisions.insert("1".into());
    davit.pin(0);
    davit.faults.is_store_down = false;
    davit.run(TIMEOUT);
    assert_eq!(Vec::from_iter(&davit.world.revisions), ["0"]);
    assert!(davit.is(condition::READY) && davit.world.bd().status.warnings.is_empty());
}
