//! The proxy variables.

use crate::lab::*;

#[test]
fn the_api_server_and_registries_are_reached_through_a_proxy_unless_exempt() {
    let lab = Lab::private();
    let proxy = Proxy::to(lab.link().address, lab.registry.host.parse().unwrap());
    let (secure, plain) = (format!("HTTPS_PROXY={}", proxy.url), format!("HTTP_PROXY={}", proxy.url));

    lab.start_controller(&[&secure, &plain, "NO_PROXY=127.0.0.0/8"]);
    // Only the proxy knows this name.
    let image = lab.push([&marker("settings")]).replacen(&lab.registry.host, "registry.invalid", 1);
    lab.deploy_with(&image, json!({"source": {"image": {"plainHTTP": true}}})).ready();
    assert!(proxy.has_seen("GET http://registry.invalid/v2/") && !proxy.has_seen("CONNECT 127."));

    lab.start_controller(&[&secure]);
    lab.assert_repaired(&marker("settings"));
    assert!(proxy.has_seen(&format!("CONNECT {}", lab.link().address)));
}
