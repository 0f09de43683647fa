//! Memory with many operators, through a long run of upgrades and drift.

use std::path::Path;
use std::time::{Duration, Instant};

use crate::lab::*;
use crate::tools::*;

const OPERATORS: usize = 100;
const SAMPLES: u32 = 5;
const LONGEST_INSTALL: Duration = Duration::from_secs(20);

/// Two releases of an operator with five CRDs of about 100 kB each.
fn generated(lab: &Lab, index: usize) -> [String; 2] {
    ["1.0.0", "1.1.0"].map(|version| {
        let crd = |kind: usize| {
            let field = |field: usize| {
                (
                    format!("field{field}"),
                    json!({"type": "string", "description": format!("{version} {}", noise(field as u64 % 40, 200))}),
                )
            };
            let (plural, group) = (format!("things{kind}"), format!("op{index}.example.com"));
            let names = json!({"group": group, "names": {"kind": format!("Thing{kind}"), "plural": plural}});
            lab.widgets_with((0..400).map(field).collect())
                .with(json!({"metadata": {"name": format!("{plural}.{group}")}, "spec": names}))
        };
        lab.push_operator(
            &(0..5).fold(lab.operator(&format!("op{index}"), version), |operator, kind| operator.ship(&crd(kind))),
        )
    })
}

/// Each operator in the folder has its two releases in `previous` and `latest`.
fn pushed(lab: &Lab, folder: &Path) -> Vec<[String; 2]> {
    let push = |bundle: &Path| {
        Some(Run::of(davit(&["push"]).arg(bundle).arg(format!("{}/real:any", lab.registry.host))))
            .filter(|run| run.succeeded)
    };
    let mut operators: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    operators.sort();
    let releases = |operator: &Path| {
        Some(
            [push(&operator.join("previous"))?, push(&operator.join("latest"))?]
                .map(|run| run.stdout.trim().to_owned()),
        )
    };
    operators.iter().filter_map(|operator| releases(operator)).collect()
}

pub fn soak() -> Figures {
    let lab = new_lab();
    let (origin, releases) = match std::env::var_os("BENCH_OPERATORS") {
        Some(folder) => ("given", pushed(&lab, Path::new(&folder))),
        None => ("generated", (0..OPERATORS).map(|index| generated(&lab, index)).collect()),
    };
    // Real operators can conflict, lack a requirement, or wait for something that only their code creates. Those are passed over.
    let settled = |(index, images): (usize, &[String; 2])| {
        let bd =
            lab.deploy_with(&images[0], json!({"installNamespace": format!("op{index}"), "createNamespace": true}));
        let began = Instant::now();
        let is_over = || ["Installed", "Held", "Stalled"].iter().any(|kind| bd.is(kind));
        eventually("it is installed or given up", || is_over() || began.elapsed() > LONGEST_INSTALL);
        if !bd.is("Installed") {
            bd.uninstall();
            return None;
        }
        Some((index, bd))
    };
    let installed: Vec<_> = releases.iter().enumerate().filter_map(settled).take(OPERATORS).collect();
    let subject = format!("{} {origin} operators", installed.len());
    let memory = || mebibytes(lab.controller().memory("VmRSS:"));
    let mut figures = named(&subject, [("memory once installed, MiB", memory())]);

    let started = || lab.controller_log().matches("revision started").count();
    let started_before = started();
    let (period, mut turn) = (Duration::from_secs(setting("BENCH_MINUTES", 20) * 60) / SAMPLES, 0);
    for sample in 1..=SAMPLES {
        let (end, mut sizes) = (Instant::now() + period, vec![memory()]);
        while Instant::now() < end {
            let (index, bd) = &installed[turn % installed.len()];
            bd.pin(&releases[*index][(turn / installed.len() + 1) % 2]);
            let accounts = format!("/api/v1/namespaces/op{index}/serviceaccounts?labelSelector={OWNER_NAME}");
            lab.call("DELETE", &accounts, None).ok();
            std::thread::sleep(Duration::from_secs(2));
            sizes.push(memory());
            turn += 1;
        }
        let name = format!("median memory up to minute {}, MiB", (period * sample).as_secs() / 60);
        figures.extend(named(&subject, [(&name, median(sizes))]));
    }
    let totals = [
        ("edits of the image", turn as f64),
        ("revisions started", (started() - started_before) as f64),
        ("objects repaired", lab.controller().metric("davit_repairs_total")),
        ("peak memory, MiB", mebibytes(lab.controller().peak_memory())),
    ];
    [figures, named(&subject, totals)].concat()
}
