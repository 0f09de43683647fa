//! Proxies, and the other ways in which a kubeconfig reaches a cluster.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

use crate::lab::*;

#[test]
fn sources_are_reached_through_a_proxy_and_loopback_is_not() {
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

    let git = json!({"repository": "http://git.invalid/shop.git", "ref": {"branch": "main"}});
    let _bd = lab.deploy_with("", json!({"source": {"image": null, "git": git}}));
    eventually("git asks the proxy", || proxy.has_seen("GET http://git.invalid/shop.git/"));
}

/// Where the administrator's kubeconfig is, with the cluster's other files.
fn cluster_folder(lab: &Lab) -> PathBuf {
    let command = lab.cli(&[]);
    let (_, kubeconfig) = command.get_envs().find(|(name, _)| *name == "KUBECONFIG").unwrap();
    Path::new(kubeconfig.unwrap()).parent().unwrap().into()
}

fn api_server(lab: &Lab) -> SocketAddr {
    std::fs::read_to_string(cluster_folder(lab).join("server")).unwrap().trim_start_matches("https://").parse().unwrap()
}

/// `davit status`, as the administrator, with a kubeconfig that has these settings besides the lab's.
fn status(lab: &Lab, cluster: Value, user: Value, variables: &[(&str, &str)]) -> Run {
    let (files, folder) = (cluster_folder(lab), Scratch::new());
    let server = format!("https://{}", api_server(lab));
    let cluster = json!({"server": server, "certificate-authority": files.join("certs/apiserver.crt")}).with(cluster);
    let kubeconfig = json!({
        "current-context": "lab",
        "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "admin"}}],
        "clusters": [{"name": "lab", "cluster": cluster}],
        "users": [{"name": "admin", "user": json!({"tokenFile": files.join("admin.token")}).with(user)}],
    });
    let mut command = davit(&["status", "--kubeconfig", &folder.write("kubeconfig", kubeconfig.to_string())]);
    Run::of(command.env_remove("no_proxy").envs(variables.iter().copied()))
}

#[test]
fn the_cli_reaches_the_api_server_through_the_proxies_that_kubectl_takes() {
    let lab = Lab::shared();
    let api = api_server(&lab);
    let remote = json!({"server": "https://api.corp.invalid:6443", "tls-server-name": "kubernetes.default"});
    for (scheme, request) in [("", "CONNECT api.corp.invalid:6443"), ("socks5://", "SOCKS api.corp.invalid")] {
        let proxy = Proxy::to(api, api);
        let address = proxy.url.replace("http://", scheme);
        status(&lab, remote.clone(), json!({}), &[("HTTPS_PROXY", &address), ("NO_PROXY", "other.invalid,")]).output();
        assert!(proxy.has_seen(request));
    }
    let proxy = Proxy::to(api, api);
    status(&lab, json!({"proxy-url": proxy.url}), json!({}), &[("NO_PROXY", "*")]).output();
    assert!(proxy.has_seen(&format!("CONNECT {api}")));
}

#[test]
fn the_cli_takes_a_client_certificate_of_version_1() {
    let (lab, folder) = (Lab::shared(), Scratch::new());
    let openssl =
        |line: &str| Run::of(Command::new("openssl").args(line.split(' ')).current_dir(&folder.path)).output();
    openssl("req -newkey rsa:2048 -nodes -subj /CN=admin -keyout client.key -out client.csr");
    openssl("x509 -req -in client.csr -signkey client.key -days 2 -outform DER -out client.der");
    // Newer releases of OpenSSL make version 3. Without its version field, a certificate is of version 1.
    let mut der = std::fs::read(folder.join("client.der")).unwrap();
    if der[8..13] == [0xa0, 3, 2, 1, 2] {
        der.drain(8..13);
        for at in [2, 6] {
            let length = u16::from_be_bytes([der[at], der[at + 1]]) - 5;
            der[at..at + 2].copy_from_slice(&length.to_be_bytes());
        }
    }
    let pem = format!("-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n", STANDARD.encode(der));
    let user = json!({"client-certificate": folder.write("client.crt", pem), "client-key": folder.join("client.key")});
    status(&lab, json!({}), user, &[]).output();
}
