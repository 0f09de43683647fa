//! When the source is fetched.

use super::controller::Controller;
use super::world::*;
use crate::api::{Approval, condition};
use crate::cluster::Topic;
use crate::resolve::Basis::{self, CurrentContent, Latest};
use crate::source::Retry;

const POLL: std::time::Duration = std::time::Duration::from_secs(300);

fn bases(davit: &Controller) -> Vec<Basis> {
    davit.fetches.iter().map(|(basis, _)| *basis).collect()
}

fn edit_rendering(davit: &mut Controller) {
    davit.edit(|spec| spec.create_namespace = true);
}

#[test]
fn a_pinned_source_that_runs_is_never_fetched_again() {
    let mut davit = Controller::settled(Some(0));
    davit.refresh();
    davit.run(POLL);
    davit.restart();
    davit.run(3 * POLL);
    assert_eq!((davit.fetches.len(), davit.writes), (0, 0));
}

#[test]
fn a_moving_source_is_polled_and_a_poll_queues_behind_edits() {
    let mut davit = Controller::settled(None);
    davit.run(2 * POLL);
    assert_eq!((davit.fetches.as_slice(), davit.checks, davit.writes), (&[(Latest, false); 2][..], 0, 0));
    davit.world.latest = 1;
    davit.run(POLL);
    assert_eq!(davit.starts, ["1"]);
    davit.pin(2);
    davit.run(SECOND);
    assert_eq!(davit.fetches.last(), Some(&(Latest, true)));
}

#[test]
fn an_edit_is_rendered_on_what_runs_and_then_the_source_is_asked() {
    let mut davit = Controller::settled(None);
    davit.world.latest = 1;
    edit_rendering(&mut davit);
    davit.run(SECOND);
    assert_eq!((bases(&davit), davit.starts), (vec![CurrentContent, Latest], vec![id(0, true), id(1, true)]));
}

#[test]
fn an_edit_that_is_held_on_what_runs_is_tried_on_the_latest_unless_approval_is_manual() {
    for (approval, expected) in
        [(Approval::Automatic, &[CurrentContent, Latest][..]), (Approval::Manual, &[CurrentContent])]
    {
        let mut davit = Controller::settled(None);
        (davit.world.latest, davit.faults.rejected) = (1, vec![id(0, true)]);
        davit.edit(|spec| (spec.create_namespace, spec.upgrade.approval) = (true, approval));
        davit.run(TIMEOUT);
        assert_eq!(bases(&davit), expected);
    }
}

#[test]
fn an_edit_that_is_invalid_on_what_runs_is_tried_on_the_latest() {
    let mut davit = Controller::new(None);
    davit.world.latest = NEEDS_EDIT;
    edit_rendering(&mut davit);
    davit.run(TIMEOUT);
    davit.world.latest = 1;
    davit.edit(|spec| spec.create_namespace = false);
    davit.run(SECOND);
    assert_eq!(davit.starts, [id(NEEDS_EDIT, true), id(1, false)]);
}

#[test]
fn content_that_has_left_the_registry_is_given_up_after_two_tries() {
    let mut davit = Controller::settled(None);
    (davit.world.latest, davit.faults.withdrawn) = (1, vec![0]);
    edit_rendering(&mut davit);
    davit.run(TIMEOUT);
    assert_eq!((bases(&davit), davit.starts), (vec![CurrentContent, CurrentContent, Latest], vec![id(1, true)]));
}

#[test]
fn an_invalid_bundle_is_rendered_again_only_after_a_refresh_and_a_failed_helm_by_backoff() {
    let mut davit = Controller::new(Some(INVALID));
    davit.run(POLL);
    assert!(davit.fetches.len() == 1 && davit.is(condition::STALLED));
    davit.refresh();
    davit.run(POLL);
    assert_eq!(davit.fetches.len(), 2);

    let mut davit = Controller::new(Some(UNRENDERED));
    davit.run(POLL);
    assert!((8..14).contains(&davit.fetches.len()), "{}", davit.fetches.len());
}

#[test]
fn a_failed_fetch_waits_as_the_registry_asks_and_for_new_credentials_no_longer() {
    for (retry, tries) in [(Retry::Never, 1..2), (Retry::After(100 * SECOND), 3..4), (Retry::Backoff, 10..15)] {
        let mut davit = Controller::new(Some(0));
        davit.faults.registry = Some(retry);
        davit.run(POLL);
        assert!(tries.contains(&davit.fetches.len()), "{retry:?}: {}", davit.fetches.len());
        assert_eq!(
            (davit.reason(condition::READY), davit.is(condition::STALLED)),
            ("UnpackFailed", retry == Retry::Never)
        );
        davit.faults.registry = None;
        davit.publish(Topic::SystemSecret("login".into()));
        davit.run(SECOND);
        assert_eq!(davit.starts.len(), usize::from(retry != Retry::Never));
    }
}

#[test]
fn a_fetch_for_an_earlier_spec_is_cancelled() {
    let mut davit = Controller::settled(Some(0));
    davit.pin(1);
    davit.run(SECOND / 20);
    davit.pin(2);
    davit.run(SECOND);
    assert_eq!(davit.starts, ["2"]);
}

#[test]
fn a_poll_that_fails_or_finds_the_same_content_leaves_a_held_candidate_alone() {
    let mut davit = Controller::settled(None);
    davit.edit(|spec| spec.upgrade.approval = Approval::Manual);
    davit.world.latest = 1;
    davit.run(3 * POLL);
    davit.faults.registry = Some(Retry::Backoff);
    davit.run(POLL);
    assert!(davit.checks == 1 && davit.is(condition::HELD) && davit.is(condition::READY));
}

#[test]
fn a_lost_revision_is_pulled_as_it_was() {
    let mut davit = Controller::settled(None);
    davit.edit(|spec| spec.upgrade.approval = Approval::Manual);
    davit.run(SECOND);
    davit.world.latest = 1;
    davit.lose_store();
    davit.restart();
    davit.run(SECOND);
    assert_eq!((bases(&davit), davit.current()), (vec![CurrentContent, Latest], "0"));
    assert!(davit.starts.is_empty() && davit.world.revisions.contains("0"));
}

#[test]
fn a_suspended_bundle_deployment_neither_fetches_nor_starts() {
    let mut davit = Controller::settled(None);
    davit.world.latest = 1;
    davit.edit(|spec| spec.suspend = true);
    davit.run(2 * POLL);
    assert!(davit.fetches.is_empty());
    davit.edit(|spec| spec.suspend = false);
    davit.run(SECOND);
    assert_eq!(davit.starts, ["1"]);
}

#[test]
fn a_change_of_values_is_a_change_of_the_spec() {
    let mut davit = Controller::settled(Some(0));
    davit.faults.values = Some("first".into());
    davit.edit(|spec| spec.config.values_from = serde_json::from_str(r#"[{"secret": {"name": "values"}}]"#).unwrap());
    davit.run(SECOND);
    for (digest, fetches) in [("first", 1), ("second", 2)] {
        davit.faults.values = Some(digest.into());
        davit.publish(Topic::SystemSecret("values".into()));
        davit.run(SECOND);
        assert_eq!(davit.fetches.len(), fetches);
    }
}
