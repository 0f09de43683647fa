//! `minimumAge` and `windows`

use jiff::{SignedDuration, Timestamp};

use crate::lab::*;

fn aging(age: &str) -> Value {
    json!({"pollInterval": "1s", "upgrade": {"minimumAge": age}})
}

/// A window of an hour in Tokyo, which opens so many hours from now.
fn window(hours: i64) -> Value {
    let start = Timestamp::now() + SignedDuration::from_hours(hours + 9);
    let schedule = start.strftime("%M %H * * *").to_string();
    json!({"windows": [{"schedule": schedule, "duration": "1h", "timeZone": "Asia/Tokyo"}]})
}

#[track_caller]
pub fn too_recent(bd: &BundleDeployment, version: &str) -> Value {
    eventually_some(&format!("{version} is too recent"), || {
        Some(bd.pending("TooRecent")).filter(|pending| pending["version"] == version)
    })
}

#[track_caller]
fn hours_left(pending: &Value) -> i64 {
    let until: Timestamp = pending["holds"][0]["until"].as_str().unwrap().parse().unwrap();
    assert_mentions(pending["holds"][0]["message"].as_str().unwrap(), &[&until.to_string()]);
    (until.duration_since(Timestamp::now()).as_mins() + 30) / 60
}

#[test]
fn an_offer_ages_across_a_restart_and_then_starts() {
    let lab = Lab::private();
    let bd = lab.deploy_with(&lab.move_tag([&settings("1")]).0, aging("72h"));
    bd.ready();
    lab.move_tag([&settings("2")]);
    let before = bd.pending("TooRecent");
    assert!(hours_left(&before) == 72 && bd.is("Ready"));
    assert_eq!(bd.event("Held")["type"], "Normal");
    steadily("it waits", || lab.version() == "1");

    lab.start_controller(&[]);
    bd.edit(json!({"pollInterval": "1h"}));
    assert_eq!(bd.pending("TooRecent")["holds"], before["holds"]);
    let holds = |run: Run| serde_json::from_str::<Value>(&run.stdout).unwrap()[0]["holds"].take();
    assert_eq!(holds(lab.davit(&["diff", &bd.name, "-o", "json"])), before["holds"]);
    bd.set_upgrade(json!({"minimumAge": "5s"}));
    eventually_eq(|| lab.version(), "2");
}

#[test]
fn of_a_range_the_newest_starts_that_is_old_enough_and_has_kept_its_tag() {
    let lab = Lab::shared();
    let push = |tag: &str, content: &str| lab.registry.push(&lab.namespace, tag, &[Layer::of([&settings(content)])]);
    push("1.0.0", "1.0.0");
    let range = json!({"source": {"image": {"version": "^1"}}});
    let bd = lab.deploy_with(&format!("{}/{}", lab.registry.host, lab.namespace), aging("1h").with(range));
    bd.ready();
    let waivers = ["1.1.0", "1.2.0", "1.3.0", "1.4.0"].map(|version| {
        push(version, version);
        json!({"reason": "TooRecent", "revision": too_recent(&bd, version)["revision"]})
    });
    push("1.3.0", "replaced");
    bd.set_upgrade(json!({"waive": waivers[..3]}));
    eventually_eq(|| bd.status()["installed"]["version"].clone(), "1.2.0");
    too_recent(&bd, "1.4.0");
    assert_eq!((lab.version(), items(&bd.status()["history"]).len()), (json!("1.2.0"), 2));
    bd.waive("TooRecent");
    eventually_eq(|| lab.version(), "1.4.0");
}

#[test]
fn outside_a_window_only_the_first_install_repair_and_rollback_go_on() {
    let lab = Lab::shared();
    let spec = json!({"pollInterval": "1s", "upgrade": window(5)});
    let bd = lab.deploy_with(&lab.move_tag([&settings("1")]).0, spec);
    bd.ready();
    lab.move_tag([&settings("2")]);
    assert!(hours_left(&bd.pending("OutsideWindow")) == 5 && bd.is("Ready"));
    assert_mentions(&lab.davit(&["status", &bd.name]).output(), &["OutsideWindow, for 5h more: ", "in Asia/Tokyo"]);
    lab.assert_repaired(&settings(""));
    assert_eq!(lab.version(), "1");
    bd.waive("OutsideWindow");
    eventually("the offer runs", || lab.version() == "2" && bd.status()["history"][0]["outcome"] == "Healthy");

    lab.davit(&["rollback", &bd.name]).output();
    assert_eq!(lab.version(), "1");
    bd.change_to([&settings("3")]);
    bd.wait("Ready", false, "OutsideWindow");
    assert!(!bd.is("Stalled"));
    bd.set_upgrade(window(0));
    bd.ready();
}

#[test]
fn a_bad_schedule_or_zone_is_named_at_once_and_lets_nothing_start() {
    let lab = Lab::shared();
    let windows = json!([
        {"schedule": "at night", "duration": "1h"},
        {"schedule": "* * * * *", "duration": "1h", "timeZone": "Europe/Atlantis"},
    ]);
    let words = ["windows[0].schedule", "at night", "windows[1].timeZone", "Europe/Atlantis"];
    let bd = lab.install_with([&settings("1")], json!({"upgrade": {"windows": windows}}));
    assert_mentions(&bd.status()["warnings"].to_string(), &words);
    bd.change_to([&settings("2")]);
    assert_mentions(&bd.wait("Stalled", true, "OutsideWindow"), &words);
}
