//! Labels, annotations and other names that users and stored objects depend on.

pub const FIELD_MANAGER: &str = "davit";
/// Owns the match conditions that let a blocked write past one of the bundle's own webhooks.
pub const EXEMPTION_MANAGER: &str = "davit-exemption";
/// Has what davit writes on behalf of others, which its own next apply would remove.
pub const PROXY_MANAGER: &str = "davit-for-others";
/// The name of those match conditions.
pub const EXEMPTION: &str = "davit.dev/exemption";
/// Owns the marks of sharers that have left, so that no holder's apply removes them.
pub const SHARING_MANAGER: &str = "davit-sharing";
pub const FINALIZER: &str = "davit.dev/uninstall";

pub const OWNER_KIND_LABEL: &str = "core.rukpak.io/owner-kind";
pub const OWNER_NAME_LABEL: &str = "core.rukpak.io/owner-name";
pub const OWNER_KIND: &str = "BundleDeployment";

pub const KEEP: &str = "davit.dev/keep";
pub const HELM_RESOURCE_POLICY: &str = "helm.sh/resource-policy";
pub const HELM_HOOK: &str = "helm.sh/hook";
pub const PHASE: &str = "davit.dev/phase";
pub const IGNORE_HEALTH: &str = "davit.dev/ignore-health";
pub const SUSPEND: &str = "davit.dev/suspend";
pub const REFRESH: &str = "davit.dev/refresh";
pub const MANUAL_STEPS_URL: &str = "davit.dev/manual-steps-url";
pub const MANUAL_STEPS_FROM: &str = "davit.dev/manual-steps-from";
/// The copy of a manifest that `kubectl apply` keeps on its object.
pub const KUBECTL_LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";
/// The most characters in the name of a BundleDeployment.
pub const LONGEST_OWNER_NAME: usize = 52;
/// Set by davit on a hook's Job or Pod: the revision that it runs for.
pub const HOOK_OF: &str = "davit.dev/hook-of";
/// Set by davit on an object that it has let go of.
pub const RELEASED_BY: &str = "davit.dev/released-by";
/// Set beside it while another BundleDeployment is expected to take the object.
pub const OFFERED_TO: &str = "davit.dev/offered-to";
/// Set by davit on a CRD whose spec may be that of an earlier holder, and so loses nothing in a repair.
pub const INHERITED: &str = "davit.dev/inherited";
/// Set by davit on a shared object: a sharer that has left, and has orphaned it or marked it to be kept.
pub const KEPT_FOR: &str = "davit.dev/kept-for";
/// Set by davit on a shared CRD: a sharer that has left without purging the resources.
pub const RESOURCES_KEPT_FOR: &str = "davit.dev/resources-kept-for";
/// Set by `davit migrate olm` on a BundleDeployment that it did not write: the only revision that may start.
pub const MOVING_REVISION: &str = "davit.dev/moving-revision";
/// Set by davit on a BundleDeployment that it has created as a dependency.
pub const REQUIRED_BY: &str = "davit.dev/required-by";
/// Set by davit on a deleted BundleDeployment before it removes the first object: its UID.
pub const UNINSTALLING: &str = "davit.dev/uninstalling";
/// Set by davit on a deleted BundleDeployment: how far its delete hooks have got.
pub const DELETE_HOOKS: &str = "davit.dev/delete-hooks";
/// Set by davit on a Namespace that it created, and so may purge.
pub const CREATED: &str = "davit.dev/created";
/// Set by davit on a pod template: the recreated ServiceAccount that its pods were restarted for.
pub const ACCOUNT_UID: &str = "davit.dev/account-uid";

/// Secrets whose type or name starts with these are davit's own store.
pub const STORE_TYPE_PREFIX: &str = "davit.dev/";
pub const STORE_NAME_PREFIXES: [&str; 2] = ["davit.revision.", "davit.state."];
pub const STORE_LABEL: &str = "davit.dev/store";
pub const DEPLOYMENT_LABEL: &str = "davit.dev/deployment";
pub const REVISION_LABEL: &str = "davit.dev/revision";

/// Whether annotations, read through `get`, forbid deleting their object.
pub fn says_keep<'a>(get: impl Fn(&str) -> Option<&'a str>) -> bool {
    is_on(get(KEEP)) || get(HELM_RESOURCE_POLICY).is_some_and(|policy| policy.trim().eq_ignore_ascii_case("keep"))
}

/// Whether a switch annotation is on. Anything but "false" counts, so that a typo errs towards keeping.
pub fn is_on(value: Option<&str>) -> bool {
    value.is_some_and(|value| !value.eq_ignore_ascii_case("false"))
}
pub const API_VERSION: &str = "core.rukpak.io/v1alpha2";
