//! Classic Helm repositories.

use futures::future::join_all;

use super::layer::{gzip, one_file};
use super::mock::{Mock, authorization, reply};
use super::*;
use crate::source::digest::Digest;
use crate::source::{ChartRequest, Credentials, Download};

fn package(content: &str) -> Vec<u8> {
    gzip(&one_file("shop/Chart.yaml", content))
}

fn index(url: &str, digest: &str) -> String {
    format!("entries:\n  shop:\n  - digest: '{digest}'\n    urls:\n    - {url}\n    version: 1.0.0\n")
}

fn digest(content: &str) -> String {
    Digest::of(&package(content)).to_string()
}

async fn fetch_with(sources: &Sources, address: &str, credentials: &Credentials) -> Result<String, Error> {
    let request = ChartRequest { repository: &Download::parse(address)?, credentials, chart: "shop", version: None };
    let found = sources.resolve_chart(&request).await?;
    Ok(listing(&match found.files {
        Some(files) => files,
        None => sources.fetch_chart(&request, &found.sha256).await?,
    }))
}

async fn fetch(sources: &Sources, address: &str) -> Result<String, Error> {
    fetch_with(sources, address, &Credentials::default()).await
}

#[tokio::test]
async fn the_login_and_the_query_go_to_the_repository_and_to_no_other_server() {
    let (repository, other) = (Mock::start().await, Mock::start().await);
    [&repository, &other].iter().for_each(|mock| mock.put("shop.tgz", package("a")));
    let at = |mock: &Mock| format!("http://{}/files/shop.tgz", mock.host);
    for (url, own_path) in [
        ("sub/shop.tgz".into(), Some("/charts/sub/shop.tgz?token=t")),
        (at(&repository), Some("/files/shop.tgz")),
        (at(&other), None),
    ] {
        repository.put("index.yaml", gzip(index(&url, &digest("a")).as_bytes()));
        let fetched = fetch(&sources(), &format!("http://me:pw@{}/charts?token=t", repository.host)).await;
        assert_eq!(fetched.unwrap(), "shop/Chart.yaml=a");
        let (own, foreign) = (repository.take_requests(), other.take_requests());
        let paths = Vec::from_iter(own.iter().map(|request| request.uri().to_string()));
        assert_eq!(paths, Vec::from_iter(["/charts/index.yaml?token=t"].into_iter().chain(own_path)));
        assert!(own.iter().all(|request| authorization(request).starts_with("Basic ")));
        assert_eq!(foreign.len(), usize::from(own_path.is_none()));
        assert!(foreign.iter().all(|request| authorization(request).is_empty() && request.uri().query().is_none()));
    }
}

#[tokio::test]
async fn followers_share_one_download_and_later_polls_are_conditional() {
    let (mock, sources) = (Mock::start().await, sources());
    mock.put("shop.tgz", package("a"));
    mock.rule(|request| {
        let is_known = request.headers().contains_key("if-none-match");
        let answer = || {
            if is_known {
                reply(304, &[], "")
            } else {
                reply(200, &[("etag", "\"1\"")], index("shop.tgz", &digest("a")))
            }
        };
        request.uri().path().ends_with("index.yaml").then(answer)
    });
    let polls = || {
        let polls = mock.take_requests().into_iter().filter(|request| request.uri().path() == "/index.yaml");
        Vec::from_iter(polls.map(|request| request.headers().contains_key("if-none-match")))
    };
    let address = format!("http://{}", mock.host);
    for is_conditional in [false, true] {
        assert!(join_all((0..10).map(|_| fetch(&sources, &address))).await.iter().all(Result::is_ok));
        assert_eq!(polls(), [is_conditional]);
    }
    fetch(&sources, &format!("http://other:pw@{}", mock.host)).await.unwrap();
    assert_eq!(polls(), [false], "another login gets nothing from the cache");
}

#[tokio::test]
async fn a_package_must_have_the_digest_that_the_index_gives_if_it_gives_one() {
    let (mock, sources) = (Mock::start().await, sources());
    let address = format!("http://{}/", mock.host);
    assert_fails(fetch(&sources, &address).await, Retry::Backoff, &["index.yaml", "404"]);
    mock.put("shop.tgz", package("swapped"));
    for (url, digest, cause) in [
        ("shop.tgz", &*digest("a"), "its sha256 is"),
        ("shop.tgz", "md5:0", "no SHA-256"),
        ("oci://r.example/shop:1.0.0", "", "source.image.ref"),
        ("file:///shop.tgz", "", "not valid"),
    ] {
        mock.put("index.yaml", index(url, digest));
        assert_fails(fetch(&sources, &address).await, Retry::Backoff, &[cause]);
    }
    mock.put("index.yaml", index("shop.tgz", ""));
    assert_eq!(fetch(&sources, &address).await.unwrap(), "shop/Chart.yaml=swapped");
    mock.put("index.yaml", gzip(&b"#\n".repeat(1 << 20)));
    assert_fails(fetch(&Sources::new(mib(1)), &address).await, Retry::Backoff, &["--max-bundle-mib"]);
}

#[tokio::test]
async fn a_repository_that_a_remote_chart_names_may_not_be_on_this_machine() {
    let (mock, mut credentials) = (Mock::start().await, Credentials::default());
    credentials.access.remote_only = true;
    for host in [mock.host.clone(), mock.host.replace("127.0.0.1", "localhost")] {
        assert_fails(
            fetch_with(&sources(), &format!("http://{host}"), &credentials).await,
            Retry::Backoff,
            &["loopback"],
        );
    }
    assert_eq!(mock.connections(), 0);
}
