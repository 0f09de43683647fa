//! Pulling from real registries, and from ones that misbehave.

use std::time::Duration;

use crate::lab::*;

fn pull_secret(lab: &Lab, host: &str, password: &str) -> Value {
    let logins = json!({"auths": {host: {"username": Registry::USER, "password": password}}});
    secret(&lab.unique("login"), json!({".dockerconfigjson": logins.to_string()}))
        .with(json!({"type": "kubernetes.io/dockerconfigjson"}))
        .in_namespace(&lab.system_namespace)
}

fn image_options(options: Value) -> Value {
    json!({"source": {"image": options}})
}

#[test]
fn a_private_registry_needs_trust_and_a_login_which_can_be_rotated() {
    let lab = Lab::shared();
    let mut registry = Registry::with_login();
    let login = pull_secret(&lab, &registry.host, Registry::PASSWORD);
    let first = registry.push("shop", "v1", &[Layer::of([&marker("first")])]);
    let bd = lab.deploy_with(&first, image_options(json!({"pullSecret": login.name()})));
    bd.wait_for_message("Unpacked", login.name());
    lab.apply(&login);
    bd.wait_for_message("Unpacked", "certificate");
    bd.edit(image_options(json!({"certificateData": registry.authority})));
    bd.ready();

    registry.set_password(Registry::NEW_PASSWORD);
    bd.pin(&registry.push("shop", "v2", &[Layer::of([&marker("second")])]));
    bd.wait("Unpacked", false, "UnpackFailed");
    lab.apply(&pull_secret(&lab, &registry.host, Registry::NEW_PASSWORD));
    bd.ready();
    assert_eq!(bd.config_names(), ["second"]);
    assert!(!format!("{:?} {}", bd.events(), lab.controller_log()).contains("-password"));
}

#[test]
fn neither_a_login_nor_what_it_pulled_is_shared() {
    let lab = Lab::shared();
    let registry = Registry::with_login();
    let login = lab.apply(&pull_secret(&lab, &registry.host, Registry::PASSWORD));
    let image = registry.push("shop", "v1", &[Layer::of([&marker("private")])]);
    let trusting = image_options(json!({"insecureSkipTLSVerify": true}));
    lab.deploy_with(&image, trusting.with(image_options(json!({"pullSecret": login.name()})))).ready();

    let other = lab
        .deploy_with(&image, trusting.with(json!({"installNamespace": lab.unique("other"), "createNamespace": true})));
    assert_mentions(&other.wait("Unpacked", false, "UnpackFailed"), &["pullSecret"]);
    assert_eq!(other.condition("Installed")["reason"], "UnpackFailed");
}

#[test]
fn a_pull_secret_may_not_be_one_of_davits_own() {
    let lab = Lab::shared();
    let state = format!("davit.state.{}", lab.install([&marker("first")]).name);
    let bd = lab.deploy_with(&lab.push([&marker("second")]), image_options(json!({"pullSecret": state})));
    assert_mentions(&bd.wait("Unpacked", false, "UnpackFailed"), &[&state]);
}

#[test]
fn an_image_pushed_late_is_found() {
    let lab = Lab::shared();
    let tag = format!("{}/{}:moving", lab.registry.host, lab.namespace);
    let bd = lab.deploy_with(&tag, image_options(json!({"plainHTTP": true})));
    assert_mentions(&bd.wait("Unpacked", false, "UnpackFailed"), &[&tag]);
    lab.move_tag([&marker("late")]);
    bd.ready();
}

#[test]
fn retry_after_is_honoured() {
    let lab = Lab::shared();
    let front = Front::of(lab.registry);
    let mut busy = true;
    front.set_rule(move |seen| match seen.path.contains("/manifests/") && std::mem::take(&mut busy) {
        true => Reply::Status(429, "Retry-After", "4".into()),
        false => Reply::Forward,
    });
    lab.deploy(&front.route(&lab.push([&marker("settings")]))).ready();

    let seen = front.seen();
    let refused = seen.iter().position(|seen| seen.path.contains("/manifests/")).unwrap();
    assert!(seen[refused + 1].at - seen[refused].at >= Duration::from_secs(4), "{seen:#?}");
}

#[test]
fn an_expired_token_is_renewed_however_the_registry_refuses_it() {
    let lab = Lab::shared();
    for code in [400, 401, 403] {
        let front = Front::of(lab.registry);
        let challenge = format!("Bearer realm=\"http://{}/token\",service=\"lab\"", front.host);
        let (mut issued, mut expired) = (0, 0);
        front.set_rule(move |seen| {
            if seen.path == "/token" {
                issued += 1;
                return Reply::Body(json!({"token": issued.to_string(), "expires_in": 3600}).to_string().into());
            }
            // The first token lasts for the manifest, and no longer.
            expired = expired.max(u32::from(seen.path.contains("/blobs/")));
            let token =
                seen.headers.get("Authorization").and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
            match token.and_then(|token| token.parse::<u32>().ok()) {
                Some(token) if token > expired => Reply::Forward,
                Some(_) => Reply::Status(code, "WWW-Authenticate", challenge.clone()),
                None => Reply::Status(401, "WWW-Authenticate", challenge.clone()),
            }
        });
        let bd = lab.deploy(&front.route(&lab.push([&marker(&format!("after{code}"))])));
        bd.ready();
        assert_eq!(front.count("/token"), 2, "after {code}");
    }
}

