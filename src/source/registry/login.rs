//! Credentials, from a pull Secret or from the user's Docker configuration.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use docker_credential::{CredentialRetrievalError, DockerCredential};
use globset::Glob;
use serde::Deserialize;
use serde_json::Value;

use crate::source::error::Error;
use crate::source::reference::{DOCKER_HUB, ImageRef};
use crate::text::quoted;

/// The user name that tells `docker login` that the password is an identity token.
const TOKEN_USER: &str = "<token>";

/// Has no `Debug`, so that it cannot reach a log.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Login {
    username: String,
    password: String,
    /// For a login that a cloud gave out: a fingerprint of the identity, which outlasts the password.
    cloud_identity: Option<[u8; 32]>,
}

type Entries = BTreeMap<String, SecretEntry>;

#[derive(Deserialize)]
struct SecretConfig {
    auths: Option<Entries>,
}

#[derive(Deserialize)]
struct SecretEntry {
    auth: Option<String>,
    #[serde(alias = "Username")]
    username: Option<String>,
    #[serde(alias = "Password")]
    password: Option<String>,
    identitytoken: Option<String>,
}

impl Login {
    pub(in crate::source) fn new(username: impl Into<String>, password: impl Into<String>) -> Self {
        Self { username: username.into(), password: password.into(), cloud_identity: None }
    }

    pub(in crate::source) fn of_cloud(username: String, password: String, identity: [u8; 32]) -> Self {
        Self { username, password, cloud_identity: Some(identity) }
    }

    pub(super) fn is_of_cloud(&self) -> bool {
        self.cloud_identity.is_some()
    }

    /// What stays the same when a cloud renews the password.
    pub(super) fn lasting(&self) -> Self {
        if self.is_of_cloud() { Self { password: String::new(), ..self.clone() } } else { self.clone() }
    }

    /// The most specific entry that matches the image, by the kubelet's rules. Runs no credential helper.
    pub fn from_pull_secret(data: &BTreeMap<String, Vec<u8>>, reference: &str) -> Result<Option<Self>, Error> {
        let image = ImageRef::parse(reference)?;
        let mut matching: Vec<_> = entries(data)?
            .into_iter()
            .map(|(key, entry)| (split_key(&key), key, entry))
            .filter(|((host, path), ..)| {
                host_matches(host, &canonical(image.registry())) && image.repository().starts_with(path.as_str())
            })
            .collect();
        // A longer path sorts after its prefix, and a name after a wildcard.
        matching.sort_by(|(a, ..), (b, ..)| b.cmp(a));
        let mut logins =
            matching.into_iter().map(|(_, key, entry)| entry.login().map_err(|error| error.context(quoted(&key))));
        logins.find_map(Result::transpose).transpose()
    }

    /// The user's `docker login`. This runs the credential helpers that it names, so it is for the CLI alone.
    pub fn from_docker_config(reference: &str) -> Result<Option<Self>, Error> {
        let home = || Some(PathBuf::from(std::env::var_os("HOME")?).join(".docker"));
        let folder = std::env::var_os("DOCKER_CONFIG").filter(|name| !name.is_empty()).map(PathBuf::from);
        folder.or_else(home).map_or(Ok(None), |folder| Self::from_docker_file(&folder.join("config.json"), reference))
    }

    fn from_docker_file(path: &Path, reference: &str) -> Result<Option<Self>, Error> {
        use CredentialRetrievalError::{HelperFailure, NoCredentialConfigured};
        let image = ImageRef::parse(reference)?;
        let unusable = |cause: &str| Error::transient(format!("cannot use the login in {}: {cause}", path.display()));
        let config = match std::fs::read(path) {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return Ok(None),
            read => read.map_err(|error| unusable(&error.to_string()))?,
        };
        let config = tidied(&config).map_err(|error| unusable(&not_a_configuration(&error)))?;
        let hub = (image.registry() == DOCKER_HUB).then_some("https://index.docker.io/v1/");
        for server in hub.into_iter().chain([image.registry()]) {
            match docker_credential::get_credential_from_reader(config.as_bytes(), server) {
                Ok(DockerCredential::UsernamePassword(user, password)) => return Ok(Some(Self::new(user, password))),
                Ok(DockerCredential::IdentityToken(token)) => return Ok(Some(Self::new(TOKEN_USER, token))),
                Err(NoCredentialConfigured) => {}
                Err(HelperFailure { stdout, .. }) if stdout.contains("credentials not found") => {}
                // A helper's output may hold a secret.
                Err(HelperFailure { helper, .. }) => return Err(unusable(&format!("the helper {helper} failed"))),
                Err(error) => return Err(unusable(&error.to_string())),
            }
        }
        Ok(None)
    }

    pub(in crate::source) fn basic(&self) -> String {
        STANDARD.encode(format!("{}:{}", self.username, self.password))
    }

    pub(in crate::source) fn parts(&self) -> [&str; 2] {
        [&self.username, &self.password]
    }

