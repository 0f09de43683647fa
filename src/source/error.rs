//! Why a fetch failed, and whether to try again.

use std::fmt::Display;
use std::time::Duration;

use crate::text;

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub message: String,
    pub retry: Retry,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Retry {
    /// The same input will always fail: a bad reference, a bad archive, anything past a limit.
    Never,
    Backoff,
    /// The registry asked for this pause.
    After(Duration),
}

impl Error {
    pub(super) fn new(message: impl AsRef<str>, retry: Retry) -> Self {
        Self { message: text::bounded(message.as_ref(), 1500), retry }
    }

    pub(super) fn permanent(message: impl AsRef<str>) -> Self {
        Self::new(message, Retry::Never)
    }

    pub(super) fn transient(message: impl AsRef<str>) -> Self {
        Self::new(message, Retry::Backoff)
    }

    /// Makes a permanent error one that is retried, for a fault that the server can mend.
    pub(super) fn retried(self) -> Self {
        Self { retry: if self.retry == Retry::Never { Retry::Backoff } else { self.retry }, ..self }
    }

    /// Says what was being attempted.
    pub(super) fn context(self, attempt: impl Display) -> Self {
        Self::new(format!("{attempt}: {}", self.message), self.retry)
    }
}
