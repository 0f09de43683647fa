//! The proxy variables inside a pod. kube reads them only beside a kubeconfig.

use http::Uri;
use hyper_util::client::proxy::matcher::Matcher;

use super::ApiError;

/// The proxy for `server`, if that is the address which Kubernetes gives to pods.
pub fn in_cluster(server: &Uri, variable: impl Fn(&str) -> Option<String>) -> Result<Option<Uri>, ApiError> {
    let set = |name: &str| variable(name).filter(|value| !value.is_empty());
    let either = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
    let host = server.host().map(|host| host.trim_matches(['[', ']']));
    let Some(proxy) = either("HTTPS_PROXY").filter(|_| set("KUBERNETES_SERVICE_HOST").as_deref() == host) else {
        return Ok(None);
    };
    let proxy = if proxy.contains("://") { proxy } else { format!("http://{proxy}") };
    // The value can hold a password.
    let address = proxy.parse().map_err(|_| ApiError::Internal("HTTPS_PROXY is not a URL".into()))?;
    let exempt = either("NO_PROXY").unwrap_or_default();
    let is_exempt =
        exempt.trim() == "*" || Matcher::builder().https(proxy).no(exempt).build().intercept(server).is_none();
    Ok((!is_exempt).then_some(address))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pod_uses_the_proxy_unless_its_api_server_is_exempt() {
        let chosen = |server: &str, exempt: &str| {
            let variable = |name: &str| match name {
                "KUBERNETES_SERVICE_HOST" => Some("10.96.0.1".into()),
                "https_proxy" => Some("user:word@proxy.example:3128".into()),
                "NO_PROXY" => Some(exempt.to_owned()),
                _ => None,
            };
            in_cluster(&server.parse().unwrap(), variable).unwrap().map(|proxy| proxy.to_string())
        };
        assert_eq!(chosen("https://10.96.0.1", ".svc").unwrap(), "http://user:word@proxy.example:3128/");
        for exempt in ["10.96.0.1", ".svc, 10.96.0.0/12,", "*"] {
            assert_eq!(chosen("https://10.96.0.1", exempt), None, "{exempt}");
        }
        assert_eq!(chosen("https://from-a-kubeconfig.example", ""), None);
    }
}
