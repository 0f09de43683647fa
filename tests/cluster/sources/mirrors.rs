use super::*;

#[test]
fn a_mirror_is_tried_first_with_the_cluster_wide_login_and_ca() {
    let (mut mirror, origin, folder) = (Registry::with_login(), Registry::open(), Scratch::new());
    let front = Front::of(&origin);
    let lab = Lab::private_with(&[
        &format!("--registry-mirror={}={}/copies", front.host, mirror.host),
        &format!("--ca-file={}", folder.write("ca.crt", &mirror.authority)),
        "--pull-secret=everyone",
    ]);
    let host = mirror.host.clone();
    let log_in = |password: &str| {
        let logins = json!({"auths": {&host: {"username": Registry::USER, "password": password}}});
        lab.apply(
            &secret("everyone", json!({".dockerconfigjson": logins.to_string()})).in_namespace(&lab.system_namespace),
        );
    };
    log_in(Registry::PASSWORD);
    let pinned = mirror.push("copies/shop", "v1", &[Layer::of([&settings("1")])]);
    let bd = lab.deploy(&format!("{}/shop:v1", front.host));
    bd.ready();
    assert_eq!(bd.status()["resolvedSource"]["image"]["ref"], pinned.replace(&format!("{host}/copies"), &front.host));
    assert!(front.seen().is_empty());

    mirror.set_password(Registry::NEW_PASSWORD);
    mirror.push("copies/shop", "v2", &[Layer::of([&settings("2")])]);
    bd.pin(&format!("{}/shop:v2", front.host));
    assert_mentions(&bd.wait("Unpacked", false, "UnpackFailed"), &["mirror", "401", "404"]);
    log_in(Registry::NEW_PASSWORD);
    eventually_eq(|| lab.version(), "2");

    bd.pin(&front.route(&origin.push("shop", "v3", &[Layer::of([&settings("3")])])));
    eventually_eq(|| lab.version(), "3");
    assert!(front.seen().iter().all(|seen| !seen.headers.contains_key("authorization")));
    bd.uninstall();
}
