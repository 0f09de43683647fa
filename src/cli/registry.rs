//! The flags of the commands that talk to a registry.

use std::path::{Path, PathBuf};

use super::console::Fallible;
use crate::api::RegistryOptions;
use crate::source::{Access, Login};

#[derive(clap::Args)]
#[command(next_help_heading = "Registry")]
pub struct RegistryArgs {
    /// Use HTTP instead of HTTPS; loopback registries do not need this
    #[arg(long)]
    plain_http: bool,
    /// Accept any TLS certificate
    #[arg(long)]
    pub insecure_skip_tls_verify: bool,
    /// PEM certificates to trust besides the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl RegistryArgs {
    pub fn is_set(&self) -> bool {
        self.plain_http || self.insecure_skip_tls_verify || self.ca_file.is_some()
    }

    pub fn is_for_registries_only(&self) -> bool {
        self.plain_http || self.ca_file.is_some()
    }

    /// These flags, and the user's Docker login for the reference's registry.
    pub fn access(&self, reference: &str) -> Fallible<Access> {
        Ok(Access {
            login: Login::from_docker_config(reference)?,
            certificate_data: self.ca_file.as_deref().map(read_ca_file).transpose()?,
            insecure_skip_tls_verify: self.insecure_skip_tls_verify,
            plain_http: self.plain_http,
            remote_only: false,
        })
    }
}

/// The fields of a source that give the controller the same access.
pub fn options(access: Access, pull_secret: Option<String>) -> serde_json::Value {
    serde_json::json!(RegistryOptions {
        pull_secret: pull_secret.unwrap_or_default(),
        certificate_data: access.certificate_data.unwrap_or_default(),
        insecure_skip_tls_verify: access.insecure_skip_tls_verify,
        plain_http: access.plain_http,
    })
}

fn read_ca_file(path: &Path) -> Fallible<String> {
    let fault = match crate::source::read_certificates(path) {
        Ok(pem) if pem.is_empty() => "it is empty".to_owned(),
        Ok(pem) => return Ok(pem),
        Err(cause) => cause.to_string(),
    };
    Err(format!("cannot read --ca-file {}: {fault}", path.display()).into())
}
