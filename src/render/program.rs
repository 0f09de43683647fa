//! Runs Helm or Kustomize in a folder of its own, with no environment, a deadline, and limits on memory and output.

use std::io::{self, Read, Write};
use std::path::PathBuf;
use std::process::{Child, Command, ExitStatus, Stdio};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{fs, thread};

use tempfile::TempDir;

use super::process::{self, Usage};
use super::report::Error;
use crate::limits::Limits;
use crate::memory::{self, allowance};
use crate::text::quoted;

const COMPLAINT_BYTES: u64 = 64 << 10;
const BASE_MEMORY: u64 = 512 << 20;
/// A program can fill a few MiB in this time.
const GLANCE: Duration = Duration::from_millis(4);
/// A program that gets no CPU counts as busy for one part in this many of its time.
const IDLE_DIVISOR: u32 = 20;
const STEP_BYTES: u64 = 1 << 20;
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

    /// Writes a file in the program's home that no other user can read.
    pub fn write_private(&self, path: &str, data: &[u8]) -> Result<(), Error> {
        let target = self.home.path().join(path);
        let written = target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| {
            let mut file = tempfile::NamedTempFile::new_in(self.home.path())?;
            file.write_all(data)?;
            file.persist(target).map(drop).map_err(|error| error.error)
        });
        written
            .map_err(|error| Error::of_program(format_args!("cannot write {path} for {}: {}", self.name, error.kind())))
    }

    pub fn run(&self, args: &[String], input: &[u8]) -> Result<Answer, Error> {
        let (name, most) = (self.name, self.limits.bundle_bytes());
        allowance::check().map_err(Error::new)?;
        let mut child = self.command(args).spawn().map_err(|error| self.broken(error))?;
        process::limit(&child, self.most_memory());
        let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        let (input, printed) = (input.to_vec(), Arc::new(AtomicU64::new(0)));
        // A program that fails early does not read its input.
        thread::spawn(move || stdin.map(|mut stdin| stdin.write_all(&input)));
        // Closing the pipe at the limit ends the program.
        let count = printed.clone();
        let output = thread::spawn(move || stdout.map_or(Ok(Vec::new()), |pipe| read(pipe, most + 1, &count)));
        let complaint = thread::spawn(move || {
            let mut pipe = stderr?;
            let start = read(&mut pipe, COMPLAINT_BYTES, &AtomicU64::new(0)).ok();
            io::copy(&mut pipe, &mut io::sink()).ok().and(start)
        });
        let status = self.watch(&mut child, &printed, || output.is_finished() && complaint.is_finished());
        let status = status.inspect_err(|_| drop(child.kill().and_then(|()| child.wait())))?;
        let output = output.join().unwrap_or_else(|_| Err(io::ErrorKind::Other.into()));
        let output = memory::adopt(output.map_err(|error| self.broken(error))?);
        if output.len() as u64 > most {
            let mib = self.limits.max_bundle_mib;
            return Err(Error::new(format_args!("{name} printed more than {mib} MiB; raise --max-bundle-mib")));
        }
        if status.success() {
            return Ok(Answer::Output(output));
        }
        let complaint = self.tidy(&complaint.join().ok().flatten().unwrap_or_default(), status);
        if complaint.contains("fatal error: ") && complaint.contains(" memory") {
            return Err(self.swollen());
        }
        Ok(Answer::Complaint(complaint))
    }

    fn command(&self, args: &[String]) -> Command {
        let (mut command, home) = (Command::new(&self.path), self.home.path());
        command.args(args).current_dir(home).env_clear().env("HOME", home).env("TMPDIR", home);
        // Fewer threads, since each one's stack counts against the memory limit.
        command.env("GOMAXPROCS", "2");
        // Left alone, Go lets its heap grow to twice what is in use.
        let room = allowance::most_left().unwrap_or(u64::MAX).min(self.most_memory());
        command.env("GOMEMLIMIT", (room / 4 * 3).to_string());
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    /// Waits until the program has ended and its output is read. After an error it may still be running.
    fn watch(&self, child: &mut Child, printed: &AtomicU64, is_read: impl Fn() -> bool) -> Result<ExitStatus, Error> {
        let (name, seconds, began) = (self.name, self.limits.max_render_seconds, Instant::now());
        while began.elapsed() < Duration::from_secs(seconds) {
            let is_read = is_read();
            let usage = match child.try_wait().map_err(|error| self.broken(error))? {
                Some(status) if is_read => return Ok(status),
                Some(_) => Usage::default(),
                None => process::usage(child),
            };
            // The kernel's limit lets one allocation of any size pass.
            if usage.resident_bytes > self.most_memory() {
                return Err(self.swollen());
            }
            allowance::check_with(usage.resident_bytes + printed.load(Relaxed))
                .and_then(|()| allowance::check_time(usage.busy.max(began.elapsed() / IDLE_DIVISOR)))
                .map_err(|stop| Error::new(format_args!("{name} was stopped: {stop}")))?;
            thread::sleep(GLANCE);
        }
        Err(Error::of_program(format_args!("{name} did not end within {seconds} s; raise --max-render-seconds")))
    }

    /// The limit that holds even where there is no memory budget.
    fn most_memory(&self) -> u64 {
        BASE_MEMORY + 4 * self.limits.bundle_bytes()
    }

    fn swollen(&self) -> Error {
        let (name, mib) = (self.name, self.most_memory() >> 20);
        Error::new(format_args!("{name} needs more than {mib} MiB of memory; raise --max-bundle-mib"))
    }

    fn broken(&self, error: io::Error) -> Error {
        Error::of_program(format_args!("cannot run {}: {error}", self.name))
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

/// `count` follows the number of bytes read.
fn read(pipe: impl Read, most: u64, count: &AtomicU64) -> io::Result<Vec<u8>> {
    let (mut pipe, mut data) = (pipe.take(most), Vec::new());
    while pipe.by_ref().take(STEP_BYTES).read_to_end(&mut data)? > 0 {
        count.store(data.len() as u64, Relaxed);
    }
    data.shrink_to_fit();
    Ok(data)
}
