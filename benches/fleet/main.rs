//! `make bench`: times the controller against a real control plane, and prints a table.
//!
//! Each argument names a part to run: `fleet`, `growth`, `rivals` or `operators`. With none, all run.

#[expect(dead_code, unused_imports, reason = "the harness also serves the tests")]
#[path = "../../tests/cluster/lab/mod.rs"]
mod lab;

mod apps;
mod bundles;
mod operators;
mod tools;

use lab::setting;
use tools::{Figures, named, report};

const PARTS: [&str; 4] = ["fleet", "growth", "rivals", "operators"];

fn main() {
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|word| !PARTS.contains(&word.as_str())) {
        eprintln!("{unknown} is no part of the benchmark; there are {}", PARTS.join(", "));
        std::process::exit(2);
    }
    let is_chosen = |part: &str| chosen.is_empty() || chosen.iter().any(|word| word == part);
    let runs = setting("BENCH_RUNS", 3).max(1);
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
        report(runs, || growth("apps", 500, apps::install_seconds));
        report(runs, || growth("objects in one bundle", 1000, bundles::install_seconds));
    }
    if is_chosen("rivals") {
        report(runs, bundles::rivals);
    }
    if is_chosen("operators") {
        report(1, operators::soak);
    }
}

fn growth(things: &str, count: usize, install_seconds: fn(usize) -> f64) -> Figures {
    let (few, many) = (install_seconds(count), install_seconds(10 * count));
    let subject = format!("{count} {things}");
    named(&subject, [("install, s", few), ("ten times as many, s", many), ("ratio", many / few)])
}
