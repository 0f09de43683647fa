//! How one caller reaches a registry.

use super::login::Login;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub login: Option<Login>,
    /// PEM certificates to trust besides the system's.
    pub certificate_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub plain_http: bool,
}

impl Access {
    /// The same trust, and no credentials.
    pub(super) fn anonymous(&self) -> Self {
        Self { login: None, ..self.clone() }
    }
}
