//! An HTTP proxy in front of the API server, which refuses or delays chosen requests and passes on the rest.

use std::error::Error;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use reqwest::Body;
use serde_json::json;
use tokio::sync::watch;

use super::api::client;
use super::cluster::Cluster;
use super::link::Listener;

/// Picks requests by their method, and by their path with its query.
type Choice = Arc<dyn Fn(&str, &str) -> bool + Send + Sync>;

#[derive(Clone)]
enum Fault {
    None,
    Refuse(u16, Choice),
    Delay(Choice),
}

pub struct Gateway {
    state: Arc<State>,
    pub(super) listener: Listener,
}

struct State {
    server: String,
    client: reqwest::Client,
    fault: watch::Sender<Fault>,
    disturbed: Mutex<Vec<String>>,
}

impl Gateway {
    /// It shows the API server's own certificate, which the controller trusts already.
    pub fn to(cluster: &Cluster) -> Self {
        let certificate = cluster.folder.join("certs/apiserver.crt");
        let pem = std::fs::read_to_string(&certificate).unwrap();
        let tls = super::https::acceptor(certificate, cluster.folder.join("certs/apiserver.key"));
        let state = Arc::new(State {
            server: format!("https://{}", cluster.api.address()),
            client: client(&pem),
            fault: watch::Sender::new(Fault::None),
            disturbed: Mutex::default(),
        });
        let shared = state.clone();
        let listener = Listener::serve(move |stream| {
            let (tls, state) = (tls.clone(), shared.clone());
            async move {
                let Ok(stream) = tls.accept(stream).await else { return };
                let service = hyper::service::service_fn(|request| state.answer(request));
                let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
            }
        });
        Self { state, listener }
    }

    /// Answers the chosen requests with this status code, until [`Gateway::restore`].
    pub fn refuse(&self, code: u16, choice: impl Fn(&str, &str) -> bool + Send + Sync + 'static) {
        self.begin(Fault::Refuse(code, Arc::new(choice)));
    }

    /// Keeps the chosen requests waiting, until [`Gateway::restore`].
    pub fn delay(&self, choice: impl Fn(&str, &str) -> bool + Send + Sync + 'static) {
        self.begin(Fault::Delay(Arc::new(choice)));
    }

    pub fn restore(&self) {
        self.begin(Fault::None);
    }

    /// How many requests with this text in their path the present fault has hit.
    pub fn disturbed(&self, text: &str) -> usize {
        self.state.disturbed.lock().unwrap().iter().filter(|uri| uri.contains(text)).count()
    }

    fn begin(&self, fault: Fault) {
        self.state.disturbed.lock().unwrap().clear();
        self.state.fault.send_replace(fault);
    }
}

impl State {
    async fn answer(&self, request: Request<Incoming>) -> Result<Response<Body>, Box<dyn Error + Send + Sync>> {
        let (head, body) = request.into_parts();
        let (uri, body) = (head.uri.to_string(), body.collect().await?.to_bytes());
        let mut faults = self.fault.subscribe();
        let fault = faults.borrow_and_update().clone();
        match fault {
            Fault::Refuse(code, choice) if choice(head.method.as_str(), &uri) => {
                self.disturbed.lock().unwrap().push(uri);
                return Ok(refusal(code));
            }
            Fault::Delay(choice) if choice(head.method.as_str(), &uri) => {
                self.disturbed.lock().unwrap().push(uri.clone());
                faults.changed().await?;
            }
            _ => {}
        }
        let forward = self.client.request(head.method, format!("{}{uri}", self.server)).headers(head.headers);
        // A watch outlasts the client's usual patience.
        Ok(forward.timeout(Duration::from_secs(3600)).body(body).send().await?.into())
    }
}

fn refusal(code: u16) -> Response<Body> {
    let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "message": "refused by the lab"});
    Response::builder().status(code).header("Content-Type", "application/json").body(status.to_string().into()).unwrap()
}
