//! Data that a deletion would take with it, and the passwords that open it.

use crate::lab::*;

fn owned_by(object: &Value, owner: &Value) -> Value {
    let reference = json!({"apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": owner.name(), "uid": owner["metadata"]["uid"]});
    object.with(json!({"metadata": {"ownerReferences": [reference]}}))
}

fn unbound(name: &str) -> Value {
    claim(name).annotated("davit.dev/ignore-health", "true")
}

#[test]
fn a_resource_that_owns_a_claim_through_another_object_is_released() {
    for uninstalls in [false, true] {
        let lab = Lab::shared();
        let (database, cache) = (lab.widget("database"), lab.widget("cache"));
        let bd = lab.install([&lab.widgets(), &database, &cache]);
        let between = lab.apply(&owned_by(&marker("between"), &lab.get(&database)));
        let disk = lab.apply(&owned_by(&claim("disk"), &between));

        if uninstalls {
            bd.uninstall()
        } else {
            bd.upgrade([&marker("other")])
        }
        assert!(!lab.exists(&cache));
        assert_eq!(lab.field(&database, "/metadata/annotations")["davit.dev/released-by"], bd.name);
        assert_eq!(lab.uid(&disk), disk["metadata"]["uid"]);
        eventually("an Event names the claim", || json!(bd.events()).to_string().contains("/disk"));
    }
}

#[test]
fn a_storage_class_stays_while_a_claim_names_it() {
    let lab = Lab::shared();
    let (used, unused) =
        (lab.storage_class(), lab.storage_class().with(json!({"metadata": {"name": lab.unique("unused")}})));
    let bd = lab.install([&used, &unused]);
    lab.apply(&claim("disk").with(json!({"spec": {"storageClassName": used.name()}})));
    bd.upgrade([&marker("other")]);
    assert_eq!((lab.exists(&used), lab.exists(&unused)), (true, false));
}

fn chart_with_password(lab: &Lab, others: &[Value]) -> String {
    let login = secret("login", json!({"password": "{{ randAlphaNum 16 }}", "version": "{{ .Values.version }}"}));
    let templates =
        others.iter().chain([&login]).map(|one| (format!("templates/{}.yaml", one.name()), format!("{one:#}")));
    let chart = ("Chart.yaml".to_owned(), "apiVersion: v2\nname: db\nversion: 1.0.0\n".to_owned());
    lab.push_layers(&[Layer::files(templates.chain([chart]))])
}

fn at_version(version: &str) -> Value {
    json!({"config": {"values": {"version": version}}})
}

#[test]
fn a_deleted_secret_comes_back_with_the_password_that_was_live() {
    let (lab, login) = (Lab::private(), secret("login", json!({})));
    let bd = lab.deploy_with(&chart_with_password(&lab, &[]), at_version("1"));
    bd.ready();
    let password = || lab.field(&login, "/data/password");
    let first = password();
    bd.edit(at_version("2"));
    bd.ready();
    lab.assert_repaired(&login);
    assert_eq!(password(), first);

    lab.falls_silent();
    lab.kill_controller();
    lab.delete(&login);
    lab.start_controller(&[]);
    eventually_eq(password, first);
}

#[test]
fn an_uninstall_keeps_a_generated_password_only_with_the_volume_that_it_opens() {
    for shipped in [vec![unbound("disk")], vec![]] {
        let lab = Lab::shared();
        let bd = lab.deploy_with(&chart_with_password(&lab, &shipped), at_version("1"));
        bd.ready();
        let password = || lab.field(&secret("login", json!({})), "/data/password");
        let first = password();
        bd.uninstall();
        assert_eq!(password().is_null(), shipped.is_empty());

        lab.deploy_with(&chart_with_password(&lab, &shipped), at_version("1")).ready();
        assert_eq!(password() == first, !shipped.is_empty());
    }
}

