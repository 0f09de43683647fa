//! Turns a spec into a revision, for the controller and the CLI alike.

mod aging;
mod channel;
mod chart;
mod config_maps;
mod credentials;
mod dependencies;
mod further;
mod identity;
mod lookups;
mod pin;
mod queue;
mod request;
mod resolver;
mod revision;
mod target;
mod values;

pub use aging::{Aging, Poll};
pub use channel::{Position, sought};
pub use dependencies::Parent;
pub use request::{Basis, Content, Flaw, Held, Request, Resolution, Resolved};
pub use resolver::Resolver;
pub use target::{Target, can_move, is_polled, reached_by};
pub use values::ValuesError;
