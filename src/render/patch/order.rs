//! The order of a list after a strategic merge, as kubectl decides it.

use serde_json::Value;

pub struct Item {
    pub value: Value,
    /// Its index in the patch, or in the patch's `$setElementOrder`. `None` if the patch does not name it.
    pub rank: Option<usize>,
    /// Its index in the list before the patch. `None` if it is new.
    pub position: Option<usize>,
}

/// Items that the patch names take the patch's order, and the others keep theirs. The two runs are then interleaved:
/// an unnamed item goes ahead of the next named one only if it was ahead of it before.
pub fn arrange(items: Vec<Item>) -> Vec<Value> {
    let (mut named, unnamed): (Vec<_>, Vec<_>) = items.into_iter().partition(|item| item.rank.is_some());
    named.sort_by_key(|item| item.rank);
    let (mut arranged, mut unnamed) = (Vec::new(), unnamed.into_iter().peekable());
    for item in named {
        let was_ahead = |other: &Item| other.position.zip(item.position).is_some_and(|(other, own)| other < own);
        arranged.extend(std::iter::from_fn(|| unnamed.next_if(was_ahead)).map(|other| other.value));
        arranged.push(item.value);
    }
    arranged.extend(unnamed.map(|other| other.value));
    arranged
}
