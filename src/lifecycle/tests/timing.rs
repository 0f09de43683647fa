//! `minimumAge` and `windows`. The clock starts 1,000 s after midnight.

use std::time::Duration;

use super::controller::Controller;
use super::world::*;
use crate::api::{OnTimeout, Waiver, Window, condition};

const MINUTE: Duration = Duration::from_secs(60);

fn aging(poll_interval: &str) -> Controller {
    let mut davit = Controller::new(None);
    davit.edit(|spec| (spec.upgrade.minimum_age, spec.poll_interval) = (Some("1h".into()), Some(poll_interval.into())));
    davit.run(MINUTE / 2);
    assert_eq!(std::mem::take(&mut davit.starts), ["0"], "the first install never waits");
    davit
}

fn publish(davit: &mut Controller, release: usize) {
    davit.world.latest = release;
    davit.refresh();
    davit.run(SECOND);
}

fn at_two(duration: &str) -> Vec<Window> {
    vec![Window { schedule: "0 2 * * *".into(), duration: duration.into(), time_zone: None }]
}

fn run_until(davit: &mut Controller, hour: i64, minute: i64) {
    davit.run(Duration::from_millis(((hour * 60 + minute) * 60_000 - davit.world.unix_ms()).try_into().unwrap()));
}

#[test]
fn an_offer_waits_silently_from_when_it_was_first_seen_even_across_a_restart() {
    let mut davit = aging("1m");
    publish(&mut davit, 1);
    assert!(davit.is(condition::READY) && davit.reason(condition::HELD) == "TooRecent");
    let before = (davit.writes, davit.checks);
    davit.run(30 * MINUTE);
    assert_eq!((davit.writes, davit.checks), before);
    davit.restart();
    davit.run(30 * MINUTE - 2 * SECOND);
    assert!(davit.starts.is_empty() && davit.writes == before.0);
    davit.run(4 * SECOND);
    assert_eq!(davit.starts, ["1"]);
}

#[test]
fn the_newest_that_is_old_enough_starts_without_waiting_for_a_poll() {
    let mut davit = aging("24h");
    for release in 1..=3 {
        publish(&mut davit, release);
        davit.run(10 * MINUTE);
    }
    davit.run(31 * MINUTE);
    assert_eq!((davit.current(), &*davit.world.bd().status.pending.clone().unwrap().revision.revision), ("1", "3"));
    publish(&mut davit, 4);
    davit.stop();
    davit.run(30 * MINUTE);
    davit.restart();
    davit.run(MINUTE);
    assert_eq!(davit.starts, ["1", "3"]);
    davit.run(30 * MINUTE);
    assert_eq!(davit.starts, ["1", "3", "4"]);
}

#[test]
fn what_the_source_takes_back_never_starts() {
    let mut davit = aging("1m");
    publish(&mut davit, 1);
    publish(&mut davit, 0);
    davit.run(30 * MINUTE);
    publish(&mut davit, 2);
    davit.run(2 * 60 * MINUTE);
    assert_eq!(davit.starts, ["2"]);
}

#[test]
fn an_edit_and_a_waived_offer_do_not_age() {
    let mut davit = aging("1m");
    davit.faults.rejected = vec!["1-edited".into()];
    publish(&mut davit, 1);
    davit.edit(|spec| spec.create_namespace = true);
    davit.run(50 * MINUTE);
    publish(&mut davit, 2);
    davit.edit(|spec| spec.upgrade.waive = vec![Waiver { reason: "TooRecent".into(), revision: "2-edited".into() }]);
    davit.run(SECOND);
    davit.pin(3);
    davit.run(SECOND);
    assert_eq!(davit.starts, ["0-edited", "2-edited", "3-edited"]);
}

#[test]
fn an_edit_waits_for_the_window_and_keeps_its_content() {
    let mut davit = Controller::settled(None);
    davit.world.latest = 1;
    davit.edit(|spec| (spec.upgrade.windows, spec.create_namespace) = (at_two("1h"), true));
    run_until(&mut davit, 2, 0);
    assert!(davit.starts.is_empty() && !davit.is(condition::STALLED));
    assert_eq!((davit.reason(condition::READY), davit.checks), ("OutsideWindow", 1));
    assert_eq!(
        davit.world.bd().status.pending.as_ref().unwrap().holds[0].until.as_deref(),
        Some("1970-01-01T02:00:00Z")
    );
    davit.run(SECOND);
    assert_eq!(davit.starts, ["0-edited", "1-edited"]);
}

#[test]
fn a_rollout_under_way_and_its_rollback_go_on_after_the_window() {
    let mut davit = Controller::settled(Some(0));
    davit.edit(|spec| (spec.upgrade.windows, spec.upgrade.on_timeout) = (at_two("5s"), OnTimeout::Rollback));
    davit.pin(UNHEALTHY);
    run_until(&mut davit, 2, 5);
    assert_eq!(davit.starts, [id(UNHEALTHY, false), "0".into()]);
}

#[test]
fn going_back_never_waits_and_going_forward_again_does() {
    let mut davit = Controller::settled(Some(0));
    davit.pin(1);
    davit.run(MINUTE);
    davit.edit(|spec| spec.upgrade.windows = at_two("1h"));
    for release in [0, 1] {
        davit.pin(release);
        davit.run(MINUTE);
    }
    assert_eq!(davit.reason(condition::HELD), "OutsideWindow");
    assert_eq!(davit.starts, ["1", "0"]);
    let steps = davit.events.iter().filter_map(|event| Some((event.reason, event.versions.as_ref()?.join(" "))));
    assert_eq!(Vec::from_iter(steps), [("Upgraded", "0 1".into()), ("RolledBack", "1 0".into())]);
}

#[test]
fn what_a_poll_finds_ages_even_if_the_edit_of_its_source_never_started() {
    let mut davit = Controller::settled(Some(0));
    davit.world.latest = REJECTED;
    davit.edit(|spec| (spec.upgrade.minimum_age, spec.source) = (Some("1h".into()), source(None)));
    davit.run(MINUTE);
    assert_eq!(davit.reason(condition::HELD), "Rejected");
    publish(&mut davit, 1);
    assert!(davit.starts.is_empty() && davit.reason(condition::HELD) == "TooRecent");
    davit.run(61 * MINUTE);
    assert_eq!(davit.starts, ["1"]);
}

#[test]
fn no_upgrade_starts_during_a_move_from_olm() {
    let mut davit = Controller::new(None);
    davit.touch(|world| world.bd_mut().moving = Some("0".into()));
    davit.run(MINUTE);
    publish(&mut davit, 1);
    davit.restart();
    davit.run(10 * MINUTE);
    assert!(davit.starts == ["0"] && davit.is(condition::READY));
    assert_eq!(davit.reason(condition::HELD), "ApprovalRequired");
    davit.touch(|world| world.bd_mut().moving = None);
    davit.run(SECOND);
    assert_eq!(davit.starts, ["0", "1"]);
}
