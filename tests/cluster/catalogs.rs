//! Following a channel of a file-based catalog.

use std::collections::BTreeMap;

use crate::lab::*;

#[derive(Clone)]
struct Entry {
    package: String,
    channel: &'static str,
    edge: Value,
    bundle: Value,
}

fn listed(lab: &Lab, operator: &Operator) -> Entry {
    let (package, name) = (operator.package.clone(), operator.csv.name());
    let identity =
        json!({"type": "olm.package", "value": {"packageName": package, "version": operator.csv["spec"]["version"]}});
    let bundle = json!({"schema": "olm.bundle", "package": package, "name": name, "image": lab.push_operator(operator), "properties": [identity]});
    Entry { package, channel: "stable", edge: json!({"name": name}), bundle }
}

fn entry(lab: &Lab, name: &str, version: &str) -> Entry {
    listed(lab, &lab.operator(name, version))
}

impl Entry {
    fn edge(self, edge: Value) -> Self {
        Self { edge: self.edge.with(edge), ..self }
    }

    fn replacing(self, version: &str) -> Self {
        let name = format!("{}.v{version}", self.package);
        self.edge(json!({"replaces": name}))
    }

    fn property(mut self, kind: &str, value: Value) -> Self {
        self.bundle["properties"].as_array_mut().unwrap().push(json!({"type": kind, "value": value}));
        self
    }

    fn requiring(self, lab: &Lab, name: &str, range: &str) -> Self {
        self.property("olm.package.required", json!({"packageName": lab.unique(name), "versionRange": range}))
    }
}

/// Moves the lab's one catalog tag, and returns it.
fn publish(lab: &Lab, entries: &[&Entry], more: &[Value]) -> String {
    let mut channels = BTreeMap::<_, Vec<_>>::new();
    entries.iter().for_each(|entry| channels.entry((&entry.package, entry.channel)).or_default().push(&entry.edge));
    let mut documents: Vec<_> = entries.iter().map(|entry| entry.bundle.clone()).chain(more.iter().cloned()).collect();
    for ((package, channel), edges) in channels {
        documents.push(json!({"schema": "olm.channel", "package": package, "name": channel, "entries": edges}));
        documents.extend(
            (channel == "stable").then(|| json!({"schema": "olm.package", "name": package, "defaultChannel": channel})),
        );
    }
    let text: String = documents.iter().map(|document| format!("{document}\n")).collect();
    let (repository, labels) =
        (lab.unique("catalog"), json!({"operators.operatorframework.io.index.configs.v1": "/configs"}));
    lab.registry.push_labelled(&repository, "latest", &[Layer::files([("configs/index.json", text)])], labels);
    format!("{}/{repository}:latest", lab.registry.host)
}

fn follow<'a>(lab: &'a Lab, catalog: &str, name: &str, options: Value, spec: Value) -> BundleDeployment<'a> {
    let source = json!({"image": null, "catalog": json!({"ref": catalog, "package": lab.unique(name)}).with(options)});
    let mut spec = json!({"pollInterval": "1s"}).with(spec);
    spec["source"] = source;
    lab.deploy_with("", spec)
}

#[track_caller]
fn runs(bd: &BundleDeployment, version: &str) {
    eventually(&format!("{} runs {version}", bd.name), || {
        bd.status()["installed"]["version"] == version && bd.is("Ready")
    });
}

#[track_caller]
fn warns(bd: &BundleDeployment, words: &str) {
    eventually(&format!("a warning says {words:?}"), || bd.status()["warnings"].to_string().contains(words));
}

/// The versions that were started, newest first.
#[track_caller]
fn history(bd: &BundleDeployment) -> Vec<Value> {
    items(&bd.status()["history"]).iter().map(|entry| entry["version"].clone()).collect()
}

