//! The cluster as Helm sees it: discovery, and the reads of `lookup`. Helm holds no credentials, and can ask nothing else.
//!
//! A run of Helm reads all of discovery for `.Capabilities`, renders, reads discovery again to resolve the kinds that it
//! has rendered, and asks whether those objects exist. Only `lookup` asks for a single group version, before each read.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

use super::values::StandIn;
use crate::api::ObjectKey;
use crate::api::names::KUBECTL_LAST_APPLIED;
use crate::json::{members, string};
use crate::render::lookup::{Cluster, Lookup, LookupError, Reader, ServedKind};
use crate::render::yaml::decode_base64;

const JSON: &str = "application/json";
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList";
const MOST_LOOKUPS: usize = 2000;

pub struct View {
    cluster: Cluster,
    /// The kinds of the chart's `crds/` that the cluster lacks. Helm installs those before it renders.
    pub brought: Vec<ServedKind>,
    /// Rendered kinds that the cluster lacks. Helm must resolve them, and `.Capabilities` must not show them.
    pub unserved: BTreeSet<ServedKind>,
    /// Each lookup is read once, so that all runs see the same cluster.
    pub found: BTreeMap<Lookup, Vec<Value>>,
    /// Why a read failed.
    pub failure: Option<LookupError>,
    run: Run,
}

#[derive(Default)]
struct Run {
    /// What takes the place of the content of Secrets.
    stand_in: Option<StandIn>,
    discoveries: u32,
    expects_lookup: bool,
}

pub struct Reply {
    pub code: u16,
    pub content_type: &'static str,
    pub body: Value,
}

struct Nothing;

impl Reader for Nothing {
    fn read(&self, _: &Lookup) -> Result<Vec<Value>, LookupError> {
        Ok(Vec::new())
    }
}

impl Reply {
    fn of(body: Value) -> Self {
        Self { code: 200, content_type: JSON, body }
    }

    pub fn refusal(code: u16, reason: &str) -> Self {
        let message = if code == 404 { "the server could not find the requested resource" } else { reason };
        let status = json!({"apiVersion": "v1", "kind": "Status", "status": "Failure", "code": code, "reason": reason, "message": message});
        Self { code, ..Self::of(status) }
    }

    fn not_found() -> Self {
        Self::refusal(404, "NotFound")
    }
}

impl View {
    pub fn new(cluster: Cluster) -> Self {
        let (brought, unserved, found, failure, run) = Default::default();
        Self { cluster, brought, unserved, found, failure, run }
    }

    /// Of a cluster that has these kinds, and no objects.
    pub fn blank(kinds: Vec<ServedKind>, version: Option<&str>) -> Self {
        let version = format!("v{}", version.unwrap_or("1.34.0").trim_start_matches('v'));
        let minor = version.split('.').nth(1).unwrap_or_default();
        let version = json!({"major": "1", "minor": minor, "gitVersion": version});
        Self::new(Cluster { version, kinds: kinds.into(), reader: Arc::new(Nothing) })
    }

    pub fn begin_run(&mut self, stand_in: Option<StandIn>) {
        self.run = Run { stand_in, ..Run::default() };
    }

    pub fn serves(&self, kind: &ServedKind) -> bool {
        self.cluster.kinds.iter().any(|served| served.is_same_kind(kind))
    }

    /// The Secrets that the chart has looked up.
    pub fn secrets(&self) -> impl Iterator<Item = &Value> {
        self.found.iter().filter(|(lookup, _)| lookup.is_of_secrets()).flat_map(|(_, found)| found)
    }

    pub fn secret(&self, key: &ObjectKey) -> Option<&Value> {
        self.secrets().find(|it| it["metadata"]["name"] == *key.name && it["metadata"]["namespace"] == *key.namespace)
    }

