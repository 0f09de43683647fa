//! The scripts under hack/.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use crate::lab::*;

/// Serves stand-ins for the release downloads of kubectl, which is bare, and of etcd, which is in an archive.
fn releases(registry: &Registry, published: fn(&[u8]) -> String) -> Front {
    let kubectl = b"#!/bin/sh\necho 'Client Version: v1.34.3'\n".to_vec();
    let etcd = Layer::files([("etcd-linux/etcd", "#!/bin/sh\necho 'etcd Version: 3.5.21'\n")]).gzip().bytes;
    let line = |arch| format!("{}  etcd-v3.5.21-linux-{arch}.tar.gz\n", published(&etcd));
    let files = HashMap::from([
        ("kubectl.sha256", published(&kubectl).into_bytes()),
        ("SHA256SUMS", format!("{}  other.zip\n{}{}", published(b""), line("amd64"), line("arm64")).into_bytes()),
        ("kubectl", kubectl),
    ]);
    let front = Front::of(registry);
    front.set_rule(move |seen| Reply::Body(files.get(seen.path.rsplit('/').next().unwrap()).unwrap_or(&etcd).clone()));
    front
}

fn install(scratch: &Scratch, front: &Front, origins: &str, programs: &[&str]) -> Run {
    let mut command = Command::new(repository("hack/tools.sh"));
    command.env("DAVIT_TOOLS_DIR", scratch.join("tools")).env("DAVIT_TOOLS_FROM", origins);
    command.env("DAVIT_TOOLS_MIRROR", format!("http://{}", front.host)).env("no_proxy", "127.0.0.1");
    Run::of(command.env("PATH", format!("{}:/usr/bin:/bin", scratch.join("path"))).args(programs))
}

fn hash(bytes: &[u8]) -> String {
    digest_of(bytes).replace("sha256:", "")
}

#[test]
fn tools_are_downloaded_once() {
    let (scratch, registry) = (Scratch::new(), Registry::open());
    let front = releases(&registry, hash);
    for _ in 0..2 {
        let folder = install(&scratch, &front, "release", &["kubectl", "etcd"]).output();
        assert_mentions(&Run::of(&mut Command::new(format!("{}/etcd", folder.trim_end()))).output(), &["3.5.21"]);
    }
    assert_eq!((front.count("/dl.k8s.io/release/"), front.count("/github.com/etcd-io/"), front.count("")), (2, 2, 4));
}

#[test]
fn a_download_with_the_wrong_checksum_is_refused() {
    let (scratch, registry) = (Scratch::new(), Registry::open());
    let front = releases(&registry, |_| hash(b"something else"));
    for program in ["kubectl", "etcd"] {
        assert_mentions(&install(&scratch, &front, "release", &[program]).error(), &["checksum"]);
        assert!(!scratch.path.join("tools/bin").join(program).exists());
    }
}

#[test]
fn a_program_on_the_path_is_used_only_if_its_version_fits() {
    let (scratch, registry) = (Scratch::new(), Registry::open());
    let front = releases(&registry, hash);
    fs::create_dir(scratch.join("path")).unwrap();
    std::os::unix::fs::symlink(tool("kubectl"), scratch.join("path/kubectl")).unwrap();
    std::os::unix::fs::symlink(tool("shellcheck"), scratch.join("path/etcd")).unwrap();

    install(&scratch, &front, "path release", &["kubectl", "etcd"]).output();
    let origin = |name| fs::read_link(scratch.path.join("tools/bin").join(name)).unwrap();
    assert_eq!(origin("kubectl"), scratch.path.join("path/kubectl"));
    assert_ne!(origin("etcd"), scratch.path.join("path/etcd"));
}

#[test]
fn what_a_lab_started_ends_even_when_its_shell_is_killed() {
    let scratch = Scratch::new();
    let script = r#"source hack/lab.sh; open_lab "$0"; start_registry; echo "${started[registry]}"; read -r _"#;
    let mut shell = Command::new("bash");
    shell.args(["-ec", script, &scratch.join("")]).current_dir(repository("")).process_group(0);
    let mut shell = shell.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
    let pid = BufReader::new(shell.stdout.take().unwrap()).lines().next().unwrap().unwrap();
    let is_running = || fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|command| !command.is_empty());
    assert!(is_running());

    shell.kill().unwrap();
    shell.wait().unwrap();
    eventually("the registry has ended", || !is_running());
}
