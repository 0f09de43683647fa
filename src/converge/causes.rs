//! What to watch for the end of a failure.

use super::outcome::Failure;
use super::ownership::Ownership;
use super::share::Difference;
use crate::api::ObjectKey;
use crate::api::kinds::*;
use crate::cluster::Topic;

pub fn topics_of(key: &ObjectKey, failure: &Failure) -> Vec<Topic> {
    let kinds = |kinds: &[Kind]| kinds.iter().map(|kind| Topic::Kind((*kind).into())).collect::<Vec<_>>();
    match failure {
        Failure::Unserved(api) => vec![Topic::Group(api.kind.group.clone())],
        Failure::Foreign(installer) => vec![Topic::Object(key.clone()), Topic::Object(installer.key.clone())],
        Failure::Conflict(Ownership::Other(owner)) | Failure::Differs(Difference { owner, .. }) => {
            vec![Topic::Object(key.clone()), Topic::Deployment(owner.clone())]
        }
        Failure::Conflict(_)
        | Failure::Terminating(_)
        | Failure::Immutable(..)
        | Failure::Recreating
        | Failure::MustStore(_) => {
            vec![Topic::Object(key.clone())]
        }
        Failure::InTheWay(_, blocker) => vec![Topic::Object((**blocker).clone())],
        Failure::Api(error) if error.is_forbidden() => Topic::rights().into(),
        Failure::Api(error) if error.unreachable_webhook().or(error.refusing_webhook()).is_some() => {
            kinds(&[VALIDATING_WEBHOOKS, MUTATING_WEBHOOKS])
        }
        Failure::Api(error) if error.is_transient() => Vec::new(),
        Failure::Api(error) => {
            let causes: [(&str, &[Kind]); 6] = [
                (
                    "ValidatingAdmissionPolicy",
                    &[(ADMISSION, "ValidatingAdmissionPolicy"), (ADMISSION, "ValidatingAdmissionPolicyBinding")],
                ),
                ("quota", &[("", "ResourceQuota")]),
                (" per ", &[("", "LimitRange")]),
                ("PriorityClass", &[PRIORITY_CLASS]),
                ("serviceaccount", &[SERVICE_ACCOUNT]),
                ("already allocated", &[SERVICE]),
            ];
            let named = causes
                .iter()
                .filter(|(word, _)| error.server_message().contains(word))
                .flat_map(|(_, found)| kinds(found));
            let own = [
                Topic::Namespace(key.namespace.clone()),
                Topic::Group(key.kind.group.clone()),
                Topic::Object(key.clone()),
            ];
            named.chain(own).collect()
        }
    }
}