#[test]
fn edges_are_taken_one_at_a_time_and_each_must_turn_healthy() {
    let lab = Lab::shared();
    let slow = lab.operator("op", "1.1.0").broken();
    let (first, second, third) = (
        entry(&lab, "op", "1.0.0"),
        listed(&lab, &slow).replacing("1.0.0"),
        entry(&lab, "op", "1.2.0").replacing("1.1.0"),
    );
    let catalog = publish(&lab, &[&first, &second, &third], &[]);
    let bd = follow(&lab, &catalog, "op", json!({"startingVersion": "1.0.0"}), json!({"pollInterval": "1h"}));
    warns(&bd, "waits until 1.1.0 is healthy");
    assert_eq!(bd.status()["current"]["version"], "1.1.0");

    let pods = || lab.list(&object("v1", "Pod", ""), "");
    eventually("its pod has joined the old one", || pods().len() == 2);
    lab.set_pods_ready(&slow.deployment(), true);
    runs(&bd, "1.2.0");
    assert_eq!(history(&bd), ["1.2.0", "1.1.0", "1.0.0"]);
}

#[test]
fn a_range_caps_it_a_channel_can_change_and_no_path_is_explained() {
    let lab = Lab::shared();
    let (first, second) = (entry(&lab, "op", "1.0.0"), entry(&lab, "op", "2.0.0").replacing("1.0.0"));
    let island = Entry { channel: "island", ..entry(&lab, "op", "9.0.0") };
    let fast = Entry { channel: "fast", ..entry(&lab, "op", "3.0.0").edge(json!({"skipRange": ">=1.0.0 <3.0.0"})) };
    let notice = json!({"reference": {"schema": "olm.channel", "name": "stable"}, "message": "move to fast"});
    let deprecation = json!({"schema": "olm.deprecations", "package": first.package, "entries": [notice]});
    let bd = follow(
        &lab,
        &publish(&lab, &[&first, &second, &island, &fast], &[deprecation]),
        "op",
        json!({"version": "^1"}),
        json!({}),
    );
    runs(&bd, "1.0.0");
    warns(&bd, "move to fast");

    bd.edit(json!({"source": {"catalog": {"channel": "island", "version": null}}}));
    warns(&bd, "no upgrade path");
    runs(&bd, "1.0.0");
    // What is installed has left the catalog.
    publish(&lab, &[&second, &fast], &[]);
    bd.edit(json!({"source": {"catalog": {"channel": "fast"}}}));
    runs(&bd, "3.0.0");
}

#[test]
fn a_held_offer_leaves_it_ready_and_a_newer_entry_skips_that() {
    let lab = Lab::shared();
    let first = entry(&lab, "op", "1.0.0");
    let bd = follow(&lab, &publish(&lab, &[&first], &[]), "op", json!({}), json!({}));
    runs(&bd, "1.0.0");
    let held = listed(&lab, &lab.operator("op", "1.1.0").spec(json!({"minKubeVersion": "9.0.0"}))).replacing("1.0.0");
    publish(&lab, &[&first, &held], &[]);
    assert_eq!(bd.pending("RequirementsNotMet")["version"], "1.1.0");
    assert!(bd.is("Ready"));

    // An edit does not wait behind the offer.
    bd.edit(json!({"config": {"watchNamespaces": [lab.namespace]}}));
    runs(&bd, "1.0.0");
    let skipping = entry(&lab, "op", "1.2.0").replacing("1.1.0").edge(json!({"skipRange": "<1.2.0"}));
    publish(&lab, &[&first, &held, &skipping], &[]);
    runs(&bd, "1.2.0");
}

