//! One large bundle.

use std::path::Path;

use crate::lab::*;
use crate::tools::*;

const CRDS: usize = 300;

pub fn install_cpu_seconds(count: usize) -> f64 {
    let lab = new_lab();
    install(&lab, &[lab.push(&(0..count).map(|index| marker(&format!("small-{index}"))).collect::<Vec<_>>())]);
    cpu_seconds(&lab)
}

pub fn rivals() -> Figures {
    let apps = setting("BENCH_OBJECTS", 2000).div_ceil(4);
    let objects: Vec<_> = (0..apps).flat_map(|index| small_app(&format!("app-{index}"), 1)).collect();
    let chart = Scratch::new();
    let manifests =
        chart.write("templates/all.yaml", objects.iter().map(|object| format!("---\n{object}\n")).collect::<String>());
    let description = chart.write("Chart.yaml", "{apiVersion: v2, name: large, version: 1.0.0}");
    let on_new_cluster = |work: &dyn Fn(&Lab)| {
        let lab = new_lab();
        seconds(|| work(&lab))
    };
    let floor = on_new_cluster(&|lab| apply_through_link(lab, &objects));
    let ours = {
        let lab = new_lab();
        install(&lab, &[lab.push(&objects)])
    };
    let kubectl = on_new_cluster(&|lab| {
        let server = format!("--server=https://{}", lab.link().address);
        lab.kubectl(&["apply", &server, "--server-side", "-f", &manifests]).output();
    });
    let helm = on_new_cluster(&|lab| {
        Run::of(&mut helm_install(lab, "large", description.trim_end_matches("Chart.yaml"))).output();
    });
    let measured = [
        ("floor, s", floor),
        ("davit, s", ours),
        ("`kubectl apply --server-side`, s", kubectl),
        ("`helm install`, s", helm),
    ];
    named(&format!("One bundle of {} objects", objects.len()), measured)
}

/// About 220 kB, in maps as small as those of real schemas.
fn generated_crd(lab: &Lab, index: usize) -> Value {
    let field = |at: u64| (format!("field{at}"), json!({"type": "string", "description": noise(at, 90)}));
    let group =
        |at: u64| (format!("group{at}"), json!({"type": "object", "properties": Value::from_iter((0..8).map(field))}));
    let (plural, kind) = (format!("things{index}"), format!("Thing{index}"));
    let names = json!({"metadata": {"name": format!("{plural}.{}", lab.group())}, "spec": {"names": {"kind": kind, "plural": plural}}});
    lab.widgets_with((0..200).map(group).collect()).with(names)
}

pub fn provider() -> Figures {
    let lab = new_lab();
    let files: Vec<_> = match std::env::var_os("BENCH_CRDS") {
        Some(folder) => {
            Path::new(&folder).read_dir().unwrap().map(|file| std::fs::read(file.unwrap().path()).unwrap()).collect()
        }
        None => (0..CRDS).map(|index| generated_crd(&lab, index).to_string().into_bytes()).collect(),
    };
    let layer = Layer::files(files.iter().enumerate().map(|(index, text)| (format!("{index}.yaml"), text)));
    let time = install(&lab, &[lab.push_layers(&[layer])]);
    let subject = format!("{} CRDs of {:.0} MiB", files.len(), mebibytes(files.iter().map(Vec::len).sum()));
    named(&subject, [("install, s", time), ("peak memory, MiB", mebibytes(lab.controller().peak_memory()))])
}
