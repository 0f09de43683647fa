//! Keeps what depends on values from Secrets out of the status.

use crate::api::Status;
use crate::render::Hidden;

pub fn hide(status: &mut Status, hidden: &Hidden) {
    let mut texts: Vec<_> = status.conditions.iter_mut().map(|condition| &mut condition.message).collect();
    texts.extend(status.warnings.iter_mut().chain(&mut status.strays));
    if let Some(pending) = &mut status.pending {
        texts.extend(pending.holds.iter_mut().flat_map(|hold| hold.findings.iter_mut().chain([&mut hold.message])));
        texts.extend(&mut pending.unchecked);
        let changes = pending.changes.iter_mut();
        texts.extend(changes.flat_map(|it| it.create.iter_mut().chain(&mut it.change).chain(&mut it.delete)));
    }
    texts.into_iter().for_each(|text| *text = hidden.hide(text));
}
