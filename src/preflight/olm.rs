//! OLM's operators, read at most once for all the checks of a candidate.

use tokio::sync::OnceCell;

use crate::cluster::{ApiError, Cluster};
use crate::olm::Operators;

pub struct Olm<'a> {
    cluster: &'a Cluster,
    operators: OnceCell<Operators>,
}

impl<'a> Olm<'a> {
    pub fn of(cluster: &'a Cluster) -> Self {
        Self { cluster, operators: OnceCell::new() }
    }

    pub async fn operators(&self) -> Result<&Operators, ApiError> {
        self.operators.get_or_try_init(|| Operators::read(self.cluster)).await
    }
}
