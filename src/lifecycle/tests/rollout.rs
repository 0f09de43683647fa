//! Timeouts, rollbacks and pruning.

use super::controller::Controller;
use super::world::*;
use crate::api::{HoldReason, OnTimeout, Waiver, condition};
use crate::cluster::Topic;
use crate::fleet::{Release, Summary};
use crate::render::Requirement;
use crate::revision::{Listing, Origin};

type Change = fn(&mut Controller);

fn upgrading(release: usize, on_timeout: OnTimeout) -> Controller {
    let mut davit = Controller::settled(Some(0));
    davit.edit(|spec| (spec.source, spec.upgrade.on_timeout) = (source(Some(release)), on_timeout));
    davit.run(SECOND);
    davit
}

#[test]
fn an_upgrade_prunes_only_once_it_is_healthy() {
    let mut davit = upgrading(2, OnTimeout::Wait);
    assert_eq!(davit.world.owned(), ["common", "only-0", "only-2", "data-0"]);
    davit.run(WARM_UP);
    assert_eq!(davit.world.owned(), ["common", "only-2", "data-0"]);
    assert!(davit.is(condition::READY));
}

#[test]
fn nothing_is_pruned_while_that_cannot_be_stored() {
    let mut davit = upgrading(2, OnTimeout::Wait);
    davit.faults.is_store_down = true;
    davit.run(TIMEOUT);
    assert!(davit.world.owned().contains(&"only-0") && davit.world.bd().status.warnings.len() == 1);
    davit.faults.is_store_down = false;
    davit.run(10 * SECOND);
    assert!(davit.is(condition::READY) && davit.world.bd().status.warnings.is_empty());
}

#[test]
fn what_a_timeout_pruned_is_not_repaired_after_a_restart_or_by_the_next_revision() {
    let mut davit = Controller::settled(Some(1));
    davit.faults.stuck = vec!["data-1"];
    davit.edit(|spec| (spec.source, spec.upgrade.on_timeout) = (source(Some(UNHEALTHY)), OnTimeout::Prune));
    davit.run(TIMEOUT + SECOND);
    davit.restart();
    davit.run(SECOND);
    davit.pin(2);
    davit.run(SECOND);
    assert_eq!(davit.world.owned(), ["common", "only-2", "data-0", "data-1"]);
}

#[test]
fn a_revision_that_times_out_is_rolled_back_once_and_then_held() {
    let mut davit = upgrading(UNHEALTHY, OnTimeout::Rollback);
    davit.run(TIMEOUT);
    davit.restart();
    davit.run(5 * TIMEOUT);
    assert_eq!((davit.starts.join(" "), davit.reason(condition::HELD)), ("8 0".into(), "RolledBack"));
    assert_eq!(davit.events.iter().filter(|event| event.reason == "RolledBack").count(), 1);
    davit.refresh();
    davit.run(SECOND);
    assert_eq!(davit.starts.join(" "), "8 0 8");
}

#[test]
fn a_first_install_and_a_waived_revision_are_not_rolled_back() {
    let mut first = Controller::new(Some(UNHEALTHY));
    first.edit(|spec| spec.upgrade.on_timeout = OnTimeout::Rollback);
    let mut waived = upgrading(UNHEALTHY, OnTimeout::Rollback);
    waived.edit(|spec| spec.upgrade.waive.push(Waiver { reason: "RolledBack".into(), revision: "8".into() }));
    for mut davit in [first, waived] {
        davit.run(2 * TIMEOUT);
        assert_eq!((davit.current(), davit.reason(condition::STALLED)), ("8", "TimedOut"));
    }
}

#[test]
fn downtime_blindness_and_suspension_do_not_count_against_the_timeout() {
    let outages: [(Change, Change); 3] = [
        (Controller::stop, Controller::restart),
        (|it| it.faults.is_blind = true, |it| it.faults.is_blind = false),
        (|it| it.edit(|spec| spec.suspend = true), |it| it.edit(|spec| spec.suspend = false)),
    ];
    for (begin, end) in outages {
        let mut davit = upgrading(UNHEALTHY, OnTimeout::Rollback);
        for (change, duration) in [(begin, 10 * TIMEOUT), (end, TIMEOUT - 2 * SECOND)] {
            change(&mut davit);
            davit.touch(|_| ());
            davit.run(duration);
        }
        assert_eq!(davit.current(), "8");
        davit.run(3 * SECOND);
        assert_eq!(davit.current(), "0");
    }
}

#[test]
fn a_revision_that_has_timed_out_stays_so_across_a_restart() {
    let mut davit = upgrading(UNHEALTHY, OnTimeout::Wait);
    davit.run(TIMEOUT);
    let before = davit.writes;
    davit.restart();
    davit.run(SECOND);
    assert_eq!((davit.writes, davit.reason(condition::READY)), (before, "TimedOut"));
}

#[test]
fn a_rollback_is_held_while_another_requires_the_failed_revision() {
    let listed = |version: &str, requirements| {
        let (package, name, image) = ("shop".into(), String::new(), String::new());
        Origin {
            listing: Some(Listing { package, name, version: version.into(), image, requirements }),
            ..Origin::default()
        }
    };
    let mut davit = upgrading(UNHEALTHY, OnTimeout::Rollback);
    let needs = vec![Requirement::Package { name: "shop".into(), range: ">=2.0.0".into() }];
    davit.fleet.describe("user", Summary::default());
    davit.fleet.set_current("user", Some(Release::new(&revision("1"), &listed("0.1.0", needs))));
    davit.fleet.set_current(NAME, Some(Release::new(&revision("8"), &listed("2.0.0", Vec::new()))));
    davit.run(2 * TIMEOUT);
    let held = (davit.current(), davit.reason(condition::HELD), davit.reason(condition::READY));
    assert_eq!(held, ("8", HoldReason::RequiredByOthers.as_str(), "TimedOut"));
    davit.fleet.remove("user");
    davit.publish(Topic::Fleet);
    davit.run(SECOND);
    assert_eq!(davit.current(), "0");
}

#[test]
fn a_rollback_passes_over_a_revision_that_is_lost() {
    let mut davit = upgrading(1, OnTimeout::Rollback);
    davit.run(TIMEOUT);
    davit.pin(UNHEALTHY);
    davit.run(SECOND);
    davit.world.has_lost = davit.world.revisions.remove("1");
    davit.restart();
    davit.run(TIMEOUT + SECOND);
    assert_eq!(davit.starts.join(" "), "1 8 0");
}
