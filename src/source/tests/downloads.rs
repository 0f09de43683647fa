//! What a URL may give.

use super::layer::{gzip, one_file};
use super::mock::Mock;
use super::*;
use crate::source::{Credentials, Download};

async fn fetch(content: Vec<u8>) -> Result<Files, Error> {
    let mock = Mock::start().await;
    mock.put("release", content);
    let download = Download::parse(&format!("http://{}/release", mock.host)).unwrap();
    Ok(Sources::new(mib(1)).poll_archive(&download, &Credentials::default()).await?.1.unwrap())
}

#[tokio::test]
async fn a_single_file_of_any_length_or_encoding_is_the_bundle() {
    let long = "# mustard\nkind: ConfigMap\n---\n".repeat(20_000);
    let utf16 = "\u{feff}".encode_utf16().chain(long[..3000].encode_utf16()).flat_map(u16::to_le_bytes).collect();
    for content in [b"kind: A".to_vec(), long.into_bytes(), utf16] {
        for served in [gzip(&content), content.clone()] {
            assert_eq!(
                fetch(served).await.unwrap().digest(),
                Files::from_iter([("manifests.yaml", content.clone())]).digest()
            );
        }
    }
    assert_eq!(listing(&fetch(gzip(&one_file("a", "1"))).await.unwrap()), "a=1");
}

#[tokio::test]
async fn other_content_is_refused_by_what_it_is() {
    for (content, cause) in [
        (b"\n<!DOCTYPE html>".to_vec(), "web page"),
        ([&b"PK\x03\x04"[..], &[0; 600]].concat(), "zip archive"),
        (one_file("a", noise(0, 4000))[..2000].to_vec(), "not a readable tar archive"),
        (gzip(&vec![b'#'; 2 << 20]), "--max-bundle-mib"),
    ] {
        assert_fails(fetch(content).await, Retry::Never, &[cause]);
    }
}
