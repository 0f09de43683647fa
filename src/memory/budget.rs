//! How the memory limit is divided. Like the limit, the budget belongs to the whole process.

use std::sync::OnceLock;

use super::limit::MOST_MIB;
use super::pool::Pool;

static BUDGET: OnceLock<Budget> = OnceLock::new();

/// The parts in memory add up to 46/64 of the limit. The rest is for watches, indexes and caches, for the programs'
/// code, and for what is allocated before it is noticed.
pub struct Budget {
    /// For the files of the bundles that are being unpacked.
    pub unpacking_bytes: u64,
    /// For parsed objects, and for Helm and Kustomize.
    pub rendering: Pool,
    /// For the objects that checks compare.
    pub checking: Pool,
    /// For the objects that are being sent to the API server.
    pub writing: Pool,
    /// Disk space for the files of bundles that wait to be rendered.
    pub waiting_files: Pool,
    /// Disk space for revisions that are not stored yet.
    pub unstored_revisions: Pool,
}

impl Budget {
    pub fn of(limit_mib: u64) -> Self {
        let sixty_fourths = |count: u64| count * (limit_mib << 14);
        let pool = |all, reserved, small| Pool::new(sixty_fourths(all), sixty_fourths(reserved), small);
        Self {
            unpacking_bytes: sixty_fourths(11),
            rendering: pool(30, 5, sixty_fourths(5)),
            checking: Pool::new(sixty_fourths(2), sixty_fourths(1) / 2, sixty_fourths(1) / 8),
            writing: pool(3, 1, sixty_fourths(1) / 16),
            waiting_files: pool(16, 6, sixty_fourths(1) / 4),
            unstored_revisions: pool(32, 8, sixty_fourths(1) / 4),
        }
    }
}

/// Call this before the first use of [`budget`].
pub fn set_limit(mib: u64) {
    tracing::info!(mib, "memory limit");
    BUDGET.get_or_init(|| Budget::of(mib));
}

/// Only the controller sets a limit. A command has the whole machine.
pub fn budget() -> &'static Budget {
    BUDGET.get_or_init(|| Budget::of(MOST_MIB))
}
