//! How far the hooks of one event have got, and what they need next. It is stored before it is acted on.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::index::Item;
use crate::api::is_default;
use crate::render::HookEvent;

pub type HookRuns = BTreeMap<HookEvent, HookRun>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct HookRun {
    /// The position of the hook whose turn it is.
    pub next: usize,
    /// So many had passed when an earlier attempt failed.
    #[serde(skip_serializing_if = "is_default")]
    pub passed: usize,
    /// The earlier Job or Pod of the next hook's name is gone, so one that is found now belongs to this run.
    #[serde(skip_serializing_if = "is_default")]
    pub is_cleared: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub failure: Option<HookFailure>,
    /// The delete policies have been carried out, after the last hook or a failure.
    #[serde(skip_serializing_if = "is_default")]
    pub is_tidy: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct HookFailure {
    pub cause: String,
    /// The refresh annotation at the time. Another value allows another attempt.
    pub refresh: String,
}

/// With the position of the hook that it is for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HookStep {
    /// Create a hook that is no Job or Pod.
    Put(usize),
    /// Delete the Job or Pod of an earlier run.
    Clear(usize),
    /// Create the Job or Pod, and wait for its end.
    Run(usize),
    Tidy,
    Failed(usize),
    Done,
}

impl HookRun {
    pub fn is_done(&self) -> bool {
        self.is_tidy && self.failure.is_none()
    }

    pub fn step(&self, hooks: &[Item]) -> HookStep {
        // Another attempt brings back what the failure has deleted, and repeats no Job that has succeeded.
        let is_due = |at: &usize| *at >= self.passed || (!hooks[*at].runs() && hooks[*at].policy().deletes_on_success);
        match ((self.next..hooks.len()).find(is_due), &self.failure) {
            _ if self.is_done() => HookStep::Done,
            (Some(at), Some(_)) if self.is_tidy => HookStep::Failed(at),
            (None, _) | (_, Some(_)) => HookStep::Tidy,
            (Some(at), None) if !hooks[at].runs() => HookStep::Put(at),
            (Some(at), None) if self.is_cleared => HookStep::Run(at),
            (Some(at), None) => HookStep::Clear(at),
        }
    }

    /// The run once `step` has succeeded. For a hook that has failed, that is another attempt.
    pub fn after(&self, step: HookStep) -> Self {
        match step {
            HookStep::Put(at) | HookStep::Run(at) => Self { next: at + 1, is_cleared: false, ..self.clone() },
            HookStep::Clear(at) => Self { next: at, is_cleared: true, ..self.clone() },
            HookStep::Tidy | HookStep::Done => Self { is_tidy: true, ..self.clone() },
            HookStep::Failed(at) => Self { passed: at, ..Self::default() },
        }
    }

    /// The run once `step` has been given up.
    pub fn without(&self, step: HookStep) -> Self {
        match step {
            HookStep::Clear(at) => self.after(HookStep::Run(at)),
            HookStep::Failed(at) => self.after(HookStep::Failed(at + 1)),
            _ => self.after(step),
        }
    }

    /// The hooks that have had their turn, last first, each with whether its policy deletes it now.
    pub fn to_tidy<'a>(&self, hooks: &'a [Item]) -> impl Iterator<Item = (&'a Item, bool)> {
        let failed = self.failure.as_ref().map(|_| self.next);
        let had_turn = hooks.iter().enumerate().take(failed.map_or(hooks.len(), |at| at + 1));
        had_turn.rev().map(move |(at, hook)| {
            let policy = hook.policy();
            // Nobody has waited for a hook whose health is ignored, so it may still be running.
            let has_succeeded = policy.deletes_on_success && !(hook.runs() && hook.ignore_health);
            (hook, if Some(at) == failed { policy.deletes_on_failure } else { has_succeeded })
        })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::HookStep::*;
    use super::*;
    use crate::render::Hook;
    use crate::revision::testing;

    fn hooks() -> Vec<Item> {
        let hook = |(kind, name, deletes_on_success): (&str, &str, bool)| {
            testing::object(json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}})).with_hook(Hook {
                events: vec![HookEvent::PreInstall],
                deletes_on_success,
                ..Hook::default()
            })
        };
        let all = [("ServiceAccount", "a", true), ("Secret", "b", false), ("Pod", "c", true), ("Pod", "d", true)];
        testing::of_objects("r", all.map(hook).into()).hooks_of(HookEvent::PreInstall)
    }

    fn steps(mut run: HookRun) -> Vec<HookStep> {
        let next = || {
            let step = run.step(&hooks());
            run = run.after(step);
            (step != Done).then_some(step)
        };
        std::iter::from_fn(next).collect()
    }

    #[test]
    fn hooks_run_one_by_one_and_are_tidied_at_the_end() {
        assert_eq!(steps(HookRun::default()), [Put(0), Put(1), Clear(2), Run(2), Clear(3), Run(3), Tidy]);
    }

    #[test]
    fn another_attempt_restores_the_rights_and_repeats_only_the_failed_job() {
        let failure = Some(HookFailure { cause: String::new(), refresh: String::new() });
        let (failed, hooks) = (HookRun { next: 3, is_cleared: true, failure, ..HookRun::default() }, hooks());
        let deleted = failed.to_tidy(&hooks).filter(|(_, deletes)| *deletes).map(|(hook, _)| hook.key.name.clone());
        assert_eq!(Vec::from_iter(deleted), ["c", "a"]);
        assert_eq!(steps(failed.clone()), [Tidy, Failed(3), Put(0), Clear(3), Run(3), Tidy]);
        assert_eq!(steps(failed.without(Failed(3))), [Put(0), Tidy]);
    }
}
