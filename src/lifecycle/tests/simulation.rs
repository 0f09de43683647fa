//! Random histories of edits, polls, failed writes and restarts. `World` checks the promises at each step, and this
//! file checks where each history ends.

use std::collections::BTreeSet;
use std::panic::{AssertUnwindSafe, catch_unwind};

use super::controller::{Controller, Faults};
use super::world::*;
use crate::api::{DeletionPolicy, OnTimeout, condition};
use crate::source::Retry;

const HISTORIES: u64 = 10_000;
const STEPS: usize = 5;

#[test]
fn the_first_half_of_the_histories_converges() {
    simulate(0..HISTORIES / 2);
}

#[test]
fn the_second_half_of_the_histories_converges() {
    simulate(HISTORIES / 2..HISTORIES);
}

fn simulate(seeds: std::ops::Range<u64>) {
    for seed in seeds {
        assert!(catch_unwind(AssertUnwindSafe(|| history(seed))).is_ok(), "the history of seed {seed} failed");
    }
}

fn history(seed: u64) {
    // Backoff takes its jitter from the thread's generator.
    fastrand::seed(seed);
    let mut davit = Controller::new(Some(0));
    davit.rng.seed(seed);
    let on_timeout = davit.rng.choice([OnTimeout::Wait, OnTimeout::Rollback, OnTimeout::Rollback, OnTimeout::Prune]);
    davit.edit(|spec| spec.upgrade.on_timeout = on_timeout.unwrap());
    davit.run(WARM_UP + SECOND);
    (davit.faults.failures, davit.faults.crashes) = (davit.rng.u8(..20), davit.rng.u8(..10));
    for _ in 0..STEPS {
        disturb(&mut davit);
        let pause = davit.rng.choice([0, 50, 150, 300, 25_000, 25_000, 70_000]).unwrap();
        davit.run(SECOND / 1000 * pause);
    }
    if davit.rng.u8(..3) == 0 { ends_uninstalled(davit) } else { ends_converged(davit) }
}

fn disturb(davit: &mut Controller) {
    let release = davit.rng.choice([0, 1, 2, 3, 4, 5, UNHEALTHY, UNHEALTHY, UNHEALTHY, REJECTED, INVALID]).unwrap();
    match davit.rng.u8(..24) {
        0..8 => davit.pin(release),
        8..10 => {
            davit.world.latest = release;
            davit.edit(|spec| (spec.source, spec.poll_interval) = (source(None), Some("40s".into())));
        }
        10..12 => davit.world.latest = release,
        12 => davit.edit(|spec| spec.create_namespace = !spec.create_namespace),
        13 => davit.edit(|spec| spec.suspend = !spec.suspend),
        14 => davit.refresh(),
        15..18 => {
            davit.stop();
            davit.run(TIMEOUT * 2 * u32::from(release.is_multiple_of(2)));
            davit.restart();
        }
        18 => {
            let keys: Vec<_> = davit.world.objects.keys().filter(|key| !key.kind.holds_data()).cloned().collect();
            let key = davit.rng.choice(keys);
            davit.touch(|world| world.objects.retain(|other, _| Some(other) != key.as_ref()));
        }
        19 => {
            davit.faults.is_blind ^= true;
            davit.touch(|_| ());
        }
        20 => davit.faults.is_store_down ^= true,
        21 => davit.faults.registry = davit.faults.registry.xor(Some(Retry::Backoff)),
        22 => davit.faults.stuck = vec!["only-0"],
        _ => {
            davit.lose_store();
            if davit.rng.bool() {
                davit.restart();
            }
        }
    }
}

fn heal(davit: &mut Controller) {
    davit.faults = Faults::default();
    davit.touch(|_| ());
}

fn claims(davit: &Controller) -> BTreeSet<String> {
    davit.world.objects.keys().filter(|key| key.kind.holds_data()).map(|key| key.name.clone()).collect()
}

fn ends_converged(mut davit: Controller) {
    let (release, data) = (davit.rng.usize(..UNHEALTHY), claims(&davit));
    davit.edit(|spec| (spec.source, spec.suspend) = (source(Some(release)), false));
    davit.run(SECOND);
    heal(&mut davit);
    davit.run(3 * TIMEOUT);
    // Under faults even a good revision can run out of time.
    if davit.reason(condition::HELD) == "RolledBack" {
        davit.refresh();
        davit.run(TIMEOUT);
    }
    let (world, wanted) = (&davit.world, revision(&id(release, davit.world.spec().create_namespace)));
    assert!(davit.is(condition::READY) && davit.current() == wanted.id, "{:#?}", world.bd().status);
    assert!(wanted.entries.iter().all(|entry| world.objects[&entry.key].hash == entry.hash));
    assert!(world.has_lost || world.owned().len() == wanted.entries.len(), "left over: {:?}", world.owned());
    assert!(claims(&davit).is_superset(&data));
    let listed = world.state.iter().flat_map(|(state, _)| &state.records).map(|record| record.id.clone()).collect();
    assert!(world.revisions.is_subset(&listed) && world.revisions.contains(&wanted.id), "{:?}", world.revisions);

    let before = (davit.writes, davit.fetches.len(), davit.world.bd().status.clone());
    davit.restart();
    davit.run(10 * TIMEOUT);
    assert_eq!((davit.writes, davit.fetches.len(), davit.world.bd().status.clone()), before, "it is not silent");
}

fn ends_uninstalled(mut davit: Controller) {
    let policy = davit.rng.choice([DeletionPolicy::Delete, DeletionPolicy::Delete, DeletionPolicy::Orphan]).unwrap();
    davit.edit(|spec| spec.deletion_policy = policy);
    let (data, objects) = (claims(&davit), davit.world.objects.len());
    match (davit.rng.u8(..4), &mut davit.world.state) {
        (0, Some((_, has_owner))) => (*has_owner, davit.world.is_orphaning) = (false, true),
        (0, None) => davit.world.is_orphaning = davit.world.revisions.is_empty(),
        // A foreground deletion takes the state at once.
        (1, state) => *state = None,
        _ => {}
    }
    davit.delete();
    for _ in 0..3 {
        davit.faults.is_uninstall_held = davit.rng.u8(..3) == 0;
        davit.run(SECOND);
        if davit.rng.bool() {
            davit.restart();
        }
    }
    heal(&mut davit);
    davit.run(2 * TIMEOUT);
    if davit.world.bd.is_some() {
        // Only the loss of the store can make it wait for a person.
        assert!(davit.world.has_lost && davit.is(condition::HELD), "{:#?}", davit.world.bd().status);
        return;
    }
    let (world, is_orphaned) = (&davit.world, policy == DeletionPolicy::Orphan || davit.world.is_orphaning);
    assert!(claims(&davit).is_superset(&data));
    assert!(if is_orphaned { world.objects.len() >= objects } else { world.owned().is_empty() || world.has_lost });
    assert!(world.state.is_none() && world.revisions.is_empty());
}
