//! Runs git in a temporary folder, with none of the process's settings or credentials.

use std::ffi::OsString;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use rustix::process::{Pid, Signal, kill_process_group};
use tempfile::TempDir;

use super::remote::Remote;
use crate::limits::Limits;
use crate::net::proxy::Proxies;
use crate::source::archive;
use crate::source::credentials::{Credentials, Download};
use crate::source::error::Error;
use crate::text;

/// git has one exit code for all failures. These are its words for the ones that no other request would get past,
/// each with the remedy to put before them.
const NO_ACCESS: [(&str, &str); 8] = [
    ("Host key verification failed", "the host key is not in ssh-knownhosts of the auth Secret: "),
    ("could not read Username", "it needs an auth Secret with username and password: "),
    ("certificate", "give the server's CA as ca.crt in the auth Secret: "),
    ("Authentication failed", ""),
    ("Permission denied", ""),
    ("Could not resolve", ""),
    ("Failed to connect", ""),
    ("ssh: connect to host", ""),
];
const SETTINGS: [&str; 9] = [
    "credential.helper=store",
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=60",
    // Objects stay packed, so that their size on disk is what was sent.
    "fetch.unpackLimit=1",
    "pack.threads=1",
    "core.bigFileThreshold=8m",
    "core.deltaBaseCacheLimit=16m",
    "maintenance.auto=false",
    "gc.auto=0",
];
const SSH: &str = "ssh -F /dev/null -o BatchMode=yes -o IdentitiesOnly=yes -o IdentityAgent=none -o IdentityFile=key \
    -o UserKnownHostsFile=known_hosts -o LogLevel=ERROR -o ConnectTimeout=10 -o ServerAliveInterval=20";

pub enum Failure {
    /// git failed, and another request to the same server might succeed.
    Refused(Error),
    Other(Error),
}

impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::Other(error)
    }
}

impl From<Failure> for Error {
    fn from((Failure::Refused(error) | Failure::Other(error)): Failure) -> Self {
        error
    }
}

/// The folder goes when this is dropped.
pub struct Workspace {
    folder: TempDir,
    variables: Vec<(&'static str, OsString)>,
    /// What must be struck from git's messages.
    secrets: Vec<String>,
    limits: Limits,
}

/// Dropping it ends git and the helpers that git started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if matches!(self.0.try_wait(), Ok(None)) {
            let _ = kill_process_group(Pid::from_child(&self.0), Signal::KILL);
            let _ = self.0.wait();
        }
    }
}

pub fn disk_error(error: io::Error) -> Error {
    Error::transient(format!("git needs a temporary folder that it can write to: {error}"))
}

impl Workspace {
    pub fn new(remote: &Remote, credentials: &Credentials, proxies: &Proxies, limits: Limits) -> Result<Self, Error> {
        let folder = tempfile::Builder::new().prefix("davit-git.").permissions(Permissions::from_mode(0o700)).tempdir();
        let mut workspace =
            Self { folder: folder.map_err(disk_error)?, variables: Vec::new(), secrets: Vec::new(), limits };
        workspace.variables.extend(std::env::var_os("PATH").map(|path| ("PATH", path)));
        match remote {
            Remote::Web(download) => workspace.prepare_http(download, credentials, proxies)?,
            Remote::Ssh(_) => workspace.prepare_ssh(credentials)?,
        }
        Ok(workspace)
    }

    fn prepare_http(&mut self, download: &Download, credentials: &Credentials, proxies: &Proxies) -> Result<(), Error> {
        let (url, access) = (&download.url, &credentials.access);
        self.variables.push(("GIT_ALLOW_PROTOCOL", if url.scheme() == "http" { "http:https" } else { "https" }.into()));
        // curl reads NO_PROXY by other rules, so git is given the decision and not the variables.
        if let Some(proxy) = proxies.for_url(url).map_err(|error| Error::transient(error.to_string()))? {
            self.secrets.extend(proxy.password().map(String::from));
            self.variables.push(("all_proxy", proxy.as_str().into()));
        }
        // git gives a stored login only to the server that it is for, wherever a redirect leads.
        if let Some(login) = download.login(credentials) {
            let [username, password] = login.parts().map(|part| utf8_percent_encode(part, NON_ALPHANUMERIC));
            self.write(".git-credentials", &format!("{}://{username}:{password}@{}\n", url.scheme(), url.authority()))?;
            self.secrets.extend(login.secrets());
        }
        if access.insecure_skip_tls_verify {
            self.variables.push(("GIT_SSL_NO_VERIFY", "1".into()));
        } else if url.scheme() == "https" {
            self.write(
                "ca.crt",
                &format!("{}{}", *SYSTEM_ROOTS, access.certificate_data.as_deref().unwrap_or_default()),
            )?;
            self.variables.push(("GIT_SSL_CAINFO", self.path("ca.crt").into()));
        }
        Ok(())
    }

