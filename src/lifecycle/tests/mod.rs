//! The lifecycle on a virtual clock, against a model of the store, the source and the cluster.

mod candidate;
mod controller;
mod deletion;
mod rollout;
mod simulation;
mod source;
mod status;
mod timing;
mod world;
