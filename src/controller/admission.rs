//! When the work on another revision may begin.

use std::time::Duration;

use crate::cluster::Client;
use crate::limiter::{Limiter, Permit};

const PERMIT_LEASE: Duration = Duration::from_secs(2);
/// Even a small revision has about so many requests under way.
const REQUESTS_OF_A_REVISION: usize = 2;

#[derive(Clone)]
pub struct Admission {
    limiter: Limiter,
    client: Client,
}

impl Admission {
    /// More revisions at once than fill the window would only hold more of them in memory.
    pub fn new(client: &Client) -> Self {
        Self {
            limiter: Limiter::following(client.width(), REQUESTS_OF_A_REVISION, PERMIT_LEASE),
            client: client.clone(),
        }
    }

    pub fn waiting(&self) -> usize {
        self.limiter.waiting()
    }

    /// Each revision first waits out the queue of requests. The longer that is, the fewer begin, so it stays short.
    pub async fn acquire(&self) -> Permit {
        self.limiter.acquire_after(Box::pin(self.client.take_turn())).await
    }
}
