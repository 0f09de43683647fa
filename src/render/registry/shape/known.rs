//! The shapes of built-in kinds, taken from k8s-openapi's schemas.

use std::collections::HashMap;
use std::sync::LazyLock;

use k8s_openapi::api::{
    admissionregistration::v1 as admission, apps::v1 as apps, autoscaling::v2 as autoscaling, batch::v1 as batch,
    core::v1 as core, networking::v1 as networking, policy::v1 as policy, rbac::v1 as rbac,
    scheduling::v1 as scheduling, storage::v1 as storage,
};
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::ObjectMeta;
use k8s_openapi::kube_aggregator::pkg::apis::apiregistration::v1::APIService;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};

/// The release that the `k8s-openapi` feature selects.
pub const RELEASE: &str = "1.34";

pub enum Shape {
    Any,
    Text,
    Integer,
    Number,
    Boolean,
    IntegerOrText,
    Quantity,
    List(Box<Shape>),
    Map(Box<Shape>),
    Struct(HashMap<String, Shape>),
    OneOf(Vec<Shape>),
    /// An index into `Known::named`, since CRD schemas nest without end.
    Named(usize),
}

pub struct Known {
    pub named: Vec<Shape>,
    /// By API version and kind.
    pub kinds: Vec<(&'static str, &'static str, Shape)>,
    pub metadata: Shape,
    pub config: Shape,
}

pub static KNOWN: LazyLock<Known> = LazyLock::new(|| {
    let mut generator = SchemaGenerator::default();
    let kinds = KINDS.map(|kind| kind(&mut generator));
    let metadata = generator.subschema_for::<ObjectMeta>().to_value();
    let config = json!({"properties": {
        "affinity": generator.subschema_for::<core::Affinity>(),
        "annotations": generator.subschema_for::<HashMap<String, String>>(),
        "env": generator.subschema_for::<Vec<core::EnvVar>>(),
        "envFrom": generator.subschema_for::<Vec<core::EnvFromSource>>(),
        "nodeSelector": generator.subschema_for::<HashMap<String, String>>(),
        "resources": generator.subschema_for::<core::ResourceRequirements>(),
        "tolerations": generator.subschema_for::<Vec<core::Toleration>>(),
        "volumeMounts": generator.subschema_for::<Vec<core::VolumeMount>>(),
        "volumes": generator.subschema_for::<Vec<core::Volume>>(),
    }});
    let definitions = generator.definitions();
    let names = definitions.keys().enumerate().map(|(index, name)| (name.as_str(), index)).collect();
    Known {
        named: definitions.values().map(|schema| shape(schema, &names)).collect(),
        kinds: kinds.iter().map(|(version, kind, schema)| (*version, *kind, shape(schema, &names))).collect(),
        metadata: shape(&metadata, &names),
        config: shape(&config, &names),
    }
});

type Kind = (&'static str, &'static str, Value);

const KINDS: [fn(&mut SchemaGenerator) -> Kind; 31] = [
    kind::<APIService>,
    kind::<CustomResourceDefinition>,
    kind::<admission::MutatingWebhookConfiguration>,
    kind::<admission::ValidatingAdmissionPolicy>,
    kind::<admission::ValidatingAdmissionPolicyBinding>,
    kind::<admission::ValidatingWebhookConfiguration>,
    kind::<apps::DaemonSet>,
    kind::<apps::Deployment>,
    kind::<apps::StatefulSet>,
    kind::<autoscaling::HorizontalPodAutoscaler>,
    kind::<batch::CronJob>,
    kind::<batch::Job>,
    kind::<core::ConfigMap>,
    kind::<core::LimitRange>,
    kind::<core::Namespace>,
    kind::<core::PersistentVolumeClaim>,
    kind::<core::ResourceQuota>,
    kind::<core::Secret>,
    kind::<core::Service>,
    kind::<core::ServiceAccount>,
    kind::<networking::Ingress>,
    kind::<networking::IngressClass>,
    kind::<networking::NetworkPolicy>,
    kind::<policy::PodDisruptionBudget>,
    kind::<rbac::ClusterRole>,
    kind::<rbac::ClusterRoleBinding>,
    kind::<rbac::Role>,
    kind::<rbac::RoleBinding>,
    kind::<scheduling::PriorityClass>,
    kind::<storage::CSIDriver>,
    kind::<storage::StorageClass>,
];

fn kind<T: k8s_openapi::Resource + JsonSchema>(generator: &mut SchemaGenerator) -> Kind {
    (T::API_VERSION, T::KIND, generator.subschema_for::<T>().to_value())
}

fn shape(schema: &Value, names: &HashMap<&str, usize>) -> Shape {
    if let Some(name) = schema["$ref"].as_str().and_then(|reference| reference.rsplit('/').next()) {
        return match name.rsplit('.').next() {
            Some("Quantity") => Shape::Quantity,
            Some("IntOrString") => Shape::IntegerOrText,
            Some("JSON" | "FieldsV1" | "RawExtension") => Shape::Any,
            _ => names.get(name).map_or(Shape::Any, |index| Shape::Named(*index)),
        };
    }
    if let Some(fields) = schema["properties"].as_object() {
        return Shape::Struct(fields.iter().map(|(name, field)| (name.clone(), shape(field, names))).collect());
    }
    if let Some(choices) = schema["oneOf"].as_array() {
        return Shape::OneOf(choices.iter().map(|choice| shape(choice, names)).collect());
    }
    match schema["type"].as_str() {
        Some("string") => Shape::Text,
        Some("integer") => Shape::Integer,
        Some("number") => Shape::Number,
        Some("boolean") => Shape::Boolean,
        Some("array") => Shape::List(shape(&schema["items"], names).into()),
        Some("object") => Shape::Map(shape(&schema["additionalProperties"], names).into()),
        _ => Shape::Any,
    }
}
