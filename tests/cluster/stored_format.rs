//! What a released build stored must open whole in every later one. tests/fixtures/stored describes the fixture.

use std::fs::File;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::lab::*;

const UPGRADED: [&str; 3] = ["chunked", "chart", "operator"];

/// The fixture, back in a cluster.
struct Restored<'lab> {
    lab: &'lab Lab,
    fixture: Value,
    /// Stands in for `registry.example`, which the fixture's sources name.
    mirror: Front,
    /// The controller's proxy. It closes every connection, so that nothing is ever asked of that host itself.
    dead_end: Listener,
}

impl<'lab> Restored<'lab> {
    fn new(lab: &'lab Lab, path: &str) -> Self {
        let fixture = serde_json::from_reader(zstd::Decoder::new(File::open(repository(path)).unwrap()).unwrap());
        let (mirror, dead_end) = (Front::of(lab.registry), Listener::serve(|_| async {}));
        let restored = Self { lab, fixture: fixture.unwrap(), mirror, dead_end };
        for object in restored.all("objects").iter().filter(|object| !lab.exists(object)) {
            restored.create(object);
        }
        restored.all("bundleDeployments").iter().for_each(|bd| restored.create_with_status(bd));
        for mut secret in restored.all("secrets").iter().cloned() {
            if let Some(owner) = secret.pointer_mut("/metadata/ownerReferences/0") {
                owner["uid"] = lab.uid(restored.captured(owner["name"].as_str().unwrap())).into();
            }
            restored.create(&secret);
        }
        restored.push_images();
        restored
    }

    fn all(&self, part: &str) -> &[Value] {
        items(&self.fixture[part])
    }

    fn captured(&self, name: &str) -> &Value {
        self.all("bundleDeployments").iter().find(|bd| bd.name() == name).unwrap()
    }

    /// Creating an object makes its creator the manager of every field, so the captured managers are put back.
    fn create(&self, object: &Value) {
        let dropped = json!({"uid": null, "resourceVersion": null, "managedFields": null});
        self.lab.create_all("lab", &[object.with(json!({"metadata": dropped, "status": null}))]);
        self.lab.patch(object, json!({"metadata": {"managedFields": object["metadata"]["managedFields"]}}));
    }

    /// A new object has generation 1, which its status must describe.
    fn create_with_status(&self, bd: &Value) {
        self.create(bd);
        let first = json!({"observedGeneration": 1});
        let conditions: Vec<_> = items(&bd["status"]["conditions"]).iter().map(|one| one.with(first.clone())).collect();
        let status = bd["status"].with(first).with(json!({"conditions": conditions}));
        self.lab.patch_as("davit", bd, "/status", json!({"status": status}));
    }

    fn push_images(&self) {
        let blob = |text: &Value| Layer::raw(BASE64_STANDARD.decode(text.as_str().unwrap()).unwrap());
        self.lab.registry.manifest("stored", &self.all("blobs").iter().map(blob).collect::<Vec<_>>());
        for manifest in self.all("manifests") {
            self.lab.registry.push_manifest("stored", "offer", manifest);
        }
    }

    /// Starts it with the registry down.
    fn start_controller(&self) {
        self.mirror.set_rule(|_| Reply::Status(404, "Content-Type", "text/plain".into()));
        let mirror = format!("--registry-mirror=registry.example=http://{}", self.mirror.host);
        let proxy = format!("HTTPS_PROXY=http://{}", self.dead_end.address);
        self.lab.start_controller(&[&mirror, &proxy, "NO_PROXY=127.0.0.1"]);
    }

    /// What the ConfigMap that is named after a BundleDeployment says.
    fn version(&self, name: &str) -> Value {
        self.lab.field(&marker(name), "/data/version")
    }

    /// The captured objects of one BundleDeployment, but for CRDs, whose deletion would take others along.
    fn objects_of(&self, name: &str) -> impl Iterator<Item = &Value> {
        let is_its = move |object: &&Value| object["metadata"]["labels"][OWNER_NAME] == name;
        self.all("objects").iter().filter(is_its).filter(|object| object["kind"] != "CustomResourceDefinition")
    }

    #[track_caller]
    fn assert_as_captured(&self, name: &str) {
        let content = |object: &Value| {
            // Pods are restarted for a ServiceAccount with a new UID, which every restored one has.
            let pods = json!({"template": {"metadata": {"annotations": {"davit.dev/account-uid": null}}}});
            object.with(json!({"metadata": null, "status": null, "spec": pods, "labels": object["metadata"]["labels"]}))
        };
        for object in self.objects_of(name) {
            eventually_eq(|| content(&self.lab.get(object)), content(object));
        }
    }
}

fn ids(status: &Value) -> Vec<Value> {
    items(&status["history"]).iter().map(|entry| entry["revision"].clone()).collect()
}