    pub fn answer(&mut self, path: &str) -> Reply {
        let steps = Vec::from_iter(path.split('/').map(|step| percent_decode_str(step).decode_utf8_lossy()));
        match Vec::from_iter(steps.iter().map(AsRef::as_ref))[..] {
            ["version"] => Reply::of(self.cluster.version.clone()),
            ["api"] => {
                self.run.discoveries += 1;
                self.groups(true)
            }
            ["apis"] => self.groups(false),
            ["api", version] => self.group_version("", version),
            ["apis", group, version] => self.group_version(group, version),
            ["api", version, ref rest @ ..] => self.objects("", version, rest),
            ["apis", group, version, ref rest @ ..] => self.objects(group, version, rest),
            _ => Reply::not_found(),
        }
    }

    fn kinds(&self) -> impl Iterator<Item = &ServedKind> {
        self.cluster.kinds.iter().chain(&self.brought)
    }

    fn groups(&self, is_core: bool) -> Reply {
        let mut groups = BTreeMap::<_, BTreeMap<_, Vec<_>>>::new();
        let kinds = self.kinds().chain(self.unserved.iter().filter(|_| self.run.discoveries > 1));
        for ServedKind { group, version, kind, plural, namespaced } in kinds.filter(|it| it.group.is_empty() == is_core)
        {
            let resources = groups.entry(group).or_default().entry(version).or_default();
            // An aggregated API that does not answer is listed without kinds.
            resources.extend((!kind.is_empty()).then(|| {
                let (scope, gvk) = (
                    if *namespaced { "Namespaced" } else { "Cluster" },
                    json!({"group": group, "version": version, "kind": kind}),
                );
                json!({"resource": plural, "responseKind": gvk, "scope": scope, "verbs": ["get", "list"]})
            }));
        }
        let version = |(version, resources): (_, Vec<Value>)| json!({"version": version, "resources": resources});
        let items = groups.into_iter().map(|(name, versions)| {
            json!({"metadata": {"name": name}, "versions": Vec::from_iter(versions.into_iter().map(version))})
        });
        let body = json!({"apiVersion": "apidiscovery.k8s.io/v2", "kind": "APIGroupDiscoveryList", "items": Vec::from_iter(items)});
        Reply { content_type: AGGREGATED, ..Reply::of(body) }
    }

    fn group_version(&mut self, group: &str, version: &str) -> Reply {
        self.run.expects_lookup = true;
        let kinds = Vec::from_iter(self.kinds().filter(|it| it.group == group && it.version == version));
        let Some(first) = kinds.first() else { return Reply::not_found() };
        let resources = kinds.iter().map(|it| json!({"name": it.plural, "kind": it.kind, "namespaced": it.namespaced}));
        Reply::of(
            json!({"kind": "APIResourceList", "groupVersion": first.api_version(), "resources": Vec::from_iter(resources)}),
        )
    }

    fn objects(&mut self, group: &str, version: &str, path: &[&str]) -> Reply {
        let (namespace, plural, name) = match *path {
            ["namespaces", namespace, plural] => (namespace, plural, ""),
            ["namespaces", namespace, plural, name] => (namespace, plural, name),
            [plural] => ("", plural, ""),
            [plural, name] => ("", plural, name),
            _ => return Reply::not_found(),
        };
        let is_name = |step: &&str| !step.contains('/') && !matches!(*step, "." | "..");
        let of = self.kinds().find(|it| it.group == group && it.version == version && it.plural == plural).cloned();
        let is_lookup = std::mem::take(&mut self.run.expects_lookup) && path.iter().all(is_name);
        let Some(of) = of.filter(|of| is_lookup && (name.is_empty() || of.namespaced != namespace.is_empty())) else {
            return Reply::not_found();
        };
        let lookup = Lookup { of, namespace: namespace.into(), name: name.into() };
        match self.read(&lookup) {
            Ok(items) if name.is_empty() => {
                let (api_version, kind) = (lookup.of.api_version(), format!("{}List", lookup.of.kind));
                Reply::of(json!({"apiVersion": api_version, "kind": kind, "metadata": {}, "items": items}))
            }
            Ok(mut items) => items.pop().map_or_else(Reply::not_found, Reply::of),
            Err(cause) => {
                self.failure = Some(cause);
                Reply::refusal(400, "BadRequest")
            }
        }
    }

