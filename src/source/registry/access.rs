//! How one caller reaches a registry.

use super::login::Login;

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Access {
    pub login: Option<Login>,
    /// PEM certificates to trust besides the system's.
    pub certificate_data: Option<String>,
    pub insecure_skip_tls_verify: bool,
    pub plain_http: bool,
    /// A remote server named the host, so it may not be a loopback or link-local address.
    pub remote_only: bool,
}

impl Access {
    /// Tells callers apart, and stays the same when a cloud renews the password. It is of no use for a request.
    pub(in crate::source) fn caller(&self) -> Self {
        Self { login: self.login.as_ref().map(Login::lasting), ..self.clone() }
    }

    /// The same trust, and no credentials.
    pub(super) fn anonymous(&self) -> Self {
        Self { login: None, ..self.clone() }
    }
}
