//! Seeded random archives. A failure names its seed.

use std::collections::BTreeMap;

use fastrand::Rng;

use super::layer::{Layer, gzip, unpack, zstd};
use super::*;
use crate::source::archive::pack;

fn path(random: &mut Rng, names: &[&str]) -> String {
    (0..random.usize(1..4)).map(|_| *random.choice(names).unwrap()).collect::<Vec<_>>().join("/")
}

fn encoded(random: &mut Rng, tar: Vec<u8>) -> Vec<u8> {
    match random.u8(..3) {
        0 => gzip(&tar),
        1 => zstd(&tar),
        _ => tar,
    }
}

/// The layer rules, stated over a flat map of paths.
#[derive(Default)]
struct Model(BTreeMap<String, String>);

impl Model {
    fn empty(&mut self, folder: &str) {
        self.0.retain(|path, _| !path.starts_with(&format!("{folder}/")));
    }

    fn remove(&mut self, path: &str) {
        self.0.remove(path);
        self.empty(path);
    }

    fn write(&mut self, path: String, data: String) {
        self.remove(&path);
        self.0.retain(|file, _| !path.starts_with(&format!("{file}/")));
        self.0.insert(path, data);
    }
}

#[test]
fn layers_give_what_a_flat_model_gives() {
    for seed in 0..400 {
        let (mut random, mut model, mut layers) = (Rng::with_seed(seed), Model::default(), Vec::new());
        for _ in 0..random.usize(1..5) {
            let (mut layer, mut writes) = (Layer::new(), Vec::new());
            for _ in 0..random.usize(..8) {
                let (path, data) = (path(&mut random, &["a", "ab", "b"]), random.u32(..).to_string());
                let (folder, name) = path.rsplit_once('/').unwrap_or((".", &path));
                layer = match random.u8(..6) {
                    0 => {
                        model.remove(&path);
                        layer.file(&format!("{folder}/.wh.{name}"), "")
                    }
                    1 => {
                        model.empty(&path);
                        layer.file(&format!("{path}/.wh..wh..opq"), "")
                    }
                    _ => {
                        writes.push((path.clone(), data.clone()));
                        layer.file(&path, data)
                    }
                };
            }
            writes.into_iter().for_each(|(path, data)| model.write(path, data));
            layers.push(encoded(&mut random, layer.tar()));
        }
        assert_eq!(listing(&unpack(&layers, &mib(1)).unwrap()), listing(&Files::from_iter(model.0)), "seed {seed}");
    }
}

#[test]
fn packing_and_unpacking_changes_nothing() {
    let long = "ü".repeat(70);
    for seed in 0..200 {
        let (mut random, mut model) = (Rng::with_seed(seed), Model::default());
        for _ in 0..random.usize(..10) {
            let path = path(&mut random, &["a", "b c", ".d", "e..", "f\\g", "h\n", &long]);
            model.write(path, random.alphanumeric().to_string().repeat(random.choice([0, 1, 511, 512, 513]).unwrap()));
        }
        let files = Files::from_iter(model.0);
        let layer = encoded(&mut random, pack(&files).unwrap());
        assert_eq!(listing(&unpack(&[layer], &mib(1)).unwrap()), listing(&files), "seed {seed}");
    }
}

fn tangle(random: &mut Rng) -> Vec<u8> {
    let names = ["a", "a", "b", "b", "c", "c", "..", ".", "", ".wh.a"];
    let layer = (0..random.usize(1..6)).fold(Layer::new(), |layer, _| {
        let (path, target) = (path(random, &names), path(random, &names));
        match random.u8(..8) {
            0 | 1 => layer.symlink(&path, &target),
            2 => layer.hard_link(&path, &target),
            3 => layer.folder(&path),
            _ => layer.file(&path, "x"),
        }
    });
    layer.tar()
}

/// Whether it was accepted, which must be with clean paths. A refusal must be final and printable.
fn is_accepted(layers: &[Vec<u8>], seed: u64) -> bool {
    let outcome = unpack(layers, &mib(1));
    match &outcome {
        Ok(files) => {
            let unclean = |name: &str| matches!(name, "" | "." | "..") || name.starts_with(".wh.");
            assert!(!files.iter().any(|(path, _)| path.split('/').any(unclean)), "seed {seed}: {}", listing(files));
        }
        Err(error) => {
            assert!(error.retry == Retry::Never && !error.message.contains(char::is_control), "seed {seed}: {error}");
        }
    }
    outcome.is_ok()
}

#[test]
fn tangled_links_give_clean_paths_or_a_refusal() {
    let accepted = (0..3000).filter(|&seed| {
        let mut random = Rng::with_seed(seed);
        is_accepted(&[tangle(&mut random), tangle(&mut random)], seed)
    });
    assert!((100..2900).contains(&accepted.count()));
}

#[test]
fn damaged_archives_give_clean_paths_or_a_refusal() {
    let accepted = (0..2000).filter(|&seed| {
        let mut random = Rng::with_seed(seed);
        let mut tar = tangle(&mut random);
        // Damage the name, size or type of the first header, and mend its checksum so that it is believed.
        let mut header = tar::Header::from_byte_slice(&tar[..512]).clone();
        header.as_mut_bytes()[random.choice([0, 1, 124, 125, 130, 134, 156, 157, 257]).unwrap()] = random.u8(..);
        header.set_cksum();
        tar[..512].copy_from_slice(header.as_bytes());
        let mut blob = encoded(&mut random, tar);
        let at = random.usize(..blob.len());
        match random.u8(..3) {
            0 => blob.truncate(at),
            1 => blob[at] = random.u8(..),
            _ => {}
        }
        is_accepted(&[blob], seed)
    });
    assert!((50..1950).contains(&accepted.count()));
}