    fn prepare_ssh(&mut self, credentials: &Credentials) -> Result<(), Error> {
        let key = credentials
            .ssh_key
            .as_ref()
            .ok_or_else(|| Error::transient("SSH needs an auth Secret with ssh-privatekey"))?;
        // ssh refuses a key without its last line break.
        self.write("key", &format!("{}\n", key.trim()))?;
        let is_checked = !credentials.access.insecure_skip_tls_verify;
        self.write("known_hosts", credentials.known_hosts.as_deref().filter(|_| is_checked).unwrap_or_default())?;
        let command = format!("{SSH} -o StrictHostKeyChecking={}", if is_checked { "yes" } else { "no" });
        self.variables.extend([("GIT_ALLOW_PROTOCOL", "ssh".into()), ("GIT_SSH_COMMAND", command.into())]);
        Ok(())
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn write(&self, name: &str, content: &str) -> Result<(), Error> {
        let file = OpenOptions::new().write(true).create_new(true).mode(0o600).open(self.path(name));
        file.and_then(|mut file| file.write_all(content.as_bytes())).map_err(disk_error)
    }

    /// Returns the path of its output. The caller sets the deadline, by dropping the future.
    pub async fn git(&self, arguments: &[&str]) -> Result<PathBuf, Failure> {
        let mut running = self.spawn(arguments)?;
        let mut pause = Duration::from_millis(2);
        loop {
            let status = running.0.try_wait().map_err(|error| Error::transient(format!("git is lost: {error}")))?;
            // Room for the objects, and for their archive.
            if size_of_folder(self.folder.path()) > 2 * self.limits.bundle_bytes() {
                return Err(archive::too_large(&self.limits).into());
            }
            match status {
                Some(status) if status.success() => return Ok(self.path("output")),
                Some(status) => return Err(self.complaint(&status.to_string())),
                None => tokio::time::sleep(pause).await,
            }
            pause = (pause * 2).min(Duration::from_millis(50));
        }
    }

    fn spawn(&self, arguments: &[&str]) -> Result<Running, Error> {
        let [output, errors] = ["output", "errors"].map(|name| File::create(self.path(name)).map_err(disk_error));
        let mut command = Command::new("git");
        command.args(SETTINGS.iter().flat_map(|setting| ["-c", setting])).args(arguments);
        command.env_clear().envs(self.variables.iter().cloned());
        command.env("HOME", self.folder.path()).env("GIT_DIR", self.path("repository"));
        command.env("GIT_CONFIG_NOSYSTEM", "1").env("GIT_TERMINAL_PROMPT", "0");
        command.env("GIT_ALLOC_LIMIT", self.limits.bundle_bytes().max(16 << 20).to_string());
        command.current_dir(self.folder.path()).stdin(Stdio::null()).stdout(output?).stderr(errors?).process_group(0);
        command.spawn().map(Running).map_err(|error| Error::transient(format!("cannot run the program git: {error}")))
    }

    fn complaint(&self, status: &str) -> Failure {
        let mut said = Vec::new();
        let _ = File::open(self.path("errors")).and_then(|file| file.take(64 << 10).read_to_end(&mut said));
        let secrets = self.secrets.iter().filter(|secret| !secret.is_empty());
        let said =
            secrets.fold(String::from_utf8_lossy(&said).into_owned(), |said, secret| said.replace(secret, "***"));
        // A message that named the folder would change the status with each attempt.
        let said = said.replace(&*self.folder.path().to_string_lossy(), "");
        // git quotes the address, which may hold any of these words.
        let own_words: String =
            said.split_inclusive(char::is_whitespace).filter(|word| !word.contains("://")).collect();
        let remedy = NO_ACCESS.iter().find(|(sign, _)| own_words.contains(sign)).map(|(_, remedy)| remedy);
        let said = said.split("fatal: Could not read from remote").next().unwrap_or_default();
        let said = said.split_whitespace().collect::<Vec<_>>().join(" ");
        let said = text::bounded(if said.is_empty() { status } else { &said }, 600);
        match remedy {
            Some(remedy) => Failure::Other(Error::transient(format!("{remedy}{said}"))),
            None => Failure::Refused(Error::transient(said)),
        }
    }
}

/// In PEM. git takes one file of roots, so a source's own have to be added to these.
static SYSTEM_ROOTS: std::sync::LazyLock<String> = std::sync::LazyLock::new(|| {
    let mut pem = String::new();
    for certificate in rustls_native_certs::load_native_certs().certs {
        pem += "-----BEGIN CERTIFICATE-----\n";
        pem.extend(certificate.chunks(48).map(|line| STANDARD.encode(line) + "\n"));
        pem += "-----END CERTIFICATE-----\n";
    }
    pem
});

/// Errors are passed over, since git may remove a file meanwhile.
fn size_of_folder(folder: &Path) -> u64 {
    let size = |entry: fs::DirEntry| match entry.metadata() {
        Ok(metadata) if metadata.is_dir() => size_of_folder(&entry.path()),
        Ok(metadata) => metadata.len().max(archive::ENTRY_BYTES),
        Err(_) => 0,
    };
    fs::read_dir(folder).into_iter().flatten().flatten().map(size).sum()
}
