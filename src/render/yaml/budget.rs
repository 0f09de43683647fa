//! Counts what the documents of a bundle cost, as they are built.

use std::ops::{Add, Sub};

use serde_json::Value;

use super::cause::Cause;
use crate::limits::Limits;
use crate::memory::allowance;

/// The memory of one value, with the spare room of the vector or map node that holds it.
const VALUE_MEMORY: u64 = 2 * size_of::<Value>() as u64;
/// A map allocates room for eleven entries at once.
const MAP_MEMORY: u64 = 640;
/// The smallest block that the allocator gives a string.
const TEXT_MEMORY: u64 = 32;
/// Parsed values may take twice the limit of the bundle, and this much more.
const SPARE_MEMORY: u64 = 64 << 20;

#[derive(Clone, Copy, Default)]
pub struct Cost {
    nodes: u64,
    text: u64,
    memory: u64,
}

impl Cost {
    pub const LIST: Self = Self { nodes: 1, text: 0, memory: 3 * VALUE_MEMORY };
    pub const MAP: Self = Self { nodes: 1, text: 0, memory: VALUE_MEMORY + MAP_MEMORY };

    pub fn scalar(bytes: usize) -> Self {
        Self { nodes: 1, text: bytes as u64, memory: VALUE_MEMORY + TEXT_MEMORY.max(bytes as u64) }
    }

    fn of(value: &Value) -> Self {
        match value {
            Value::Array(items) => items.iter().map(Self::of).fold(Self::LIST, Add::add),
            Value::Object(fields) => {
                fields.iter().map(|(key, field)| Self::scalar(key.len()) + Self::of(field)).fold(Self::MAP, Add::add)
            }
            scalar => Self::scalar(scalar.as_str().map_or(0, str::len)),
        }
    }
}

impl Add for Cost {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { nodes: self.nodes + other.nodes, text: self.text + other.text, memory: self.memory + other.memory }
    }
}

impl Sub for Cost {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { nodes: self.nodes - other.nodes, text: self.text - other.text, memory: self.memory - other.memory }
    }
}

#[derive(Clone, Copy)]
pub struct Budget {
    limits: Limits,
    /// The cost of all documents so far, with aliases expanded.
    spent: Cost,
    alias_nodes: u64,
    anchor_memory: u64,
    most_memory: u64,
}

impl Budget {
    pub fn new(limits: &Limits) -> Self {
        let most_memory = 2 * limits.bundle_bytes() + SPARE_MEMORY;
        Self { limits: *limits, spent: Cost::default(), alias_nodes: 0, anchor_memory: 0, most_memory }
    }

    pub fn spent(&self) -> Cost {
        self.spent
    }

    pub fn max_depth(&self) -> usize {
        self.limits.max_yaml_depth.into()
    }

    pub fn check_depth(&self, depth: usize) -> Result<(), Cause> {
        if depth > self.max_depth() { Err(Cause::TooDeep(self.max_depth())) } else { Ok(()) }
    }

    pub fn spend(&mut self, cost: Cost) -> Result<(), Cause> {
        self.spent = self.spent + cost;
        if self.spent.memory + self.anchor_memory > self.most_memory {
            return Err(Cause::TooLarge(self.most_memory >> 20));
        }
        Ok(allowance::check_with(cost.memory)?)
    }

    /// Counts text in the place of values that have been dropped for it.
    pub fn exchange(&mut self, values: &[Value], text_bytes: usize) {
        let freed = values.iter().map(|value| Cost::of(value).memory).sum();
        self.spent.memory = self.spent.memory.saturating_sub(freed) + text_bytes as u64;
    }

    /// Counts the copy of a node that is kept for later aliases.
    pub fn spend_on_anchor(&mut self, cost: Cost) -> Result<(), Cause> {
        self.anchor_memory += cost.memory + 2 * VALUE_MEMORY;
        self.spend(Cost::default())?;
        Ok(allowance::check_with(cost.memory)?)
    }

    pub fn spend_on_alias(&mut self, cost: Cost) -> Result<(), Cause> {
        let Limits { max_yaml_alias_nodes: nodes, max_bundle_mib: mib, .. } = self.limits;
        self.alias_nodes += cost.nodes;
        if self.alias_nodes > nodes as u64 {
            return Err(Cause::TooManyAliases(nodes as u64));
        }
        if self.spent.text + cost.text > self.limits.bundle_bytes() {
            return Err(Cause::AliasesTooLarge(mib));
        }
        self.spend(cost)
    }
}