#[test]
fn a_rolled_back_step_is_not_tried_again_and_can_be_skipped() {
    let lab = Lab::shared();
    let (first, broken) =
        (entry(&lab, "op", "1.0.0"), listed(&lab, &lab.operator("op", "1.1.0").broken()).replacing("1.0.0"));
    let bd = follow(&lab, &publish(&lab, &[&first], &[]), "op", json!({}), json!({}));
    runs(&bd, "1.0.0");
    publish(&lab, &[&first, &broken], &[]);
    eventually_eq(|| bd.status()["installed"]["version"].clone(), "1.1.0");
    bd.set_upgrade(json!({"onTimeout": "Rollback", "timeout": "1s"}));
    bd.held("RolledBack");
    runs(&bd, "1.0.0");

    bd.set_upgrade(json!({"timeout": "10m"}));
    let fix = entry(&lab, "op", "1.1.1").replacing("1.0.0").edge(json!({"skips": [broken.edge["name"]]}));
    publish(&lab, &[&first, &broken, &fix], &[]);
    runs(&bd, "1.1.1");
}

#[test]
fn a_pinned_operator_joins_a_channel_and_each_step_needs_its_approval() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&lab.operator("op", "1.0.0"));
    let (second, third) =
        (entry(&lab, "op", "1.1.0").replacing("1.0.0"), entry(&lab, "op", "1.2.0").replacing("1.1.0"));
    let catalog = json!({"ref": publish(&lab, &[&second, &third], &[]), "package": second.package});
    bd.edit(json!({"source": {"image": null, "catalog": catalog}, "upgrade": {"approval": "Manual"}}));
    for version in ["1.1.0", "1.2.0"] {
        eventually_eq(|| bd.status()["pending"]["version"].clone(), version);
        bd.approve();
        runs(&bd, version);
    }
}

#[test]
fn followers_share_one_pull_and_an_unchanged_poll_fetches_nothing() {
    let lab = Lab::shared();
    let front = Front::of(lab.registry);
    let catalog = front.route(&publish(&lab, &[&entry(&lab, "a", "1.0.0"), &entry(&lab, "b", "1.0.0")], &[]));
    let followers = ["a", "b"].map(|name| follow(&lab, &catalog, name, json!({}), json!({})));
    followers.iter().for_each(|bd| runs(bd, "1.0.0"));
    let polls = front.count("/manifests/latest");
    eventually("both have polled again", || front.count("/manifests/latest") > polls + 4);
    assert_eq!((front.count("/blobs/"), front.count("/manifests/sha256")), (2, 1));
}

fn widget_api(lab: &Lab) -> Value {
    json!({"group": lab.group(), "version": "v1", "kind": "Widget"})
}

/// With a skipRange and no replaces, two versions of a provider once ran side by side.
#[test]
fn dependencies_are_installed_transitively_and_leave_one_version_of_each() {
    let lab = Lab::shared();
    let release = |version: &str| {
        let skipping = |entry: Entry| entry.edge(json!({"skipRange": format!(">=0.0.1 <{version}")}));
        let provider = listed(&lab, &lab.operator("provider", version).owning(&lab.widgets()))
            .property("olm.gvk", widget_api(&lab));
        let consumer = entry(&lab, "consumer", version).property("olm.gvk.required", widget_api(&lab));
        let entries =
            [provider.requiring(&lab, "base", ">=1.0.0"), consumer, entry(&lab, "base", version)].map(skipping);
        publish(&lab, &entries.each_ref(), &[json!({"schema": "olm.channel", "package": "broken", "name": 1})])
    };
    let consumer = follow(&lab, &release("1.0.0"), "consumer", json!({"installDependencies": true}), json!({}));
    let all = [lab.created(&lab.unique("provider")), lab.created(&lab.unique("base")), consumer];
    all.iter().for_each(|bd| runs(bd, "1.0.0"));
    let created = lab.get(&all[0].manifest);
    assert_eq!(created["metadata"]["annotations"]["davit.dev/required-by"], *all[2].name);
    assert_eq!(
        (&created["spec"]["pollInterval"], &created["spec"]["installNamespace"]),
        (&json!("1s"), &json!(lab.namespace))
    );

    let crd = lab.uid(&lab.widgets());
    release("2.0.0");
    all.iter().for_each(|bd| runs(bd, "2.0.0"));
    assert_eq!(lab.list(&lab.operator("", "").condition(), "").len(), 3);
    assert_eq!(lab.uid(&lab.widgets()), crd);
    all[2].uninstall();
    assert!(all[0].is("Ready"));
}

