//! Turns the revision of an operator into that of a further install.

use std::sync::Arc;

use super::index::Revision;
use super::payload::{self, PackError, Writer};
use crate::hash;
use crate::render::essence_hash;
use crate::task::lock;

impl Revision {
    /// Whether the install of this package that `running` belongs to has names of its own. `None` for another package.
    pub fn is_further_after(&self, running: &Self) -> Option<bool> {
        let (own, before) = self.facts.operator.as_ref().zip(running.facts.operator.as_ref())?;
        (own.package == before.package).then_some(before.tenancy.is_further)
    }

    /// The same revision, with the names that keep it apart from the first install. A stored one keeps its names.
    pub fn of_further_install(self: &Arc<Self>) -> Result<Arc<Self>, PackError> {
        let (mut facts, mut entries, payload) =
            (self.facts.clone(), self.entries.clone(), lock(&self.unstored).clone());
        let Some((operator, payload)) = facts.operator.as_mut().filter(|it| !it.tenancy.is_further).zip(payload) else {
            return Ok(self.clone());
        };
        let renaming = std::mem::take(&mut operator.tenancy.renaming);
        operator.tenancy.is_further = true;
        for caller in operator.certificates.iter_mut().flat_map(|certificate| &mut certificate.trusted_by) {
            *caller = renaming.key(caller);
        }
        let mut writer = Writer::after(&self.layout.blocks, &payload.slice(self.layout.header.index_size..))?;
        for entry in entries.iter_mut().filter(|entry| renaming.may_change(&entry.key)) {
            let body = self.item(&entry.key).and_then(|item| item.unstored_body());
            let mut body = body.ok_or_else(|| PackError::Unreadable(entry.key.clone()))?;
            renaming.apply(&mut entry.key, &mut body);
            let json = body.to_string();
            (entry.hash, entry.essence) = (hash::short([&json]), essence_hash(&entry.key, &body));
            entry.place = writer.add(json.as_bytes())?;
        }
        let (blocks, content) = writer.finish()?;
        Ok(Self::of(&self.owner, self.id.clone(), payload::assemble(facts, entries, blocks, &content)?).into())
    }
}
