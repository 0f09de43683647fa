//! Random upgrades, edits, deletions and crashes always end with exactly the wanted objects, and lose no data.
//!
//! `MODEL_SEED` is the first seed, `MODEL_RUNS` the number of seeds, and `MODEL_STEPS` the length of each run.
//! A seed fixes the steps, but not how they interleave with the controller's work.

use std::collections::BTreeMap;
use std::time::Duration;

use fastrand::Rng;

use crate::lab::*;

/// Every object of a bundle carries its variant in this annotation, which is also what an edit damages.
const VARIANT: &str = "variant";

/// Everything that a bundle may hold. Some variants differ in immutable fields.
fn catalogue(lab: &Lab, variant: u8) -> Vec<Value> {
    let text = variant.to_string();
    let mut objects = vec![
        lab.widgets(),
        claim("disk").annotated("davit.dev/ignore-health", "true"),
        lab.sized_widget("shipped", variant.into()),
        account("app"),
        lab.cluster_role("app"),
        binding("app", &lab.cluster_role(&text), "app"),
        secret("login", json!({"key": text})).with(json!({"immutable": true})),
        service("app"),
        deployment("app", &format!("app:{text}")),
    ];
    objects.extend((0..5).map(|index| config(&format!("config{index}"), json!({format!("key{text}"): text}))));
    objects.iter().map(|object| object.annotated(VARIANT, &text)).collect()
}

/// Places in the catalogue. The first two hold data, so the test never damages them.
const CRD: usize = 0;
const CLAIM: usize = 1;
const WIDGET: usize = 2;

/// Objects that spoil a revision: one is refused before it starts, and one never turns healthy.
fn spoilers() -> [Value; 2] {
    [service("portless").with(json!({"spec": {"ports": []}})), deployment("stuck", "broken:1")]
}

struct World<'lab> {
    lab: &'lab Lab,
    bd: BundleDeployment<'lab>,
    random: Rng,
    /// By place in the catalogue.
    wanted: BTreeMap<usize, Value>,
    is_spoilt: bool,
    is_running: bool,
    /// Objects that must outlive everything, as they were when first seen.
    data: Vec<Value>,
}

