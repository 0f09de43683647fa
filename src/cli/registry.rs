//! The flags of the commands that talk to a registry.

use std::io::Read;
use std::path::{Path, PathBuf};

use super::Fallible;
use crate::source::{Access, Login};

const CA_FILE_BYTES: u64 = 4 << 20;

#[derive(clap::Args)]
#[command(next_help_heading = "Registry")]
pub struct RegistryArgs {
    /// Use HTTP instead of HTTPS; loopback registries do not need this
    #[arg(long)]
    plain_http: bool,
    /// Accept any TLS certificate
    #[arg(long)]
    insecure_skip_tls_verify: bool,
    /// PEM certificates to trust besides the system's
    #[arg(long, value_name = "FILE")]
    ca_file: Option<PathBuf>,
}

impl RegistryArgs {
    pub fn is_set(&self) -> bool {
        self.plain_http || self.insecure_skip_tls_verify || self.ca_file.is_some()
    }

    /// These flags, and the user's Docker login for the reference's registry.
    pub fn access(&self, reference: &str) -> Fallible<Access> {
        Ok(Access {
            login: Login::from_docker_config(reference)?,
            certificate_data: self.ca_file.as_deref().map(read_ca_file).transpose()?,
            insecure_skip_tls_verify: self.insecure_skip_tls_verify,
            plain_http: self.plain_http,
        })
    }
}

fn read_ca_file(path: &Path) -> Result<String, String> {
    let mut pem = String::new();
    let read = std::fs::File::open(path).and_then(|file| file.take(CA_FILE_BYTES + 1).read_to_string(&mut pem));
    let fault = match read {
        Ok(0) => "it is empty".to_owned(),
        Ok(size) if size as u64 > CA_FILE_BYTES => format!("it is larger than {} MiB", CA_FILE_BYTES >> 20),
        Ok(_) => return Ok(pem),
        Err(error) => error.to_string(),
    };
    Err(format!("cannot read --ca-file {}: {fault}", path.display()))
}
