//! A registry on loopback that records requests, and misbehaves when told to.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use bytes::Bytes;
use futures::stream::{self, BoxStream, Stream, StreamExt};
use http_body_util::{BodyExt, StreamBody};
use hyper::body::{Frame, Incoming};
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio_rustls::TlsAcceptor;

use crate::source::digest::Digest;

pub type Request = http::Request<Bytes>;
pub type Response = http::Response<StreamBody<BoxStream<'static, Result<Frame<Bytes>, Infallible>>>>;
type Rule = Box<dyn FnMut(&Request) -> Option<Response> + Send>;

pub const TAR: &str = "application/vnd.oci.image.layer.v1.tar";

#[derive(Clone)]
pub struct Mock {
    pub host: String,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    /// Manifests and blobs of all repositories, by digest or tag.
    content: HashMap<String, Bytes>,
    rules: Vec<Rule>,
    requests: Vec<Request>,
    connections: usize,
    tls: Option<TlsAcceptor>,
}

impl Mock {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let mock = Self { host: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let server = mock.clone();
        tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(server.clone().serve(socket));
            }
        });
        mock
    }

    /// The address of a proxy whose tunnels all lead here.
    pub async fn tunnel(&self) -> String {
        let (listener, server) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), self.clone());
        let address = listener.local_addr().unwrap().to_string();
        tokio::spawn(async move {
            while let Ok((mut socket, _)) = listener.accept().await {
                let mut head = Vec::new();
                while !head.ends_with(b"\r\n\r\n") {
                    head.push(socket.read_u8().await.unwrap());
                }
                socket.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await.unwrap();
                tokio::spawn(server.clone().serve(socket));
            }
        });
        address
    }

    /// Applies to new connections.
    pub fn use_tls(&self, acceptor: TlsAcceptor) {
        self.state().tls = Some(acceptor);
    }

    /// Later rules are asked first. A request that none answers gets a registry's usual answer.
    pub fn rule(&self, rule: impl FnMut(&Request) -> Option<Response> + Send + 'static) {
        self.state().rules.push(Box::new(rule));
    }

    /// Answers the requests whose path contains `part`.
    pub fn on(&self, part: &str, answer: impl Fn() -> Response + Send + 'static) {
        let part = part.to_owned();
        self.rule(move |request| request.uri().path().contains(&part).then(&answer));
    }

    pub fn clear_rules(&self) {
        self.state().rules.clear();
    }

    pub fn put(&self, name: impl ToString, data: impl Into<Bytes>) {
        self.state().content.insert(name.to_string(), data.into());
    }

    pub fn get(&self, name: &str) -> Bytes {
        self.state().content[name].clone()
    }

    /// Stores content under its digest, and returns its descriptor.
    pub fn blob(&self, media_type: &str, data: &[u8]) -> Value {
        self.put(Digest::of(data), data.to_vec());
        json!({"mediaType": media_type, "digest": Digest::of(data).to_string(), "size": data.len()})
    }

    /// Stores a manifest, tags it `latest`, and returns its descriptor.
    pub fn manifest(&self, manifest: &Value) -> Value {
        self.put("latest", manifest.to_string());
        self.blob("application/vnd.oci.image.manifest.v1+json", manifest.to_string().as_bytes())
    }

    /// The config blob is not stored, so a pull that asks for it fails.
    pub fn image_of(&self, layers: &[Value]) -> Value {
        let digest = Digest::of(b"{}").to_string();
        let config = json!({"mediaType": "application/vnd.oci.image.config.v1+json", "digest": digest, "size": 2});
        self.manifest(&json!({"schemaVersion": 2, "config": config, "layers": layers}))
    }

    pub fn index_of(&self, entries: &[Value]) -> Value {
        self.manifest(&json!({"schemaVersion": 2, "manifests": entries}))
    }

    /// Stores an image, and returns its pinned reference.
    pub fn image(&self, layers: &[Vec<u8>]) -> String {
        self.pinned(&self.image_of(&layers.iter().map(|layer| self.blob(TAR, layer)).collect::<Vec<_>>()))
    }

    pub fn pinned(&self, descriptor: &Value) -> String {
        format!("{}@{}", self.name(), descriptor["digest"].as_str().unwrap())
    }

    pub fn name(&self) -> String {
        format!("{}/shop", self.host)
    }

    /// The requests since the last call.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut self.state().requests)
    }

    /// As `take_requests`, each as `METHOD path`.
    pub fn take_log(&self) -> Vec<String> {
        self.take_requests().iter().map(|request| format!("{} {}", request.method(), request.uri().path())).collect()
    }

    pub fn connections(&self) -> usize {
        self.state().connections
    }

    pub async fn wait_for_requests(&self, part: &str, count: usize) {
        let seen = || self.state().requests.iter().filter(|request| request.uri().path().contains(part)).count();
        let arrival = async {
            while seen() < count {
                tokio::time::sleep(Duration::from_millis(5)).await;
            }
        };
        tokio::time::timeout(Duration::from_secs(60), arrival).await.expect("the requests did not arrive");
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    async fn serve(self, socket: TcpStream) {
        socket.set_nodelay(true).unwrap();
        self.state().connections += 1;
        let service = hyper::service::service_fn(|request: http::Request<Incoming>| async {
            let (parts, body) = request.into_parts();
            let request = Request::from_parts(parts, body.collect().await?.to_bytes());
            Ok::<_, hyper::Error>(self.state().answer(request))
        });
        let tls = self.state().tls.clone();
        // Clients hang up on purpose, so a failed connection is no fault.
        let _ = match tls {
            None => http1::Builder::new().serve_connection(TokioIo::new(socket), service).await,
            Some(tls) => match tls.accept(socket).await {
                Ok(stream) => http1::Builder::new().serve_connection(TokioIo::new(stream), service).await,
                Err(_) => return,
            },
        };
    }
}

