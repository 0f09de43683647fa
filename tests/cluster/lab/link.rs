//! A TCP proxy that can fail as networks do.

use std::net::SocketAddr;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{mpsc, watch};
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, sleep_until};

use super::api::RUNTIME;
use super::process::free_address;

/// A loopback server. Dropping it closes its port and all its connections.
pub struct Listener {
    pub address: SocketAddr,
    task: JoinHandle<()>,
}

impl Listener {
    pub fn serve<F>(handle: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        // Not port 0: a client may outlive this server, and no other test may inherit the port meanwhile.
        Self::serve_at(free_address(), handle)
    }

    pub fn serve_at<F>(address: SocketAddr, handle: impl Fn(TcpStream) -> F + Send + 'static) -> Self
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let listener = RUNTIME.block_on(TcpListener::bind(address)).unwrap();
        let task = RUNTIME.spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let _ = stream.set_nodelay(true);
                connections.spawn(handle(stream));
                while connections.try_join_next().is_some() {}
            }
        });
        Self { address, task }
    }
}

/// A way to the server that adds `latency` to each round trip.
pub fn far_from(server: SocketAddr, latency: Duration) -> Listener {
    Listener::serve(move |mut client| async move {
        let Ok(mut server) = TcpStream::connect(server).await else { return };
        let _ = server.set_nodelay(true);
        let ((from_client, to_client), (from_server, to_server)) = (client.split(), server.split());
        tokio::join!(delay(from_client, to_server, latency / 2), delay(from_server, to_client, latency / 2));
    })
}

async fn delay(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, by: Duration) {
    let (sender, mut pieces) = mpsc::unbounded_channel();
    let read = async move {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer).await
            && sender.send((Instant::now() + by, buffer[..count].to_vec())).is_ok()
        {}
    };
    let write = async move {
        while let Some((due, piece)) = pieces.recv().await {
            sleep_until(due).await;
            if to.write_all(&piece).await.is_err() {
                break;
            }
        }
        let _ = to.shutdown().await;
    };
    tokio::join!(read, write);
}

impl Drop for Listener {
    fn drop(&mut self) {
        self.task.abort();
        let _ = RUNTIME.block_on(&mut self.task);
    }
}

pub struct Link {
    pub address: SocketAddr,
    /// Whether the link is stalled. Each change also loses the connections that are open.
    stalled: watch::Sender<bool>,
    _listener: Listener,
}

impl Link {
    pub fn to(server: SocketAddr) -> Self {
        let stalled = watch::Sender::new(false);
        let state = stalled.clone();
        let listener = Listener::serve(move |client| relay(client, server, state.subscribe()));
        Self { address: listener.address, stalled, _listener: listener }
    }

    /// Nothing passes any more, and nothing is closed or refused.
    pub fn stall(&self) {
        self.stalled.send_replace(true);
    }

    /// New connections work again. Those from before stay silent until their client next sends, and are closed
    /// then, as behind a NAT that has forgotten them.
    pub fn resume(&self) {
        self.stalled.send_replace(false);
    }
}

async fn relay(mut client: TcpStream, server: SocketAddr, mut stalled: watch::Receiver<bool>) {
    if !*stalled.borrow_and_update() {
        let Ok(mut server) = TcpStream::connect(server).await else { return };
        let _ = server.set_nodelay(true);
        tokio::select! {
            biased;
            _ = stalled.changed() => {}
            _ = copy_bidirectional(&mut client, &mut server) => return,
        }
    }
    let _ = stalled.wait_for(|stalled| !stalled).await;
    let _ = client.read(&mut [0]).await;
}