impl World<'_> {
    fn step(&mut self) {
        match self.random.u8(..100) {
            0..25 => self.upgrade(None),
            25..35 => {
                let spoiler = self.random.choice(spoilers());
                self.upgrade(spoiler);
            }
            35..50 => self.damage("PATCH", Some(json!({}).annotated(VARIANT, "edited"))),
            50..65 => self.damage("DELETE", None),
            65..85 => self.toggle_controller(),
            85..95 => self.settle(),
            _ => self.reinstall(),
        }
        // Not a wait: it varies the point in the controller's work at which the next step falls.
        std::thread::sleep(Duration::from_millis(self.random.u64(..200)));
    }

    fn choose_bundle(&mut self) {
        self.wanted.clear();
        for place in 0..catalogue(self.lab, 0).len() {
            let is_possible = place != WIDGET || self.wanted.contains_key(&CRD);
            if self.random.u8(..3) > 0 && is_possible {
                self.wanted.insert(place, catalogue(self.lab, self.random.u8(..3)).swap_remove(place));
            }
        }
        if self.wanted.is_empty() {
            self.choose_bundle();
        }
    }

    fn upgrade(&mut self, spoiler: Option<Value>) {
        self.choose_bundle();
        self.is_spoilt = spoiler.is_some();
        println!("upgrade to {:?} {}", self.wanted.keys(), spoiler.as_ref().map_or("", Value::name));
        self.bd.change_to(self.wanted.values().chain(&spoiler));
    }

    fn damage(&mut self, verb: &str, body: Option<Value>) {
        let object = self.random.choice(catalogue(self.lab, 0).split_off(WIDGET)).unwrap();
        println!("{verb} {} {}", object["kind"], object.name());
        if self.lab.exists(&object) {
            // The controller may delete it at any moment, so the answer does not matter.
            self.lab.call(verb, &self.lab.path(&object), body.as_ref());
        }
    }

    fn toggle_controller(&mut self) {
        self.is_running = !self.is_running;
        println!("{} the controller", if self.is_running { "start" } else { "kill" });
        if self.is_running { self.lab.start_controller(&[]) } else { self.lab.kill_controller() }
    }

    fn resume(&mut self) {
        if !self.is_running {
            self.toggle_controller();
        }
    }

    fn settle(&mut self) {
        if self.is_spoilt {
            self.upgrade(None);
        }
        self.resume();
        println!("settle");
        self.bd.ready();
        self.check();
        assert_eq!(self.bd.status()["strays"], Value::Null);

        // Only now: nothing can protect a resource that is created while its CRD is being deleted.
        if self.wanted.contains_key(&CRD) && self.random.bool() {
            self.data.push(self.lab.apply(&self.lab.widget(&format!("users{}", self.data.len()))));
        }
        if let Some(disk) = self.wanted.get(&CLAIM) {
            self.data.push(self.lab.get(disk));
        }
    }

    fn uninstall(&mut self) {
        println!("uninstall");
        self.lab.delete(&self.bd.manifest);
        if self.random.bool() {
            self.toggle_controller();
        }
        self.resume();
        self.lab.wait_gone(&self.bd.manifest);
        self.wanted.clear();
        self.check();
        eventually_eq(|| self.bd.stored("davit.").len(), 0);
    }

    fn reinstall(&mut self) {
        self.uninstall();
        self.choose_bundle();
        self.is_spoilt = false;
        println!("install {:?}", self.wanted.keys());
        let source = json!({"image": {"ref": self.lab.push(self.wanted.values())}});
        self.lab.apply(&self.bd.manifest.with(json!({"spec": {"source": source}})));
    }

    #[track_caller]
    fn check(&self) {
        eventually_eq(|| self.differences(), [""; 0]);
        for object in &self.data {
            assert_eq!(object["metadata"]["uid"], self.lab.uid(object));
            assert_eq!(self.lab.field(object, "/spec"), object["spec"]);
        }
    }

    fn differences(&self) -> Vec<String> {
        let has_users = self.data.iter().any(|object| object["kind"] == "Widget");
        let differs = |place: usize, live: &Value| {
            let owner = &live["metadata"]["labels"][OWNER_NAME];
            match self.wanted.get(&place) {
                Some(wanted) => *owner != self.bd.name || !is_as_declared(live, wanted),
                None if place == CLAIM || (place == CRD && has_users) => !owner.is_null(),
                None => !live.is_null(),
            }
        };
        let everything = catalogue(self.lab, 0).into_iter().chain(spoilers()).enumerate();
        everything
            .map(|(place, object)| (place, self.lab.get(&object), object))
            .filter(|(place, live, _)| differs(*place, live))
            .map(|(_, live, object)| format!("{} {} is {live}", object["kind"], object.name()))
            .collect()
    }
}

fn is_as_declared(live: &Value, wanted: &Value) -> bool {
    let fields =
        ["/metadata/annotations/variant", "/data", "/roleRef", "/spec/size", "/spec/template/spec/containers/0/image"];
    let agrees = |field: &&str| wanted.pointer(field).is_none_or(|value| live.pointer(field) == Some(value));
    live["metadata"]["deletionTimestamp"].is_null() && fields.iter().all(agrees)
}

#[test]
fn any_history_ends_with_exactly_the_wanted_objects() {
    let first = setting("MODEL_SEED", 1);
    for seed in first..first + setting("MODEL_RUNS", 2) {
        println!("--- MODEL_SEED={seed}");
        let lab = Lab::private();
        let start = catalogue(&lab, 0);
        let mut world = World {
            lab: &lab,
            bd: lab.deploy(&lab.push(&start)),
            random: Rng::with_seed(seed),
            wanted: start.into_iter().enumerate().collect(),
            is_spoilt: false,
            is_running: true,
            data: Vec::new(),
        };
        world.settle();
        for _ in 0..setting("MODEL_STEPS", 30) {
            world.step();
        }
        world.settle();
        world.uninstall();
    }
}
