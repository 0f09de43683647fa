//! Classic Helm repositories: an `index.yaml` that lists packaged charts.

mod cache;
mod entry;
mod index;
mod outline;
mod repository;

pub use cache::Indexes;
pub use repository::{ChartRequest, ChartVersion};