    fn read(&mut self, lookup: &Lookup) -> Result<Vec<Value>, LookupError> {
        // A run on stand-ins can make up names, and those must not show as missing rights.
        if !self.found.contains_key(lookup) && self.run.stand_in.is_none() {
            if self.found.len() >= MOST_LOOKUPS {
                return Err(LookupError::TooMany(MOST_LOOKUPS));
            }
            let found = if self.serves(&lookup.of) { self.cluster.reader.read(lookup)? } else { Vec::new() };
            self.found.insert(lookup.clone(), found);
        }
        let found = self.found.get(lookup).into_iter().flatten().cloned();
        Ok(match self.run.stand_in.filter(|_| lookup.is_of_secrets()) {
            None => found.collect(),
            Some(StandIn::Defaults) => Vec::new(),
            Some(stand_in) => found.map(|secret| disguised(secret, stand_in)).collect(),
        })
    }
}

/// The stand-in for a value of a Secret's `data`.
pub fn disguised_data(value: &Value, stand_in: StandIn) -> Value {
    let data = decode_base64(string(value)).unwrap_or_default();
    BASE64_STANDARD.encode(stand_in.of_text(&String::from_utf8_lossy(&data))).into()
}

fn disguised(mut secret: Value, stand_in: StandIn) -> Value {
    let data = Value::from_iter(members(&secret["data"]).map(|(key, it)| (key.clone(), disguised_data(it, stand_in))));
    secret.get_mut("data").into_iter().zip([data]).for_each(|(own, data)| *own = data);
    if let Some(copy) =
        secret.pointer_mut("/metadata/annotations").and_then(|notes| notes.get_mut(KUBECTL_LAST_APPLIED))
    {
        *copy = stand_in.of_text(string(copy)).into();
    }
    secret
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Login;

    impl Reader for Login {
        fn read(&self, _: &Lookup) -> Result<Vec<Value>, LookupError> {
            Ok(vec![json!({"data": {"password": BASE64_STANDARD.encode("abc")}})])
        }
    }

    fn view() -> View {
        let kinds = [ServedKind::guessed("v1", "Secret", true), ServedKind::guessed("v1", "Pod", true)];
        View::new(Cluster { version: Value::Null, kinds: kinds.into(), reader: Arc::new(Login) })
    }

    fn look_up(view: &mut View, path: &str) -> Reply {
        view.answer("api/v1");
        view.answer(&format!("api/v1/{path}"))
    }

    #[test]
    fn only_a_lookup_of_an_object_or_a_list_reaches_the_cluster() {
        let mut view = view();
        assert_eq!(view.answer("api/v1/namespaces/n/secrets/a").code, 404);
        for path in ["namespaces/n/pods/a/log", "namespaces/n/pods/a%2Flog", "namespaces/../pods", "pods/a", "nodes"] {
            assert_eq!(look_up(&mut view, path).code, 404, "{path}");
        }
        assert!(view.found.is_empty());
        assert_eq!(look_up(&mut view, "secrets").body["kind"], "SecretList");
        assert_eq!(look_up(&mut view, "namespaces/n/pods/a").code, 200);
        let rights = Vec::from_iter(view.found.keys().map(ToString::to_string));
        assert_eq!(rights, ["get pods a in namespace n", "list secrets cluster-wide"]);
    }

    #[test]
    fn a_run_on_stand_ins_sees_no_secret_and_reads_nothing_new() {
        let mut view = view();
        look_up(&mut view, "namespaces/n/secrets/a");
        view.begin_run(Some(StandIn::Letters));
        assert_eq!(
            look_up(&mut view, "namespaces/n/secrets/a").body["data"]["password"],
            BASE64_STANDARD.encode("bcd")
        );
        assert_eq!(look_up(&mut view, "namespaces/n/secrets/b").code, 404);
    }

    #[test]
    fn a_kind_that_the_cluster_lacks_is_resolved_but_is_no_capability() {
        let mut view = view();
        view.unserved.insert(ServedKind::guessed("example.com/v1", "Widget", true));
        let mut shows_it = || view.answer("api").code == 200 && view.answer("apis").body.to_string().contains("Widget");
        assert_eq!([shows_it(), shows_it()], [false, true]);
    }
}
