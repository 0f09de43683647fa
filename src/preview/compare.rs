//! The objects as they are, and as a revision would leave them.

use std::time::Duration;

use futures::TryStreamExt;

use crate::api::DeletionPolicy;
use crate::api::kinds::{NAMESPACE, RBAC};
use crate::cluster::ApiError;
use crate::converge::{self, PlannedAction, Session, Share};
use crate::diff::{Sides, generated};
use crate::json::string;
use crate::preflight::{Diff, Input};
use crate::revision::{Item, LastApplied};

pub async fn compare(input: &Input, session: &Session, certificate_lifetime: Duration) -> Result<Sides, ApiError> {
    let (diff, mut sides) = (Diff::new(input), Sides::default());
    sides.secrets = input.secrets();
    converge::load_certificates(session, &input.plan, certificate_lifetime).await?;
    let mut written =
        session.client.width().buffered(diff.items().map(|item| Box::pin(dry_run(input, session, item))).collect());
    while let Some(one) = written.try_next().await? {
        sides.extend(one);
    }
    let actions = session.dry_run_removal(&diff.dropped, &input.last_applied, DeletionPolicy::Delete).await?;
    for item in &diff.dropped {
        match actions.get(&item.key) {
            Some(PlannedAction::Kept(why)) => {
                sides.note(&item.key, format!("leaves the bundle and is kept, since {why}"))
            }
            Some(_) => _ = sides.old.insert(item.key.clone(), session.shared.store.body(item).await?),
            None => {}
        }
    }
    // Who gains a right depends on the roles and bindings that do not change, too.
    for item in input.revision.items().filter(|item| item.key.kind.group == RBAC && !diff.touches(&item.key)) {
        let body = session.shared.store.body(&item).await?;
        sides.old.insert(item.key.clone(), body.clone());
        sides.new.insert(item.key.clone(), body);
    }
    Ok(sides)
}

/// One object as it is, and as it would be.
async fn dry_run(input: &Input, session: &Session, item: &Item) -> Result<Sides, ApiError> {
    let (key, store, mut sides) = (&item.key, &session.shared.store, Sides::default());
    let live = match session.shared.cluster.discovery.resolve_any(&key.kind, Some(&item.version)).await? {
        Some(resource) => match session.client.get_value(&resource, key).await {
            Err(error) if error.is_conversion_failure() => None,
            live => live?,
        },
        None => None,
    };
    let Some(live) = live else {
        sides.new.insert(key.clone(), generated::mark_at(store.body(item).await?, &item.generated));
        return Ok(sides);
    };
    let owner = string(&live["metadata"]["labels"][crate::api::names::OWNER_NAME_LABEL]);
    if key.is(NAMESPACE) && owner != session.owner() && (item.if_absent || !owner.is_empty()) {
        return Ok(sides);
    }
    let past = input.past_of(item);
    let note = match session.share(item, &past, &live).await? {
        Share::Own | Share::Differs(_) | Share::Yield(_) => None,
        Share::Join(holder) => Some(format!("is shared with BundleDeployment {holder}, and stays as it is")),
        Share::Extend => Some("is shared, and keeps what it has".into()),
        Share::Leave => Some("is used and left as it is, since it is no BundleDeployment's".into()),
    };
    if let Some(note) = note {
        if past.uid.is_none() {
            sides.note(key, note);
        }
        return Ok(sides);
    }
    if let Some(copy) = session.sharers(key).first() {
        sides.note(key, format!("BundleDeployment {} ships it too", copy.revision.owner));
    }
    let (old, new) = match session.dry_run_write(item, &past, &live).await {
        Ok(new) => (live, new),
        // The live object is full of defaults, which a manifest would seem to remove.
        Err(_) => {
            sides.note(key, "the API server does not take this as an update now, so the manifests are compared".into());
            let applied = input
                .last_applied
                .get(LastApplied::key_hash(key))
                .and_then(|entry| input.plan.applied(key, entry.hash));
            let old = if let Some(applied) = applied { store.body(&applied).await? } else { live };
            (generated::mark_at(old, &item.generated), generated::mark_at(store.body(item).await?, &item.generated))
        }
    };
    sides.old.insert(key.clone(), old);
    sides.new.insert(key.clone(), new);
    Ok(sides)
}
