//! `make bench`: times the controller against a real control plane, and prints a table.
//!
//! Each argument names a part to run, one of [`PARTS`]. With none, all run.

#[expect(dead_code, unused_imports, reason = "the harness also serves the tests")]
#[path = "../../tests/cluster/lab/mod.rs"]
mod lab;

mod apps;
mod bundles;
mod charts;
mod operators;
mod tools;

use lab::setting;
use tools::{Figures, named, report};

const PARTS: [&str; 6] = ["fleet", "growth", "rivals", "charts", "provider", "operators"];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|word| !PARTS.contains(&word.as_str())) {
        eprintln!("{unknown} is no part of the benchmark; there are {}", PARTS.join(", "));
        std::process::exit(2);
    }
    let is_chosen = |part: &str| chosen.is_empty() || chosen.iter().any(|word| word == part);
    let runs = setting("BENCH_RUNS", 1).max(1);
    println!("| Figure | Median of the runs | Each run |\n|---|---|---|");
    if is_chosen("fleet") {
        let counts = if std::env::var_os("BENCH_APPS").is_some() {
            vec![setting("BENCH_APPS", 0).max(1)]
        } else {
            vec![100, 1000]
        };
        counts.into_iter().for_each(|count| report(runs, || apps::fleet(count as usize)));
    }
    if is_chosen("growth") {
        report(runs, || growth("apps", 200, apps::install_cpu_seconds));
        report(runs, || growth("objects in one bundle", 500, bundles::install_cpu_seconds));
    }
    if is_chosen("rivals") {
        report(runs, bundles::rivals);
    }
    if is_chosen("charts") {
        report(runs, charts::charts);
    }
    if is_chosen("provider") {
        report(runs, bundles::provider);
    }
    if is_chosen("operators") {
        report(1, operators::soak);
    }
}

fn growth(things: &str, count: usize, cpu_seconds: fn(usize) -> f64) -> Figures {
    let (few, many) = (cpu_seconds(count), cpu_seconds(10 * count));
    let subject = format!("{count} {things}");
    named(&subject, [("CPU time of the install, s", few), ("ten times as many, s", many), ("ratio", many / few)])
}
