//! Judges the objects that other BundleDeployments ship too.

use std::fmt;

use serde_json::Value;

use super::changes::Diff;
use super::dependents::WAIVER;
use super::findings::Findings;
use super::input::Input;
use crate::api::kinds::CRD;
use crate::api::{HoldReason, ObjectKey};
use crate::cluster::{ApiError, Crd, Topic};
use crate::converge::Share;
use crate::fleet::Release;
use crate::json::string;
use crate::revision::{Api, Item};
use crate::text;

/// Moves the objects that stay as they are to `diff.shared`, so that no later check takes them for written.
pub async fn check(input: &Input, diff: &mut Diff, found: &mut Findings) -> Result<(), ApiError> {
    let session = &input.session;
    let items: Vec<_> = diff.items().filter(|item| session.may_share(item, &input.past_of(item))).cloned().collect();
    for item in items {
        let (key, sharers) = (&item.key, session.sharers(&item.key));
        let live = match session.resource(&item.api()).await {
            Ok(resource) => session.client.get_value(&resource, key).await,
            Err(_) => Ok(None),
        };
        let live = match live {
            // The check of rights reports that.
            Err(error) if error.is_forbidden() => continue,
            live => live?,
        };
        let share = match &live {
            Some(live) => session.share(&item, &input.past_of(&item), live).await?,
            None => Share::Own,
        };
        let is_written = matches!(share, Share::Own | Share::Differs(_));
        if !is_written {
            diff.shared.extend(diff.written.remove_entry(key));
        }
        let mut objections = Objections { input, item: &item, found };
        if !key.is(CRD) {
            objections.of_differences(&sharers).await?;
        } else if share != Share::Leave {
            objections.of_conversion(&sharers, is_written).await?;
            if is_written {
                objections.of_versions(&sharers, live.and_then(Crd::read));
            }
        }
    }
    Ok(())
}

/// Where a CRD's conversion webhook is, and who issues its certificate if davit does.
#[derive(PartialEq)]
struct Backend(String, Option<String>);

impl Backend {
    fn of(item: &Item, body: &Value) -> Option<Self> {
        let conversion = Some(&body["spec"]["conversion"]).filter(|it| it["strategy"] == "Webhook")?;
        let client = &conversion["webhook"]["clientConfig"];
        let place = match client["url"].as_str() {
            Some(url) => text::bounded(url.split_once('@').map_or(url, |(_, host)| host), 200),
            None => {
                format!("Service {}/{}", string(&client["service"]["namespace"]), string(&client["service"]["name"]))
            }
        };
        let is_issued = item.revision.certificates().iter().any(|it| it.trusted_by.contains(&item.key));
        Some(Self(place, is_issued.then(|| item.revision.owner.clone())))
    }
}

impl fmt::Display for Backend {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)?;
        self.1.iter().try_for_each(|issuer| write!(f, " under the certificate of {issuer}"))
    }
}

struct Objections<'a> {
    input: &'a Input,
    item: &'a Item,
    found: &'a mut Findings,
}

