//! What the kernel tells of a child process, and the limit that it enforces. Only Linux does either.

use std::process::Child;
use std::time::Duration;

#[derive(Default)]
pub struct Usage {
    /// Its anonymous memory.
    pub resident_bytes: u64,
    /// The CPU time of all its threads.
    pub busy: Duration,
}

#[cfg(not(target_os = "linux"))]
pub fn usage(_: &Child) -> Usage {
    Usage::default()
}

#[cfg(target_os = "linux")]
pub fn usage(child: &Child) -> Usage {
    /// The unit of the times in /proc.
    const TICK: Duration = Duration::from_millis(10);
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", child.id())).unwrap_or_default();
    let (status, stat) = (read("status"), read("stat"));
    let kibibytes = status.lines().find_map(|line| line.strip_prefix("RssAnon:")?.strip_suffix("kB"));
    // utime and stime are the twelfth and thirteenth fields after the name, which may hold any character.
    let times = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
    Usage {
        resident_bytes: kibibytes.and_then(|number| number.trim().parse::<u64>().ok()).unwrap_or(0) << 10,
        busy: times.filter_map(|ticks| ticks.parse::<u32>().ok()).map(|ticks| ticks * TICK).sum(),
    }
}

#[cfg(target_os = "linux")]
pub fn limit(child: &Child, bytes: u64) {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    // It fails only if the program has ended, or has a lower limit already.
    let _ =
        prlimit(Some(Pid::from_child(child)), Resource::Data, Rlimit { current: Some(bytes), maximum: Some(bytes) });
}

#[cfg(not(target_os = "linux"))]
pub fn limit(_: &Child, _: u64) {}