#[test]
fn on_risk_an_upgrade_installs_a_provider_only_once_it_is_approved() {
    let lab = Lab::shared();
    let (base, first) = (entry(&lab, "base", "1.0.0"), entry(&lab, "user", "1.0.0"));
    let spec = json!({"upgrade": {"approval": "OnRisk"}});
    let bd = follow(&lab, &publish(&lab, &[&base, &first], &[]), "user", json!({"installDependencies": true}), spec);
    runs(&bd, "1.0.0");
    let second = entry(&lab, "user", "2.0.0").replacing("1.0.0").requiring(&lab, "base", ">=1.0.0");
    publish(&lab, &[&base, &first, &second], &[]);
    assert_mentions(&bd.held("ApprovalRequired"), &["Another operator is installed", &base.package]);
    assert!(!lab.exists(&object("core.rukpak.io/v1alpha2", "BundleDeployment", &base.package)));
    bd.approve();
    runs(&lab.created(&base.package), "1.0.0");
    runs(&bd, "2.0.0");
}

#[test]
fn a_provider_that_olm_has_gets_no_second_copy() {
    let lab = Lab::shared();
    let base = entry(&lab, "base", "2.0.0").property("olm.gvk", widget_api(&lab));
    let by_name = entry(&lab, "by-name", "1.0.0").requiring(&lab, "base", ">=2.0.0");
    let by_api = entry(&lab, "by-api", "1.0.0").property("olm.gvk.required", widget_api(&lab));
    let catalog = publish(&lab, &[&base, &by_name, &by_api], &[]);
    let olms = |version: &str, phase: &str| {
        let labels = json!({format!("operators.coreos.com/{}.{}", base.package, lab.namespace): ""});
        let state = json!({"metadata": {"labels": labels}, "spec": {"version": version}, "status": {"phase": phase}});
        lab.apply(&lab.cluster_service_version("base").with(state))
    };
    olms("1.0.0", "Succeeded");
    let [by_name, by_api] =
        ["by-name", "by-api"].map(|name| follow(&lab, &catalog, name, json!({"installDependencies": true}), json!({})));
    assert_mentions(&by_name.held("RequirementsNotMet"), &["no second copy", "OLM has 1.0.0 (Succeeded)"]);
    assert_mentions(&by_api.held("RequirementsNotMet"), &["no second copy"]);

    olms("2.0.0", "Installing");
    by_name.wait_for_message("Held", "OLM has 2.0.0 (Installing)");
    assert!(!by_name.is("Stalled") && !by_api.is("Stalled"));
    let csv = olms("2.0.0", "Succeeded");
    runs(&by_name, "1.0.0");
    assert!(!lab.exists(&object("core.rukpak.io/v1alpha2", "BundleDeployment", &base.package)));

    lab.delete(&csv);
    runs(&lab.created(&base.package), "2.0.0");
}

