//! Hashes that are stored, and so must be the same in every release.

use sha2::{Digest, Sha256};

/// Each part is prefixed with its length, so that no two lists of parts read alike.
pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> [u8; 32] {
    let mut hash = Sha256::new();
    for part in parts {
        hash.update((part.as_ref().len() as u64).to_be_bytes());
        hash.update(part);
    }
    hash.finalize().into()
}

/// Enough to notice a change, and small enough to keep for each of 10,000 objects.
pub fn short<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> u64 {
    let [a, b, c, d, e, f, g, h, ..] = of_parts(parts);
    u64::from_be_bytes([a, b, c, d, e, f, g, h])
}
