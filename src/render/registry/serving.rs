//! What a Deployment needs to serve webhooks or an API: a Service, a certificate, and the right to check callers.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use serde_json::{Map, Value, json};

use super::csv::{Csv, field, text};
use super::install::Install;
use super::output::{Output, edit_list, map_at, maps_in, upsert};
use super::rbac;
use crate::api::ObjectKey;
use crate::api::kinds::{DEPLOYMENT, SECRET};
use crate::json::items;
use crate::render::operator::Certificate;
use crate::render::report::Error;
use crate::text::quoted;

/// Volume, path, and the file names of certificate and key: controller-runtime's defaults, and the generic API server's.
const MOUNTS: [[&str; 4]; 2] = [
    ["apiservice-cert", "/apiserver.local.config/certificates", "apiserver.crt", "apiserver.key"],
    ["webhook-cert", "/tmp/k8s-webhook-server/serving-certs", "tls.crt", "tls.key"],
];

/// The webhook and API servers, by the name of their Deployment.
pub struct Servers(HashMap<String, Server>);

#[derive(Default)]
struct Server {
    /// The Service's ports and their targets.
    ports: BTreeMap<u16, Value>,
    trusted_by: BTreeSet<ObjectKey>,
}

impl Servers {
    pub fn new(csv: &Csv) -> Self {
        Self(csv.deployments().iter().filter_map(|entry| Some((text(entry, "name")?, Server::default()))).collect())
    }

    /// The Service reference by which `caller` reaches what a webhook or APIService definition describes.
    pub fn connect(&mut self, install: &Install, definition: &Value, caller: ObjectKey) -> Result<Value, Error> {
        let refuse = |cause: &str| install.csv.error(format_args!("{caller}: {cause}"));
        let name = text(definition, "deploymentName").unwrap_or_default();
        let Some(server) = self.0.get_mut(&name) else {
            return Err(refuse(&format!("its deploymentName {} names none of the deployments", quoted(&name))));
        };
        let given = |key| text(definition, key).filter(|port| port != "0");
        let wanted = given("containerPort").map_or(Ok(443), |port| port.parse::<u16>());
        let wanted = wanted.map_err(|_| refuse("its containerPort must be a number from 1 to 65535"))?;
        let target =
            given("targetPort").map_or(wanted.into(), |port| port.parse::<u16>().map_or(json!(port), Value::from));
        // One port cannot lead to two targets, and callers take whichever port they are given.
        let port = (wanted..=u16::MAX).find(|port| server.ports.get(port).is_none_or(|taken| *taken == target));
        let port = port.ok_or_else(|| refuse("its containerPort is taken by another targetPort"))?;
        server.ports.insert(port, target);
        server.trusted_by.insert(caller);
        let mut service = json!({"name": service_name(&name), "namespace": install.namespace, "port": port});
        if let Some(path) = field(definition, "webhookPath").as_str().filter(|path| !path.is_empty()) {
            service["path"] = format!("/{}", path.trim_start_matches('/')).into();
        }
        Ok(service)
    }

    /// How many servers `caller` is connected to.
    pub fn count_trusted_by(&self, caller: &ObjectKey) -> usize {
        self.0.values().filter(|server| server.trusted_by.contains(caller)).count()
    }

