//! Programs, ports and folders.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{LazyLock, Mutex};

use tokio::net::TcpSocket;

use super::eventually;

/// A path in this repository.
pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

/// A program of hack/tools.table, installed if it is missing.
pub fn tool(name: &str) -> PathBuf {
    static FOLDER: LazyLock<String> =
        LazyLock::new(|| Run::of(&mut Command::new(repository("hack/tools.sh"))).output());
    Path::new(FOLDER.trim_end()).join(name)
}

/// The binary under test. `DAVIT` names another, such as a release build.
pub fn binary() -> PathBuf {
    std::env::var_os("DAVIT").map_or(env!("CARGO_BIN_EXE_davit").into(), PathBuf::from)
}

/// A number from the environment.
pub fn setting(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |text| text.parse().unwrap_or_else(|_| panic!("{name} must be a number")))
}

/// The binary under test, with none of the user's settings.
pub fn davit(args: &[&str]) -> Command {
    let mut command = Command::new(binary());
    command.env_clear().env("HOME", "/nonexistent").args(args);
    command
}

/// A command that has ended.
#[derive(Debug)]
pub struct Run {
    pub succeeded: bool,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Self {
        let output = command.output().unwrap_or_else(|error| panic!("cannot run {command:?}: {error}"));
        let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
        let (succeeded, code) = (output.status.success(), output.status.code());
        Self { succeeded, code, stdout: text(&output.stdout), stderr: text(&output.stderr) }
    }

    /// Standard output of a command that must have succeeded.
    #[track_caller]
    pub fn output(self) -> String {
        assert!(self.succeeded, "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error of a command that must have failed.
    #[track_caller]
    pub fn error(self) -> String {
        assert!(!self.succeeded, "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }
}

/// A background program. It is killed when this is dropped, or when the test process ends in any way.
pub struct Daemon {
    child: Mutex<Child>,
    log: PathBuf,
}

impl Daemon {
    /// Its environment is PATH and what `command` sets.
    pub fn start(command: &Command, log: &Path) -> Self {
        let output = File::options().create(true).append(true).open(log).unwrap();
        let child = Command::new(repository("hack/tether.sh"))
            .arg(command.get_program())
            .args(command.get_args())
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .envs(command.get_envs().filter_map(|(name, value)| Some((name, value?))))
            .stdin(Stdio::piped())
            .stdout(output.try_clone().unwrap())
            .stderr(output)
            .process_group(0)
            .spawn()
            .unwrap();
        Self { child: Mutex::new(child), log: log.to_owned() }
    }

    pub fn pid(&self) -> u32 {
        self.child.lock().unwrap().id()
    }

    /// Whether it succeeded, once it has ended.
    pub fn outcome(&self) -> Option<bool> {
        self.child.lock().unwrap().try_wait().unwrap().map(|status| status.success())
    }

    /// Like `eventually`, but fails at once if the program ends.
    pub fn wait_until(&self, what: &str, mut check: impl FnMut() -> bool) {
        eventually(what, || {
            let ended = self.child.lock().unwrap().try_wait().unwrap();
            assert!(ended.is_none(), "ended before {what}:\n{}", fs::read_to_string(&self.log).unwrap_or_default());
            check()
        });
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        if let Ok(child) = self.child.get_mut() {
            // `wait` closes standard input first, which is the tether's signal.
            let _ = child.wait();
        }
    }
}

/// A free loopback address for another program to listen on. Its port is above those of hack/lab.sh, and below those
/// that the kernel gives to outgoing connections.
pub fn free_address() -> SocketAddr {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| AtomicU32::new(fastrand::u32(..12_000)));
    loop {
        let port = 20_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 12_000) as u16;
        let address = SocketAddr::from((Ipv4Addr::LOCALHOST, port));
        // It must not listen: a child that another thread is starting holds a copy, which would keep the port taken.
        let probe = TcpSocket::new_v4().unwrap();
        probe.set_reuseaddr(true).unwrap();
        if probe.bind(address).is_ok() {
            return address;
        }
    }
}

/// A folder that is removed when this is dropped, or when the test process ends in any way.
pub struct Scratch {
    pub path: PathBuf,
    remover: Child,
}

impl Scratch {
    pub fn new() -> Self {
        let path = std::env::temp_dir().join(format!("davit-test.{:016x}", fastrand::u64(..)));
        let remover = Command::new("sh")
            .args(["-c", r#"read -r _; rm -rf -- "$0""#])
            .arg(&path)
            .stdin(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap();
        fs::create_dir(&path).unwrap();
        Self { path, remover }
    }

    /// The absolute path of `name`, ready to be an argument.
    pub fn join(&self, name: &str) -> String {
        self.path.join(name).to_str().unwrap().to_owned()
    }

    /// Writes a file, with its folders, and returns its absolute path.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> String {
        let path = self.path.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
        self.join(name)
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        let _ = self.remover.wait();
    }
}
