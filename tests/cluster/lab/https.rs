//! A loopback HTTPS server for the lab's own handlers.

use std::convert::Infallible;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use http::Response;
use http::request::Parts;
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::TokioIo;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::TlsAcceptor;

use super::Scratch;
use super::link::Listener;

pub type Answer = Response<Full<Bytes>>;

pub fn acceptor(chain: impl AsRef<Path>, key: impl AsRef<Path>) -> TlsAcceptor {
    let chain = CertificateDer::pem_file_iter(chain).unwrap().map(Result::unwrap).collect();
    #[expect(deprecated, reason = "this picks ring, as davit does")]
    let builder = rustls::ServerConfig::builder().with_no_client_auth();
    Arc::new(builder.with_single_cert(chain, PrivateKeyDer::from_pem_file(key).unwrap()).unwrap()).into()
}

/// It shows the folder's tls.crt. The handler may block.
pub fn serve(folder: &Scratch, handler: impl Fn(&Parts, &[u8]) -> Answer + Send + Sync + 'static) -> Listener {
    let tls = acceptor(folder.join("tls.crt"), folder.join("tls.key"));
    let handler = Arc::new(handler);
    Listener::serve(move |stream| {
        let (tls, handler) = (tls.clone(), handler.clone());
        async move {
            let Ok(stream) = tls.accept(stream).await else { return };
            let service = hyper::service::service_fn(|request: http::Request<Incoming>| {
                let (handler, (head, body)) = (handler.clone(), request.into_parts());
                async move {
                    let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
                    Ok::<_, Infallible>(tokio::task::spawn_blocking(move || handler(&head, &body)).await.unwrap())
                }
            });
            let _ = http1::Builder::new().serve_connection(TokioIo::new(stream), service).await;
        }
    })
}
