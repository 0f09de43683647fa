//! The job that checks a candidate. A chart is first brought up to date with the cluster, so that it never starts as it
//! was rendered before a hold.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::context::Context;
use crate::api::HoldReason;
use crate::cluster::ApiError;
use crate::inventory::Inventory;
use crate::lifecycle::Outcome;
use crate::preflight::{self, Input, PreflightResult};
use crate::resolve::{Held, Request, Target};
use crate::revision::{self, SpecHash};

/// Without its watch, a check reads a kind object by object.
const WATCH_PATIENCE: Duration = Duration::from_secs(3);

/// `chart` has what it takes to render the candidate again.
pub async fn check(mut input: Input, chart: Option<(Arc<Context>, Inventory)>) -> Outcome {
    let (mut result, mut took) = once(&mut input).await;
    if let (Some((context, inventory)), Ok(first)) = (chart, &result) {
        let began = Instant::now();
        match Box::pin(update(&context, &inventory, &mut input, first)).await {
            Ok(None) => {}
            Ok(Some(next)) => result = Ok(next),
            Err(error) => result = Err(error),
        }
        took += began.elapsed();
    }
    Outcome::Checked(result.map(|result| (input.revision, Box::new(result))), took)
}

async fn once(input: &mut Input) -> (Result<PreflightResult, ApiError>, Duration) {
    let _room = revision::room_for(&input.revision.entries).await;
    let began = Instant::now();
    let _ = tokio::time::timeout(WATCH_PATIENCE, input.session.caches.synced()).await;
    (Box::pin(preflight::check(input)).await, began.elapsed())
}

/// After the first check and not before it, so that what a dependency brings is there by the time of rendering.
async fn update(
    context: &Context,
    inventory: &Inventory,
    input: &mut Input,
    first: &PreflightResult,
) -> Result<Option<PreflightResult>, ApiError> {
    let (origin, name) = (input.origin.clone(), &input.revision.owner);
    let spec_hash = SpecHash { source_key: origin.source_key.clone(), render_key: origin.render_key.clone() };
    let request = Request::new(name, &input.spec, spec_hash).after(inventory, &context.fleet);
    let request = Request { chosen: Some(Target::of(&origin)), renders_again: true, ..request };
    let awaits_word = |reason: HoldReason| reason.is_policy() || reason == HoldReason::RolledBack;
    if !first.holds.is_empty() && (request.awaited.is_some() || first.holds.iter().all(|it| awaits_word(it.reason))) {
        return Ok(None);
    }
    match context.resolver.update(&request, &input.revision).await? {
        None => Ok(None),
        Some(Ok(revision)) => {
            *input = context.preflight_input(&request.spec, &revision, &origin, inventory);
            once(input).await.0.map(Some)
        }
        Some(Err(Held { hold, topics, .. })) => {
            let needs_person = hold.reason != HoldReason::RequirementsNotMet;
            Ok(Some(PreflightResult { holds: vec![hold], topics, needs_person, ..PreflightResult::default() }))
        }
    }
}
