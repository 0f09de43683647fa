//! Whatever fails around it, davit converges unaided and loses nothing.

use std::io::Read;

use crate::lab::*;

#[test]
fn the_api_server_restarts_in_an_upgrade_and_etcd_is_compacted_under_the_watches() {
    let lab = Lab::private_with(&["--watch-timeout=5s"]);
    let (stays, deleted) = (marker("stays"), account("deleted"));
    let bd = lab.install([&stays, &deleted, &marker("old")]);
    let uid = lab.uid(&stays);
    let many: Vec<_> = (0..80).map(|index| marker(&format!("new{index}"))).collect();
    bd.change_to(many.iter().chain([&stays, &deleted]));
    eventually("the upgrade has begun", || bd.config_names().len() > 2);
    lab.control_plane().restart_api_server();
    bd.ready();
    assert_eq!(bd.config_names().len(), 81);

    lab.link().stall();
    lab.delete(&deleted);
    lab.patch(&stays, json!({"data": {"name": "edited"}}));
    lab.control_plane().compact_etcd();
    // Its cache would still have the history.
    lab.control_plane().restart_api_server();
    lab.link().resume();
    lab.wait_for(&deleted);
    eventually_eq(|| lab.field(&stays, "/data/name"), "stays");
    eventually("it is ready", || lab.controller().probe("/readyz"));
    assert_eq!((lab.uid(&stays), bd.config_names().len()), (uid, 81));
}

#[test]
fn an_api_server_that_answers_429_only_slows_an_upgrade() {
    let lab = Lab::private();
    lab.discard_cluster_afterwards();
    let bd = lab.install([&marker("old")]);
    let flow = |kind| object("flowcontrol.apiserver.k8s.io/v1", kind, "narrow");
    let limited =
        json!({"nominalConcurrencyShares": 0, "borrowingLimitPercent": 0, "limitResponse": {"type": "Reject"}});
    lab.apply(&flow("PriorityLevelConfiguration").with(json!({"spec": {"type": "Limited", "limited": limited}})));
    let everything =
        json!({"verbs": ["*"], "apiGroups": ["*"], "resources": ["*"], "namespaces": ["*"], "clusterScope": true});
    let schema = flow("FlowSchema").with(json!({"spec": {
        "priorityLevelConfiguration": {"name": "narrow"},
        "matchingPrecedence": 2,
        "rules": [{"subjects": [{"kind": "User", "user": {"name": "controller"}}], "resourceRules": [everything]}],
    }}));
    lab.apply(&schema);
    eventually_eq(|| lab.field(&schema, "/status/conditions/0/status"), "False");

    bd.change_to(&(0..40).map(|index| marker(&format!("new{index}"))).collect::<Vec<_>>());
    eventually("requests are refused", || lab.requests().iter().filter(|one| one.code == 429).count() > 20);
    lab.delete(&schema);
    bd.ready();
    assert!(bd.config_names().len() == 40 && !lab.exists(&marker("old")));
}

#[test]
fn an_api_server_that_answers_500_to_every_write_loses_nothing() {
    let lab = Lab::private();
    let (old, deleted) = (marker("old"), account("deleted"));
    let bd = lab.install([&old, &deleted]);
    let broken = object("admissionregistration.k8s.io/v1", "ValidatingWebhookConfiguration", &lab.unique("broken"));
    let broken = broken.with(json!({"webhooks": [{
        "name": "broken.example.com",
        "clientConfig": {"service": {"namespace": lab.namespace, "name": "absent"}},
        "rules": [{"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*/*"], "operations": ["*"]}],
        "matchConditions": [{"name": "davit", "expression": "request.userInfo.username == 'controller' || request.name == 'probe'"}],
        "sideEffects": "None",
        "admissionReviewVersions": ["v1"],
    }]}));
    lab.apply(&broken);
    eventually_eq(|| lab.dry_run(&marker("probe")).code, 500);

    lab.delete(&deleted);
    bd.change_to([&marker("new"), &deleted]);
    eventually("writes fail", || lab.writes().iter().filter(|one| one.code == 500).count() > 5);
    assert!(lab.exists(&old));
    lab.delete(&broken);
    bd.ready();
    assert!(bd.config_names() == ["new"] && lab.exists(&deleted));
}

