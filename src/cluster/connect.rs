//! Builds the client from a kubeconfig or from the pod's service account, as kubectl does.

use std::path::Path;
use std::time::Duration;

use http::{HeaderValue, Uri, header};
use kube::Config;
use kube::config::{ExecAuthCluster, Kubeconfig, KubeconfigError};
use reqwest::Url;
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::client::Client;
use super::error::ApiError;
use crate::net::crypto;
use crate::net::proxy::{self, InvalidProxy, Proxies};
use crate::text;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Kubeconfig(#[from] KubeconfigError),
    #[error(transparent)]
    Proxy(#[from] InvalidProxy),
    #[error("the cluster's server is not a URL")]
    Server,
    #[error("the cluster's certificate-authority is not valid PEM")]
    Authority,
    #[error("a SOCKS proxy with a login is not supported for the API server")]
    SocksLogin,
}

impl Client {
    /// Follows the usual rules: `KUBECONFIG`, `~/.kube/config`, then the pod's service account.
    pub async fn infer() -> Result<Self, ApiError> {
        Self::new(configuration(None, None).map_err(|error| unusable(&error))?)
    }

    pub fn new(mut config: Config) -> Result<Self, ApiError> {
        crypto::install();
        // kube's own retries can stall one request for minutes.
        config.default_retry = false;
        config.connect_timeout = Some(Duration::from_secs(8));
        config
            .headers
            .push((header::USER_AGENT, HeaderValue::from_static(concat!("davit/", env!("CARGO_PKG_VERSION")))));
        Ok(Self::over(kube::Client::try_from(config).map_err(|error| unusable(&error))?))
    }
}

/// With neither a file nor a context, and no usable kubeconfig, a pod's service account is used.
pub fn configuration(file: Option<&Path>, context: Option<&str>) -> Result<Config, ConfigError> {
    let proxies = Proxies::from_environment();
    let kubeconfig = file.map_or_else(Kubeconfig::read, Kubeconfig::read_from);
    match kubeconfig.map_err(ConfigError::from).and_then(|kubeconfig| of_context(kubeconfig, context, &proxies)) {
        Err(error @ ConfigError::Kubeconfig(_)) if file.is_none() && context.is_none() => {
            with_proxy(Config::incluster().map_err(|_| error)?, None, &proxies)
        }
        config => config,
    }
}

/// kube's own loader cannot be used: it fails on values of the proxy variables that kubectl accepts, and lets
/// `NO_PROXY` override `proxy-url`.
fn of_context(kubeconfig: Kubeconfig, context: Option<&str>, proxies: &Proxies) -> Result<Config, ConfigError> {
    let Kubeconfig { current_context, contexts, clusters, auth_infos, .. } = kubeconfig;
    let name = context.map(String::from).or(current_context).ok_or(KubeconfigError::CurrentContextNotSet)?;
    let context = contexts.into_iter().find(|context| context.name == name).and_then(|named| named.context);
    let context = context.ok_or(KubeconfigError::LoadContext(name))?;
    let cluster = clusters.into_iter().find(|cluster| cluster.name == context.cluster).and_then(|named| named.cluster);
    let cluster = cluster.ok_or(KubeconfigError::LoadClusterOfContext(context.cluster))?;
    let user = auth_infos.into_iter().find(|user| Some(&user.name) == context.user.as_ref());

    let server = cluster.server.as_ref().ok_or(KubeconfigError::MissingClusterUrl)?;
    let mut config = Config::new(server.parse().map_err(KubeconfigError::ParseClusterUrl)?);
    // This conversion reads the certificate authority, from its data or its file.
    let details = ExecAuthCluster::try_from(&cluster)?;
    config.root_cert = details.certificate_authority_data.as_deref().map(certificates).transpose()?;
    config.accept_invalid_certs = cluster.insecure_skip_tls_verify.unwrap_or_default();
    config.tls_server_name = cluster.tls_server_name;
    config.auth_info = user.and_then(|named| named.auth_info).unwrap_or_default();
    if let Some(exec) = config.auth_info.exec.as_mut().filter(|exec| exec.provide_cluster_info) {
        exec.cluster = Some(details);
    }
    with_proxy(config, cluster.proxy_url.as_deref(), proxies)
}

fn certificates(pem: &[u8]) -> Result<Vec<Vec<u8>>, ConfigError> {
    CertificateDer::pem_slice_iter(pem).map(|der| Ok(der.map_err(|_| ConfigError::Authority)?.to_vec())).collect()
}

/// A kubeconfig's `proxy-url` is used whatever the variables say.
fn with_proxy(mut config: Config, proxy_url: Option<&str>, proxies: &Proxies) -> Result<Config, ConfigError> {
    let proxy = match proxy_url.filter(|url| !url.is_empty()) {
        Some(url) => Some(proxy::parse("proxy-url", url)?),
        None => proxies.for_url(&Url::parse(&config.cluster_url.to_string()).map_err(|_| ConfigError::Server)?)?,
    };
    if proxy.as_ref().is_some_and(|proxy| proxy.scheme().starts_with("socks") && !proxy.username().is_empty()) {
        return Err(ConfigError::SocksLogin);
    }
    let to_uri = |proxy: Url| proxy.as_str().parse::<Uri>().map_err(KubeconfigError::ParseProxyUrl);
    config.proxy_url = proxy.map(to_uri).transpose()?;
    Ok(config)
}

fn unusable(error: &dyn std::error::Error) -> ApiError {
    ApiError::Internal(format!("no usable cluster configuration; set KUBECONFIG: {}", text::with_causes(error)))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn load(cluster: Value, no_proxy: &str) -> Result<Config, ConfigError> {
        let exec =
            json!({"apiVersion": "client.authentication.k8s.io/v1", "command": "login", "provideClusterInfo": true});
        let kubeconfig = json!({
            "current-context": "other",
            "contexts": [{"name": "mine", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
            "users": [{"name": "u", "user": {"exec": exec}}],
        });
        let variables = json!({"HTTPS_PROXY": "proxy.test:3128", "NO_PROXY": no_proxy});
        let proxies = Proxies::new(|name| variables[name].as_str().map(String::from));
        of_context(serde_json::from_value(kubeconfig).unwrap(), Some("mine"), &proxies)
    }

    #[test]
    fn proxy_url_comes_first_and_the_variables_follow_gos_rules() {
        let (server, socks) = ("https://api.corp.test:6443", "socks5://bastion.test");
        for (cluster, no_proxy, expected) in [
            (json!({"server": server}), "a.test,", Some("http://proxy.test:3128/")),
            (json!({"server": server, "proxy-url": ""}), "corp.test,", None),
            (json!({"server": "https://127.0.0.1:6443"}), "", None),
            (json!({"server": server, "proxy-url": socks}), "*", Some("socks5h://bastion.test:1080/")),
        ] {
            let proxy = load(cluster, no_proxy).unwrap().proxy_url.map(|proxy| proxy.to_string());
            assert_eq!(proxy.as_deref(), expected, "{no_proxy}");
        }
        let with_login = load(json!({"server": server, "proxy-url": "socks5://me:word@bastion.test"}), "");
        assert!(matches!(with_login, Err(ConfigError::SocksLogin)));
    }

    #[test]
    fn the_settings_of_the_cluster_reach_the_client_and_a_login_plugin() {
        let cluster =
            json!({"server": "https://a.test", "tls-server-name": "b.test", "insecure-skip-tls-verify": true});
        let config = load(cluster, "").unwrap();
        assert!(config.accept_invalid_certs && config.root_cert.is_none());
        assert_eq!(config.tls_server_name.as_deref(), Some("b.test"));
        assert_eq!(config.auth_info.exec.unwrap().cluster.unwrap().server.as_deref(), Some("https://a.test"));
    }
}
