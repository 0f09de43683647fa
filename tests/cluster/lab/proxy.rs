//! An HTTP and SOCKS proxy that records where it is asked to go.

use std::net::SocketAddr;
use std::sync::{Arc, Mutex};

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::TcpStream;

use super::link::Listener;

pub struct Proxy {
    pub url: String,
    requests: Arc<Mutex<Vec<String>>>,
    _listener: Listener,
}

impl Proxy {
    /// Whatever host is asked for, tunnels lead to `secure` and plain requests to `plain`.
    pub fn to(secure: SocketAddr, plain: SocketAddr) -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        let listener = Listener::serve(move |client| {
            let log = log.clone();
            async move { drop(relay(client, secure, plain, &log).await) }
        });
        Self { url: format!("http://{}", listener.address), requests, _listener: listener }
    }

    /// Whether the first request of some connection began with this text.
    pub fn has_seen(&self, start: &str) -> bool {
        self.requests.lock().unwrap().iter().any(|request| request.starts_with(start))
    }
}

async fn relay(
    mut client: TcpStream,
    secure: SocketAddr,
    plain: SocketAddr,
    log: &Mutex<Vec<String>>,
) -> std::io::Result<()> {
    let mut head = vec![client.read_u8().await?];
    if head == [5] {
        let name = accept_socks(&mut client).await?;
        log.lock().unwrap().push(format!("SOCKS {name}"));
        return copy_bidirectional(&mut client, &mut TcpStream::connect(secure).await?).await.map(drop);
    }
    while !head.ends_with(b"\r\n\r\n") {
        head.push(client.read_u8().await?);
    }
    log.lock().unwrap().push(String::from_utf8_lossy(&head).into());
    let is_tunnel = head.starts_with(b"CONNECT");
    let mut server = TcpStream::connect(if is_tunnel { secure } else { plain }).await?;
    if is_tunnel {
        client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
    } else {
        server.write_all(&head).await?;
    }
    copy_bidirectional(&mut client, &mut server).await.map(drop)
}

/// The rest of a SOCKS5 handshake without a login. Returns the host name that was asked for.
async fn accept_socks(client: &mut TcpStream) -> std::io::Result<String> {
    let mut methods = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut methods).await?;
    client.write_all(&[5, 0]).await?;
    assert_eq!(client.read_u32().await?.to_be_bytes(), [5, 1, 0, 3], "expected a request to connect to a name");
    let mut name = vec![0; client.read_u8().await?.into()];
    client.read_exact(&mut name).await?;
    let _port = client.read_u16().await?;
    client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).await?;
    Ok(String::from_utf8_lossy(&name).into())
}
