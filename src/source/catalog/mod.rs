//! From a catalog image to its graph.

mod cache;
mod download;
mod ignores;
mod overlay;
mod read;

pub use cache::Catalogs;
