//! The `davit` binary against a real control plane and real registries. `lab` is the harness.

mod lab;

mod accounts;
mod adoption;
mod approval;
mod bad_input;
mod certificates;
mod commands;
mod crd_safety;
mod dependencies;
mod drift;
mod drift_modes;
mod events;
mod health;
mod holds;
mod immutable;
mod install;
mod migration;
mod model;
mod operators;
mod polling;
mod pruning;
mod registries;
mod rejected;
mod rendering;
mod replicas;
mod restart;
mod schema;
mod scripts;
mod settling;
mod timeouts;
mod uninstall;
mod watches;
mod webhooks;