#[test]
fn a_generated_value_in_a_new_place_is_the_live_one() {
    let lab = Lab::shared();
    let made_up = r#"{{ $word := randAlphaNum 16 }}{{ $pin := randAlpha 6 }}{{ $ca := genCA "ca" 9 }}"#;
    let login = secret("login", json!({"password": "{{ $word }}", "pin": "{{ $pin }}"}));
    let second = secret("second", json!({"password": "{{ $word }}", "pin": "{{ $pin }}"}));
    let mut guard = lab.widget_webhook();
    guard["webhooks"][0]["clientConfig"]["caBundle"] = json!("{{ $ca.Cert | b64enc }}");
    let chart = |objects: &[Value]| {
        lab.push_chart(&[made_up.to_owned() + &String::from_iter(objects.iter().map(|it| format!("\n---\n{it:#}")))])
    };
    let bd = lab.deploy(&chart(&[login.clone(), guard.clone()]));
    bd.ready();
    let authority = |index: usize| lab.field(&guard, &format!("/webhooks/{index}/clientConfig/caBundle"));
    let (data, ca) = (lab.field(&login, "/data"), authority(0));

    let webhooks = [guard["webhooks"][0].clone(), guard["webhooks"][0].with(json!({"name": "second.example.com"}))];
    let with_copy = login.with(json!({"stringData": {"copy": "{{ $word }}"}}));
    bd.pin(&chart(&[with_copy, second.clone(), guard.with(json!({"webhooks": webhooks}))]));
    bd.ready();
    assert_eq!(lab.field(&login, "/data"), data.with(json!({"copy": data["password"]})));
    assert_eq!((lab.field(&second, "/data"), [0, 1].map(authority)), (data, [ca.clone(), ca]));
}

#[test]
fn a_generated_password_stays_with_a_claim_that_an_operator_may_have_made() {
    for has_claim in [true, false] {
        let lab = Lab::shared();
        lab.apply(&lab.widgets());
        lab.collection(&lab.widget("database"));
        let bd = lab.deploy_with(&chart_with_password(&lab, &[lab.widget("database")]), at_version("1"));
        bd.ready();
        if has_claim {
            lab.apply(&claim("disk"));
        }
        bd.uninstall();
        assert_eq!(lab.exists(&secret("login", json!({}))), has_claim);
    }
}

#[test]
fn the_real_password_in_an_ignored_key_is_restored_and_outlasts_the_uninstall() {
    let lab = Lab::shared();
    let [login, unused] = ["login", "unused"].map(|name| secret(name, json!({"password": "changeme"})));
    let bd = lab.install_with([&login, &unused], json!({"drift": {"ignore": [{"paths": ["/data/password"]}]}}));
    let state = bd.stored("davit.state.").remove(0);
    // The second change is of a field that is no longer davit's.
    for password in ["Zmlyc3Q=", "cmVhbA=="] {
        let before = lab.field(&state, "/data/generated");
        lab.patch_as("operator", &login, "", json!({"data": {"password": password}}));
        eventually("it is stored", || lab.field(&state, "/data/generated") != before);
    }
    lab.assert_repaired(&login);
    assert_eq!(lab.field(&login, "/data/password"), "cmVhbA==");
    bd.uninstall();
    assert_eq!((lab.field(&login, "/data/password"), lab.exists(&unused)), (json!("cmVhbA=="), false));
}

#[test]
fn a_resource_waits_while_the_owner_of_a_claim_cannot_be_listed() {
    let lab = Lab::private_behind_gateway(&[]);
    lab.apply(&loose_crd(&lab.group(), "v1", "Instance", json!({"type": "object"})));
    let (database, instance) = (lab.widget("database"), object(&format!("{}/v1", lab.group()), "Instance", "one"));
    let bd = lab.install([&lab.widgets(), &database, &marker("unrelated")]);
    let between = lab.apply(&owned_by(&instance, &lab.get(&database)));
    let disk = lab.apply(&owned_by(&claim("disk"), &between));
    lab.gateway().refuse(500, |_, path| path.contains("/instances"));

    bd.upgrade([&lab.widgets(), &database]);
    assert!(!lab.exists(&marker("unrelated")));
    bd.change_to([&lab.widgets()]);
    eventually("status names the cause", || bd.status().to_string().contains("/disk through kind Instance"));
    lab.gateway().restore();
    bd.ready();
    assert_eq!(lab.field(&database, "/metadata/annotations")["davit.dev/released-by"], bd.name);
    assert_eq!(lab.uid(&disk), disk["metadata"]["uid"]);
}

