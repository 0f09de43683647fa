//! What the status says, and when it is written.

use super::controller::Controller;
use super::world::*;
use crate::api::Status;
use crate::api::condition::{HEALTHY, HELD, INSTALLED, READY, STALLED, UNPACKED};
use crate::lifecycle::is_mere_progress;

#[test]
fn each_situation_has_its_conditions() {
    let (installed, unpacked) = ("InstallationSucceeded", "UnpackSuccessful");
    for (release, expected) in [
        (1, [unpacked, installed, "Healthy", "NotHeld", installed, ""]),
        (UNHEALTHY, [unpacked, installed, "Unhealthy", "NotHeld", "TimedOut", "TimedOut"]),
        (REJECTED, [unpacked, "Rejected", "Healthy", "Rejected", "Rejected", "Rejected"]),
        (INVALID, [unpacked, "InstallFailed", "Healthy", "NotHeld", "InstallFailed", "InstallFailed"]),
    ] {
        let mut davit = Controller::settled(Some(0));
        davit.pin(release);
        davit.run(2 * TIMEOUT);
        assert_eq!([UNPACKED, INSTALLED, HEALTHY, HELD, READY, STALLED].map(|kind| davit.reason(kind)), expected);
    }
}

#[test]
fn a_bad_offer_of_a_poll_leaves_ready_true() {
    for (release, kind, reason) in [(REJECTED, HELD, "Rejected"), (INVALID, UNPACKED, "UnpackFailed")] {
        let mut davit = Controller::settled(None);
        davit.world.latest = release;
        davit.run(10 * TIMEOUT);
        assert!(davit.is(READY) && !davit.is(STALLED) && davit.reason(kind) == reason);
    }
}

#[test]
fn a_quick_rollout_writes_no_status_on_its_way() {
    let mut davit = Controller::new(Some(0));
    davit.run(SECOND * 3 / 20);
    assert!(!davit.world.bd().is_observed());
    davit.run(SECOND);
    assert_eq!(davit.reason(READY), "Unhealthy");
}

#[test]
fn only_a_step_of_a_sound_rollout_can_wait() {
    let mut davit = Controller::new(Some(0));
    davit.run(SECOND * 23 / 20);
    let waiting = davit.world.bd().status.clone();
    let mut reworded = waiting.clone();
    reworded.conditions.iter_mut().filter(|found| found.kind == READY).for_each(|found| found.message.clear());
    assert!(is_mere_progress(&waiting, &reworded));
    assert!(!is_mere_progress(&waiting, &Status { warnings: vec!["new".into()], ..reworded }));
    davit.run(TIMEOUT);
    let ready = davit.world.bd().status.clone();
    assert!(davit.is(READY) && !is_mere_progress(&waiting, &ready) && !is_mere_progress(&ready, &waiting));
}
