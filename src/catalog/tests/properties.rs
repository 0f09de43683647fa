//! Random graphs, against a plain model of their edges.

use fastrand::Rng;

use super::*;
use crate::catalog::Range;

/// The entry of version `number`.0.0.
struct Model {
    number: u32,
    replaces: Option<u32>,
    skips: Option<u32>,
    /// Its skipRange, which may cover itself and newer versions.
    range: std::ops::Range<u32>,
}

impl Model {
    fn follows(&self, from: u32) -> bool {
        self.number > from && (self.replaces == Some(from) || self.skips == Some(from) || self.range.contains(&from))
    }
}

/// Each entry replaces the one before, or skips that and replaces what it replaced. The oldest may be gone.
fn channel(rng: &mut Rng) -> (Vec<Model>, Catalog) {
    let mut entries: Vec<Model> = Vec::new();
    for number in 1..rng.u32(2..12) {
        let (replaces, skips) = match entries.last() {
            Some(last) if rng.u8(..4) == 0 => (last.replaces, Some(last.number)),
            last => (last.map(|last| last.number), None),
        };
        let range = if rng.u8(..3) == 0 { rng.u32(..=number)..number + rng.u32(..3) } else { 0..0 };
        entries.push(Model { number, replaces, skips, range });
    }
    entries.drain(..rng.usize(..entries.len()));
    let text = |Model { number, replaces, skips, range }: &Model| {
        let edge = |kind, to: &Option<u32>| to.map(|to| format!("{kind}={to}.0.0")).unwrap_or_default();
        let (replaces, skips) = (edge("replaces", replaces), edge("skips", skips));
        format!("{number}.0.0 {replaces} {skips} range=>={}.0.0,<{}.0.0", range.start, range.end)
    };
    let mut texts: Vec<_> = entries.iter().map(text).collect();
    rng.shuffle(&mut texts);
    let catalog = catalog(&package("shop", &texts.join(";")));
    (entries, catalog)
}

fn major(version: &Version) -> u32 {
    version.numbers()[0] as u32
}

#[test]
fn a_step_is_the_best_edge_that_the_limits_allow() {
    for seed in 0..1000 {
        let rng = &mut Rng::with_seed(seed);
        let (entries, catalog) = channel(rng);
        let (from, cap, refused) = (rng.u32(..13), rng.u32(1..16), rng.u32(..13));
        let skipped = |number: &u32| entries.iter().any(|entry| entry.skips == Some(*number));
        let edges = entries.iter().rev().filter(|entry| entry.follows(from) && entry.number <= cap);
        let (bad, good): (Vec<_>, Vec<_>) = edges.map(|entry| entry.number).partition(skipped);
        let candidates = if good.is_empty() { bad } else { good };

        let (range, installed) = (Range::user(&format!("<={cap}")).unwrap(), version(&from.to_string()));
        let name = format!("shop.v{installed}");
        let installed = Installed { name: rng.bool().then_some(&name), version: &installed };
        let follow = Follow { version: Some(&range), ..shop() };
        let choice = catalog.choose(&follow, Some(installed), |bundle| major(&bundle.version) != refused).unwrap();

        let chosen = if let Step::To(bundle) = choice.step { Some(major(&bundle.version)) } else { None };
        assert_eq!(chosen, candidates.iter().copied().find(|number| *number != refused), "seed {seed}");
        let excluded = choice.excluded.map(|bundle| major(&bundle.version));
        assert_eq!(excluded, candidates.first().copied().filter(|best| *best == refused), "seed {seed}");
    }
}

#[test]
fn every_entry_reaches_the_head_by_the_steps_that_choose_takes() {
    for seed in 0..300 {
        let (entries, catalog) = channel(&mut Rng::with_seed(seed));
        for entry in &entries {
            let mut at = version(&entry.number.to_string());
            let (path, end) = catalog.path(&shop(), Installed { name: None, version: &at }).unwrap();
            for bundle in path {
                assert!(bundle.version > at, "seed {seed}");
                assert_eq!(step(&catalog, shop(), &at.to_string()), bundle.version.to_string(), "seed {seed}");
                at = bundle.version.clone();
            }
            assert_eq!(describe(&end), "head", "seed {seed}");
            assert_eq!(major(&at), entries.last().unwrap().number, "seed {seed}");
        }
    }
}

#[test]
fn tangled_channels_are_refused_or_never_lead_backwards_or_in_circles() {
    let versions = ["1.0.0", "1.0.0+a", "1.0.0+b", "2.0.0-rc", "2.0.0"];
    let mut sound = 0;
    for seed in 0..1500 {
        let rng = &mut Rng::with_seed(seed);
        let mut order = versions;
        rng.shuffle(&mut order);
        let entry = |(at, own)| {
            let [any, other, edge] = [(); 3].map(|()| rng.choice(versions).unwrap());
            let replaces = order.get(at + 1).filter(|_| rng.u8(..8) > 0).unwrap_or(&any);
            let skips = if rng.u8(..4) == 0 { other } else { "0.1.0" };
            format!("{own} replaces={} skips={skips} range=<={edge}", if at == 4 { "0.1.0" } else { replaces })
        };
        let catalog = catalog(&package("shop", &order.iter().enumerate().map(entry).collect::<Vec<_>>().join(";")));
        let start = version(rng.choice(versions).unwrap());
        let Ok((path, _)) = catalog.path(&shop(), Installed { name: None, version: &start }) else { continue };
        let mut visited = vec![&start];
        for bundle in path {
            assert!(
                visited.iter().all(|it| **it != bundle.version && it.precedence(&bundle.version).is_le()),
                "{seed}"
            );
            visited.push(&bundle.version);
        }
        sound += 1;
    }
    assert!((300..1400).contains(&sound), "{sound} channels were sound");
}