    pub(super) fn identity_token(&self) -> Option<&str> {
        (self.username == TOKEN_USER).then_some(&self.password)
    }

    /// What must be struck from a server's messages.
    pub(in crate::source) fn secrets(&self) -> Vec<String> {
        vec![self.basic(), self.password.clone()]
    }
}

fn entries(data: &BTreeMap<String, Vec<u8>>) -> Result<Entries, Error> {
    let (key, parsed) = if let Some(json) = data.get(".dockerconfigjson") {
        (".dockerconfigjson", serde_json::from_slice(json).map(|config: SecretConfig| config.auths.unwrap_or_default()))
    } else if let Some(json) = data.get(".dockercfg") {
        (".dockercfg", serde_json::from_slice(json))
    } else {
        return Err(Error::transient(
            "it has neither .dockerconfigjson nor .dockercfg; make it with kubectl create secret docker-registry",
        ));
    };
    parsed.map_err(|error| Error::transient(format!("{key}: {}", not_a_configuration(&error))))
}

/// The parser's own message can quote a value.
fn not_a_configuration(error: &serde_json::Error) -> String {
    format!("it is not a Docker configuration: line {}, column {}", error.line(), error.column())
}

/// Docker takes an empty file or string for an absent one, and a `username` and `password` for an `auth`. The
/// docker_credential crate does neither.
fn tidied(config: &[u8]) -> Result<String, serde_json::Error> {
    let mut config: serde_json::Map<String, Value> = match config.trim_ascii() {
        [] => serde_json::Map::new(),
        json => serde_json::from_slice(json)?,
    };
    config.retain(|_, value| value != "");
    let entries = config.get_mut("auths").and_then(Value::as_object_mut).into_iter().flat_map(|all| all.values_mut());
    for entry in entries.filter_map(Value::as_object_mut) {
        entry.retain(|_, value| value != "");
        if let [Some(username), Some(password)] = ["username", "password"].map(|key| entry.get(key)?.as_str()) {
            let auth = Login::new(username, password).basic();
            entry.entry("auth").or_insert(auth.into());
        }
    }
    Ok(Value::Object(config).to_string())
}

impl SecretEntry {
    fn login(self) -> Result<Option<Login>, Error> {
        let login = match self.auth.filter(|auth| !auth.is_empty()) {
            Some(auth) => decode(&auth).ok_or_else(|| Error::transient("auth is not the base64 of user:password"))?,
            None => Login::new(self.username.unwrap_or_default(), self.password.unwrap_or_default()),
        };
        Ok(match self.identitytoken.filter(|token| !token.is_empty()) {
            Some(token) if login.password.is_empty() => Some(Login::new(TOKEN_USER, token)),
            _ => Some(login).filter(|login| !login.username.is_empty() || !login.password.is_empty()),
        })
    }
}

/// Padding is optional, and the line breaks that `base64` writes are allowed.
fn decode(auth: &str) -> Option<Login> {
    let bare = auth.replace(['\r', '\n'], "");
    let text = String::from_utf8(STANDARD_NO_PAD.decode(bare.trim().trim_end_matches('=')).ok()?).ok()?;
    text.split_once(':').map(|(username, password)| Login::new(username, password))
}

/// A key's host, and the start of the repositories that it is for.
fn split_key(key: &str) -> (String, String) {
    let bare = key.strip_prefix("https://").or_else(|| key.strip_prefix("http://")).unwrap_or(key);
    let (host, path) = bare.split_once('/').unwrap_or((bare, ""));
    let path = path.strip_prefix("v1/").or_else(|| path.strip_prefix("v2/")).unwrap_or(path);
    (canonical(host), path.to_owned())
}

fn canonical(host: &str) -> String {
    match host.to_ascii_lowercase() {
        host if host == "index.docker.io" || host == "registry-1.docker.io" => DOCKER_HUB.to_owned(),
        host => host,
    }
}

/// The ports must be equal, and a `*` never spans a dot.
fn host_matches(pattern: &str, host: &str) -> bool {
    let (pattern, wanted_port) = pattern.rsplit_once(':').unwrap_or((pattern, ""));
    let (host, port) = host.rsplit_once(':').unwrap_or((host, ""));
    wanted_port == port
        && pattern.split('.').count() == host.split('.').count()
        && pattern.split('.').zip(host.split('.')).all(|(pattern, label)| label_matches(pattern, label))
}

