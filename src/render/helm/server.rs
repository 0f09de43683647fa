//! Serves a [`View`] to Helm on loopback, for as long as one chart is rendered.

use std::convert::Infallible;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{io, thread};

use http::{Method, Response, header};
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use ring::rand::{SecureRandom, SystemRandom};
use tokio::sync::oneshot;
use tokio::task::JoinSet;

use super::view::{Reply, View};
use crate::hash;
use crate::task::lock;

const MOST_CONNECTIONS: usize = 64;

pub struct Server {
    /// Its path is a random token, which keeps other processes of the machine out. Kubernetes' clients send no
    /// credentials over plain HTTP.
    pub url: String,
    _stop: oneshot::Sender<()>,
}

impl Server {
    /// On a thread of its own, since a view blocks while it reads.
    pub fn start(view: Arc<Mutex<View>>) -> io::Result<Self> {
        let mut random = [0; 24];
        SystemRandom::new().fill(&mut random).map_err(|_| io::Error::other("there are no random numbers"))?;
        let (token, listener) = (hex::encode(random), TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?);
        listener.set_nonblocking(true)?;
        let (url, (stop, stopped)) = (format!("http://{}/{token}", listener.local_addr()?), oneshot::channel());
        thread::Builder::new().name("helm-view".into()).spawn(move || -> io::Result<()> {
            tokio::runtime::Builder::new_current_thread().enable_all().build()?.block_on(async {
                let listener = tokio::net::TcpListener::from_std(listener)?;
                tokio::select! {
                    _ = stopped => Ok(()),
                    () = accept(listener, hash::of_parts([token]), view) => Ok(()),
                }
            })
        })?;
        Ok(Self { url, _stop: stop })
    }
}

async fn accept(listener: tokio::net::TcpListener, token_hash: [u8; 32], view: Arc<Mutex<View>>) {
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
        let view = view.clone();
        let service = service_fn(move |request: http::Request<_>| {
            let response = respond(request.method(), request.uri().path(), &token_hash, &view);
            async move { Ok::<_, Infallible>(response) }
        });
        connections.spawn(http1::Builder::new().keep_alive(false).serve_connection(TokioIo::new(stream), service));
    }
}

fn respond(method: &Method, path: &str, token_hash: &[u8; 32], view: &Mutex<View>) -> Response<String> {
    let reply = match path.trim_start_matches('/').split_once('/') {
        // Comparing hashes takes a time that tells nothing of the token.
        Some((token, path)) if hash::of_parts([token]) == *token_hash && method == Method::GET => {
            lock(view).answer(path)
        }
        _ => Reply::refusal(403, "Forbidden"),
    };
    let response = Response::builder().status(reply.code).header(header::CONTENT_TYPE, reply.content_type);
    response.body(reply.body.to_string()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_read_with_the_token_is_answered() {
        let (view, token) = (Mutex::new(View::blank(Vec::new(), None)), hash::of_parts(["token"]));
        let code = |method, path| respond(&method, path, &token, &view).status().as_u16();
        assert_eq!(code(Method::GET, "/token/version"), 200);
        assert_eq!([code(Method::GET, "/other/version"), code(Method::GET, "/version")], [403, 403]);
        assert_eq!(code(Method::DELETE, "/token/api/v1/namespaces/a"), 403);
    }
}
