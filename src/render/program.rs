//! Runs Helm or Kustomize in a folder of its own, with no environment, a deadline, and limits on memory and output.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use super::report::{Error, quoted};
use crate::limits::Limits;

const COMPLAINT_BYTES: u64 = 64 << 10;
const BASE_MEMORY: u64 = 512 << 20;
const GLANCE: Duration = Duration::from_millis(10);
/// The folder that holds the files, as the program's arguments name it.
pub const FOLDER: &str = "bundle";

pub struct Program {
    name: &'static str,
    path: PathBuf,
    /// Removed on drop.
    home: TempDir,
    limits: Limits,
}

/// How a program ended, if it kept within its limits.
pub enum Answer {
    Output(Vec<u8>),
    /// It failed, and this is its error on one line.
    Complaint(String),
}

impl Program {
    pub fn with_files<'a>(
        name: &'static str,
        files: impl IntoIterator<Item = (&'a str, &'a [u8])>,
        limits: &Limits,
    ) -> Result<Self, Error> {
        let folders = std::env::var_os("PATH").unwrap_or_default();
        let mut paths = std::env::split_paths(&folders).filter(|folder| folder.is_absolute()).map(|at| at.join(name));
        let path = paths.find(|path| path.is_file()).ok_or_else(|| {
            Error::of_program(format_args!(
                "this bundle needs the program {name}, which is not on davit's PATH; install it there, or use davit's image"
            ))
        })?;
        let home = tempfile::Builder::new().prefix("davit-").tempdir().map_err(|error| {
            Error::of_program(format_args!("{name} needs a writable temporary folder (TMPDIR): {}", error.kind()))
        })?;
        for (file, data) in files {
            let target = home.path().join(FOLDER).join(file);
            let written = target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| fs::write(&target, data));
            written.map_err(|error| {
                Error::of_program(format_args!("cannot write {} for {name}: {error}", quoted(file)))
            })?;
        }
        Ok(Self { name, path, home, limits: *limits })
    }

    pub fn run(&self, args: &[String], input: &[u8]) -> Result<Answer, Error> {
        let (name, home, most) = (self.name, self.home.path(), self.limits.bundle_bytes());
        let broken = |error: io::Error| Error::of_program(format_args!("cannot run {name}: {error}"));
        let mut command = Command::new(&self.path);
        command.args(args).current_dir(home).env_clear().env("HOME", home).env("TMPDIR", home);
        // Fewer threads, since each one's stack counts against the memory limit.
        command.env("GOMAXPROCS", "2");
        let piped = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = piped.spawn().map_err(broken)?;
        let memory = BASE_MEMORY + 4 * most;
        limit_memory(&child, memory);
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let input = input.to_vec();
        // A program that fails early does not read its input.
        thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
        // Closing the pipe at the limit ends the program.
        let output = thread::spawn(move || stdout.map_or(Ok(Vec::new()), |mut pipe| read(&mut pipe, most + 1)));
        let complaint = thread::spawn(move || {
            let mut pipe = stderr?;
            let start = read(&mut pipe, COMPLAINT_BYTES).ok();
            io::copy(&mut pipe, &mut io::sink()).ok().and(start)
        });
        let seconds = self.limits.max_render_seconds;
        let (id, mut is_swollen) = (child.id(), false);
        let status = wait(&mut child, Duration::from_secs(seconds), |child| {
            // The kernel's limit lets one allocation of any size pass.
            if resident_bytes(id) > memory {
                is_swollen = true;
                let _ = child.kill();
            }
            output.is_finished() && complaint.is_finished()
        });
        let Some(status) = status.map_err(broken)? else {
            return Err(Error::of_program(format_args!(
                "{name} did not end within {seconds} s; raise --max-render-seconds"
            )));
        };
        let output = output.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into())).map_err(broken)?;
        if output.len() as u64 > most {
            let mib = self.limits.max_bundle_mib;
            return Err(Error::new(format_args!("{name} printed more than {mib} MiB; raise --max-bundle-mib")));
        }
        if status.success() {
            return Ok(Answer::Output(output));
        }
        let complaint = self.tidy(&complaint.join().ok().flatten().unwrap_or_default(), status);
        if is_swollen || (complaint.contains("fatal error: ") && complaint.contains(" memory")) {
            return Err(Error::new(format_args!(
                "{name} needs more than {} MiB of memory; raise --max-bundle-mib",
                memory >> 20
            )));
        }
        Ok(Answer::Complaint(complaint))
    }

    /// The program's error on one line, without its warnings or the temporary folder's name, which differs on each run.
    fn tidy(&self, complaint: &[u8], status: ExitStatus) -> String {
        let text = String::from_utf8_lossy(complaint);
        let warnings = text.split_inclusive('\n').take_while(|line| !line.starts_with("Error: "));
        let error = text.get(warnings.map(str::len).sum()..).and_then(|rest| rest.strip_prefix("Error: "));
        let error = error.unwrap_or(&text).replace("Use --debug flag to render out invalid YAML", "");
        let home = fs::canonicalize(self.home.path()).unwrap_or_else(|_| self.home.path().into());
        let error = error.replace(&format!("{}/{FOLDER}", home.display()), ".");
        let words: Vec<_> = error.split_whitespace().collect();
        if words.is_empty() { format!("it ended with {status}") } else { words.join(" ") }
    }
}

/// A process's anonymous memory, or zero where there is no /proc.
fn resident_bytes(process: u32) -> u64 {
    let status = fs::read_to_string(format!("/proc/{process}/status")).unwrap_or_default();
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    kibibytes.and_then(|number| number.trim().parse::<u64>().ok()).unwrap_or(0) << 10
}

/// One chart must not use up the memory of the whole pod.
#[cfg(target_os = "linux")]
fn limit_memory(child: &Child, bytes: u64) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    // It fails only if the program has ended, or has a lower limit already.
    let _ =
        prlimit(Some(Pid::from_child(child)), Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) });
}

#[cfg(not(target_os = "linux"))]
fn limit_memory(_: &Child, _: u64) {}

fn read(pipe: &mut impl Read, most: u64) -> io::Result<Vec<u8>> {
    let mut data = Vec::new();
    pipe.take(most).read_to_end(&mut data).map(|_| data)
}

/// `glance` tells whether all output has been read. `None` if time ran out.
fn wait(
    child: &mut Child,
    patience: Duration,
    mut glance: impl FnMut(&mut Child) -> bool,
) -> io::Result<Option<ExitStatus>> {
    let began = Instant::now();
    while began.elapsed() < patience {
        let is_read = glance(child);
        if let Some(status) = child.try_wait()?.filter(|_| is_read) {
            return Ok(Some(status));
        }
        thread::sleep(GLANCE);
    }
    child.kill()?;
    child.wait().map(|_| None)
}
