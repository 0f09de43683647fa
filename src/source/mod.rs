//! Fetches, verifies and unpacks a bundle into memory.

mod files;

pub use files::Files;
