//! Short-lived tokens of ServiceAccounts.

use http::Method;
use serde_json::{Value, json};

use super::client::{Client, Request};
use super::error::ApiError;

/// The shortest life that the API server grants.
const SECONDS: u64 = 600;

impl Client {
    /// `account` is the path of a ServiceAccount.
    pub async fn request_token(&self, account: &str, audience: &str) -> Result<String, ApiError> {
        let spec = json!({"audiences": [audience], "expirationSeconds": SECONDS});
        let body = json!({"apiVersion": "authentication.k8s.io/v1", "kind": "TokenRequest", "spec": spec});
        let request = Request::new(Method::POST, format!("{account}/token")).body("application/json", &body);
        let reply: Value = self.call(request).await?.parse()?;
        let token = reply["status"]["token"].as_str().map(String::from);
        token.ok_or_else(|| ApiError::Transport("the API server's answer holds no token".into()))
    }
}
