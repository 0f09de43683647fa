//! The privileges that pods gain.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::objects::{Upgrade, predecessors};
use super::pod_specs::{HOST_SWITCHES, account, pod_specs};
use crate::api::ObjectKey;
use crate::api::kinds::VOLUME;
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
}

#[derive(Default)]
struct Holder {
    privileges: BTreeSet<Privilege>,
    /// The capabilities that it drops.
    dropped: BTreeSet<String>,
}

/// The containers of one object by their names. A pod as a whole has none.
type Holders<'a> = BTreeMap<Option<&'a str>, Holder>;

pub fn gained(upgrade: &Upgrade<'_>) -> Vec<String> {
    let known: BTreeSet<_> = upgrade.old.iter().flat_map(|(key, body)| accounts(key, body)).collect();
    let mut lines = Vec::new();
    for (key, body) in upgrade.new {
        let new = holders(key, body);
        let against = |(key, body)| gains(&holders(key, body), &new);
        let least = upgrade.predecessors(key).map(against).min_by_key(Vec::len);
        lines.extend(least.unwrap_or_else(|| gains(&Holders::new(), &new)).iter().map(|gain| format!("{key}{gain}")));
        let is_unknown = |account: &ObjectKey| {
            account.name != "default"
                && !upgrade.new.contains_key(account)
                && (!known.contains(account) || upgrade.old.contains_key(account))
        };
        let line = |account| format!("{key} gains the rights of {account}, which the bundle does not ship");
        lines.extend(accounts(key, body).into_iter().filter(is_unknown).map(line));
    }
    lines
}

fn accounts(key: &ObjectKey, body: &Value) -> Vec<ObjectKey> {
    pod_specs(key, body).into_iter().map(|spec| account(key, spec)).collect()
}

fn gains(old: &Holders<'_>, new: &Holders<'_>) -> Vec<String> {
    let mut lines = Vec::new();
    for (name, holder) in new {
        let least = predecessors(name, old, new).into_iter().map(|earlier| holder.over(earlier)).min_by_key(Vec::len);
        let place = name.map(|name| format!(", container {name},")).unwrap_or_default();
        lines.extend(
            least.unwrap_or_else(|| holder.over(&Holder::default())).iter().map(|gain| format!("{place} {gain}")),
        );
    }
    lines
}

impl Holder {
    fn over(&self, earlier: &Self) -> Vec<String> {
        let added = self.privileges.iter().filter(|wanted| !earlier.privileges.iter().any(|held| held.covers(wanted)));
        let kept = earlier.dropped.difference(&self.dropped).filter(|_| !self.dropped.contains("ALL"));
        added.map(Privilege::describe).chain(kept.map(|name| format!("no longer drops capability {name}"))).collect()
    }

    /// `pod` has the volumes that the container mounts.
    fn add(&mut self, container: &Value, pod: &Value) {
        let context = &container["securityContext"];
        let capabilities = |list: &'static str| {
            strings(&context["capabilities"][list])
                .map(|name| name.to_uppercase().trim_start_matches("CAP_").to_owned())
        };
        let ports = items(&container["ports"]).filter_map(|port| port["hostPort"].as_u64()).filter(|port| *port != 0);
        let unmasked = (context["procMount"] == "Unmasked").then_some("an unmasked /proc");
        let host_process = (context["windowsOptions"]["hostProcess"] == true).then_some("hostProcess");
        let host_path = |mount: &Value| {
            let root =
                items(&pod["volumes"]).find(|volume| volume["name"] == mount["name"])?["hostPath"]["path"].as_str()?;
            let path = match string(&mount["subPath"]) {
                "" => root.into(),
                part => format!("{}/{part}", root.trim_end_matches('/')),
            };
            Some(Privilege::HostPath { path, is_writable: mount["readOnly"] != true })
        };
        let privileges = (capabilities("add").map(Privilege::Capability))
            .chain((context["privileged"] == true).then_some(Privilege::Privileged))
            .chain(ports.map(Privilege::HostPort))
            .chain(items(&container["volumeMounts"]).filter_map(host_path))
            .chain(host_process.into_iter().chain(unmasked).map(Privilege::Switch));
        self.privileges.extend(privileges);
        self.dropped.extend(capabilities("drop"));
    }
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
        }
    }
}

fn holders<'a>(key: &ObjectKey, body: &'a Value) -> Holders<'a> {
    let mut holders = Holders::from([(None, Holder::default())]);
    // Whoever can name its claim can mount it.
    let on_host = ["hostPath", "local"].into_iter().filter_map(|source| body["spec"][source]["path"].as_str());
    let of_volume =
        on_host.filter(|_| key.is(VOLUME)).map(|path| Privilege::HostPath { path: path.into(), is_writable: true });
    holders.entry(None).or_default().privileges.extend(of_volume);
    for pod in pod_specs(key, body) {
        let containers = items(&pod["initContainers"]).chain(items(&pod["containers"]));
        containers.clone().for_each(|it| holders.entry(Some(string(&it["name"]))).or_default().add(it, pod));
        let whole = holders.entry(None).or_default();
        whole.add(pod, pod);
        whole.privileges.extend(HOST_SWITCHES.into_iter().filter(|field| pod[field] == true).map(Privilege::Switch));
        // An operator or a webhook may mount what no container here does.
        let mounts = containers.chain([pod]).flat_map(|container| items(&container["volumeMounts"]));
        let spare = items(&pod["volumes"]).filter(|volume| mounts.clone().all(|mount| mount["name"] != volume["name"]));
        let paths = spare.filter_map(|volume| volume["hostPath"]["path"].as_str());
        whole.privileges.extend(paths.map(|path| Privilege::HostPath { path: path.into(), is_writable: false }));
    }
    holders
}
