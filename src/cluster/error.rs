//! Why a request failed.

use std::fmt;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::text;

const LONGEST_MESSAGE: usize = 1200;

#[derive(Clone, Debug, Default)]
pub struct ApiError {
    /// The HTTP status, or 0 if there was no usable answer.
    pub code: u16,
    pub message: String,
    /// The resource that the server says is at fault, such as `namespaces`.
    pub resource: String,
    pub causes: Vec<Cause>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct Cause {
    pub reason: String,
    pub message: String,
    pub field: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Status {
    code: u16,
    message: String,
    details: Details,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Details {
    kind: String,
    causes: Vec<Cause>,
}

impl ApiError {
    pub fn other(message: impl Into<String>) -> Self {
        Self { message: message.into(), ..Self::default() }
    }

    /// For work that ended in a panic.
    pub fn crashed() -> Self {
        Self::other("davit failed; see its log")
    }

    /// Reads a Status object. A watch reports errors with no HTTP status of their own: pass 0.
    pub fn from_status(code: u16, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).unwrap_or_default();
        let code = if code == 0 { status.code } else { code };
        let message = if status.message.is_empty() {
            format!("HTTP {code}: {}", text::bounded(String::from_utf8_lossy(body).trim(), 200))
        } else {
            status.message
        };
        Self { code, message, resource: status.details.kind, causes: status.details.causes }
    }

    pub fn is_not_found(&self) -> bool {
        self.code == 404
    }

    pub fn is_conflict(&self) -> bool {
        self.code == 409
    }

    pub fn is_invalid(&self) -> bool {
        self.code == 422
    }

    /// Refused by authorization, as opposed to admission, which answers 403 too.
    pub fn is_forbidden(&self) -> bool {
        self.code == 403 && (self.message.contains("\" cannot ") || self.message.contains("attempting to grant RBAC"))
    }

    pub fn lacks_namespace(&self) -> bool {
        (self.is_not_found() && self.resource == "namespaces")
            || self.causes.iter().any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The admission webhook that could not be reached.
    pub fn unreachable_webhook(&self) -> Option<&str> {
        self.message.split_once("failed calling webhook \"")?.1.split('"').next()
    }

    /// The admission webhook that answered, and refused.
    pub fn refusing_webhook(&self) -> Option<&str> {
        self.message.split_once("admission webhook \"")?.1.split('"').next()
    }

    pub fn is_conversion_failure(&self) -> bool {
        self.message.contains("conversion webhook for")
    }

    /// Whether the server gave no verdict on the request itself.
    pub fn is_transient(&self) -> bool {
        matches!(self.code, 0 | 401 | 408 | 409 | 410 | 429 | 500..)
            && !self.is_malformed()
            && self.refusing_webhook().is_none()
    }

    /// The server reports a manifest that does not fit the schema as its own failure.
    pub fn is_malformed(&self) -> bool {
        ["failed to create typed", "failed to convert new object", "error decoding"]
            .iter()
            .any(|words| self.message.contains(words))
    }

    pub fn is_from_policy(&self) -> bool {
        self.message.contains("ValidatingAdmissionPolicy '") || self.refusing_webhook().is_some()
    }

    /// Refused by the kind's own validation, and so in any namespace.
    pub fn is_invalid_field(&self) -> bool {
        self.is_invalid() && !self.is_from_policy()
    }

    /// Removes a Secret's values, which validation and admission may quote.
    pub fn without_values_of(mut self, secret: &Value) -> Self {
        self.message = redact(&self.message, secret);
        for cause in &mut self.causes {
            cause.message = redact(&cause.message, secret);
        }
        self
    }
}

pub fn redact(message: &str, secret: &Value) -> String {
    fn collect(value: &Value, found: &mut Vec<String>) {
        match value {
            Value::Object(fields) => fields.values().for_each(|value| collect(value, found)),
            Value::Array(items) => items.iter().for_each(|value| collect(value, found)),
            Value::String(encoded) => {
                let decoded = BASE64_STANDARD.decode(encoded).unwrap_or_default();
                for form in [encoded.as_str(), &String::from_utf8_lossy(&decoded)] {
                    // Quoting escapes these characters, so look for what lies between them.
                    found.extend(form.split(|c: char| c.is_control() || c == '"' || c == '\\').map(String::from));
                }
            }
            Value::Number(number) => found.push(number.to_string()),
            Value::Null | Value::Bool(_) => {}
        }
    }
    let mut values = Vec::new();
    for (name, value) in secret.as_object().into_iter().flatten() {
        if !["apiVersion", "kind", "metadata", "type"].contains(&name.as_str()) {
            collect(value, &mut values);
        }
    }
    // A shorter value cannot be told from the message's own words.
    values.retain(|value| value.len() >= 4);
    values.sort_by_key(|value| std::cmp::Reverse(value.len()));
    values.iter().fold(message.to_owned(), |message, value| message.replace(value, "[hidden]"))
}

impl fmt::Display for ApiError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.message.len() <= LONGEST_MESSAGE {
            return f.write_str(&text::printable(&self.message.replace('\n', " ")));
        }
        // The server quotes the offending value in full, and gives the cause after it.
        let tail = self.message.ceil_char_boundary(self.message.len() - LONGEST_MESSAGE / 3);
        let head = text::bounded(&self.message.replace('\n', " "), LONGEST_MESSAGE / 2);
        write!(f, "{head}{}", text::printable(self.message.get(tail..).unwrap_or_default()))
    }
}

impl std::error::Error for ApiError {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_secrets_values_are_hidden_in_both_encodings() {
        let secret = json!({"kind": "Secret", "data": {"k": BASE64_STANDARD.encode("hunter2\nsecond line")}});
        let message = format!("denied: \"hunter2\\nsecond line\" as {}", secret["data"]["k"]);
        assert_eq!(redact(&message, &secret), "denied: \"[hidden]\\n[hidden]\" as \"[hidden]\"");
    }

    #[test]
    fn a_long_message_keeps_its_cause() {
        let error = ApiError::other(format!("spec.template: Invalid value: {}: field is immutable", "é".repeat(5000)));
        let shown = error.to_string();
        assert!(shown.starts_with("spec.template") && shown.ends_with("immutable") && shown.len() <= LONGEST_MESSAGE);
    }
}
