//! A container port with two names. Server-side apply takes each port once, so one name has to go, and whatever refers
//! to that name gets the port's number instead.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::api::kinds::SERVICE;
use crate::json::{items, members, string};
use crate::render::merge_keys::protocol;
use crate::render::object::Object;
use crate::render::paths::{join, pod_spec, visit};
use crate::render::report::{Error, Warnings};
use crate::text::quoted;

/// A bound on the work, since each such name is looked for in the whole bundle.
const MOST_NAMES: usize = 1000;
/// Where a container names its own ports.
const HANDLERS: [&str; 5] =
    ["livenessProbe", "readinessProbe", "startupProbe", "lifecycle.postStart", "lifecycle.preStop"];

/// One port of one container, and the names that it has.
struct Port {
    /// The index of the workload among the objects.
    workload: usize,
    /// The JSON pointer to the container in the workload.
    container: String,
    number: u64,
    protocol: String,
    names: Vec<String>,
}

/// How a name is used. Of a port's names, the one with the highest use stays.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Use {
    /// By probes and Services, which can have the number instead.
    Replaceable,
    /// By nothing in the bundle, so it is probably meant for something outside.
    Unknown,
    /// By another kind of object, such as a PodMonitor or a NetworkPolicy.
    Foreign,
    /// By a Service that also selects pods in which the name has another number.
    Ambiguous,
}

/// Leaves each port with one name. `namespace` is that of the objects that name none.
pub fn keep_one_name(objects: &mut [Object], namespace: &str, warnings: &mut Warnings) -> Result<(), Error> {
    let all = Vec::from_iter(objects.iter().enumerate().flat_map(|(index, object)| ports(index, object)));
    let repeated = Vec::from_iter(all.iter().filter(|port| port.names.len() > 1));
    if repeated.iter().map(|port| port.names.len()).sum::<usize>() > MOST_NAMES {
        return Err(Error::new(format_args!(
            "more than {MOST_NAMES} port names share their port; give each port one name"
        )));
    }
    for port in repeated {
        let uses = Vec::from_iter(port.names.iter().map(|name| use_of(name, port, &all, objects, namespace)));
        let Some((_, kept)) = uses.iter().zip(&port.names).max_by_key(|(used, _)| *used) else { continue };
        for (used, name) in uses.iter().zip(&port.names).filter(|(_, name)| *name != kept) {
            let Object { key, origin, .. } = &objects[port.workload];
            let both = format!("{key}: port {} is named both {} and {}", port.number, quoted(name), quoted(kept));
            if *used == Use::Ambiguous {
                let cause = "Services need both, and server-side apply takes only one; give the port one name";
                return Err(Error::at(origin, format_args!("{both}; {cause}")));
            }
            warnings.add(origin, format_args!("{both}; the first goes, and probes and Services use the number for it"));
            for service in services(name, port, objects, namespace) {
                visit(&mut objects[service].body, "spec.ports.*", &mut |fields, _| {
                    if targets(&fields.clone().into(), name, port) {
                        fields.insert("targetPort".into(), port.number.into());
                    }
                });
            }
            if let Some(container) = objects[port.workload].body.pointer_mut(&port.container) {
                rename(container, port, name, kept);
            }
        }
    }
    Ok(())
}

fn pointer(path: &str) -> String {
    format!("/{}", path.replace('.', "/"))
}

fn ports(workload: usize, object: &Object) -> Vec<Port> {
    let Some(spec) = pod_spec(object.key.kind.pair()) else { return Vec::new() };
    let mut found = BTreeMap::<_, Vec<String>>::new();
    for list in ["containers", "initContainers"].map(|list| pointer(&join(&spec, list))) {
        for (index, container) in object.body.pointer(&list).into_iter().flat_map(items).enumerate() {
            for port in items(&container["ports"]) {
                let name = string(&port["name"]);
                let Some(number) = port["containerPort"].as_u64().filter(|_| !name.is_empty()) else { continue };
                let names = found.entry((format!("{list}/{index}"), number, protocol(port).to_owned())).or_default();
                if !names.iter().any(|known| known == name) {
                    names.push(name.into());
                }
            }
        }
    }
    let port = |((container, number, protocol), names)| Port { workload, container, number, protocol, names };
    found.into_iter().map(port).collect()
}

fn use_of(name: &str, port: &Port, all: &[Port], objects: &[Object], namespace: &str) -> Use {
    let services = services(name, port, objects, namespace);
    let is_rival = |other: &&Port| {
        other.number != port.number && other.protocol == port.protocol && other.names.iter().any(|own| own == name)
    };
    let is_selected =
        |other: &Port| services.iter().any(|service| selects(&objects[*service], &objects[other.workload], namespace));
    let is_foreign = |object: &&Object| !object.key.is(SERVICE) && pod_spec(object.key.kind.pair()).is_none();
    let container = objects[port.workload].body.pointer(&port.container);
    if all.iter().filter(is_rival).any(is_selected) {
        Use::Ambiguous
    } else if objects.iter().filter(is_foreign).any(|object| refers_to(&object.body, name)) {
        Use::Foreign
    } else if !services.is_empty() || container.is_some_and(|container| refers_to(container, name)) {
        Use::Replaceable
    } else {
        Use::Unknown
    }
}

fn refers_to(value: &Value, name: &str) -> bool {
    value["port"] == name
        || value["targetPort"] == name
        || items(value).chain(members(value).map(|(_, member)| member)).any(|child| refers_to(child, name))
}

/// The indices of the Services that reach the port by this name.
fn services(name: &str, port: &Port, objects: &[Object], namespace: &str) -> BTreeSet<usize> {
    let reaches = |object: &Object| {
        object.key.is(SERVICE)
            && items(&object.body["spec"]["ports"]).any(|own| targets(own, name, port))
            && selects(object, &objects[port.workload], namespace)
    };
    (0..objects.len()).filter(|index| reaches(&objects[*index])).collect()
}

fn targets(service_port: &Value, name: &str, port: &Port) -> bool {
    service_port["targetPort"] == name && protocol(service_port) == port.protocol
}

fn selects(service: &Object, workload: &Object, default: &str) -> bool {
    let [own, other] =
        [service, workload].map(|it| if it.key.namespace.is_empty() { default } else { &it.key.namespace });
    let spec = pod_spec(workload.key.kind.pair()).unwrap_or_default();
    let pod = spec.strip_suffix("spec").unwrap_or_default();
    let labels = workload.body.pointer(&pointer(&format!("{pod}metadata.labels"))).unwrap_or(&Value::Null);
    let mut selector = members(&service.body["spec"]["selector"]).peekable();
    own == other && selector.peek().is_some() && selector.all(|(key, value)| labels[key] == *value)
}

/// The port is then listed twice under one name, and is merged like any repeated item.
fn rename(container: &mut Value, port: &Port, old: &str, kept: &str) {
    visit(container, "ports.*", &mut |fields, _| {
        if fields.get("name").is_some_and(|name| name == old) {
            fields.insert("name".into(), kept.into());
        }
    });
    for path in HANDLERS.iter().flat_map(|handler| ["httpGet", "tcpSocket"].map(|action| join(handler, action))) {
        visit(container, &path, &mut |action, _| {
            if action.get("port").is_some_and(|name| name == old) {
                action.insert("port".into(), port.number.into());
            }
        });
    }
}
