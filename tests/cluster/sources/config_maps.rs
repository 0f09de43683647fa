use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use super::*;

#[test]
fn config_maps_are_merged_and_watched() {
    let lab = Lab::shared();
    let map = |name, data| config(&lab.unique(name), data).in_namespace(&lab.system_namespace);
    let text = |content: &str| lab.apply(&map("text", json!({"a.json": content})));
    let entries = ["text", "binary"].map(|name| json!({"configMap": {"name": lab.unique(name)}, "path": "manifests"}));
    let bd = lab.deploy_with("", json!({"source": {"image": null, "configMaps": entries}, "pollInterval": "1h"}));
    bd.wait_for_message("Unpacked", "does not exist");

    text(&settings("1").to_string());
    let binary = json!({"binaryData": {"b.json": STANDARD.encode(marker("second").to_string())}});
    lab.apply(&map("binary", json!({})).with(binary));
    bd.ready();
    assert!(lab.exists(&marker("second")));
    text(&settings("2").to_string());
    eventually_eq(|| lab.version(), "2");

    text("{not a manifest");
    bd.wait_for_message("Unpacked", "a.json");
    lab.apply(&map("binary", json!({"a.json": "{}"})));
    bd.wait_for_message("Unpacked", "also gives the file manifests/a.json");
    lab.delete(&map("text", json!({})));
    bd.wait_for_message("Unpacked", "does not exist");
    lab.assert_repaired(&settings("2"));
}
