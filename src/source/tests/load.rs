//! Many pulls at once.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures::{FutureExt, StreamExt, stream};
use tokio::task::JoinSet;

use super::layer::{gzip, one_file};
use super::mock::{Mock, hanging, streamed};
use super::*;
use crate::source::budget::Budget;
use crate::source::digest::Digest;

/// Each task drops its files, as the controller does once it has rendered them.
fn spawn_pulls(sources: &Arc<Sources>, references: Vec<String>, access: &Access) -> JoinSet<Result<String, Error>> {
    let task = |pinned: String| {
        let (sources, access) = (sources.clone(), access.clone());
        async move { Ok(sources.pull_image(&pinned, &access).await?.digest()) }
    };
    references.into_iter().map(task).collect()
}

#[tokio::test]
async fn a_thousand_pulls_share_connections() {
    let (mock, mut sources) = (Mock::start().await, sources());
    // So that a busy machine does not make pulls look as if they hung.
    sources.registries.lease = Duration::from_secs(600);
    let access = tls::secure(&mock, &tls::loopback());
    let references = (0..1000).map(|number| mock.image(&[gzip(&one_file("a", number.to_string()))])).collect();
    let digests = spawn_pulls(&Arc::new(sources), references, &access).join_all().await;
    assert_eq!(digests.into_iter().map(Result::unwrap).collect::<std::collections::BTreeSet<_>>().len(), 1000);
    assert_eq!(mock.take_log().len(), 2000);
    assert!(mock.connections() <= 64, "{} connections", mock.connections());
}

#[tokio::test]
async fn hanging_pulls_hold_up_no_other_even_on_the_same_registry() {
    let (mock, mut sources) = (Mock::start().await, sources());
    sources.registries.transport.silence = Duration::from_secs(600);
    let (sources, layer) = (Arc::new(sources), one_file("a", "stuck"));
    mock.on(&Digest::of(&layer).to_string(), hanging);
    // They announce the largest size allowed, which must reserve nothing.
    let mut descriptor = mock.blob(mock::TAR, &layer);
    descriptor["size"] = Limits::default().bundle_bytes().into();
    let mut stuck = spawn_pulls(&sources, vec![mock.pinned(&mock.image_of(&[descriptor])); 40], &Access::default());
    mock.wait_for_requests("blobs", 40).await;

    for size in [1, 3 << 20] {
        let files = sources.pull_image(&mock.image(&[one_file("a", noise(0, size))]), &Access::default()).await;
        assert_eq!(files.unwrap().get("a").unwrap().len(), size);
    }
    assert!(stuck.try_join_next().is_none());
}

#[tokio::test]
async fn a_large_pull_waits_for_memory_while_small_ones_pass() {
    let (mock, sources, access) = (Mock::start().await, Sources::new(mib(4)), Access::default());
    let large = mock.image(&[gzip(&one_file("a", vec![0; 7 << 19]))]);
    // The budget is 16 MiB, which holds four of these.
    let mut held = Vec::new();
    for _ in 0..4 {
        held.push(sources.pull_image(&large, &access).await.unwrap());
    }
    let mut fifth = Box::pin(sources.pull_image(&large, &access));
    tokio::select! {
        _ = &mut fifth => panic!("a fifth bundle was unpacked beyond the budget"),
        () = sources.memory.until_queued() => {}
    }
    assert_eq!(listing(&sources.pull_image(&mock.image(&[one_file("a", "1")]), &access).await.unwrap()), "a=1");
    assert!((&mut fifth).now_or_never().is_none());
    drop(held);
    assert_eq!(fifth.await.unwrap().get("a").unwrap().len(), 7 << 19);
}

#[tokio::test]
async fn pulls_that_together_exceed_the_budget_all_finish() {
    let mock = Mock::start().await;
    let data = noise(0, 5 << 19);
    let references = vec![mock.image(&[one_file("a", &data)]); 8];
    let expected = Files::from_iter([("a", data)]).digest();
    for digest in spawn_pulls(&Arc::new(Sources::new(mib(3))), references, &Access::default()).join_all().await {
        assert_eq!(digest.unwrap(), expected);
    }
}

#[tokio::test]
async fn large_downloads_that_stall_near_their_end_hold_up_no_other() {
    let (slow, fast, mut sources) = (Mock::start().await, Mock::start().await, Sources::new(mib(4)));
    sources.registries.transport.silence = Duration::from_secs(600);
    let (sources, layer) = (Arc::new(sources), one_file("a", noise(0, 7 << 19)));
    let pinned = slow.image(std::slice::from_ref(&layer));
    let most = Bytes::from(layer).slice(..3 << 20);
    slow.on("blobs", move || streamed(stream::iter([most.clone()]).chain(stream::pending())));
    // Together they have been sent more than the memory budget of 16 MiB.
    let mut stalled = spawn_pulls(&sources, vec![pinned; 6], &Access::default());
    sources.disk.until_small_pulls_hold(18 << 20).await;

    let files = sources.pull_image(&fast.image(&[one_file("a", noise(1, 3 << 20))]), &Access::default()).await;
    assert_eq!(files.unwrap().get("a").unwrap().len(), 3 << 20);
    assert!(stalled.try_join_next().is_none());
}

#[tokio::test]
async fn downloads_that_together_exceed_the_disk_budget_all_finish() {
    let (mock, mut sources) = (Mock::start().await, sources());
    sources.disk = Budget::new(1 << 10, 1 << 20);
    let references = vec![mock.image(&[one_file("a", noise(0, 600 << 10))]); 4];
    assert!(spawn_pulls(&Arc::new(sources), references, &Access::default()).join_all().await.iter().all(Result::is_ok));
}
