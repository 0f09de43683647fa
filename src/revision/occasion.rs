//! Which hooks a start calls for.

use crate::render::HookEvent;

/// Why a revision is started, which decides the hooks that run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Occasion {
    Install,
    Upgrade,
    Rollback,
}

impl Occasion {
    /// The hooks before the objects are applied, and after.
    pub fn events(self) -> [HookEvent; 2] {
        match self {
            Self::Install => [HookEvent::PreInstall, HookEvent::PostInstall],
            Self::Upgrade => [HookEvent::PreUpgrade, HookEvent::PostUpgrade],
            Self::Rollback => [HookEvent::PreRollback, HookEvent::PostRollback],
        }
    }
}