fn label_matches(pattern: &str, label: &str) -> bool {
    // The length is that of the longest host name. It keeps the matcher within the size at which globset panics.
    let is_glob = pattern.contains('*') && pattern.len() <= 253;
    pattern == label || is_glob && Glob::new(pattern).is_ok_and(|glob| glob.compile_matcher().is_match(label))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn secret(key: &str, config: &Value) -> BTreeMap<String, Vec<u8>> {
        BTreeMap::from([(key.to_owned(), config.to_string().into_bytes())])
    }

    /// Which of the keys supplies the login.
    fn chosen(keys: &[&str], reference: &str) -> Option<String> {
        let auths: BTreeMap<_, _> = keys.iter().map(|key| (*key, json!({"username": key, "password": "p"}))).collect();
        let data = secret(".dockerconfigjson", &json!({"auths": auths}));
        Login::from_pull_secret(&data, reference).unwrap().map(|login| login.username)
    }

    #[test]
    fn keys_match_as_they_do_for_the_kubelet() {
        for (key, reference, matches) in [
            ("r.io", "r.io/a:1", true),
            ("https://r.io/v2/", "r.io/a", true),
            ("http://r.io:5000/v1/team", "r.io:5000/team/a", true),
            ("r.io", "r.io:5000/a", false),
            ("r.io:5000", "r.io/a", false),
            ("r.io", "r.io.example/a", false),
            ("r.io/team", "r.io/other/a", false),
            ("*.r.io", "eu.r.io/a", true),
            ("*.r.io", "r.io/a", false),
            ("*.r.io", "a.eu.r.io/a", false),
            ("eu-*-1*.r.*", "eu-west-1a.r.io/a", true),
            ("ab*ba.io", "aba.io/a", false),
            ("[::1]:5000", "[::1]:5000/a", true),
            ("https://index.docker.io/v1/", "shop", true),
            ("registry-1.docker.io", "docker.io/team/shop", true),
            ("docker.io/library", "index.docker.io/shop", true),
            ("docker.io", "r.io/a", false),
        ] {
            assert_eq!(chosen(&[key], reference).is_some(), matches, "{key} for {reference}");
        }
    }

    #[test]
    fn the_most_specific_key_wins() {
        let keys = ["*.io", "r.io", "https://r.io/team", "r.io/team/a"];
        for (reference, key) in [("q.io/a", 0), ("r.io/a", 1), ("r.io/team/b", 2), ("r.io/team/a", 3)] {
            assert_eq!(chosen(&keys, reference).as_deref(), Some(keys[key]));
        }
    }

    #[test]
    fn auth_wins_in_either_format_with_or_without_padding() {
        for auth in ["dTpwOnE=", "dTpwOnE", "dTpw\nOnE=\n"] {
            let entries = json!({"r.io": {"auth": auth, "username": "x", "password": "y"}});
            for data in [secret(".dockercfg", &entries), secret(".dockerconfigjson", &json!({"auths": entries}))] {
                assert!(Login::from_pull_secret(&data, "r.io/a").unwrap() == Some(Login::new("u", "p:q")));
            }
        }
    }

    #[test]
    fn helpers_named_by_a_secret_give_no_login() {
        let config = json!({"auths": {"r.io": {}}, "credsStore": "absent", "credHelpers": {"r.io": "absent"}});
        assert!(Login::from_pull_secret(&secret(".dockerconfigjson", &config), "r.io/a").unwrap().is_none());
    }

    #[test]
    fn a_docker_login_is_used_for_its_own_registry_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("config.json");
        let user = |reference| Login::from_docker_file(&path, reference).map(|login| login.map(|it| it.username));
        assert_eq!(user("r.io/a").unwrap(), None);

        let auths = json!({"r.io": {"auth": "dTpw"}, "https://index.docker.io/v1/": {"auth": "aDpw"}});
        std::fs::write(&path, json!({"auths": auths}).to_string()).unwrap();
        assert_eq!(user("r.io/a").unwrap().as_deref(), Some("u"));
        assert_eq!(user("team/a").unwrap().as_deref(), Some("h"));
        assert_eq!(user("q.io/a").unwrap(), None);
        assert_eq!(user("r.io:5000/a").unwrap(), None);

        std::fs::write(&path, "{").unwrap();
        assert!(user("r.io/a").unwrap_err().message.contains("config.json"));
    }

    #[test]
    fn empty_fields_and_an_empty_file_are_no_login_as_for_docker() {
        let path = tempfile::NamedTempFile::new().unwrap();
        let entry = |entry: Value| json!({"auths": {"r.io": entry}, "credsStore": ""}).to_string();
        for (config, user) in [
            (String::new(), None),
            (entry(json!({"auth": ""})), None),
            (entry(json!({"auth": "dTpw", "identitytoken": ""})), Some("u")),
            (entry(json!({"auth": "", "username": "me", "password": "p"})), Some("me")),
        ] {
            std::fs::write(&path, &config).unwrap();
            let login = Login::from_docker_file(path.path(), "r.io/a").unwrap();
            assert_eq!(login.as_ref().map(|login| login.parts()[0]), user, "{config}");
        }
    }

    #[test]
    fn errors_do_not_quote_the_secret() {
        for data in [
            secret(".dockerconfigjson", &json!({"auths": "MARKER"})),
            secret(".dockerconfigjson", &json!({"auths": {"r.io": {"auth": "MARKER!"}}})),
            secret("password", &json!("MARKER")),
        ] {
            let error = Login::from_pull_secret(&data, "r.io/a").err().unwrap();
            assert!(!error.message.contains("MARKER"), "{error}");
        }
    }
}
