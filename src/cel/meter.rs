//! What one evaluation has left to spend. A unit is a step, a value that is read, or 32 bytes of text.

use std::collections::HashMap;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use cel::ExecutionError;
use cel::common::types::{CelBytes, CelList, CelMap, CelOptional, CelString};
use cel::common::value::Val;
use regex::Regex;

use super::pattern::go_regex;
use crate::task::lock;

pub const BYTES_IN_A_UNIT: usize = 32;
const COST_OF_A_PATTERN: usize = 1000;

pub struct Meter {
    left: AtomicU64,
    is_unsure: AtomicBool,
    patterns: Mutex<HashMap<String, Arc<Regex>>>,
    /// Some variable holds a list that the API server compares and joins as a set or a map.
    pub has_unordered_list: bool,
}

impl Meter {
    pub fn new(budget: u64, has_unordered_list: bool) -> Self {
        Self { left: budget.into(), is_unsure: false.into(), patterns: Mutex::default(), has_unordered_list }
    }

    pub fn charge(&self, units: usize) -> Result<(), ExecutionError> {
        self.left.store(self.left.load(Relaxed).saturating_sub(units as u64), Relaxed);
        if self.is_spent() { Err(ExecutionError::Interrupted) } else { Ok(()) }
    }

    pub fn is_spent(&self) -> bool {
        self.left.load(Relaxed) == 0
    }

    /// The error for a step whose result on the API server is not known.
    pub fn unsure(&self) -> ExecutionError {
        self.is_unsure.store(true, Relaxed);
        ExecutionError::InternalError(String::new())
    }

    pub fn is_unsure(&self) -> bool {
        self.is_unsure.load(Relaxed)
    }

    /// Charges for compiling the pattern, once, and for matching `text` against it.
    pub fn regex(&self, pattern: &str, text: &str) -> Result<Arc<Regex>, ExecutionError> {
        self.charge((text.len() / 8).saturating_mul(1 + pattern.len() / BYTES_IN_A_UNIT))?;
        let mut patterns = lock(&self.patterns);
        if let Some(known) = patterns.get(pattern) {
            return Ok(known.clone());
        }
        self.charge(COST_OF_A_PATTERN.saturating_mul(4 + pattern.len() / BYTES_IN_A_UNIT))?;
        let regex = Arc::new(go_regex(pattern, 1 << 20).ok_or_else(|| self.unsure())?);
        // Only a few are kept, since each may take a megabyte.
        if patterns.len() < 16 {
            patterns.insert(pattern.into(), regex.clone());
        }
        Ok(regex)
    }
}

/// What it costs to copy or to compare a value.
pub fn weight(value: &dyn Val) -> usize {
    1 + if let Some(text) = value.downcast_ref::<CelString>() {
        text.inner().len() / BYTES_IN_A_UNIT
    } else if let Some(list) = value.downcast_ref::<CelList>() {
        list.inner().iter().map(|item| weight(item.as_ref())).sum()
    } else if let Some(map) = value.downcast_ref::<CelMap>() {
        map.inner().iter().map(|(key, value)| weight(key.inner()) + weight(value.as_ref())).sum()
    } else if let Some(optional) = value.downcast_ref::<CelOptional>() {
        optional.option().map_or(0, weight)
    } else {
        value.downcast_ref::<CelBytes>().map_or(0, |bytes| bytes.inner().len() / BYTES_IN_A_UNIT)
    }
}
