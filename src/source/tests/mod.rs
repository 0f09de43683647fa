//! Tests through the module's public interface, against a mock registry on loopback.

mod archives;
mod bases;
mod catalogs;
mod charts;
mod clouds;
mod downloads;
mod folders;
mod images;
mod layer;
mod load;
mod logins;
mod mock;
mod properties;
mod pushing;
mod replies;
mod tls;

use super::{Access, Error, Files, Retry, Sources};
use crate::limits::Limits;

fn mib(max_bundle_mib: u64) -> Limits {
    Limits { max_bundle_mib, ..Limits::default() }
}

fn sources() -> Sources {
    Sources::new(Limits::default())
}

impl Sources {
    /// The bundle at the image's root.
    async fn pull_image(&self, pinned: &str, access: &Access) -> Result<Files, Error> {
        self.pull_directory(pinned, "", access).await
    }
}

/// An anonymous pull by a new process.
async fn pull(pinned: &str) -> Result<Files, Error> {
    sources().pull_image(pinned, &Access::default()).await
}

/// Each file as `path=content`, in path order.
fn listing(files: &Files) -> String {
    let lines: Vec<_> = files.iter().map(|(path, data)| format!("{path}={}", String::from_utf8_lossy(data))).collect();
    lines.join(" ")
}

#[track_caller]
fn assert_fails<T>(outcome: Result<T, Error>, retry: Retry, words: &[&str]) -> String {
    let Err(error) = outcome else { panic!("expected an error that says {words:?}") };
    assert!(words.iter().all(|word| error.message.contains(word)), "expected {words:?} in: {error}");
    assert_eq!(error.retry, retry, "{error}");
    error.message
}

/// Bytes that do not compress.
fn noise(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}
