//! Whatever bundles do, the controller and its programs keep to the memory limit, and other bundles go on.

use std::cell::Cell;
use std::fs;

use crate::lab::*;

const CHART: (&str, &str) = ("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");
const LIMIT: usize = 320 << 20;
const FLAG: &str = "--memory-limit-mib=320";

fn chart(lab: &Lab, template: &str) -> String {
    lab.push_layers(&[Layer::files([CHART, ("templates/a.yaml", template)])])
}

/// Holds the revision before anything is sent to the API server.
fn held() -> Value {
    json!({"serviceAccountName": "absent"})
}

/// The anonymous memory of each program that the controller runs.
fn programs(lab: &Lab) -> Vec<usize> {
    let parent = format!("\nPPid:\t{}\n", lab.controller().memory("Pid:") >> 10);
    let statuses =
        fs::read_dir("/proc").unwrap().filter_map(|entry| fs::read_to_string(entry.ok()?.path().join("status")).ok());
    let resident = |status: String| {
        let line = status.lines().find_map(|line| line.strip_prefix("RssAnon:"))?;
        Some(line.trim_end_matches("kB").trim().parse::<usize>().unwrap() << 10)
    };
    statuses
        .filter(|status| status.starts_with("Name:\thelm\n") && status.contains(&parent))
        .filter_map(resident)
        .collect()
}

/// Waits for `is_done`, and returns the most memory that was seen meanwhile.
fn peak_until(lab: &Lab, what: &str, is_done: impl Fn() -> bool) -> usize {
    let peak = Cell::new(0);
    eventually(what, || {
        peak.set(peak.get().max(lab.controller().memory("RssAnon:") + programs(lab).iter().sum::<usize>()));
        is_done()
    });
    peak.get()
}

#[test]
fn bundles_that_parse_to_many_times_their_size_take_turns() {
    let lab = Lab::private_with(&[FLAG]);
    // 1 MiB as a file, and 90 MiB once parsed.
    let dense = |index| {
        object("example.com/v1", "Dense", &format!("n{index}")).with(json!({"spec": vec![json!({"a": 1}); 1300]}))
    };
    let image = lab.push(&Vec::from_iter((0..100).map(dense)));
    lab.kill_controller();
    let all = Vec::from_iter((0..6).map(|_| lab.deploy_with(&image, held())));
    lab.start_controller(&[FLAG]);
    all.iter().for_each(|bd| eventually("it is rendered", || bd.is("Held")));
    let peak = lab.controller().peak_memory();
    assert!(peak < LIMIT * 3 / 4, "{peak} bytes");
}

#[test]
fn held_revisions_wait_on_disk_and_install_from_there() {
    let lab = Lab::private_with(&[FLAG]);
    let configs = Vec::from_iter((0..8).map(|seed| config(&format!("c{seed}"), json!({"k": noise(seed, 900_000)}))));
    let image = lab.push(&configs);
    let before = lab.controller().memory("RssAnon:");
    let all = Vec::from_iter((0..6).map(|_| lab.deploy_with(&image, held())));
    all.iter().for_each(|bd| eventually("it is rendered", || bd.is("Held")));
    // Their payloads take 30 MiB.
    eventually("the memory is given back", || lab.controller().memory("RssAnon:") < before + (15 << 20));

    all[0].edit(json!({"serviceAccountName": null}));
    all[0].ready();
    assert_eq!(lab.field(&configs[7], "/data"), configs[7]["data"]);
}

#[test]
fn runaway_charts_are_stopped_and_harm_no_other() {
    let lab = Lab::private_with(&[FLAG]);
    let greedy =
        "{{ $all := dict }}{{ range until 2000 }}{{ $_ := set $all (toString .) (repeat 500000 `x`) }}{{ end }}";
    let image = chart(&lab, greedy);
    let all = Vec::from_iter((0..4).map(|_| lab.deploy(&image)));
    let modest = lab.deploy(&chart(&lab, &marker("modest").to_string()));
    let is_refused = |bd: &BundleDeployment| bd.condition("Installed").to_string().contains("more than 125 MiB");
    let peak = peak_until(&lab, "all are refused", || all.iter().all(is_refused));
    assert!(peak < LIMIT * 3 / 4, "{peak} bytes");
    assert_mentions(&all[0].condition("Installed").to_string(), &["helm was stopped", "--memory-limit-mib"]);
    modest.ready();
}

#[test]
fn endless_charts_make_way_and_end_with_their_bundle_deployments() {
    let lab = Lab::private_with(&["--memory-limit-mib=640", "--max-render-seconds=3600"]);
    let endless = "{{ $n := until 10000 }}{{ range $n }}{{ range $n }}{{ range $n }}{{ end }}{{ end }}{{ end }}";
    let image = chart(&lab, endless);
    // The memory for rendering holds six runs of Helm.
    let all = Vec::from_iter((0..7).map(|_| lab.deploy(&image)));
    eventually("they take all the memory", || programs(&lab).len() >= 5);
    lab.install([&marker("plain")]);
    lab.deploy(&chart(&lab, &marker("chart").to_string())).ready();

    all.iter().for_each(BundleDeployment::uninstall);
    eventually_eq(|| programs(&lab).len(), 0);
}

#[test]
fn many_rollouts_of_large_objects_take_turns() {
    let lab = Lab::private_with(&[FLAG]);
    let configs = |app| (0..10).map(move |index| config(&format!("c{app}-{index}"), json!({"k": "x".repeat(900_000)})));
    let images = Vec::from_iter((0..8).map(|app| lab.push(&Vec::from_iter(configs(app)))));
    let all = Vec::from_iter(images.iter().map(|image| lab.deploy(image)));
    let peak = peak_until(&lab, "all are Ready", || all.iter().all(|bd| bd.is("Ready")));
    assert!(peak < LIMIT / 2, "{peak} bytes");
}