fn it_is_taken_up_unchanged(restored: &Restored) {
    let lab = restored.lab;
    let uids = || restored.all("objects").iter().map(|object| lab.uid(object)).collect::<Vec<_>>();
    let before = uids();
    restored.start_controller();
    lab.created("held").wait("Unpacked", false, "UnpackFailed");
    lab.falls_silent();
    assert_eq!(uids(), before);
    assert!(restored.all("secrets").iter().all(|secret| lab.exists(secret)));
    for captured in restored.all("bundleDeployments") {
        let (now, then) = (lab.field(captured, "/status"), &captured["status"]);
        assert_eq!((&now["current"], &now["installed"], ids(&now)), (&then["current"], &then["installed"], ids(then)));
        restored.assert_as_captured(captured.name());
    }
}

fn every_object_is_repaired_without_the_registry(restored: &Restored) {
    let (lab, names) = (restored.lab, restored.all("bundleDeployments").iter().map(Manifest::name));
    names.clone().flat_map(|name| restored.objects_of(name)).for_each(|object| lab.delete(object));
    names.for_each(|name| restored.assert_as_captured(name));
    UPGRADED.iter().for_each(|name| lab.created(name).ready());
    assert!(!lab.exists(&job("once", "")), "a Job that had completed runs again");
}

fn an_upgrade_under_way_finishes_or_rolls_back(restored: &Restored) {
    let lab = restored.lab;
    let (finishing, failing) = (lab.created("finishing"), lab.created("failing"));
    failing.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    // Pods of the Deployment that was deleted may still be going.
    let pods = || lab.list(&object("v1", "Pod", ""), "app=finishing").len();
    eventually_eq(pods, 1);
    lab.set_pods_ready(&deployment("finishing", ""), true);
    finishing.ready();
    assert_eq!(finishing.config_names(), ["finishing", "finishing-new"]);

    eventually_eq(|| failing.config_names(), ["failing", "failing-old"]);
    assert_eq!((restored.version("failing"), lab.image(&deployment("failing", ""))), (json!("1"), json!("app:1")));
}

fn approved_ids_start(restored: &Restored) {
    let lab = restored.lab;
    restored.mirror.set_rule(|_| Reply::Forward);
    let held = lab.created("held");
    held.refresh();
    held.wait("Unpacked", true, "UnpackSuccessful");
    held.held("RequirementsNotMet");
    assert_eq!(held.hold_reasons(), ["RequirementsNotMet"]);
    lab.apply(&namespace("stored-late"));

    let offers = restored.fixture["offers"].as_object().unwrap();
    offers.iter().for_each(|(name, offer)| lab.created(name).pin(offer["image"].as_str().unwrap()));
    for (name, offer) in offers {
        eventually_eq(|| lab.created(name).status()["installed"]["revision"].clone(), offer["revision"].clone());
    }
    held.ready();
}

fn a_timeout_and_the_command_roll_back_without_the_registry(restored: &Restored) {
    let lab = restored.lab;
    restored.start_controller();
    let all = UPGRADED.map(|name| lab.created(name));
    all.iter().for_each(|bd| bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"})));
    for bd in &all {
        let captured = &restored.captured(&bd.name)["status"];
        eventually_eq(|| bd.status()["installed"].clone(), captured["current"].clone());
        restored.assert_as_captured(&bd.name);

        bd.set_upgrade(json!({"timeout": "10m"}));
        lab.davit(&["rollback", &bd.name, ids(captured)[1].as_str().unwrap(), "--no-wait"]).output();
    }
    for bd in &all {
        bd.ready();
        assert_eq!(restored.version(&bd.name), "1");
    }
}

fn the_command_says_that_it_cannot_restore_their_values(restored: &Restored) {
    let (lab, bd) = (restored.lab, restored.lab.created("chart"));
    let id = bd.status()["current"]["revision"].clone();
    bd.edit(json!({"suspend": true, "config": {"values": {"added": "later"}}}));
    let refusal = lab.davit(&["rollback", &bd.name, id.as_str().unwrap()]).error();
    assert_mentions(&refusal, &["does not record", "by hand"]);
}

#[test]
fn what_dde9f8a_stored_is_opened_repaired_from_and_rolled_back_to() {
    let lab = Lab::private_named("stored");
    let restored = Restored::new(&lab, "tests/fixtures/stored/dde9f8a.json.zst");
    it_is_taken_up_unchanged(&restored);
    every_object_is_repaired_without_the_registry(&restored);
    an_upgrade_under_way_finishes_or_rolls_back(&restored);
    approved_ids_start(&restored);
    a_timeout_and_the_command_roll_back_without_the_registry(&restored);
    the_command_says_that_it_cannot_restore_their_values(&restored);
}
