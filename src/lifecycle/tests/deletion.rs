//! Uninstalling.

use super::controller::Controller;
use super::world::*;
use crate::api::{DeletionPolicy, condition};
use crate::lifecycle::deletion::Cascade;
use crate::source::Retry;

#[test]
fn the_cascade_is_told_by_the_state_secret() {
    let mut world = World::new(None);
    let cascades = [(true, Some(true)), (false, Some(false)), (false, Some(true)), (false, None)]
        .map(|(is_crd_going, has_owner)| Cascade::of(world.bd(), is_crd_going, has_owner, true));
    assert_eq!(Cascade::of(world.bd(), false, None, false), Cascade::Unknown);
    assert_eq!(cascades, [Cascade::Orphan, Cascade::Orphan, Cascade::Background, Cascade::Foreground]);
    world.bd_mut().finalizers.push("foregroundDeletion".into());
    assert_eq!(Cascade::of(world.bd(), false, Some(true), true), Cascade::Foreground);
}

#[test]
fn a_held_deletion_repairs_until_removal_has_begun_and_never_after() {
    let mut davit = Controller::settled(Some(0));
    (davit.faults.is_uninstall_held, davit.faults.stuck) = (true, vec!["only-0"]);
    davit.delete();
    davit.touch(|world| world.objects.clear());
    davit.run(SECOND);
    assert!(davit.world.owned().len() == 3 && davit.is(condition::HELD));
    davit.faults.is_uninstall_held = false;
    davit.run(TIMEOUT);
    assert_eq!(davit.reason(condition::READY), "Uninstalling");
    davit.faults.is_uninstall_held = true;
    davit.restart();
    davit.run(TIMEOUT);
    assert!(davit.world.owned() == ["only-0"] && davit.is(condition::HELD));
}

fn deleted_without_store() -> Controller {
    let mut davit = Controller::settled(Some(0));
    davit.faults.registry = Some(Retry::Backoff);
    davit.lose_store();
    davit.delete();
    davit.restart();
    davit.run(TIMEOUT);
    assert_eq!((davit.world.owned().len(), davit.reason(condition::HELD)), (3, "RequirementsNotMet"));
    davit
}

#[test]
fn an_uninstall_without_its_store_holds_until_the_pull_works_and_a_person_confirms_it() {
    let mut davit = deleted_without_store();
    davit.faults.registry = None;
    davit.run(TIMEOUT + SECOND);
    assert!(davit.world.bd().status.condition(condition::HELD).unwrap().message.contains("--cascade=orphan"));
    davit.refresh();
    davit.run(SECOND);
    assert!(davit.world.bd.is_none() && davit.world.owned().is_empty());
}

#[test]
fn an_uninstall_without_its_store_ends_once_nothing_is_left_or_it_orphans() {
    let remedies: [fn(&mut Controller); 2] =
        [|it| it.world.objects.clear(), |it| it.edit(|spec| spec.deletion_policy = DeletionPolicy::Orphan)];
    for remedy in remedies {
        let mut davit = deleted_without_store();
        remedy(&mut davit);
        davit.run(TIMEOUT + SECOND);
        assert!(davit.world.bd.is_none());
    }
}

#[test]
fn a_lost_revision_that_the_spec_no_longer_renders_holds_the_uninstall() {
    let mut davit = deleted_without_store();
    davit.faults.registry = None;
    davit.edit(|spec| spec.create_namespace = true);
    davit.run(TIMEOUT);
    assert!(davit.world.bd().status.condition(condition::HELD).unwrap().message.contains("undo the edits"));
}
