//! `/healthz`, `/readyz` and `/metrics`.

use std::convert::Infallible;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use http::{Response, StatusCode, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::metrics::Metrics;
use super::readiness::Readiness;
use crate::task::Task;

const MOST_CONNECTIONS: usize = 64;
const CONNECTION_DEADLINE: Duration = Duration::from_secs(10);

/// `host:port`, `:port` for every interface, or `0` for no server.
#[derive(Clone, Debug)]
pub struct Address(Option<(String, u16)>);

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        if text == "0" {
            return Ok(Self(None));
        }
        let parsed = text
            .rsplit_once(':')
            .and_then(|(host, port)| Some((host.trim_matches(['[', ']']).into(), port.parse().ok()?)));
        parsed.map(|address| Self(Some(address))).ok_or("expected HOST:PORT, :PORT, or 0 for none")
    }
}

#[derive(Debug, thiserror::Error)]
#[error("cannot listen on {host}:{port}: {cause}")]
pub struct ListenError {
    host: String,
    port: u16,
    cause: std::io::Error,
}

pub async fn start(
    probes: &Address,
    metrics_address: &Address,
    readiness: &Arc<Readiness>,
    metrics: &Arc<Metrics>,
) -> Result<Vec<Task>, ListenError> {
    let (readiness, metrics) = (readiness.clone(), metrics.clone());
    let probing = serve(probes, move |path| match path {
        "/healthz" => Some(reply(StatusCode::OK, "ok\n".into())),
        "/readyz" => Some(match readiness.trouble() {
            None => reply(StatusCode::OK, "ok\n".into()),
            Some(trouble) => reply(StatusCode::SERVICE_UNAVAILABLE, format!("not ready: {trouble}\n")),
        }),
        _ => None,
    });
    let measuring = serve(metrics_address, move |path| {
        let mut response = (path == "/metrics").then(|| reply(StatusCode::OK, metrics.text()))?;
        let format = header::HeaderValue::from_static("application/openmetrics-text; version=1.0.0; charset=utf-8");
        response.headers_mut().insert(header::CONTENT_TYPE, format);
        Some(response)
    });
    Ok([measuring.await?, probing.await?].into_iter().flatten().collect())
}

fn reply(status: StatusCode, body: String) -> Response<String> {
    let mut response = Response::new(body);
    *response.status_mut() = status;
    response
}

async fn listen(host: &str, port: u16) -> std::io::Result<TcpListener> {
    if !host.is_empty() {
        return TcpListener::bind((host, port)).await;
    }
    match TcpListener::bind(("::", port)).await {
        Ok(both_families) => Ok(both_families),
        Err(_) => TcpListener::bind(("0.0.0.0", port)).await,
    }
}

async fn serve(
    address: &Address,
    route: impl Fn(&str) -> Option<Response<String>> + Send + Sync + 'static,
) -> Result<Option<Task>, ListenError> {
    let Some((host, port)) = &address.0 else { return Ok(None) };
    let listener = listen(host, *port).await.map_err(|cause| ListenError { host: host.clone(), port: *port, cause })?;
    let route = Arc::new(route);
    Ok(Some(Task::spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            while connections.try_join_next().is_some() {}
            if connections.len() >= MOST_CONNECTIONS {
                connections.join_next().await;
            }
            let Ok((stream, _)) = listener.accept().await else {
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            };
            let route = route.clone();
            let service = service_fn(move |request: http::Request<_>| {
                let response =
                    route(request.uri().path()).unwrap_or_else(|| reply(StatusCode::NOT_FOUND, "not found\n".into()));
                async move { Ok::<_, Infallible>(response) }
            });
            let connection = http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service);
            connections.spawn(tokio::time::timeout(CONNECTION_DEADLINE, connection));
        }
    })))
}