#[test]
fn layers_of_every_encoding_apply_in_order_with_whiteouts() {
    let lab = Lab::shared();
    let file = |name, layer| (format!("manifests/{name}.json"), config(name, json!({"layer": layer})).to_string());
    let bd = lab.deploy(
        &lab.push_layers(&[
            Layer::files([
                file("kept", "1"),
                file("changed", "1"),
                file("removed", "1"),
                ("ballast".into(), noise(1, 1 << 20)),
            ])
            .gzip(),
            Layer::files([file("changed", "2"), ("manifests/.wh.removed.json".into(), String::new())]).zstd(),
            Layer::files([file("added", "3")]),
        ]),
    );
    bd.ready();
    assert_eq!(bd.config_names(), ["added", "changed", "kept"]);
    assert_eq!(lab.field(&marker("changed"), "/data/layer"), "2");
}

#[test]
fn a_blob_that_is_not_what_its_digest_says_is_refused() {
    let lab = Lab::shared();
    let (real, forged) = (Layer::of([&marker("real")]), Layer::of([&marker("fake")]));
    let (front, digest) = (Front::of(lab.registry), digest_of(&real.bytes));
    let target = digest.clone();
    front.set_rule(
        move |seen| if seen.path.ends_with(&target) { Reply::Body(forged.bytes.clone()) } else { Reply::Forward },
    );
    let bd = lab.deploy(&front.route(&lab.push_layers(&[real])));
    assert_mentions(&bd.wait("Unpacked", false, "UnpackFailed"), &[&digest[..19]]);
    assert_eq!(bd.config_names(), [""; 0]);

    front.set_rule(|_| Reply::Forward);
    bd.ready();
    assert_eq!(bd.config_names(), ["real"]);
}

#[test]
fn an_index_yields_its_one_image_whatever_the_architecture() {
    let lab = Lab::shared();
    let member = |name| lab.registry.push_member(&lab.namespace, &[Layer::of([&marker(name)])]);
    let attestation = member("attestation")
        .with(json!({"platform": {"os": "unknown", "architecture": "unknown"}, "annotations": {"vnd.docker.reference.type": "attestation-manifest"}}));
    let image = member("image").with(json!({"platform": {"os": "linux", "architecture": "s390x"}}));
    let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [attestation, image]});
    let bd = lab.deploy(&lab.registry.push_manifest(&lab.namespace, "index", &index));
    bd.ready();
    assert_eq!(bd.config_names(), ["image"]);
}

#[test]
fn a_redirect_is_followed_without_the_login_and_a_layers_urls_are_not() {
    let lab = Lab::shared();
    let [front, storage, outside] = [(); 3].map(|()| Front::of(lab.registry));
    let storage_host = storage.host.clone();
    let mut first_blob = true;
    front.set_rule(move |seen| match (seen.headers.contains_key("Authorization"), seen.path.contains("/blobs/")) {
        (false, _) => Reply::Status(401, "WWW-Authenticate", "Basic realm=\"lab\"".into()),
        // A client that knows `urls` turns to them when the registry fails.
        (true, true) if std::mem::take(&mut first_blob) => Reply::Status(404, "Content-Type", "text/plain".into()),
        (true, true) => Reply::Status(307, "Location", format!("http://{storage_host}{}", seen.path)),
        (true, false) => Reply::Forward,
    });
    let layer = Layer {
        descriptor: json!({"urls": [format!("http://{}/layer", outside.host)]}),
        ..Layer::of([&marker("settings")])
    };
    let login = lab.apply(&pull_secret(&lab, &front.host, Registry::PASSWORD));
    lab.deploy_with(&front.route(&lab.push_layers(&[layer])), image_options(json!({"pullSecret": login.name()})))
        .ready();

    assert!(storage.count("/blobs/") > 0);
    assert!(storage.seen().iter().all(|seen| !seen.headers.contains_key("Authorization")));
    assert_eq!(outside.count(""), 0);
}

#[test]
fn a_registry_that_hangs_delays_no_repair_no_neighbour_and_no_deletion() {
    let lab = Lab::shared();
    let front = Front::of(lab.registry);
    front.set_rule(|_| Reply::Hang);
    let settings = marker("settings");
    let bd = lab.install([&settings]);
    let hanging = front.route(&lab.push([&marker("unreachable")]));
    bd.pin(&hanging);
    eventually("the pull has begun", || front.count("") > 0);
    for _ in 0..12 {
        lab.deploy(&hanging);
    }

    lab.assert_repaired(&settings);
    lab.install([&marker("neighbour")]);
    bd.uninstall();
}
