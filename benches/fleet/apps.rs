//! A fleet of small apps, against the same objects applied directly.

use std::time::{Duration, Instant};

use crate::lab::*;
use crate::tools::*;

const REPAIRS: usize = 30;

fn name(index: usize) -> String {
    format!("app-{index}")
}

fn bundle_deployments(lab: &Lab, count: usize, version: u64) -> Vec<Value> {
    let one = |index| bundle_deployment(&name(index), &lab.namespace, &lab.push(&small_app(&name(index), version)));
    (0..count).map(one).collect()
}

/// Milliseconds from sending the deletion of an account to seeing its successor, and to the answer to that request.
fn repair(lab: &Lab, accounts: &Watch, name: &str) -> (f64, f64) {
    let (uid, path) = (lab.uid(&account(name)), lab.path(&account(name)));
    // Each meets a controller and an API server that are done with the last.
    std::thread::sleep(Duration::from_millis(300));
    let began = Instant::now();
    lab.call("DELETE", &path, None).ok();
    let deleted = began.elapsed();
    let repaired = accounts.until(|seen| seen.name() == name && seen["metadata"]["uid"] != *uid) - began;
    (repaired.as_secs_f64() * 1000.0, deleted.as_secs_f64() * 1000.0)
}

fn requests(lab: &Lab) -> usize {
    lab.falls_silent();
    lab.requests().iter().filter(|request| request.verb != "watch").count()
}

/// The apps are spread over namespaces, since the Deployment controller's work in one grows with the square of its size.
pub fn install_cpu_seconds(count: usize) -> f64 {
    let (lab, size) = (new_lab(), setting("BENCH_PER_NAMESPACE", 100).max(1) as usize);
    let mut manifests = bundle_deployments(&lab, count, 1);
    for (index, neighbours) in manifests.chunks_mut(size).enumerate() {
        let home = lab.apply(&namespace(&format!("apps-{index}")));
        neighbours.iter_mut().for_each(|manifest| manifest["spec"]["installNamespace"] = home.name().into());
    }
    roll(&lab, &Watch::of(&lab, BUNDLE_DEPLOYMENTS), &manifests, 1);
    cpu_seconds(&lab)
}

fn floor_seconds(count: usize) -> f64 {
    let (lab, objects): (_, Vec<_>) = (new_lab(), (0..count).flat_map(|index| small_app(&name(index), 1)).collect());
    seconds(|| apply_through_link(&lab, &objects))
}

pub fn fleet(count: usize) -> Figures {
    let (floor, subject) = (floor_seconds(count), format!("{count} apps"));
    let mut figures = named(&subject, [("floor, s", floor)]);
    let lab = new_lab();
    let (watch, mut sent) = (Watch::of(&lab, BUNDLE_DEPLOYMENTS), requests(&lab));
    let mut since_last = |per: usize| {
        let before = std::mem::replace(&mut sent, requests(&lab));
        (sent - before) as f64 / per as f64
    };
    for (step, version) in [("install", 1), ("upgrade", 2)] {
        let time = roll(&lab, &watch, &bundle_deployments(&lab, count, version), version);
        let measured = [("over the floor", time / floor), ("requests for each app", since_last(count))];
        figures.extend(named(&format!("{subject}, {step}"), measured));
    }
    let accounts = Watch::of(&lab, &lab.collection(&account("")));
    let times: Vec<_> = (0..count.min(REPAIRS)).map(|index| repair(&lab, &accounts, &name(index)).0).collect();
    let (per_repair, peak, written) = (since_last(times.len()), lab.controller().peak_memory(), lab.writes().len());
    lab.start_controller(&[]);
    let measured = [
        ("repair, ms", median(times)),
        ("requests for each repair", per_repair),
        ("peak memory, MiB", mebibytes(peak)),
        ("requests after a restart", since_last(1)),
        ("writes after a restart", (lab.writes().len() - written) as f64),
        ("from a start to the repair of an earlier edit, s", edit_while_down(&lab, &name(count - 1))),
    ];
    drop((watch, accounts, lab));
    [figures, named(&subject, measured), named(&subject, repair_under_load(count))].concat()
}

fn edit_while_down(lab: &Lab, name: &str) -> f64 {
    let workload = deployment(name, "");
    lab.kill_controller();
    lab.patch(
        &workload,
        json!({"spec": {"template": {"spec": {"containers": [{"name": "main", "image": "edited"}]}}}}),
    );
    seconds(|| {
        lab.start_controller(&[]);
        eventually_eq(|| lab.image(&workload), "app:2");
    })
}

/// It asks for more than `count` installs, so that as many are still queued at the last repair.
fn repair_under_load(count: usize) -> [(&'static str, f64); 4] {
    let lab = new_lab();
    let victims: Vec<_> = (0..9).map(|index| account(&format!("victim-{index}"))).collect();
    lab.install(&victims);
    let accounts = Watch::of(&lab, &lab.collection(&account("")));
    apply_all(&lab, &bundle_deployments(&lab, count * 3 / 2 + 200, 1));
    let (times, deletions): (Vec<_>, Vec<_>) =
        victims.iter().map(|victim| repair(&lab, &accounts, victim.name())).unzip();
    [
        ("installs still queued after nine repairs", lab.controller().metric("davit_queue_depth")),
        ("the slowest of those repairs, ms", times.iter().copied().fold(0.0, f64::max)),
        ("their median, ms", median(times)),
        ("the median of the deletions alone, ms", median(deletions)),
    ]
}
