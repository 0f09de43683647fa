//! A web server for a folder: plain files, and the git repositories in it through `git http-backend`.

use std::fs::File;
use std::path::PathBuf;
use std::process::Command;
use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use http::Response;
use http::request::Parts;
use http_body_util::Full;

use super::https::{self, Answer};
use super::link::Listener;
use super::registry::certify;
use super::{Scratch, digest_of};

/// Serves HTTPS, and asks for `USER` and `PASSWORD`.
pub struct Site {
    pub host: String,
    pub authority: String,
    log: Arc<Mutex<Vec<u16>>>,
    _listener: Listener,
    pub folder: Scratch,
}

impl Site {
    pub const USER: &str = "reader";
    pub const PASSWORD: &str = "hunter2 @:/%";
    pub const PASSWORD_IN_URL: &str = "hunter2%20%40%3A%2F%25";
    /// A file with a commit that the server refuses to give alone, as JGit does.
    pub const UNADVERTISED: &str = "unadvertised";

    pub fn start() -> Self {
        let (folder, log) = (Scratch::new(), Arc::new(Mutex::new(Vec::new())));
        let authority = certify(&folder);
        let (root, statuses) = (folder.path.clone(), log.clone());
        let listener = https::serve(&folder, move |head, body| {
            let answer = answer(root.clone(), head, body);
            statuses.lock().unwrap().push(answer.status().as_u16());
            answer
        });
        Self { host: listener.address.to_string(), authority, log, _listener: listener, folder }
    }

    pub fn url(&self, path: &str) -> String {
        format!("https://{}/{path}", self.host)
    }

    /// How many answers had this status.
    pub fn count(&self, status: u16) -> usize {
        self.log.lock().unwrap().iter().filter(|sent| **sent == status).count()
    }
}

fn header<'a>(head: &'a Parts, name: &str) -> &'a str {
    head.headers.get(name).map_or("", |value| value.to_str().unwrap())
}

fn answer(root: PathBuf, head: &Parts, body: &[u8]) -> Answer {
    let empty = |status: u16| {
        Response::builder().status(status).header("WWW-Authenticate", "Basic realm=\"lab\"").body(Full::default())
    };
    if header(head, "Authorization")
        != format!("Basic {}", STANDARD.encode(format!("{}:{}", Site::USER, Site::PASSWORD)))
    {
        return empty(401).unwrap();
    }
    if head.uri.path().contains(".git/") {
        return git_backend(root, head, body);
    }
    match std::fs::read(root.join(&head.uri.path()[1..])).map(|file| (format!("\"{}\"", digest_of(&file)), file)) {
        Ok((tag, _)) if header(head, "If-None-Match") == tag => empty(304),
        Ok((tag, file)) => Response::builder().header("ETag", tag).body(file.into()),
        Err(_) => empty(404),
    }
    .unwrap()
}

fn git_backend(root: PathBuf, head: &Parts, body: &[u8]) -> Answer {
    let unadvertised = std::fs::read_to_string(root.join(Site::UNADVERTISED)).map(|commit| format!("want {commit}"));
    if let Some(want) = unadvertised.ok().filter(|want| String::from_utf8_lossy(body).contains(want)) {
        let line = format!("ERR {want} not valid\n");
        let response = Response::builder().header("Content-Type", "application/x-git-upload-pack-result");
        return response.body(format!("{:04x}{line}", line.len() + 4).into()).unwrap();
    }
    let scratch = Scratch::new();
    let mut command = Command::new("git");
    command.arg("http-backend").env("GIT_PROJECT_ROOT", root).stdin(File::open(scratch.write("body", body)).unwrap());
    command.envs([
        ("GIT_HTTP_EXPORT_ALL", "1"),
        ("REQUEST_METHOD", head.method.as_str()),
        ("PATH_INFO", head.uri.path()),
        ("QUERY_STRING", head.uri.query().unwrap_or_default()),
        ("CONTENT_TYPE", header(head, "Content-Type")),
        ("HTTP_CONTENT_ENCODING", header(head, "Content-Encoding")),
        ("GIT_PROTOCOL", header(head, "Git-Protocol")),
    ]);
    let output = command.output().unwrap().stdout;
    let end = output.windows(4).position(|window| window == b"\r\n\r\n").unwrap();
    let mut response = Response::builder();
    for (name, value) in str::from_utf8(&output[..end]).unwrap().lines().filter_map(|line| line.split_once(": ")) {
        response = if name == "Status" { response.status(&value[..3]) } else { response.header(name, value) };
    }
    response.body(output[end + 4..].to_vec().into()).unwrap()
}
