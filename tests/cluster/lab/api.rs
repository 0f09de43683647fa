//! Blocking HTTP, and the API server as its administrator.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::{LazyLock, Mutex};

use reqwest::{Client, Method, RequestBuilder};
use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;
use rustls::{ClientConfig, RootCertStore};
use serde_json::Value;
use tokio::runtime::{Builder, Runtime};

use super::wait::{PATIENCE, eventually_some};

pub static RUNTIME: LazyLock<Runtime> =
    LazyLock::new(|| Builder::new_multi_thread().worker_threads(2).enable_all().build().unwrap());

/// A client that trusts only the certificates in `pem`.
pub fn client(pem: &str) -> Client {
    let mut roots = RootCertStore::empty();
    CertificateDer::pem_slice_iter(pem.as_bytes()).for_each(|root| roots.add(root.unwrap()).unwrap());
    #[expect(deprecated, reason = "this picks ring, as davit does; naming ring is deprecated too")]
    let tls = ClientConfig::builder().with_root_certificates(roots).with_no_client_auth();
    Client::builder().no_proxy().timeout(*PATIENCE).tls_backend_preconfigured(tls).build().unwrap()
}

pub fn send(request: RequestBuilder) -> reqwest::Result<http::Response<String>> {
    RUNTIME.block_on(async {
        let response = request.send().await?;
        let mut reply = http::Response::new(String::new());
        *reply.status_mut() = response.status();
        *reply.headers_mut() = response.headers().clone();
        *reply.body_mut() = response.text().await?;
        Ok(reply)
    })
}

pub struct Api {
    server: String,
    token: String,
    client: Client,
    /// By apiVersion and kind: the plural, and whether it is namespaced.
    resources: Mutex<HashMap<(String, String), (String, bool)>>,
}

#[derive(Debug)]
pub struct Answer {
    pub code: u16,
    pub body: Value,
}

impl Answer {
    pub fn is_ok(&self) -> bool {
        self.code < 300
    }

    /// The body of a request that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> Value {
        assert!(self.is_ok(), "the API server answered {}: {}", self.code, self.body);
        self.body
    }

    /// The message of a request that must have been refused.
    #[track_caller]
    pub fn refusal(self) -> String {
        assert!(!self.is_ok(), "the API server accepted {}", self.body);
        self.body["message"].as_str().unwrap_or_default().to_owned()
    }
}

impl Api {
    pub fn of(folder: &Path) -> Self {
        let read = |name| std::fs::read_to_string(folder.join(name)).unwrap();
        let client = client(&read("certs/apiserver.crt"));
        Self { server: read("server"), token: read("admin.token"), client, resources: Mutex::default() }
    }

    pub fn at(self, address: SocketAddr) -> Self {
        Self { server: format!("https://{address}"), ..self }
    }

    pub fn address(&self) -> SocketAddr {
        self.server.trim_start_matches("https://").parse().unwrap()
    }

    /// Besides HTTP's methods: APPLY is a server-side apply, and LIST a GET of metadata only. PATCH is a merge patch.
    pub fn try_call(&self, verb: &str, path: &str, body: Option<&Value>) -> reqwest::Result<Answer> {
        let (method, header, value) = match verb {
            "APPLY" => ("PATCH", "Content-Type", "application/apply-patch+yaml"),
            "PATCH" => ("PATCH", "Content-Type", "application/merge-patch+json"),
            "LIST" => ("GET", "Accept", "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"),
            other => (other, "Content-Type", "application/json"),
        };
        let request = self.client.request(method.parse::<Method>().unwrap(), format!("{}{path}", self.server));
        let request = request.bearer_auth(&self.token).header("User-Agent", "lab").header(header, value);
        let reply = send(request.body(body.map(Value::to_string).unwrap_or_default()))?;
        let body = serde_json::from_str(reply.body()).unwrap_or_else(|_| reply.body().as_str().into());
        Ok(Answer { code: reply.status().as_u16(), body })
    }

    pub fn send_all(&self, verb: &str, requests: Vec<(String, &Value)>, connections: usize) {
        let send = |(path, body): &(String, &Value)| {
            let attempt = || Some(self.try_call(verb, path, Some(body)).unwrap()).filter(|one| one.code != 429);
            eventually_some("the API server is not busy", attempt).ok();
        };
        std::thread::scope(|scope| {
            for share in requests.chunks(requests.len().div_ceil(connections)) {
                scope.spawn(move || share.iter().for_each(send));
            }
        });
    }

    /// The path of the objects of a manifest's kind in its namespace, or `None` while the kind is not served.
    pub fn collection(&self, manifest: &Value, default_namespace: &str) -> Option<String> {
        let text = |field: &str| manifest[field].as_str().unwrap_or_else(|| panic!("no {field} in {manifest}"));
        let key = (text("apiVersion").to_owned(), text("kind").to_owned());
        let group = if key.0 == "v1" { "/api/v1".to_owned() } else { format!("/apis/{}", key.0) };
        let known = self.resources.lock().unwrap().get(&key).cloned();
        let (plural, namespaced) = known.or_else(|| {
            let served = self.try_call("GET", &group, None).unwrap().body;
            let is_it = |one: &&Value| one["kind"] == key.1 && !one["name"].to_string().contains('/');
            let found = served["resources"].as_array()?.iter().find(is_it)?;
            let resource = (found["name"].as_str()?.to_owned(), found["namespaced"] == true);
            self.resources.lock().unwrap().insert(key.clone(), resource.clone());
            Some(resource)
        })?;
        let namespace = manifest["metadata"]["namespace"].as_str().unwrap_or(default_namespace);
        Some(if namespaced { format!("{group}/namespaces/{namespace}/{plural}") } else { format!("{group}/{plural}") })
    }
}
