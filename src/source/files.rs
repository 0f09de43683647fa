//! An unpacked bundle.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::budget::Lease;

/// Regular files by their clean, relative, slash-separated path.
#[derive(Debug, Default)]
pub struct Files {
    files: BTreeMap<String, Bytes>,
    /// These files' part of the shared memory budget, given back on drop.
    _lease: Option<Arc<Lease>>,
}

impl Files {
    /// Keeps as much of the lease as the files take up.
    pub(super) fn holding(self, lease: Arc<Lease>) -> Self {
        lease.settle(self.iter().map(|(path, data)| (path.len() + data.len()) as u64).sum());
        Self { _lease: Some(lease), ..self }
    }

    /// In path order.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Bytes)> {
        self.files.iter().map(|(path, data)| (path.as_str(), data))
    }

    pub fn get(&self, path: &str) -> Option<&Bytes> {
        self.files.get(path)
    }

    /// A hash of paths and contents alone, so that repacking a bundle makes no new revision.
    pub fn digest(&self) -> String {
        let mut hash = Sha256::new();
        for (path, data) in self.iter() {
            for part in [path.as_bytes(), data] {
                hash.update((part.len() as u64).to_be_bytes());
                hash.update(part);
            }
        }
        format!("sha256:{}", crate::text::hex(&hash.finalize()))
    }
}

impl<P: Into<String>, D: Into<Bytes>> FromIterator<(P, D)> for Files {
    fn from_iter<I: IntoIterator<Item = (P, D)>>(files: I) -> Self {
        Self { files: files.into_iter().map(|(path, data)| (path.into(), data.into())).collect(), _lease: None }
    }
}
