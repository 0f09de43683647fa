//! The privileges that pods gain.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::objects::{Objects, Upgrade, predecessors};
use crate::api::ObjectKey;
use crate::api::kinds::SERVICE_ACCOUNT;
use crate::json::{items, string, strings};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Privilege {
    Privileged,
    /// A field such as `hostNetwork`.
    Switch(&'static str),
    HostPort(u64),
    HostPath {
        path: String,
        is_writable: bool,
    },
    Capability(String),
    /// One that the bundle does not ship, so that its rights are unknown.
    Account(ObjectKey),
}

#[derive(Default)]
struct Holder {
    privileges: BTreeSet<Privilege>,
    /// The capabilities that it drops.
    dropped: BTreeSet<String>,
}

/// By workload and container. The pod as a whole has no container's name.
type Holders<'a> = BTreeMap<(&'a ObjectKey, Option<&'a str>), Holder>;

pub fn gained(upgrade: &Upgrade<'_>) -> Vec<String> {
    let (old, new, mut lines) = (holders(upgrade.old), holders(upgrade.new), Vec::new());
    for (name @ (key, container), holder) in &new {
        let earlier = predecessors(name, &old, &new);
        let is_new = |wanted: &&Privilege| match wanted {
            Privilege::Account(_) => !old.values().any(|holder| holder.privileges.contains(wanted)),
            _ => !earlier.iter().flat_map(|holder| &holder.privileges).any(|held| held.covers(wanted)),
        };
        let mut gains: Vec<_> = holder.privileges.iter().filter(is_new).map(Privilege::describe).collect();
        if let Some(namesake) = old.get(name).filter(|_| !holder.dropped.contains("ALL")) {
            gains.extend(
                namesake.dropped.difference(&holder.dropped).map(|name| format!("no longer drops capability {name}")),
            );
        }
        let place = container.map(|name| format!(", container {name},")).unwrap_or_default();
        lines.extend(gains.iter().map(|gain| format!("{key}{place} {gain}")));
    }
    lines
}

impl Privilege {
    fn covers(&self, wanted: &Self) -> bool {
        match (self, wanted) {
            (Self::Privileged, Self::Capability(_)) => true,
            (Self::Capability(held), Self::Capability(_)) if held == "ALL" => true,
            (Self::HostPath { path: held, is_writable: may_write }, Self::HostPath { path, is_writable }) => {
                std::path::Path::new(path).starts_with(held) && may_write >= is_writable
            }
            _ => self == wanted,
        }
    }

    fn describe(&self) -> String {
        match self {
            Self::Privileged => "becomes privileged".into(),
            Self::Switch(field) => format!("gains {field}"),
            Self::HostPort(port) => format!("gains hostPort {port}"),
            Self::HostPath { path, is_writable: true } => format!("gains hostPath {path}, writable"),
            Self::HostPath { path, is_writable: false } => format!("gains hostPath {path}, read-only"),
            Self::Capability(name) => format!("gains capability {name}"),
            Self::Account(account) => format!("gains the rights of {account}, which the bundle does not ship"),
        }
    }
}

/// Custom resources such as an Argo Rollout keep their pods in the same places as the built-in kinds.
fn pod_spec(body: &Value) -> Option<&Value> {
    let places = ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec", "/spec"];
    places.into_iter().filter_map(|place| body.pointer(place)).find(|spec| spec["containers"].is_array())
}

fn holders(objects: &Objects) -> Holders<'_> {
    let mut holders = Holders::new();
    for (key, spec) in objects.iter().filter_map(|(key, body)| Some((key, pod_spec(body)?))) {
        let containers = items(&spec["initContainers"]).chain(items(&spec["containers"]));
        let switches = ["hostNetwork", "hostPID", "hostIPC"].into_iter().filter(|field| spec[field] == true);
        let mut privileges: BTreeSet<_> = switches.chain(host_process(spec)).map(Privilege::Switch).collect();
        for volume in items(&spec["volumes"]).filter(|volume| volume["hostPath"].is_object()) {
            let mut mounts = containers.clone().flat_map(|container| items(&container["volumeMounts"]));
            let is_writable = mounts.any(|mount| mount["name"] == volume["name"] && mount["readOnly"] != true);
            privileges.insert(Privilege::HostPath { path: string(&volume["hostPath"]["path"]).into(), is_writable });
        }
        let mut named = ["serviceAccountName", "serviceAccount"].into_iter().map(|field| string(&spec[field]));
        let name = named.find(|name| !name.is_empty()).filter(|name| *name != "default");
        let account = name.map(|name| ObjectKey::new(SERVICE_ACCOUNT, &key.namespace, name));
        privileges.extend(account.filter(|account| !objects.contains_key(account)).map(Privilege::Account));
        holders.insert((key, None), Holder { privileges, ..Holder::default() });
        holders.extend(containers.map(|container| ((key, Some(string(&container["name"]))), of_container(container))));
    }
    holders
}

fn host_process(holder: &Value) -> Option<&'static str> {
    (holder["securityContext"]["windowsOptions"]["hostProcess"] == true).then_some("hostProcess")
}

fn of_container(container: &Value) -> Holder {
    let context = &container["securityContext"];
    let capabilities = |list: &'static str| {
        strings(&context["capabilities"][list]).map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned())
    };
    let ports = items(&container["ports"]).filter_map(|port| port["hostPort"].as_u64()).filter(|port| *port != 0);
    let unmasked = (context["procMount"] == "Unmasked").then_some("an unmasked /proc");
    let privileges = (capabilities("add").map(Privilege::Capability))
        .chain((context["privileged"] == true).then_some(Privilege::Privileged))
        .chain(ports.map(Privilege::HostPort))
        .chain(host_process(container).into_iter().chain(unmasked).map(Privilege::Switch));
    Holder { privileges: privileges.collect(), dropped: capabilities("drop").collect() }
}
