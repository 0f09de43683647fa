//! Orders environment variables once duplicates are gone. A `$(NAME)` sees only the variables before it.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::text::quoted;

/// The `kept` indices, with a variable moved up where another one referred to its dropped definition.
pub fn order(variables: &[Value], kept: &[usize], warn: &mut dyn FnMut(String)) -> Vec<usize> {
    let mut definitions = HashMap::new();
    for (index, variable) in variables.iter().enumerate() {
        if let Some(name) = variable["name"].as_str() {
            definitions.entry(name).or_insert((index, index)).1 = index;
        }
    }
    let needs = |index: usize| {
        let definitions = &definitions;
        let value = variables.get(index).and_then(|variable| variable["value"].as_str());
        references(value.unwrap_or_default()).filter_map(move |name| {
            definitions.get(name).filter(|(first, _)| *first < index).map(|(_, last)| (name, *last))
        })
    };
    let (mut order, mut entered, mut placed) = (Vec::new(), HashSet::new(), HashSet::new());
    for &start in kept {
        let mut path = Vec::from_iter(entered.insert(start).then(|| (start, needs(start))));
        while let Some((index, needed)) = path.last_mut() {
            match needed.next() {
                Some((_, next)) if entered.insert(next) => path.push((next, needs(next))),
                Some((_, next)) if placed.contains(&next) => {}
                Some((name, _)) => warn(format!(
                    "builds {} on its own dropped definition, so that reference stays unexpanded; define it once",
                    quoted(name)
                )),
                None => {
                    order.push(*index);
                    placed.insert(*index);
                    path.pop();
                }
            }
        }
    }
    order
}

/// The names in `$(NAME)`, where `$$` is a plain dollar sign.
fn references(mut rest: &str) -> impl Iterator<Item = &str> {
    std::iter::from_fn(move || {
        loop {
            rest = rest.split_once('$')?.1;
            if let Some(inner) = rest.strip_prefix('(') {
                let (name, after) = inner.split_once(')')?;
                rest = after;
                return Some(name);
            }
            rest = rest.strip_prefix('$').unwrap_or(rest);
        }
    })
}
