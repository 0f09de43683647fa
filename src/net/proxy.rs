//! Chooses a proxy from `HTTPS_PROXY`, `HTTP_PROXY` and `NO_PROXY` by Go's rules, which kubectl, Helm and Docker follow.

use std::net::IpAddr;

use ipnet::IpNet;
use reqwest::Url;

/// Has no `Debug`, since a proxy's address can hold a password.
#[derive(Clone, Default)]
pub struct Proxies {
    https: Option<String>,
    http: Option<String>,
    exemptions: Vec<Exemption>,
}

/// Names the setting, and never quotes its value.
#[derive(Debug, thiserror::Error)]
#[error("{0} is no proxy address; expected host:port, or a URL that starts with http://, https:// or socks5://")]
pub struct InvalidProxy(&'static str);

/// One entry of `NO_PROXY`.
#[derive(Clone)]
enum Exemption {
    All,
    Network { network: IpNet, port: Option<u16> },
    Domain { name: String, subdomains_only: bool, port: Option<u16> },
}

impl Proxies {
    pub fn from_environment() -> Self {
        Self::new(|name| std::env::var(name).ok())
    }

    pub fn new(variable: impl Fn(&str) -> Option<String>) -> Self {
        let set = |name: &str| variable(name).filter(|value| !value.is_empty());
        let either = |name: &str| set(name).or_else(|| set(&name.to_lowercase()));
        let exemptions = either("NO_PROXY").unwrap_or_default().to_lowercase();
        Self {
            https: either("HTTPS_PROXY"),
            http: either("HTTP_PROXY"),
            exemptions: exemptions.split(',').filter_map(|entry| Exemption::parse(entry.trim())).collect(),
        }
    }

    /// `None` for a direct connection, which loopback always gets.
    pub fn for_url(&self, url: &Url) -> Result<Option<Url>, InvalidProxy> {
        let (name, proxy) =
            if url.scheme() == "http" { ("HTTP_PROXY", &self.http) } else { ("HTTPS_PROXY", &self.https) };
        let is_exempt = is_loopback(url) || self.exemptions.iter().any(|exemption| exemption.covers(url));
        proxy.as_deref().filter(|_| !is_exempt).map(|proxy| parse(name, proxy)).transpose()
    }
}

/// Reads the value of the setting `name`.
pub fn parse(name: &'static str, proxy: &str) -> Result<Url, InvalidProxy> {
    let (scheme, rest) = proxy.split_once("://").unwrap_or(("http", proxy));
    let (scheme, default_port) = match scheme.to_lowercase().as_str() {
        "http" => ("http", None),
        "https" => ("https", None),
        // Go leaves name resolution to the proxy under either name, and curl and reqwest only under this one.
        "socks5" | "socks5h" => ("socks5h", Some(1080)),
        _ => return Err(InvalidProxy(name)),
    };
    let mut url = Url::parse(&format!("{scheme}://{rest}")).map_err(|_| InvalidProxy(name))?;
    url.set_port(url.port().or(default_port)).map_err(|()| InvalidProxy(name))?;
    Ok(url)
}

/// The host, if it is an IP address and no name.
pub fn ip_address(url: &Url) -> Option<IpAddr> {
    Some(url.host_str()?.trim_matches(['[', ']']).parse::<IpAddr>().ok()?.to_canonical())
}

pub fn is_loopback(url: &Url) -> bool {
    url.host_str() == Some("localhost") || ip_address(url).is_some_and(|address| address.is_loopback())
}

impl Exemption {
    /// A malformed entry is passed over.
    fn parse(entry: &str) -> Option<Self> {
        if entry == "*" {
            return Some(Self::All);
        }
        if let Ok(network) = entry.parse().or_else(|_| entry.parse::<IpAddr>().map(IpNet::from)) {
            return Some(Self::Network { network, port: None });
        }
        let (host, port) = match entry.rsplit_once(':') {
            Some((host, port)) => (host, Some(port.parse().ok()?)),
            None => (entry, None),
        };
        if let Ok(address) = host.trim_matches(['[', ']']).parse::<IpAddr>() {
            return Some(Self::Network { network: address.into(), port });
        }
        let parent = host.strip_prefix("*.").or_else(|| host.strip_prefix('.'));
        let name = parent.unwrap_or(host).to_owned();
        (!name.is_empty()).then_some(Self::Domain { name, subdomains_only: parent.is_some(), port })
    }

    fn covers(&self, url: &Url) -> bool {
        let has_port = |port: &Option<u16>| port.is_none() || *port == url.port_or_known_default();
        match self {
            Self::All => true,
            Self::Network { network, port } => {
                has_port(port) && ip_address(url).is_some_and(|ip| network.contains(&ip))
            }
            Self::Domain { name, subdomains_only, port } => {
                let start = url.domain().and_then(|host| host.strip_suffix(name.as_str()));
                has_port(port)
                    && start.is_some_and(|start| start.ends_with('.') || start.is_empty() && !subdomains_only)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chosen(variables: &[(&str, &str)], url: &str) -> Result<Option<String>, InvalidProxy> {
        let proxies = Proxies::new(|name| variables.iter().find(|(set, _)| *set == name).map(|(_, it)| (*it).into()));
        Ok(proxies.for_url(&url.parse().unwrap())?.map(String::from))
    }

    #[test]
    fn no_proxy_matches_as_in_go() {
        for (no_proxy, exempt, proxied) in [
            ("", "localhost 127.0.0.2:6443 [::1]", "corp.test"),
            ("corp.test", "corp.test api.corp.test:6443 a.b.corp.test", "mycorp.test corp.test.example"),
            (".corp.test", "api.corp.test", "corp.test"),
            ("*.corp.test", "api.corp.test", "corp.test"),
            ("api.corp.test:6443", "api.corp.test:6443", "api.corp.test"),
            ("corp.test:443", "corp.test", "corp.test:8443"),
            (" A.test , ,b.test,", "a.test b.test", "c.test"),
            ("10.96.0.0/12,fd00::/8", "10.96.0.1 [fd00::1]", "10.112.0.1"),
            ("10.0.0.1:6443,[fd00::1]:6443,fd00::2", "10.0.0.1:6443 [fd00::1]:6443 [fd00::2]", "10.0.0.1 [fd00::1]"),
            ("0.1,:443,.,a.test:port", "", "10.0.0.1 a.test"),
            ("a.test,*", "b.test 10.0.0.1", ""),
        ] {
            for (hosts, expected) in [(exempt, false), (proxied, true)] {
                for host in hosts.split_whitespace() {
                    let proxy = chosen(&[("HTTPS_PROXY", "p:1"), ("no_proxy", no_proxy)], &format!("https://{host}"));
                    assert_eq!(proxy.unwrap().is_some(), expected, "{host} under {no_proxy}");
                }
            }
        }
    }

    #[test]
    fn each_scheme_has_its_variable_and_upper_case_wins() {
        let variables = [("HTTPS_PROXY", "a:1"), ("https_proxy", "b:1"), ("HTTP_PROXY", ""), ("http_proxy", "c:1")];
        assert_eq!(chosen(&variables, "https://r.test").unwrap().unwrap(), "http://a:1/");
        assert_eq!(chosen(&variables, "http://r.test").unwrap().unwrap(), "http://c:1/");
        assert_eq!(chosen(&variables[..2], "http://r.test").unwrap(), None);
    }

    #[test]
    fn a_proxy_needs_no_scheme_and_a_bad_one_is_not_quoted() {
        let read = |proxy| chosen(&[("HTTPS_PROXY", proxy)], "https://r.test");
        assert_eq!(read("me:word@p.test:3128").unwrap().unwrap(), "http://me:word@p.test:3128/");
        assert_eq!(read("socks5://p.test").unwrap().unwrap(), "socks5h://p.test:1080");
        for bad in ["ftp://me:hunter2@p.test", "me:hunter2@", "socks5://"] {
            let message = read(bad).unwrap_err().to_string();
            assert!(message.starts_with("HTTPS_PROXY") && !message.contains("hunter2"), "{message}");
        }
    }
}