    /// If the Deployment serves anything, mounts its certificate and adds what goes with that.
    pub fn equip(
        &mut self,
        install: &Install,
        name: &str,
        account: String,
        deployment: &mut Value,
        out: &mut Output,
    ) -> Result<Option<Certificate>, Error> {
        let Some(server) = self.0.remove(name).filter(|server| !server.ports.is_empty()) else { return Ok(None) };
        let Install { csv, namespace, .. } = install;
        let service = service_name(name);
        let secret = format!("{service}-cert");
        if out.get(SECRET, &secret).is_some_and(|found| found.origin == csv.origin) {
            return Err(csv.error(format_args!("two deployments would share the Service {service}; rename one")));
        }
        add_service(&service, &server, deployment, &csv.origin, out)?;
        let body =
            json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": secret}, "type": "kubernetes.io/tls"});
        out.replace(body, &csv.origin)?;
        mount(map_at(deployment, &["spec", "template", "spec"]), &secret);

        let accounts = [account];
        let rules = json!([{"apiGroups": [""], "resources": ["secrets"], "resourceNames": [secret], "verbs": ["get"]}]);
        rbac::grant(install, Some(namespace), &secret, rules, &accounts, out)?;
        // The bindings' names include the namespace, since many operators call their Deployment `controller-manager`.
        let (delegator, reader) = ("system:auth-delegator", "extension-apiserver-authentication-reader");
        let named = |suffix| format!("{service}.{namespace}-{suffix}");
        rbac::bind(install, None, &named(delegator), ("ClusterRole", delegator), &accounts, out)?;
        rbac::bind(install, Some("kube-system"), &named("auth-reader"), ("Role", reader), &accounts, out)?;
        let secret = ObjectKey::new(SECRET, namespace, &secret);
        let deployment = ObjectKey::new(DEPLOYMENT, namespace, name);
        Ok(Some(Certificate { secret, service, deployment, trusted_by: server.trusted_by.into_iter().collect() }))
    }
}

fn service_name(deployment: &str) -> String {
    let mut base = deployment.replace('.', "-");
    base.truncate(base.floor_char_boundary(63 - "-service".len()));
    base + "-service"
}

/// A shipped Service of that name keeps its other ports and fields.
fn add_service(name: &str, server: &Server, deployment: &Value, origin: &str, out: &mut Output) -> Result<(), Error> {
    let selector = &deployment["spec"]["selector"]["matchLabels"];
    let has_labels = selector.as_object().is_some_and(|labels| !labels.is_empty());
    let selector = if has_labels { selector } else { &deployment["spec"]["template"]["metadata"]["labels"] };
    let service = out.supply(json!({"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}}), origin)?;
    let spec = map_at(&mut service.body, &["spec"]);
    spec.insert("selector".into(), selector.clone());
    edit_list(spec, "ports", |ports| {
        for (port, target) in &server.ports {
            match ports.iter_mut().find(|found| found["port"] == *port && found["protocol"] != "UDP") {
                Some(found) => found["targetPort"] = target.clone(),
                None => ports.push(json!({"port": port, "protocol": "TCP", "targetPort": target})),
            }
        }
        for port in ports.iter_mut().filter(|port| port["name"].as_str().is_none_or(str::is_empty)) {
            port["name"] = port["port"].to_string().into();
        }
    });
    Ok(())
}

/// Replaces the bundle's own mounts at the certificate's paths, usually of a Secret that cert-manager would make.
fn mount(pod: &mut Map<String, Value>, secret: &str) {
    let mut displaced = HashSet::new();
    for [volume, path, certificate, key] in MOUNTS {
        let is_there = |mount: &mut Value| {
            let rest = mount["mountPath"].as_str().and_then(|found| found.strip_prefix(path));
            rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
        };
        for container in maps_in(pod.get_mut("containers")) {
            edit_list(container, "volumeMounts", |mounts| {
                displaced.extend(mounts.extract_if(.., is_there).map(|mount| mount["name"].clone()));
                mounts.push(json!({"name": volume, "mountPath": path}));
            });
        }
        let files = json!([{"key": "tls.crt", "path": certificate}, {"key": "tls.key", "path": key}]);
        let volume = json!({"name": volume, "secret": {"secretName": secret, "items": files}});
        edit_list(pod, "volumes", |volumes| upsert(volumes, &volume));
    }
    for container in ["containers", "initContainers"].iter().filter_map(|list| pod.get(*list)).flat_map(items) {
        for mount in items(&container["volumeMounts"]) {
            displaced.remove(&mount["name"]);
        }
    }
    edit_list(pod, "volumes", |volumes| volumes.retain(|volume| !displaced.contains(&volume["name"])));
}
