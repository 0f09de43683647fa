//! What the clients of the API server and of sources share.

pub mod crypto;
pub mod proxy;
