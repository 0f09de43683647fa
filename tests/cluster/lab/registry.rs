//! Real registries, and pushing to them.

use std::process::Command;

use reqwest::{Client, Method, RequestBuilder};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::api::{client, send};
use super::process::{Daemon, free_address};
use super::{Layer, Manifest, Run, Scratch, tool};

const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";

/// The bcrypt hashes of the two passwords that `Registry::set_password` knows.
const HASHES: [(&str, &str); 2] = [
    (Registry::PASSWORD, "$2b$04$davitdavitdavitdavitdeiR6n/QNigOxU5sbQTOFyqq6SXXHGfj6"),
    (Registry::NEW_PASSWORD, "$2b$04$davitdavitdavitdavitdek0F5obHtWgowXBARxcrMk.4yc7NY/J2"),
];

pub struct Registry {
    pub host: String,
    /// The PEM of its certificate authority; empty without TLS.
    pub authority: String,
    password: Option<&'static str>,
    client: Client,
    daemon: Daemon,
    folder: Scratch,
}

pub fn digest_of(bytes: &[u8]) -> String {
    Sha256::digest(bytes).iter().fold("sha256:".into(), |text, byte| format!("{text}{byte:02x}"))
}

impl Registry {
    pub const USER: &str = "reader";
    pub const PASSWORD: &str = "old-password";
    pub const NEW_PASSWORD: &str = "new-password";
    /// A name that its certificate has besides 127.0.0.1, for a test that reaches it through a proxy.
    pub const ECR: &str = "123456789012.dkr.ecr.eu-west-1.amazonaws.com";

    /// crane's registry: HTTP, and no login.
    pub fn open() -> Self {
        Self::open_at(free_address().to_string())
    }

    pub fn open_at(host: String) -> Self {
        let mut command = Command::new(tool("crane"));
        command.args(["registry", "serve", "--address", &host]);
        Self::start(&command, host, String::new(), Scratch::new())
    }

    /// The distribution project's registry, with TLS and a login.
    pub fn with_login() -> Self {
        let (host, folder) = (free_address().to_string(), Scratch::new());
        let authority = certify(&folder);
        let settings = json!({
            "version": "0.1",
            "storage": {"inmemory": {}},
            "http": {"addr": host, "tls": {"certificate": folder.join("tls.crt"), "key": folder.join("tls.key")}},
            "auth": {"htpasswd": {"realm": "lab", "path": folder.write("htpasswd", "")}},
        });
        let mut command = Command::new(tool("docker-registry"));
        // Version 3 would otherwise send traces to a collector.
        command.env("OTEL_TRACES_EXPORTER", "none").args(["serve", &folder.write("config.yml", settings.to_string())]);
        let mut registry = Self::start(&command, host, authority, folder);
        registry.set_password(Self::PASSWORD);
        registry
    }

    fn start(command: &Command, host: String, authority: String, folder: Scratch) -> Self {
        let daemon = Daemon::start(command, &folder.path.join("registry.log"));
        let registry = Self { host, client: client(&authority), authority, password: None, daemon, folder };
        registry.daemon.wait_until("the registry answers", || send(registry.request(Method::GET, "/v2/")).is_ok());
        registry
    }

    /// Replaces the password with `PASSWORD` or `NEW_PASSWORD`.
    pub fn set_password(&mut self, password: &'static str) {
        let (_, hash) = HASHES.iter().find(|(known, _)| *known == password).unwrap();
        self.password = Some(password);
        // It reads the file again when its modification time has changed, and that clock is coarse.
        self.daemon.wait_until("the password works", || {
            self.folder.write("htpasswd", format!("{}:{hash}\n", Self::USER));
            send(self.request(Method::GET, "/v2/")).unwrap().status().is_success()
        });
    }

    fn request(&self, method: Method, location: &str) -> RequestBuilder {
        let scheme = if self.authority.is_empty() { "http" } else { "https" };
        let url = reqwest::Url::parse(&format!("{scheme}://{}", self.host)).unwrap().join(location).unwrap();
        let request = self.client.request(method, url);
        if self.password.is_some() { request.basic_auth(Self::USER, self.password) } else { request }
    }

