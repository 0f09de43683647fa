//! Checks what users write, so that git can read it only as an address or a ref.

use std::fmt;

use reqwest::Url;

use crate::source::credentials::Download;
use crate::source::error::Error;
use crate::text::quoted;

pub enum Remote {
    Web(Download),
    /// With its user.
    Ssh(String),
}

impl Remote {
    /// No error quotes the address, which may hold a password.
    pub fn parse(address: &str) -> Result<Self, Error> {
        let is_plain = !address.contains(|c: char| c.is_control() || c.is_whitespace() || c == '?' || c == '#');
        let remote = match address.split_once("://") {
            _ if !is_plain => None,
            Some(("https" | "http", _)) => Download::parse(address).ok().map(Self::Web),
            Some(("ssh", rest)) => Url::parse(address)
                .ok()
                .filter(|url| url.password().is_none() && url.path().len() > 1)
                .filter(|url| url.host_str().is_some_and(|host| host.starts_with('[') || is_name(host)))
                .filter(|url| url.username().is_empty() || is_name(url.username()))
                .map(|url| Self::Ssh(if url.username().is_empty() { format!("ssh://git@{rest}") } else { url.into() })),
            Some(_) => None,
            None => address.split_once(':').and_then(|(account, path)| {
                let (user, host) = account.split_once('@').unwrap_or(("git", account));
                let is_path = !path.is_empty() && !path.starts_with([':', '-']) && !path.contains('@');
                (is_name(user) && is_name(host) && is_path).then(|| Self::Ssh(format!("{user}@{host}:{path}")))
            }),
        };
        remote.ok_or_else(|| {
            Error::permanent(
                "the repository must be an https://, http:// or ssh:// URL without a query, or user@host:path",
            )
        })
    }
}

/// The address for git, which holds no password.
impl fmt::Display for Remote {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::Web(download) => download.url.as_str(),
            Self::Ssh(address) => address,
        })
    }
}

fn is_name(name: &str) -> bool {
    name.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

pub enum Wanted {
    Commit(String),
    /// In full, from `refs/` on.
    Ref(String),
}

impl Wanted {
    pub fn parse(branch: Option<&str>, tag: Option<&str>, commit: Option<&str>) -> Result<Self, Error> {
        let (folder, name) = match (branch, tag, commit) {
            (Some(branch), None, None) => ("heads", branch),
            (None, Some(tag), None) => ("tags", tag),
            (None, None, Some(commit)) => return checked_commit(commit).map(Self::Commit),
            _ => return Err(Error::permanent("set exactly one of branch, tag and commit")),
        };
        if name.is_empty() || name.contains(|c: char| c.is_control() || " ~^:?*[\\".contains(c)) {
            return Err(Error::permanent(format!("{} is not the name of a branch or tag", quoted(name))));
        }
        Ok(Self::Ref(format!("refs/{folder}/{name}")))
    }
}

pub fn checked_commit(text: &str) -> Result<String, Error> {
    if text.len() == 40 && text.bytes().all(|digit| digit.is_ascii_hexdigit()) {
        return Ok(text.to_ascii_lowercase());
    }
    Err(Error::permanent(format!("{} is not a commit; expected 40 hexadecimal digits", quoted(text))))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_http_or_ssh_and_nothing_else() {
        for (address, given_to_git) in [
            ("https://me:hunter2@h.example/a.git", "https://h.example/a.git"),
            ("ssh://h.example:2222/a", "ssh://git@h.example:2222/a"),
            ("ssh://me@[::1]/a", "ssh://me@[::1]/a"),
            ("h.example:team/a.git", "git@h.example:team/a.git"),
        ] {
            assert_eq!(Remote::parse(address).unwrap().to_string(), given_to_git);
        }
        let local = ["", "/srv/a", "./a:b", "file:///srv/a", "ext::a", "git://h.example/a"];
        let options = ["--version", "-o:a", "ssh://-o/a", "ssh://-o@h.example/a", "h.example:-a"];
        let secrets = ["ssh://me:hunter2@h.example/a", "me:hunter2@h.example:a", "https://h.example/a?hunter2"];
        for address in local.iter().chain(&options).chain(&secrets) {
            assert!(Remote::parse(address).is_err_and(|error| !error.message.contains("hunter2")), "{address}");
        }
    }

    #[test]
    fn a_ref_is_never_an_option_or_a_pattern() {
        assert!(
            matches!(Wanted::parse(Some("--all"), None, None), Ok(Wanted::Ref(name)) if name == "refs/heads/--all")
        );
        for name in ["", "a*", "a:b", "a\nb"] {
            assert!(Wanted::parse(None, Some(name), None).is_err(), "{name}");
        }
        assert!(Wanted::parse(None, None, Some("--all")).is_err());
    }
}
