//! Image references.
//!
//! This is davit's only parser of them. `oci_client::Reference` refuses IPv6 hosts, accepts tags that are not ASCII, and
//! does not say which rule a reference breaks. A test holds this one to its answers otherwise.

use std::net::Ipv6Addr;

use super::digest::Digest;
use super::error::Error;
use crate::text::quoted;

pub const DOCKER_HUB: &str = "docker.io";

pub struct ImageRef {
    name: String,
    registry: String,
    repository: String,
    tag: Option<String>,
    digest: Option<Digest>,
}

/// Whether the reference has a digest, so that what it names can never change.
pub fn is_pinned(reference: &str) -> bool {
    ImageRef::parse(reference).is_ok_and(|image| image.digest.is_some())
}

/// The name, the tag and the digest, as written and unchecked, for text such as a pod's image that need not be valid.
pub fn reference_parts(reference: &str) -> (&str, Option<&str>, Option<&str>) {
    let (rest, digest) = reference.split_once('@').map_or((reference, None), |(rest, digest)| (rest, Some(digest)));
    match rest.rsplit_once(':') {
        Some((name, tag)) if !tag.contains('/') => (name, Some(tag), digest),
        _ => (rest, None, digest),
    }
}

impl ImageRef {
    pub fn parse(reference: &str) -> Result<Self, Error> {
        Self::split(reference).map_err(|error| match reference.split_once('@') {
            // What stands before the @ may be a password.
            Some((before, after)) if after.contains('/') && before.contains(':') => {
                Error::permanent("invalid image reference: it takes no user name or password")
            }
            _ => error.context(format!("invalid image reference {}", quoted(reference))),
        })
    }