#[test]
fn a_blob_that_is_cut_short_is_pulled_again() {
    let lab = Lab::shared();
    let (front, layer) = (Front::of(lab.registry), Layer::of([&settings("2")]));
    let bd = lab.install([&settings("1")]);
    let (digest, half) = (digest_of(&layer.bytes), layer.bytes[..layer.bytes.len() / 2].to_vec());
    front.set_rule(move |seen| if seen.path.ends_with(&digest) { Reply::Body(half.clone()) } else { Reply::Forward });
    bd.pin(&front.route(&lab.push_layers(&[layer])));
    bd.wait("Unpacked", false, "UnpackFailed");
    lab.assert_repaired(&settings("1"));

    front.set_rule(|_| Reply::Forward);
    bd.ready();
    assert_eq!(lab.version(), "2");
}

/// A valid bundle with a file of zeros, which takes next to no room in the layer.
fn padded(mebibytes: u64) -> Layer {
    let mut archive = tar::Builder::new(zstd::Encoder::new(Vec::new(), 1).unwrap());
    let manifest = marker("padded").to_string();
    let mut append = |path: &str, size, content: &mut dyn Read| {
        let mut header = tar::Header::new_gnu();
        header.set_size(size);
        archive.append_data(&mut header, path, content.take(size)).unwrap();
    };
    append("manifests/padded.json", manifest.len() as u64, &mut manifest.as_bytes());
    // Many files, so that no single header gives the size away.
    for index in 0..mebibytes {
        append(&format!("padding/{index}"), 1 << 20, &mut std::io::repeat(0));
    }
    let encoder = archive.into_inner().unwrap();
    Layer { bytes: encoder.finish().unwrap(), ..Layer::raw(Vec::new()).zstd() }
}

#[test]
fn one_that_fails_for_ever_and_one_at_the_size_limit_stop_no_other() {
    let lab = Lab::shared();
    lab.deny("CREATE", &marker("refused"));
    let failing = lab.deploy(&lab.push([&marker("refused")]));
    failing.wait("Installed", false, "InstallFailed");
    let large = lab.deploy(&lab.push_layers(&[padded(127)]));

    let bd = lab.install([&settings("1")]);
    lab.assert_repaired(&settings("1"));
    bd.upgrade([&settings("2")]);
    large.ready();
    assert!(!failing.is("Installed"));
}

#[test]
fn bombs_are_refused_in_bounded_memory() {
    let lab = Lab::private();
    let head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: bomb}\n";
    let yaml = |body: String| Layer::files([("manifests/bomb.yaml", format!("{head}{body}"))]).gzip();
    let aliases = (1..30).map(|level| format!("l{level}: &l{level} [{}]\n", format!("*l{},", level - 1).repeat(9)));
    for (layer, flag) in [
        (padded(1024), "--max-bundle-mib"),
        (yaml(format!("l0: &l0 [x]\n{}", aliases.collect::<String>())), "--max-yaml-alias-nodes"),
        (yaml(format!("data: {}", "[".repeat(1_000_000))), "--max-yaml-depth"),
        (Layer::files([("manifests/bomb.json", "{\"a\":".repeat(1_000_000))]).gzip(), "--max-yaml-depth"),
    ] {
        let bd = lab.deploy(&lab.push_layers(&[layer]));
        assert_eq!(bd.wait_for_message("Installed", flag)["status"], "False");
    }
    let peak = lab.controller().peak_memory();
    assert!(peak < 256 << 20, "{peak} bytes");
    lab.install([&marker("afterwards")]);
}
