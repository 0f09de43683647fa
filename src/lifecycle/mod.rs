//! Decides each step in the life of a BundleDeployment. It has no client and no clock.
//!
//! A reconcile gives [`Lifecycle`] an [`Input`], carries out each [`Action`] that it decides on and hands back the
//! [`Outcome`], and at the end asks it for the status.

mod action;
mod aging;
mod candidate;
mod context;
mod delete_hooks;
mod deletion;
mod events;
mod hiding;
mod hooks;
mod machine;
mod result;
mod retirement;
mod retry;
mod rollout;
mod source;
mod status;
mod storage;
mod strays;
#[cfg(test)]
mod tests;
mod vacancy;
mod values;

pub use action::{
    Action, Announcement, Applied, Job, Obstacles, Outcome, Scope, StartError, Started, Step, WantedJobs,
};
pub use context::{Input, ReconcileContext, Stored, Takeover};
pub use delete_hooks::DeleteHooks;
pub use events::{Event, LastOffer, of_status as events_of_status};
pub use machine::Lifecycle;
pub use retry::Retry;
pub use status::is_mere_progress;
pub use status::of_breakdown as status_of_breakdown;
