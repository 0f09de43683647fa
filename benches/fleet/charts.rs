//! Many small charts, against as many runs of `helm install`.

use crate::lab::*;
use crate::tools::*;

const CHARTS: usize = 100;

fn files(index: usize) -> [(&'static str, String); 3] {
    let objects = small_app("{{ .Release.Name }}", 1).map(|object| format!("---\n{object:#}\n")).concat();
    [
        ("Chart.yaml", format!("{{apiVersion: v2, name: app{index}, version: 1.0.0}}")),
        ("values.yaml", "image: app:1".into()),
        ("templates/all.yaml", objects.replace("app:1", "{{ .Values.image }}")),
    ]
}

fn with_davit() -> f64 {
    let lab = new_lab();
    install(&lab, &Vec::from_iter((0..CHARTS).map(|index| lab.push_layers(&[Layer::files(files(index))]))))
}

/// Helm reads the charts from folders, which spares it the pulls.
fn with_helm() -> f64 {
    let (lab, scratch) = (new_lab(), Scratch::new());
    let command = |index| {
        let [description, ..] = files(index).map(|(path, text)| scratch.write(&format!("{index}/{path}"), text));
        helm_install(&lab, &format!("app-{index}"), description.trim_end_matches("Chart.yaml"))
    };
    let commands = std::sync::Mutex::new(Vec::from_iter((0..CHARTS).map(command)));
    let next = || commands.lock().unwrap().pop();
    let run_all = || std::iter::from_fn(next).for_each(|mut command| drop(Run::of(&mut command).output()));
    seconds(|| std::thread::scope(|scope| (0..CONNECTIONS).for_each(|_| drop(scope.spawn(run_all)))))
}

pub fn charts() -> Figures {
    named(&format!("{CHARTS} small charts"), [("davit, s", with_davit()), ("`helm install`, s", with_helm())])
}
