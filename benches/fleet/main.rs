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

fn main() {
    let parts: [(&str, fn()); 4] =
        [("fleet", apps::fleet), ("growth", growth), ("rivals", bundles::rivals), ("operators", operators::soak)];
    let chosen: Vec<_> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    if let Some(unknown) = chosen.iter().find(|word| parts.iter().all(|(name, _)| name != word)) {
        eprintln!("{unknown} is no part of the benchmark; there are fleet, growth, rivals and operators");
        std::process::exit(2);
    }
    println!("| Figure | Value |\n|---|---|");
    for (_, run) in parts.iter().filter(|(name, _)| chosen.is_empty() || chosen.iter().any(|word| word == name)) {
        run();
    }
}

fn growth() {
    let apps = [500, 5000].map(apps::install_seconds);
    tools::row(
        "Install 500 and 5,000 apps",
        format_args!("{:.1} s, {:.1} s: {:.1} times", apps[0], apps[1], apps[1] / apps[0]),
    );
    let objects = [1000, 10_000].map(bundles::install_seconds);
    let ratio = objects[1] / objects[0];
    tools::row(
        "Install one bundle of 1,000 and 10,000 objects",
        format_args!("{:.1} s, {:.1} s: {ratio:.1} times", objects[0], objects[1]),
    );
}