#[test]
fn ambiguity_cycles_and_constraints_are_reported_and_not_guessed() {
    let lab = Lab::shared();
    let offering = |name| entry(&lab, name, "1.0.0").property("olm.gvk", widget_api(&lab));
    let constraint =
        json!({"failureMessage": "certified only", "cel": {"rule": "properties.exists(p, p.type == 'certified')"}});
    let picky = entry(&lab, "picky", "1.0.0")
        .property("olm.gvk.required", widget_api(&lab))
        .property("olm.constraint", constraint);
    let (hen, egg) = (
        entry(&lab, "hen", "1.0.0").requiring(&lab, "egg", ">=1.0.0"),
        entry(&lab, "egg", "1.0.0").requiring(&lab, "hen", ">=1.0.0"),
    );
    let catalog = publish(&lab, &[&offering("left"), &offering("right"), &picky, &hen, &egg], &[]);
    let start = |name| follow(&lab, &catalog, name, json!({"installDependencies": true}), json!({}));
    assert_mentions(
        &start("picky").held("RequirementsNotMet"),
        &["ambiguous", &lab.unique("left"), &lab.unique("right"), "olm.constraint"],
    );

    let (hen, egg) = (start("hen"), lab.created(&lab.unique("egg")));
    [&hen, &egg].iter().for_each(|bd| drop(bd.wait_for_message("Held", "cycle")));
    hen.waive("RequirementsNotMet");
    [&hen, &egg].iter().for_each(|bd| runs(bd, "1.0.0"));
}

#[test]
fn a_provider_stays_within_its_dependents_range_and_a_waiver_moves_both() {
    let lab = Lab::shared();
    let (base, user) = (entry(&lab, "base", "1.0.0"), entry(&lab, "user", "1.0.0").requiring(&lab, "base", "<2.0.0"));
    let catalog = publish(&lab, &[&base, &user], &[]);
    let [provider, dependent] = ["base", "user"].map(|name| follow(&lab, &catalog, name, json!({}), json!({})));
    runs(&dependent, "1.0.0");

    let minor = entry(&lab, "base", "1.5.0").replacing("1.0.0");
    let major = entry(&lab, "base", "2.0.0").replacing("1.5.0").edge(json!({"skipRange": "<2.0.0"}));
    let needy = entry(&lab, "user", "2.0.0").replacing("1.0.0").requiring(&lab, "base", ">=2.0.0");
    publish(&lab, &[&base, &minor, &major, &user, &needy], &[]);
    runs(&provider, "1.5.0");
    [&provider, &dependent].iter().for_each(|bd| drop(bd.wait_for_message("Held", "only move together")));
    provider.waive("RequiredByOthers");
    [&provider, &dependent].iter().for_each(|bd| runs(bd, "2.0.0"));
}

#[test]
fn a_provider_and_its_dependent_never_upgrade_past_each_other() {
    let lab = Lab::shared();
    let (base, user) = (entry(&lab, "base", "1.0.0"), entry(&lab, "user", "1.0.0"));
    let catalog = publish(&lab, &[&base, &user], &[]);
    let both = ["base", "user"].map(|name| follow(&lab, &catalog, name, json!({}), json!({})));
    both.iter().for_each(|bd| runs(bd, "1.0.0"));
    let narrow = entry(&lab, "user", "1.1.0").replacing("1.0.0").requiring(&lab, "base", "<2.0.0");
    publish(&lab, &[&base, &entry(&lab, "base", "2.0.0").replacing("1.0.0"), &user, &narrow], &[]);
    eventually("one of them is held", || both.iter().any(|bd| bd.is("Held")));
    assert!(both.iter().any(|bd| bd.status()["current"]["version"] == "1.0.0"));
}

#[test]
fn an_offer_that_the_catalog_has_withdrawn_does_not_start() {
    let lab = Lab::shared();
    let (first, bad) = (entry(&lab, "op", "1.0.0"), entry(&lab, "op", "2.0.0").replacing("1.0.0"));
    let bd = follow(&lab, &publish(&lab, &[&first], &[]), "op", json!({}), json!({}));
    runs(&bd, "1.0.0");
    bd.set_upgrade(json!({"approval": "Manual"}));
    publish(&lab, &[&first, &bad], &[]);
    bd.held("ApprovalRequired");
    let mut fix = entry(&lab, "op", "2.0.1").replacing("1.0.0").edge(json!({"skips": [bad.edge["name"]]}));
    fix.bundle["image"] = format!("{}/absent:1", lab.registry.host).into();
    publish(&lab, &[&first, &bad, &fix], &[]);
    bd.wait("Unpacked", false, "UnpackFailed");
    eventually_eq(|| bd.status()["pending"].clone(), Value::Null);
}

