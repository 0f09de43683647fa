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

fn roll(lab: &Lab, watch: &Watch, manifests: &[Value], generation: u64) -> f64 {
    let began = Instant::now();
    apply_all(lab, manifests);
    (watch.until_all(manifests, "Installed", generation) - began).as_secs_f64()
}

/// Milliseconds from sending the deletion of an account to seeing its successor.
fn repair(lab: &Lab, accounts: &Watch, name: &str) -> f64 {
    let (uid, path) = (lab.uid(&account(name)), lab.path(&account(name)));
    let began = Instant::now();
    lab.call("DELETE", &path, None).ok();
    (accounts.until(|seen| seen.name() == name && seen["metadata"]["uid"] != *uid) - began).as_secs_f64() * 1000.0
}

fn requests(lab: &Lab) -> usize {
    lab.falls_silent();
    lab.requests().iter().filter(|request| request.verb != "watch").count()
}

pub fn install_seconds(count: usize) -> f64 {
    let lab = new_lab();
    roll(&lab, &Watch::of(&lab, BUNDLE_DEPLOYMENTS), &bundle_deployments(&lab, count, 1), 1)
}

pub fn fleet() {
    let count = setting("BENCH_APPS", 1000) as usize;
    let floor = {
        let (lab, objects): (_, Vec<_>) =
            (new_lab(), (0..count).flat_map(|index| small_app(&name(index), 1)).collect());
        seconds(|| apply_all(&lab, &objects))
    };
    row(&format!("{count} apps applied directly"), format_args!("{floor:.1} s"));
    let lab = new_lab();
    let (watch, mut sent) = (Watch::of(&lab, BUNDLE_DEPLOYMENTS), requests(&lab));
    let mut since_last = |per: usize| {
        let before = std::mem::replace(&mut sent, requests(&lab));
        (sent - before) as f64 / per as f64
    };
    for (figure, version) in [("Install", 1), ("Upgrade", 2)] {
        let time = roll(&lab, &watch, &bundle_deployments(&lab, count, version), version);
        row(
            figure,
            format_args!("{time:.1} s, {:.1} times that; {:.1} requests an app", time / floor, since_last(count)),
        );
    }
    let accounts = Watch::of(&lab, &lab.collection(&account("")));
    let mut times: Vec<_> = (0..count.min(REPAIRS)).map(|index| repair(&lab, &accounts, &name(index))).collect();
    times.sort_by(f64::total_cmp);
    row("Repair, median", format_args!("{:.1} ms; {:.1} requests", times[times.len() / 2], since_last(times.len())));
    row("Peak memory", mebibytes(lab.controller().peak_memory()));

    let written = lab.writes().len();
    lab.start_controller(&[]);
    row("After a restart", format_args!("{} requests, {} writes", since_last(1), lab.writes().len() - written));
    row(
        "An edit made while it was down, from its start",
        format_args!("{:.1} s", edit_while_down(&lab, &name(count - 1))),
    );
    drop((watch, accounts, lab));
    row(&format!("Repair while {count} installs are queued, median and slowest"), repair_under_load(count));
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

fn repair_under_load(count: usize) -> String {
    let lab = new_lab();
    let victims: Vec<_> = (0..9).map(|index| account(&format!("victim-{index}"))).collect();
    lab.install(&victims);
    let accounts = Watch::of(&lab, &lab.collection(&account("")));
    apply_all(&lab, &bundle_deployments(&lab, count, 1));
    let spaced = |victim: &Value| {
        std::thread::sleep(Duration::from_millis(300));
        repair(&lab, &accounts, victim.name())
    };
    let mut times: Vec<_> = victims.iter().map(spaced).collect();
    times.sort_by(f64::total_cmp);
    format!("{:.0} ms, {:.0} ms", times[times.len() / 2], times[times.len() - 1])
}
