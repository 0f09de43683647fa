//! What a move saves before it changes anything: enough to carry on after an interruption, and to go back.

use std::io::{Read, Write};

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::marks::Marked;
use super::objects::{Id, Install, csv_key};
use crate::api::ObjectKey;
use crate::cluster::{ApiError, Apply, Client, List, Resource, View};
use crate::json::{self, string};
use crate::{hash, text};

const LABEL: &str = "davit.dev/moved-from";
const LARGEST_PART: u64 = 64 << 20;

/// It is kept in a Secret, since a Subscription's environment may hold passwords.
#[derive(Clone, Debug, PartialEq)]
pub struct Record {
    pub subscription: Value,
    pub group: Value,
    pub csv: Value,
    /// The BundleDeployment as it is to be once the move has ended.
    pub manifest: Value,
    /// The id of the revision that has the installed version.
    pub revision: String,
    pub objects: Vec<Marked>,
    pub is_done: bool,
}

/// The object as one would create it again.
fn reusable(object: &Value) -> Value {
    let mut object = object.clone();
    json::remove(&mut object, &["status"]);
    for field in
        ["uid", "resourceVersion", "generation", "creationTimestamp", "managedFields", "ownerReferences", "finalizers"]
    {
        json::remove(&mut object, &["metadata", field]);
    }
    object
}

impl Record {
    /// It has no manifest and no revision yet.
    pub fn new(install: &Install, objects: Vec<Marked>) -> Self {
        let [mut subscription, group, csv] = [install.subscription, install.group, install.csv].map(reusable);
        // Without it, a new Subscription would install the channel's head.
        subscription["spec"]["startingCSV"] = csv["metadata"]["name"].clone();
        Self { subscription, group, csv, manifest: Value::Null, revision: String::new(), objects, is_done: false }
    }

    pub fn id(&self) -> Id {
        Id::of(&self.subscription)
    }

    pub fn package(&self) -> &str {
        string(&self.subscription["spec"]["name"])
    }

    /// The name of the BundleDeployment.
    pub fn name(&self) -> &str {
        string(&self.manifest["metadata"]["name"])
    }

    /// The other ClusterServiceVersions that own one of its objects, each with that object.
    pub fn co_owners(&self) -> Vec<(ObjectKey, ObjectKey)> {
        self.objects.iter().flat_map(|marked| marked.co_owners(&csv_key(&self.csv))).collect()
    }

    pub fn key(&self, system_namespace: &str) -> ObjectKey {
        let Id { namespace, name } = self.id();
        let name = if name.len() > 150 { format!("{:016x}", hash::short([&name])) } else { name };
        Resource::secrets().key(system_namespace, &format!("olm.{namespace}.{name}"))
    }

    pub async fn save(&self, client: &Client, system_namespace: &str, dry_run: bool) -> Result<(), ApiError> {
        let key = self.key(system_namespace);
        let unpackable = |error| ApiError::Internal(format!("cannot compress {key}: {error}"));
        let pack = |value: Value| {
            let mut packer = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::default());
            packer.write_all(value.to_string().as_bytes()).and_then(|()| packer.finish()).map_err(unpackable)
        };
        let data = [
            ("subscription.json", self.subscription.to_string().into_bytes()),
            ("operatorgroup.json", self.group.to_string().into_bytes()),
            ("bundledeployment.json", self.manifest.to_string().into_bytes()),
            ("clusterserviceversion.json.gz", pack(self.csv.clone())?),
            ("objects.json.gz", pack(json!(self.objects))?),
            ("move.json", json!({"revision": self.revision, "done": self.is_done}).to_string().into_bytes()),
        ];
        let data = Value::from_iter(data.map(|(name, bytes)| (name, BASE64_STANDARD.encode(bytes))));
        let metadata = json!({"name": key.name, "namespace": key.namespace, "labels": {LABEL: "olm"}});
        let body = json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "data": data});
        let saved = client.apply(&Resource::secrets(), &key, &body, Apply { dry_run, view: View::Metadata }).await;
        saved.map(drop).map_err(|error| error.context(format!("cannot save {key}")))
    }

    pub async fn all(client: &Client, system_namespace: &str) -> Result<Vec<Self>, ApiError> {
        let (secrets, selector) = (Resource::secrets(), format!("{LABEL}=olm"));
        let found =
            List::new(&secrets, View::Full, 20).within(system_namespace).labelled(&selector).all_values(client).await?;
        let damaged = |secret: &Value| {
            let name = text::printable(string(&secret["metadata"]["name"]));
            ApiError::Internal(format!("the Secret {system_namespace}/{name} is damaged; restore it, or delete it"))
        };
        found.iter().map(|secret| Self::read(&secret["data"]).ok_or_else(|| damaged(secret))).collect()
    }

    fn read(data: &Value) -> Option<Self> {
        let part = |name: &str| -> Option<Value> {
            let bytes = BASE64_STANDARD.decode(data[name].as_str()?).ok()?;
            if !name.ends_with(".gz") {
                return serde_json::from_slice(&bytes).ok();
            }
            let mut unpacked = Vec::new();
            flate2::read::GzDecoder::new(&bytes[..]).take(LARGEST_PART).read_to_end(&mut unpacked).ok()?;
            serde_json::from_slice(&unpacked).ok()
        };
        Some(Self {
            subscription: part("subscription.json")?,
            group: part("operatorgroup.json")?,
            csv: part("clusterserviceversion.json.gz")?,
            manifest: part("bundledeployment.json")?,
            objects: serde_json::from_value(part("objects.json.gz")?).ok()?,
            revision: part("move.json")?["revision"].as_str()?.into(),
            is_done: part("move.json")?["done"].as_bool()?,
        })
    }
}