    /// Pushes an image, and returns its pinned reference.
    pub fn push(&self, repository: &str, tag: &str, layers: &[Layer]) -> String {
        self.push_manifest(repository, tag, &self.manifest(repository, layers))
    }

    /// Uploads the blobs of an image, and returns its manifest.
    pub fn manifest(&self, repository: &str, layers: &[Layer]) -> Value {
        let config = json!({"architecture": "amd64", "os": "linux", "rootfs": {"type": "layers"}}).to_string();
        let config = self.upload(repository, "application/vnd.oci.image.config.v1+json", config.as_bytes());
        let upload =
            |layer: &Layer| self.upload(repository, &layer.media_type, &layer.bytes).with(layer.descriptor.clone());
        let layers: Vec<_> = layers.iter().map(upload).collect();
        json!({"schemaVersion": 2, "mediaType": MANIFEST, "config": config, "layers": layers})
    }

    /// Pushes an image whose configuration has these labels.
    pub fn push_labelled(&self, repository: &str, tag: &str, layers: &[Layer], labels: Value) -> String {
        let config = json!({"architecture": "amd64", "os": "linux", "config": {"Labels": labels}}).to_string();
        let mut manifest = self.manifest(repository, layers);
        manifest["config"] = self.upload(repository, "application/vnd.oci.image.config.v1+json", config.as_bytes());
        self.push_manifest(repository, tag, &manifest)
    }

    /// Pushes a manifest or an index, and returns its pinned reference.
    pub fn push_manifest(&self, repository: &str, tag: &str, manifest: &Value) -> String {
        let request = self.request(Method::PUT, &format!("/v2/{repository}/manifests/{tag}"));
        succeed(request.header("Content-Type", manifest["mediaType"].as_str().unwrap()).body(manifest.to_string()));
        format!("{}/{repository}@{}", self.host, digest_of(manifest.to_string().as_bytes()))
    }

    /// Pushes an image for an index to list, and returns its descriptor.
    pub fn push_member(&self, repository: &str, layers: &[Layer]) -> Value {
        let manifest = self.manifest(repository, layers);
        self.push_manifest(repository, "member", &manifest);
        descriptor(MANIFEST, manifest.to_string().as_bytes())
    }

    fn upload(&self, repository: &str, media_type: &str, bytes: &[u8]) -> Value {
        let opened = succeed(self.request(Method::POST, &format!("/v2/{repository}/blobs/uploads/")));
        let location = opened.headers()["Location"].to_str().unwrap();
        let separator = if location.contains('?') { '&' } else { '?' };
        let location = format!("{location}{separator}digest={}", digest_of(bytes));
        succeed(self.request(Method::PUT, &location).body(bytes.to_vec()));
        descriptor(media_type, bytes)
    }
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": media_type, "digest": digest_of(bytes), "size": bytes.len()})
}

fn succeed(request: RequestBuilder) -> http::Response<String> {
    let reply = send(request).unwrap();
    assert!(reply.status().is_success(), "the registry answered {}: {}", reply.status(), reply.body());
    reply
}

/// Writes tls.crt and tls.key for 127.0.0.1, and returns the PEM of the authority that signed them.
pub fn certify(folder: &Scratch) -> String {
    let new_key = "-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes";
    folder.write("tls.ext", format!("subjectAltName = IP:127.0.0.1, DNS:{}\n", Registry::ECR));
    for arguments in [
        format!("req -x509 {new_key} -subj /CN=authority -days 2 -keyout ca.key -out ca.crt"),
        format!("req {new_key} -subj /CN=registry -keyout tls.key -out tls.csr"),
        "x509 -req -in tls.csr -CA ca.crt -CAkey ca.key -set_serial 2 -days 2 -extfile tls.ext -out tls.crt".into(),
    ] {
        Run::of(Command::new("openssl").args(arguments.split(' ')).current_dir(&folder.path)).output();
    }
    std::fs::read_to_string(folder.join("ca.crt")).unwrap()
}
