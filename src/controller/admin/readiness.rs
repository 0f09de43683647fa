//! How far the process has got, for its probes and metrics.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock, Weak};

use crate::controller::context::Context;

#[derive(Default)]
pub struct Readiness {
    /// It has finished starting, or could take over. A standby that was not ready would stop davit's own rollouts.
    up: AtomicBool,
    leading: OnceLock<Weak<Context>>,
}

impl Readiness {
    pub fn set_up(&self, up: bool) {
        self.up.store(up, Ordering::Relaxed);
    }

    pub fn lead(&self, context: &Arc<Context>) {
        self.leading.get_or_init(|| Arc::downgrade(context));
    }

    /// Only a leader has one.
    pub fn context(&self) -> Option<Arc<Context>> {
        self.leading.get()?.upgrade()
    }

    /// Why it is not ready. The watch of a bundle's kind does not count: it troubles only those who use the kind.
    pub fn trouble(&self) -> Option<String> {
        if !self.up.load(Ordering::Relaxed) {
            return Some("the log says why".into());
        }
        let context = self.context()?;
        let watches =
            [("BundleDeployments", context.deployments.state()), ("Secrets", context.shared.store.watch_state())];
        let broken = watches.iter().find(|(_, state)| !state.listed || state.unserved || state.error.is_some());
        broken.map(|(kind, _)| format!("the watch of {kind} is not in sync"))
    }
}
