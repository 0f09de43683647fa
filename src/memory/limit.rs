//! Finds the memory limit of the container.

use std::fs;
use std::path::Path;

const DEFAULT_MIB: u64 = 1024;
/// With less, Helm cannot start.
const LEAST_MIB: u64 = 128;
/// cgroup v1 spells "no limit" as a number beyond this.
pub(super) const MOST_MIB: u64 = 1 << 30;

#[derive(clap::Args, Clone, Copy, Debug)]
#[command(next_help_heading = "Limits")]
pub struct Limit {
    /// The memory of the controller with Helm and Kustomize, in MiB [default: the container's limit, or else 1024]
    #[arg(long, value_name = "MIB", value_parser = clap::value_parser!(u64).range(LEAST_MIB..=MOST_MIB))]
    memory_limit_mib: Option<u64>,
}

impl Limit {
    pub fn mib(self) -> u64 {
        let of_container = || of_cgroup(&fs::read_to_string("/proc/self/cgroup").ok()?, Path::new("/sys/fs/cgroup"));
        self.memory_limit_mib.or_else(of_container).unwrap_or(DEFAULT_MIB)
    }
}

/// `memberships` is the text of /proc/self/cgroup. The limits of groups further up are shared with other containers, so
/// they do not count.
fn of_cgroup(memberships: &str, mount: &Path) -> Option<u64> {
    let group_of = |controller: &str| {
        memberships.lines().find_map(|line| {
            let (controllers, group) = line.split_once(':')?.1.split_once(':')?;
            controllers.split(',').any(|name| name == controller).then(|| group.trim_start_matches('/'))
        })
    };
    let (root, group, file) = match group_of("memory") {
        Some(group) => (mount.join("memory"), group, "memory.limit_in_bytes"),
        None => (mount.to_owned(), group_of("")?, "memory.max"),
    };
    // A container without a cgroup namespace is told the host's name of its group, which is mounted as the root.
    let text = fs::read_to_string(root.join(group).join(file)).or_else(|_| fs::read_to_string(root.join(file))).ok()?;
    let mib = text.trim().parse::<u64>().ok()? >> 20;
    (mib <= MOST_MIB).then_some(mib.max(LEAST_MIB))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn found(memberships: &str, file: &str, text: &str) -> Option<u64> {
        let mount = tempfile::tempdir().unwrap();
        let path = mount.path().join(file);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
        of_cgroup(memberships, mount.path())
    }

    #[test]
    fn the_limit_is_read_from_either_version_of_cgroups() {
        assert_eq!(found("0::/\n", "memory.max", "536870912\n"), Some(512));
        assert_eq!(found("0::/pods/a:b\n", "pods/a:b/memory.max", "2147483648\n"), Some(2048));
        let hybrid = "5:cpu,cpuacct:/other\n4:memory:/pods/a\n0::/\n";
        assert_eq!(found(hybrid, "memory/pods/a/memory.limit_in_bytes", "536870912\n"), Some(512));
        assert_eq!(found(hybrid, "memory/memory.limit_in_bytes", "536870912\n"), Some(512));
        assert_eq!(found("0::/\n", "memory.max", "4096\n"), Some(LEAST_MIB));
    }

    #[test]
    fn a_group_may_have_no_limit() {
        assert_eq!(found("0::/\n", "memory.max", "max\n"), None);
        assert_eq!(found("4:memory:/\n", "memory/memory.limit_in_bytes", "9223372036854771712\n"), None);
        assert_eq!(found("", "memory.max", "536870912\n"), None);
    }
}