/// A first install would begin at `startingVersion` again.
#[test]
fn a_follower_that_has_lost_its_state_never_goes_backwards() {
    let lab = Lab::private();
    let cases = [
        ("state", "davit.state.", false),
        ("store", "davit.", false),
        ("state-edited", "davit.state.", true),
        ("store-edited", "davit.", true),
    ];
    let channels = cases.map(|(name, ..)| {
        let step = |version, from| entry(&lab, name, version).replacing(from);
        [entry(&lab, name, "1.0.0"), step("1.1.0", "1.0.0"), step("1.2.0", "1.1.0")]
    });
    let release = |count| publish(&lab, &Vec::from_iter(channels.iter().flat_map(|all| &all[..count])), &[]);
    let catalog = release(2);
    let followers =
        cases.map(|(name, ..)| follow(&lab, &catalog, name, json!({"startingVersion": "1.0.0"}), json!({})));
    followers.iter().for_each(|bd| runs(bd, "1.1.0"));

    lab.kill_controller();
    for (bd, (_, lost, is_edited)) in followers.iter().zip(cases) {
        let secrets = bd.stored(lost);
        assert!(!secrets.is_empty());
        secrets.iter().for_each(|secret| lab.delete(secret));
        if is_edited {
            bd.edit(json!({"source": {"catalog": {"version": "^1"}}}));
        }
    }
    release(3);
    lab.start_controller(&[]);
    for bd in &followers {
        runs(bd, "1.2.0");
        assert_eq!(history(bd), ["1.2.0", "1.1.0"], "{}", bd.name);
    }
}

#[test]
fn a_provider_stays_held_for_its_dependent_across_a_restart_and_the_loss_of_its_store() {
    let lab = Lab::private();
    let (base, user) = (entry(&lab, "base", "1.0.0"), entry(&lab, "user", "1.0.0").requiring(&lab, "base", "<2.0.0"));
    let catalog = publish(&lab, &[&base, &user], &[]);
    let [provider, dependent] = ["base", "user"].map(|name| follow(&lab, &catalog, name, json!({}), json!({})));
    [&provider, &dependent].iter().for_each(|bd| runs(bd, "1.0.0"));
    // An offer of its own must not keep it from learning again what it requires now.
    dependent.set_upgrade(json!({"approval": "Manual"}));
    let offer = entry(&lab, "user", "1.1.0").replacing("1.0.0").requiring(&lab, "base", "<2.0.0");
    let major = entry(&lab, "base", "2.0.0").replacing("1.0.0");
    publish(&lab, &[&base, &major, &user], &[]);
    provider.held("RequiredByOthers");

    let (state, store) = ("davit.state.", "davit.");
    let rounds = [("nothing", false), (state, false), (store, false), (state, true), (store, true)];
    for (minor, (lost, has_offer)) in (1..).zip(rounds) {
        let version = &*format!("2.{minor}.0");
        lab.kill_controller();
        dependent.stored(lost).iter().for_each(|secret| lab.delete(secret));
        // Another offer tells the new controller's hold from the one that the old left in the status.
        let newer = entry(&lab, "base", version).replacing("2.0.0").edge(json!({"skipRange": format!("<{version}")}));
        publish(&lab, &[&base, &major, &newer, &user, &offer][..4 + usize::from(has_offer)], &[]);
        lab.start_controller(&[]);
        eventually_eq(|| provider.status()["pending"]["version"].clone(), version);
        assert_mentions(&provider.held("RequiredByOthers"), &[&dependent.name]);
        assert_eq!(history(&provider), ["1.0.0"]);
    }

    dependent.uninstall();
    runs(&provider, "2.5.0");
}

