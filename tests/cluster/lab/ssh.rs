//! OpenSSH's server, for the user `git`.

use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::process::Command;

use super::process::{Daemon, free_address};
use super::{Run, Scratch, tool};

/// In namespaces of its own, where that user exists and is whoever runs the tests.
const AS_GIT: &str = r#"mount --bind "$0" /etc/passwd && exec unshare --user --map-user=1000 --map-group=1000 "$@""#;

pub struct Ssh {
    pub address: SocketAddr,
    _daemon: Daemon,
    folder: Scratch,
}

impl Ssh {
    /// It has the key `host`, admits `user`, and knows nothing of `other`.
    pub fn start() -> Self {
        let (address, folder) = (free_address(), Scratch::new());
        for name in ["host", "user", "other"] {
            Run::of(Command::new("ssh-keygen").args(["-q", "-t", "ed25519", "-N", "", "-f", &folder.join(name)]))
                .output();
        }
        let (home, path) = (folder.join(""), std::env::var("PATH").unwrap());
        let settings = format!(
            "ListenAddress {address}\nHostKey {home}host\nAuthorizedKeysFile {home}user.pub\nStrictModes no\n\
             PidFile none\nPasswordAuthentication no\nSetEnv \"PATH={path}\"\n"
        );
        let mut command = Command::new("unshare");
        command.args(["--map-root-user", "--mount", "sh", "-c", AS_GIT]);
        command.arg(folder.write("passwd", format!("git:x:1000:1000::{home}:/bin/sh\n")));
        command.arg(tool("sshd")).args(["-D", "-e", "-f", &folder.write("settings", settings)]);
        let daemon = Daemon::start(&command, &folder.path.join("log"));
        daemon.wait_until("sshd listens", || TcpStream::connect(address).is_ok());
        Self { address, _daemon: daemon, folder }
    }

    pub fn key(&self, name: &str) -> String {
        fs::read_to_string(self.folder.join(name)).unwrap()
    }

    /// The line of `known_hosts` which says that this server has that key.
    pub fn known_as(&self, name: &str) -> String {
        format!("[{}]:{} {}", self.address.ip(), self.address.port(), self.key(&format!("{name}.pub")))
    }
}
