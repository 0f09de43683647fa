//! Proxies, and the other ways in which a kubeconfig reaches a cluster.

use crate::lab::*;

#[test]
fn a_registry_is_reached_through_a_proxy_and_loopback_is_not() {
    let lab = Lab::private();
    let proxy = Proxy::to(lab.link().address, lab.registry.host.parse().unwrap());
    let address = proxy.url.trim_start_matches("http://");
    lab.start_controller(&[
        &format!("HTTPS_PROXY={address}"),
        &format!("HTTP_PROXY={address}"),
        "NO_PROXY=corp.invalid,",
    ]);
    // Only the proxy knows this name.
    let image = lab.push([&marker("settings")]).replacen(&lab.registry.host, "registry.invalid", 1);
    lab.deploy_with(&image, json!({"source": {"image": {"plainHTTP": true}}})).ready();
    assert!(proxy.has_seen("GET http://registry.invalid/v2/") && !proxy.has_seen("CONNECT 127."));
}
