//! An HTTP server in front of a registry, to record its requests and to inject faults.

use std::convert::Infallible;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use bytes::Bytes;
use http::{HeaderMap, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;

use super::Registry;
use super::api::client;
use super::link::Listener;

#[derive(Clone, Debug)]
pub struct Seen {
    pub path: String,
    pub headers: HeaderMap,
    pub body: String,
    pub at: Instant,
}

pub enum Reply {
    /// Let the registry answer.
    Forward,
    /// Never answer.
    Hang,
    Body(Vec<u8>),
    /// A page of a list, and the path of the next.
    Page(serde_json::Value, &'static str),
    /// A status code and one header.
    Status(u16, &'static str, String),
}

type Rule = Box<dyn FnMut(&Seen) -> Reply + Send>;

/// Dropping it is the registry going down.
pub struct Front {
    pub host: String,
    state: Arc<State>,
    _listener: Listener,
}

struct State {
    registry: String,
    client: reqwest::Client,
    seen: Mutex<Vec<Seen>>,
    rule: Mutex<Rule>,
}

impl Front {
    /// At first it forwards everything. It serves reads only: push to the registry itself.
    pub fn of(registry: &Registry) -> Self {
        let rule = Mutex::new(Box::new(|_: &Seen| Reply::Forward) as Rule);
        let state =
            Arc::new(State { registry: registry.host.clone(), client: client(""), seen: Mutex::default(), rule });
        let shared = state.clone();
        let listener = Listener::serve(move |stream| {
            let state = shared.clone();
            async move {
                let service = hyper::service::service_fn(|request| state.answer(request));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
        Self { host: listener.address.to_string(), state, _listener: listener }
    }

    /// A reference to the registry, turned into one that goes through this front.
    pub fn route(&self, reference: &str) -> String {
        reference.replacen(&self.state.registry, &self.host, 1)
    }

    pub fn set_rule(&self, rule: impl FnMut(&Seen) -> Reply + Send + 'static) {
        *self.state.rule.lock().unwrap() = Box::new(rule);
    }

    pub fn seen(&self) -> Vec<Seen> {
        self.state.seen.lock().unwrap().clone()
    }

    /// How many requests had this text in their path.
    pub fn count(&self, text: &str) -> usize {
        self.seen().iter().filter(|seen| seen.path.contains(text)).count()
    }
}

impl State {
    async fn answer(&self, mut request: http::Request<Incoming>) -> Result<Response<Full<Bytes>>, Infallible> {
        let body = request.body_mut().collect().await.map(|body| body.to_bytes()).unwrap_or_default();
        let body = String::from_utf8_lossy(&body).into();
        let seen =
            Seen { path: request.uri().path().into(), headers: request.headers().clone(), body, at: Instant::now() };
        let reply = self.rule.lock().unwrap()(&seen);
        self.seen.lock().unwrap().push(seen);
        Ok(match reply {
            Reply::Hang => std::future::pending().await,
            Reply::Body(bytes) => Response::new(bytes.into()),
            Reply::Page(page, next) => Response::builder()
                .header("Link", format!("<{next}>; rel=\"next\""))
                .body(page.to_string().into())
                .unwrap(),
            Reply::Status(code, header, value) => {
                Response::builder().status(code).header(header, value).body(Full::default()).unwrap()
            }
            Reply::Forward => {
                let url = format!("http://{}{}", self.registry, request.uri());
                let forward = self.client.request(request.method().clone(), url).headers(request.headers().clone());
                let upstream = forward.send().await.unwrap();
                let mut response = Response::builder().status(upstream.status());
                *response.headers_mut().unwrap() = upstream.headers().clone();
                response.body(upstream.bytes().await.unwrap().into()).unwrap()
            }
        })
    }
}