impl Objections<'_> {
    async fn of_differences(&mut self, sharers: &[Item]) -> Result<(), ApiError> {
        let (Input { session, fleet, .. }, key) = (self.input, &self.item.key);
        for copy in sharers {
            let (other, fields) = (&copy.revision.owner, session.differences(self.item, copy).await?);
            if fields.is_empty() {
                continue;
            }
            if fleet.can_swap(session.owner(), other, key) {
                self.found.swaps = true;
                self.found.contested.insert(key.clone());
                self.found.unchecked.insert(format!("{key}: BundleDeployment {other} gives it up in exchange"));
                continue;
            }
            let (fields, remedy) = (text::some_of(fields, 5, ", "), "it is shared once both ship the same");
            let line = format!(
                "{key}: BundleDeployment {other} ships a copy that differs at {fields}; {remedy}, and handed over once that one drops it or is deleted"
            );
            self.object(HoldReason::OwnershipConflict, other, line, agrees_with(self.item));
        }
        Ok(())
    }

    async fn of_conversion(&mut self, sharers: &[Item], is_written: bool) -> Result<(), ApiError> {
        if sharers.is_empty() {
            return Ok(());
        }
        let (store, key) = (&self.input.session.shared.store, &self.item.key);
        let own = Backend::of(self.item, &store.body(self.item).await?);
        for copy in sharers.iter().filter(|copy| own.is_some() || copy.content_hash() != self.item.content_hash()) {
            let (other, Some(theirs)) = (&copy.revision.owner, Backend::of(copy, &store.body(copy).await?)) else {
                continue;
            };
            let ships = format!("{key}: BundleDeployment {other} ships it with a conversion webhook at {theirs}");
            let (reason, line) = match &own {
                Some(own) if *own != theirs => {
                    (HoldReason::OwnershipConflict, format!("{ships}, and this revision at {own}; a CRD has only one"))
                }
                None if is_written => {
                    (HoldReason::RequiredByOthers, format!("{ships}, which this revision lacks; {}", remedy(other)))
                }
                _ => continue,
            };
            self.object(reason, other, line, agrees_with(self.item));
        }
        Ok(())
    }

    fn of_versions(&mut self, sharers: &[Item], live: Option<Crd>) {
        let (Input { session, fleet, revision, .. }, key) = (self.input, &self.item.key);
        for copy in sharers {
            let other = &copy.revision.owner;
            // A version that is not served now may be about to be.
            let is_applying = fleet.summary(other).is_some_and(|summary| !summary.installed);
            let is_at_stake = |api: &&Api| is_applying || live.as_ref().is_none_or(|live| live.serves(&api.version));
            for api in apis_of(copy, key).filter(|api| !revision.provides(api)).filter(is_at_stake) {
                let line = format!(
                    "BundleDeployment {other} ships {api}, which this revision's CRD {} would stop serving; {}",
                    key.name,
                    remedy(other)
                );
                self.object(HoldReason::RequiredByOthers, other, line, |next| !next.provides(api));
            }
        }
        let Some(live) = live else {
            // Once it exists, it may turn out to cover this copy.
            return self.found.topics.extend((!sharers.is_empty()).then(|| Topic::Object(key.clone())));
        };
        let served = live.versions().filter(|version| live.serves(version));
        let apis = served.map(|version| Api { kind: live.instances_in(version).kind, version: version.into() });
        // What no sharer provides, and this one did, is the business of the check of dependents.
        let is_reported = |api: &Api| {
            self.input.plan.revisions.first().is_some_and(|current| current.provides(api))
                && !sharers.iter().any(|copy| copy.revision.provides(api))
        };
        for api in apis.filter(|api| !revision.provides(api) && !is_reported(api)) {
            for user in fleet.users_of(session.owner(), &api) {
                let remedy = format!("upgrade or delete {user} first, or {WAIVER}");
                let line =
                    format!("BundleDeployment {user} uses {api}, which this revision would stop serving; {remedy}");
                self.found.hold(HoldReason::RequiredByOthers, line);
                self.found.topics.insert(Topic::Fleet);
            }
        }
    }

    /// Holds the revision, unless the other's own candidate would end the objection and waits for nothing else.
    fn object(&mut self, reason: HoldReason, other: &str, line: String, is_ended_by: impl Fn(&Release) -> bool) {
        let (found, key) = (&mut *self.found, &self.item.key);
        match self.input.fleet.next_of(other).filter(|(next, _)| is_ended_by(next)) {
            Some((_, true)) => {
                found.unchecked.insert(format!("{key}: it changes together with BundleDeployment {other}"));
                return;
            }
            Some((_, false)) => _ = found.mutual.insert(line.clone()),
            None => {}
        }
        found.hold(reason, line);
        found.contested.extend((reason == HoldReason::OwnershipConflict).then(|| key.clone()));
        found.topics.extend([Topic::Deployment(other.into()), Topic::Fleet]);
    }
}

fn remedy(other: &str) -> String {
    format!("upgrade {other} too, and both move together, or delete it, or {WAIVER}")
}

/// Whether a release has an equal copy, or none.
fn agrees_with(item: &Item) -> impl Fn(&Release) -> bool {
    |next| next.revision.entry(&item.key).is_none_or(|copy| copy.content_hash() == item.content_hash())
}

fn apis_of<'a>(copy: &'a Item, crd: &'a ObjectKey) -> impl Iterator<Item = &'a Api> {
    let facts = &copy.revision.facts;
    facts.provides.iter().filter(|api| facts.crds.iter().any(|(kind, name)| (kind, name) == (&api.kind, &crd.name)))
}