impl State {
    fn answer(&mut self, request: Request) -> Response {
        let ruled = self.rules.iter_mut().rev().find_map(|rule| rule(&request));
        let response = ruled.unwrap_or_else(|| self.usual_answer(&request));
        self.requests.push(request);
        response
    }

    fn usual_answer(&mut self, request: &Request) -> Response {
        let name = request.uri().path().rsplit('/').next().unwrap();
        match (request.method().as_str(), self.content.get(name)) {
            ("POST", _) => reply(202, &[("location", "/v2/shop/blobs/uploads/1?state=a")], ""),
            ("PUT", _) => {
                self.content.insert(name.to_owned(), request.body().clone());
                self.content.insert(Digest::of(request.body()).to_string(), request.body().clone());
                reply(201, &[], "")
            }
            (_, Some(data)) => reply(200, &[("docker-content-digest", &Digest::of(data).to_string())], data.clone()),
            (_, None) => reply(404, &[], r#"{"errors":[{"code":"UNKNOWN","message":"no such thing"}]}"#),
        }
    }
}

pub fn reply(status: u16, headers: &[(&str, &str)], body: impl Into<Bytes>) -> Response {
    let body = body.into();
    let length = body.len();
    let mut response = streamed(stream::iter([body]));
    *response.status_mut() = status.try_into().unwrap();
    response.headers_mut().insert("content-length", length.into());
    for (name, value) in headers {
        response.headers_mut().append(name.parse::<http::HeaderName>().unwrap(), value.parse().unwrap());
    }
    response
}

/// A success of unannounced length.
pub fn streamed(chunks: impl Stream<Item = Bytes> + Send + 'static) -> Response {
    Response::new(StreamBody::new(chunks.map(|chunk| Ok(Frame::data(chunk))).boxed()))
}

pub fn endless() -> Response {
    streamed(stream::repeat(Bytes::from(vec![b' '; 16 << 10])))
}

pub fn hanging() -> Response {
    streamed(stream::iter([Bytes::from("x")]).chain(stream::pending()))
}

/// Empty if there is none.
pub fn authorization(request: &Request) -> &str {
    request.headers().get("authorization").map_or("", |value| value.to_str().unwrap())
}
