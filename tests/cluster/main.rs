//! The `davit` binary against a real control plane and real registries. `lab` is the harness.

mod lab;

mod bad_input;
mod commands;
mod drift;
mod events;
mod health;
mod holds;
mod install;
mod polling;
mod pruning;
mod registries;
mod restart;
mod schema;
mod scripts;
mod settling;
mod uninstall;
mod watches;