#[test]
fn a_crd_or_a_volume_that_comes_back_is_a_warning() {
    let lab = Lab::shared();
    let spec = json!({"capacity": {"storage": "1Gi"}, "accessModes": ["ReadWriteOnce"], "storageClassName": lab.unique("none"), "hostPath": {"path": "/data"}});
    for lost in [lab.widgets(), object("v1", "PersistentVolume", &lab.unique("volume")).with(json!({"spec": spec}))] {
        let bd = lab.install([&lost]);
        lab.assert_repaired(&lost);
        assert_mentions(&bd.event("DataLost").to_string(), &["Warning", lost.name()]);
        assert!(bd.events().iter().all(|event| event["reason"] != "Repaired"));
    }
}

#[test]
fn a_secret_with_keys_that_an_operator_wrote_is_not_pruned() {
    let lab = Lab::shared();
    let [filled, plain] = ["filled", "plain"].map(|name| secret(name, json!({"user": "a"})));
    let bd = lab.install([&filled, &plain]);
    lab.patch_as("operator", &filled, "", json!({"data": {"key": "YQ=="}}));
    lab.assert_repaired(&plain);
    bd.upgrade([&marker("other")]);
    assert_eq!((lab.field(&filled, "/data/key"), lab.exists(&plain)), (json!("YQ=="), false));
}

#[test]
fn a_claim_that_comes_back_empty_is_a_warning() {
    let lab = Lab::shared();
    let bd = lab.install([&unbound("disk")]);
    lab.assert_repaired(&claim("disk"));
    assert_eq!(bd.event("ClaimLost")["type"], "Warning");
    eventually("status tells", || bd.status().to_string().contains("without its data"));
    assert!(bd.events().iter().all(|event| event["reason"] != "Repaired"));
}

#[test]
fn a_repair_does_not_run_a_job_again_for_what_admission_did_to_it() {
    let lab = Lab::shared();
    let mirror = lab.enforce(&["jobs"], |object| match object.pointer("/spec/template/spec/containers/0/image") {
        Some(_) if object["status"] == json!({}) => Verdict::Patch(
            json!([{"op": "replace", "path": "/spec/template/spec/containers/0/image", "value": "mirror/app:1"}]),
        ),
        _ => Verdict::Allow,
    });
    let setup = job("setup", "app:1").annotated("note", "shipped");
    let bd = lab.deploy(&lab.push([&setup]));
    lab.finish(&setup);
    bd.ready();
    let uid = lab.uid(&setup);

    lab.patch_as("kubectl-edit", &setup, "", json!({}).annotated("note", "edited"));
    eventually_eq(|| lab.field(&setup, "/metadata/annotations/note"), "shipped");
    assert_eq!((lab.uid(&setup), lab.image(&setup)), (uid, json!("mirror/app:1")));
    lab.delete(&mirror.manifest);
}

#[test]
fn an_uninstall_leaves_no_aggregated_role_and_logs_each_deletion() {
    let lab = Lab::private();
    let labels = json!({"part-of": lab.namespace});
    let aggregate = |name: String| {
        let rule = json!({"clusterRoleSelectors": [{"matchLabels": labels}]});
        lab.cluster_role(&name).with(json!({"rules": null, "aggregationRule": rule}))
    };
    let part = |index| {
        let rules = read_rules(&format!("things{index}"));
        lab.cluster_role(&format!("part{index}")).with(json!({"metadata": {"labels": labels}, "rules": rules}))
    };
    let wholes = (0..5).map(|index| aggregate(format!("whole{index}")));
    let objects: Vec<_> =
        wholes.chain((0..5).map(part)).chain((0..150).map(|index| marker(&format!("m{index}x")))).collect();
    let bd = lab.install(&objects);
    eventually_eq(|| items(&lab.field(&objects[4], "/rules")).len(), 5);

    bd.uninstall();
    steadily("no role comes back", || objects[..10].iter().all(|role| !lab.exists(role)));
    let log = lab.controller_log();
    let deletions: String = log.lines().filter(|line| line.contains("deleted")).collect();
    assert_mentions(&deletions, &objects.iter().map(Value::name).collect::<Vec<_>>());
}