#[test]
fn a_pinned_operator_joins_a_channel_at_its_own_version() {
    let lab = Lab::shared();
    let bd = lab.install_operator(&lab.operator("op", "1.1.0"));
    let step = |version, from| entry(&lab, "op", version).replacing(from);
    let all = [entry(&lab, "op", "1.0.0"), step("1.1.0", "1.0.0"), step("1.2.0", "1.1.0"), step("1.3.0", "1.2.0")];
    let catalog = json!({"ref": publish(&lab, &[&all[0]], &[]), "package": all[0].package, "startingVersion": "1.0.0"});
    bd.edit(json!({"source": {"image": null, "catalog": catalog}, "pollInterval": "1s"}));
    warns(&bd, "no upgrade path");
    runs(&bd, "1.1.0");

    publish(&lab, &all.each_ref(), &[]);
    runs(&bd, "1.3.0");
    assert_eq!(history(&bd), ["1.3.0", "1.2.0", "1.1.0"]);
}

#[test]
fn a_bundle_tag_that_is_pushed_again_mends_an_invalid_or_held_bundle_and_leaves_an_installed_one() {
    let lab = Lab::shared();
    let (operator, repository) = (lab.operator("op", "1.0.0"), lab.unique("bundle"));
    let annotations = json!({"annotations": {"operators.operatorframework.io.bundle.package.v1": operator.package}});
    let push = |extra: String| {
        let files = [
            ("metadata/annotations.yaml", annotations.to_string()),
            ("manifests/csv.yaml", operator.csv.to_string()),
            ("manifests/extra.yaml", extra),
        ];
        lab.registry.push(&repository, "v1", &[Layer::files(files)])
    };
    let mut tagged = listed(&lab, &operator);
    tagged.bundle["image"] = format!("{}/{repository}:v1", lab.registry.host).into();
    push("Not: [yaml".into());
    let bd = follow(&lab, &publish(&lab, &[&tagged], &[]), "op", json!({}), json!({}));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["extra.yaml"]);
    push(config("refused", json!({"not a key": ""})).to_string());
    bd.held("Rejected");
    let mended = push(settings("1").to_string());
    runs(&bd, "1.0.0");

    // The notice shows that a poll has followed the push.
    push(settings("2").to_string());
    let notice = json!({"reference": {"schema": "olm.package"}, "message": "polled since"});
    publish(&lab, &[&tagged], &[json!({"schema": "olm.deprecations", "package": tagged.package, "entries": [notice]})]);
    warns(&bd, "polled since");
    assert_eq!(bd.status()["resolvedSource"]["image"]["ref"], mended);
    assert_eq!(lab.version(), "1");
}

#[test]
fn under_a_minimum_age_an_earlier_step_starts_unless_the_catalog_has_dropped_it() {
    let lab = Lab::shared();
    let step = |version| entry(&lab, "op", version).edge(json!({"skipRange": format!("<{version}")}));
    let (first, second) = (entry(&lab, "op", "1.0.0"), step("1.1.0").replacing("1.0.0"));
    let (third, fourth) = (step("1.2.0").replacing("1.1.0"), step("1.3.0").replacing("1.1.0"));
    let policy = json!({"upgrade": {"minimumAge": "1h"}});
    let bd = follow(&lab, &publish(&lab, &[&first], &[]), "op", json!({}), policy);
    runs(&bd, "1.0.0");
    let offer = |entries: &[&Entry], version| {
        publish(&lab, entries, &[]);
        json!({"reason": "TooRecent", "revision": crate::timing::too_recent(&bd, version)["revision"]})
    };
    let waivers = [offer(&[&first, &second], "1.1.0"), offer(&[&first, &second, &third], "1.2.0")];
    offer(&[&first, &second, &fourth], "1.3.0");
    bd.set_upgrade(json!({"waive": waivers}));
    runs(&bd, "1.1.0");
    crate::timing::too_recent(&bd, "1.3.0");
    assert_eq!(history(&bd), ["1.1.0", "1.0.0"]);
}
