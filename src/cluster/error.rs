//! Why a request failed.

use std::fmt;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::Deserialize;
use serde_json::Value;

use crate::task::Panicked;
use crate::{backoff, text};

const LONGEST_MESSAGE: usize = 1200;

#[derive(Clone, Debug)]
pub enum ApiError {
    /// The API server answered with an error.
    Status(Box<Refusal>),
    /// No connection to the API server could be made.
    Unreachable(String),
    /// The request was not sent, or its answer was lost or unreadable.
    Transport(String),
    /// The cluster is in the middle of a change, which the next try may find finished.
    NotYet(String),
    /// What davit has stored cannot be used.
    Store(String),
    /// davit cannot do what was asked, and trying again will not change that.
    Internal(String),
}

#[derive(Clone, Debug)]
pub struct Refusal {
    code: u16,
    message: String,
    /// The resource that the server says is at fault, such as `namespaces`.
    resource: String,
    causes: Vec<Cause>,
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
    /// Reads a Status object. A watch event has no HTTP status of its own.
    pub fn from_status(http_status: Option<u16>, body: &[u8]) -> Self {
        let status = serde_json::from_slice::<Status>(body).unwrap_or_default();
        let code = http_status.unwrap_or(status.code);
        let message = if status.message.is_empty() {
            format!("HTTP {code}: {}", text::bounded(String::from_utf8_lossy(body).trim(), 200))
        } else {
            status.message
        };
        Self::Status(Box::new(Refusal { code, message, resource: status.details.kind, causes: status.details.causes }))
    }

    fn refusal(&self) -> Option<&Refusal> {
        if let Self::Status(refusal) = self { Some(refusal) } else { None }
    }

    fn text_mut(&mut self) -> &mut String {
        match self {
            Self::Status(refusal) => &mut refusal.message,
            Self::Unreachable(text)
            | Self::Transport(text)
            | Self::NotYet(text)
            | Self::Store(text)
            | Self::Internal(text) => text,
        }
    }

    /// Says what was being attempted.
    pub fn context(mut self, attempt: impl fmt::Display) -> Self {
        self.text_mut().insert_str(0, &format!("{attempt}: "));
        self
    }

    pub fn code(&self) -> Option<u16> {
        self.refusal().map(|refusal| refusal.code)
    }

    /// The API server's own words; empty if it gave none.
    pub fn server_message(&self) -> &str {
        self.refusal().map_or("", |refusal| &refusal.message)
    }

    /// Whether the message has this name as a word of its own.
    pub fn mentions(&self, name: &str) -> bool {
        let words = self.server_message().split(|c: char| c.is_whitespace() || "\"',/()[]{}`=;".contains(c));
        words.map(|word| word.trim_end_matches([':', '.'])).any(|word| word == name)
    }

    pub fn causes(&self) -> &[Cause] {
        self.refusal().map_or(&[], |refusal| &refusal.causes)
    }

    pub fn is_not_found(&self) -> bool {
        self.code() == Some(404)
    }

    pub fn is_conflict(&self) -> bool {
        self.code() == Some(409)
    }

    pub fn is_invalid(&self) -> bool {
        self.code() == Some(422)
    }

    pub fn is_unavailable(&self) -> bool {
        self.code() == Some(503)
    }

    pub fn is_server_error(&self) -> bool {
        self.code() >= Some(500)
    }

    /// The API server is out of reach or overloaded, so the failure says nothing about the request.
    pub fn is_unanswered(&self) -> bool {
        matches!(self, Self::Unreachable(_) | Self::Transport(_))
            || (self.code() == Some(429) && !self.is_conversion_failure())
    }

    /// Refused by authorization, as opposed to admission, which answers 403 too.
    pub fn is_forbidden(&self) -> bool {
        let message = self.server_message();
        self.code() == Some(403) && (message.contains("\" cannot ") || message.contains("attempting to grant RBAC"))
    }

    pub fn lacks_namespace(&self) -> bool {
        self.refusal().is_some_and(|refusal| refusal.code == 404 && refusal.resource == "namespaces")
            || self.causes().iter().any(|cause| cause.reason == "NamespaceTerminating")
    }

    /// The admission webhook that could not be reached.
    pub fn unreachable_webhook(&self) -> Option<&str> {
        self.server_message().split_once("failed calling webhook \"")?.1.split('"').next()
    }

    /// The admission webhook that answered, and refused.
    pub fn refusing_webhook(&self) -> Option<&str> {
        self.server_message().split_once("admission webhook \"")?.1.split('"').next()
    }

    pub fn is_conversion_failure(&self) -> bool {
        self.server_message().contains("conversion webhook for")
    }

    /// Whether the same request may succeed with nothing else changed.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Status(refusal) => {
                matches!(refusal.code, 401 | 408 | 409 | 410 | 429 | 500..)
                    && !self.is_malformed()
                    && self.refusing_webhook().is_none()
            }
            Self::Unreachable(_) | Self::Transport(_) | Self::NotYet(_) => true,
            Self::Store(_) | Self::Internal(_) => false,
        }
    }

    /// The ceiling of the backoff after this error.
    pub fn longest_backoff(&self) -> Duration {
        if self.is_transient() { Duration::from_secs(8) } else { backoff::LONGEST }
    }

    /// The server reports a manifest that does not fit the schema as its own failure.
    pub fn is_malformed(&self) -> bool {
        ["failed to create typed", "failed to convert new object", "error decoding"]
            .iter()
            .any(|words| self.server_message().contains(words))
    }

    pub fn is_from_policy(&self) -> bool {
        self.server_message().contains("ValidatingAdmissionPolicy '") || self.refusing_webhook().is_some()
    }

    /// Refused by the kind's own validation, and so in any namespace.
    pub fn is_invalid_field(&self) -> bool {
        self.is_invalid() && !self.is_from_policy()
    }

    /// Removes a Secret's values, which validation and admission may quote.
    pub fn without_values_of(mut self, secret: &Value) -> Self {
        if let Self::Status(refusal) = &mut self {
            let causes = refusal.causes.iter_mut().map(|cause| &mut cause.message);
            causes.chain([&mut refusal.message]).for_each(|message| *message = redact(message, secret));
        }
        self
    }
}

impl From<Panicked> for ApiError {
    fn from(_: Panicked) -> Self {
        Self::Internal("davit failed; see its log".into())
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
        let message = match self {
            Self::Status(refusal) => &refusal.message,
            Self::Unreachable(cause) => return write!(f, "cannot reach the API server: {}", text::printable(cause)),
            Self::Transport(text) | Self::NotYet(text) | Self::Store(text) | Self::Internal(text) => text,
        };
        if message.len() <= LONGEST_MESSAGE {
            return f.write_str(&text::printable(&message.replace('\n', " ")));
        }
        // The server quotes the offending value in full, and gives the cause after it.
        let tail = message.ceil_char_boundary(message.len() - LONGEST_MESSAGE / 3);
        let head = text::bounded(&message.replace('\n', " "), LONGEST_MESSAGE / 2);
        write!(f, "{head}{}", text::printable(message.get(tail..).unwrap_or_default()))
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
        let error =
            ApiError::Internal(format!("spec.template: Invalid value: {}: field is immutable", "é".repeat(5000)));
        let shown = error.to_string();
        assert!(shown.starts_with("spec.template") && shown.ends_with("immutable") && shown.len() <= LONGEST_MESSAGE);
    }
}