    fn split(reference: &str) -> Result<Self, Error> {
        let require = |met: bool, rule: &str| if met { Ok(()) } else { Err(Error::permanent(rule)) };
        require(!reference.contains("://"), "write it without a scheme, as registry/repository:tag")?;
        let (name, tag, digest) = reference_parts(reference);
        let digest = digest.map(Digest::parse).transpose()?;
        let (registry, path) = match name.split_once('/') {
            Some(("index.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        require(is_registry(registry), "the registry must be a host name or address, with an optional port")?;
        require(
            path.len() <= 255 && path.split('/').all(is_path_component),
            "a repository has up to 255 lowercase letters and digits, joined by . _ - or /",
        )?;
        require(tag.is_none_or(is_tag), "a tag has 1 to 128 letters, digits and _ . - and does not start with . or -")?;
        let official = registry == DOCKER_HUB && !path.contains('/');
        let repository = if official { format!("library/{path}") } else { path.to_owned() };
        Ok(Self { name: name.into(), registry: registry.into(), repository, tag: tag.map(String::from), digest })
    }

    /// The registry and repository as the user wrote them.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The host and port, or `docker.io`.
    pub fn registry(&self) -> &str {
        &self.registry
    }

    /// The host and port that requests go to.
    pub fn host(&self) -> &str {
        if self.registry == DOCKER_HUB { "index.docker.io" } else { &self.registry }
    }

    /// With Docker Hub's `library/` filled in.
    pub fn repository(&self) -> &str {
        &self.repository
    }

    pub fn tag(&self) -> Option<&str> {
        self.tag.as_deref()
    }

    pub fn tag_or_latest(&self) -> &str {
        self.tag().unwrap_or("latest")
    }

    pub fn digest(&self) -> Option<&Digest> {
        self.digest.as_ref()
    }

    pub(super) fn required_digest(&self) -> Result<&Digest, Error> {
        self.digest().ok_or_else(|| Error::permanent("the reference has no digest"))
    }

    /// The same tag and digest under another name.
    pub(super) fn renamed(&self, name: &str) -> String {
        let tag = self.tag().map(|tag| format!(":{tag}")).unwrap_or_default();
        let digest = self.digest().map(|digest| format!("@{digest}")).unwrap_or_default();
        format!("{name}{tag}{digest}")
    }

    pub fn pinned_to(&self, digest: &Digest) -> String {
        format!("{}@{digest}", self.name)
    }
}

fn is_registry(registry: &str) -> bool {
    let (host, port) = registry.rsplit_once(':').filter(|(_, port)| !port.ends_with(']')).unwrap_or((registry, "443"));
    let is_label = |label: &str| {
        !label.is_empty()
            && label.trim_matches('-') == label
            && label.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
    };
    let is_host = match host.strip_prefix('[').and_then(|host| host.strip_suffix(']')) {
        Some(address) => address.parse::<Ipv6Addr>().is_ok(),
        None => host.len() <= 253 && host.split('.').all(is_label),
    };
    is_host && !port.starts_with('+') && port.parse::<u16>().is_ok()
}

fn is_path_component(component: &str) -> bool {
    let plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    let is_separator = |run: &str| matches!(run, "." | "_" | "__") || run.chars().all(|c| c == '-');
    component.starts_with(plain) && component.ends_with(plain) && component.split(plain).all(is_separator)
}

fn is_tag(tag: &str) -> bool {
    let word = |c: char| c.is_ascii_alphanumeric() || c == '_';
    tag.len() <= 128 && tag.starts_with(word) && tag.chars().all(|c| word(c) || c == '.' || c == '-')
}

#[cfg(test)]
mod tests {
    use oci_client::Reference;

    use super::*;

    #[test]
    fn parses_as_oci_client_does() {
        let digest = format!("@{}", Digest::of(b""));
        let hosts =
            ["", "localhost/", "a.b/", "A-b.c:5000/", "127.0.0.1:1/", "docker.io/", "index.docker.io/", "-a.b/"];
        let pieces = ["a", "b0", "c", "d", "/", "/e", ".", "_", "-", " ", "?", "%"];
        let tags = ["", "", ":v1", ":_A.b-c", ":", ":-a", ":a:b"];
        let mut random = fastrand::Rng::with_seed(1);
        let mut valid = 0;
        for _ in 0..3000 {
            let mut text = format!("{}x/", random.choice(hosts).unwrap());
            text.truncate(text.len() - random.usize(..=2) / 2 * 2 * usize::from(text.len() > 2));
            text.extend((0..random.usize(..5)).map(|_| random.choice(pieces).unwrap()));
            text.extend([random.choice(tags).unwrap(), random.choice(["", "", &digest, "@sha256:00"]).unwrap()]);
            let (ours, theirs) = (ImageRef::parse(&text), text.parse::<Reference>());
            assert_eq!(ours.is_ok(), theirs.is_ok(), "{text}");
            if let (Ok(ours), Ok(theirs)) = (ours, theirs) {
                assert_eq!(ours.registry(), theirs.registry(), "{text}");
                assert_eq!(ours.repository(), theirs.repository(), "{text}");
                assert_eq!(ours.tag_or_latest(), theirs.tag().unwrap_or("latest"), "{text}");
                assert_eq!(ours.digest.map(|digest| digest.to_string()).as_deref(), theirs.digest(), "{text}");
                valid += 1;
            }
        }
        assert!(valid > 100, "{valid}");
    }

    #[test]
    fn pinning_keeps_the_name_as_written_and_drops_the_tag() {
        let digest = Digest::of(b"");
        for (reference, name) in [("shop:v1", "shop"), ("[::1]:5000/a/b", "[::1]:5000/a/b"), ("r.io:1/a:2", "r.io:1/a")]
        {
            let pinned = ImageRef::parse(reference).unwrap().pinned_to(&digest);
            assert_eq!(pinned, format!("{name}@{digest}"));
            assert!(is_pinned(&pinned) && !is_pinned(reference));
        }
    }

    #[test]
    fn a_password_in_a_reference_is_not_repeated() {
        let error = ImageRef::parse("me:hunter2@r.io/a").err().unwrap();
        assert!(!error.message.contains("hunter2"), "{error}");
    }
}
