//! Settings that hold for every source.

use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::str::FromStr;

use rustls::pki_types::CertificateDer;
use rustls::pki_types::pem::PemObject;

use super::error::Error;
use super::reference::ImageRef;

const CA_FILE_BYTES: u64 = 4 << 20;

#[derive(clap::Args, Clone, Debug, Default)]
#[command(next_help_heading = "Sources")]
pub struct Defaults {
    /// Try TO first for the images under FROM; each is REGISTRY[/PATH], and TO may start with http://. Repeatable
    #[arg(long = "registry-mirror", value_name = "FROM=TO")]
    mirrors: Vec<Mirror>,
    /// A pull Secret in the system namespace, for the images that a source's own has no login for
    #[arg(long, value_name = "NAME")]
    pub pull_secret: Option<String>,
    /// PEM certificates to trust for every source, besides the system's; read anew for each fetch
    #[arg(long, value_name = "PATH")]
    ca_file: Option<PathBuf>,
}

#[derive(Clone, Debug)]
struct Mirror {
    from: String,
    to: String,
    plain_http: bool,
}

impl FromStr for Mirror {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const EXPECTED: &str = "expected REGISTRY[/PATH]=REGISTRY[/PATH], such as docker.io=mirror.example/hub";
        let (from, to) = text.split_once('=').ok_or(EXPECTED)?;
        let (to, plain_http) = to.strip_prefix("http://").map_or((to, false), |to| (to, true));
        let [from, to] = [from, to].map(|prefix| prefix.trim_end_matches('/').to_owned());
        let is_prefix = |prefix: &str| {
            let image = ImageRef::parse(&format!("{prefix}/a/b"));
            image.is_ok_and(|image| prefix.split('/').next() == Some(image.registry()))
        };
        if is_prefix(&from) && is_prefix(&to) { Ok(Self { from, to, plain_http }) } else { Err(EXPECTED) }
    }
}

impl Defaults {
    /// The reference at each of its mirrors, and whether that one is reached over HTTP.
    pub fn mirrors_of(&self, reference: &str) -> Vec<(String, bool)> {
        let Ok(image) = ImageRef::parse(reference) else { return Vec::new() };
        let name = format!("{}/{}", image.registry(), image.repository());
        let rewrite = |mirror: &Mirror| {
            let rest = name.strip_prefix(&mirror.from).filter(|rest| rest.is_empty() || rest.starts_with('/'))?;
            let name = format!("{}{rest}", mirror.to);
            // A registry's name alone would be read as a repository on Docker Hub.
            name.contains('/').then(|| (image.renamed(&name), mirror.plain_http))
        };
        self.mirrors.iter().filter_map(rewrite).collect()
    }

    /// A source's own certificates, followed by those of `--ca-file`.
    pub fn certificates_with(&self, own: &str) -> Result<Option<String>, Error> {
        let mut pem = own.to_owned();
        if let Some(path) = &self.ca_file {
            let unusable = |cause: &str| Error::transient(format!("cannot use --ca-file {}: {cause}", path.display()));
            let shared = read_certificates(path).map_err(|cause| unusable(&cause.to_string()))?;
            // The TLS setup would report a bad file without its name.
            if !shared.trim().is_empty() && CertificateDer::from_pem_slice(shared.as_bytes()).is_err() {
                return Err(unusable("it holds no PEM certificate"));
            }
            pem = format!("{own}\n{shared}");
        }
        Ok(Some(pem).filter(|pem| !pem.trim().is_empty()))
    }
}

pub fn read_certificates(path: &Path) -> io::Result<String> {
    let mut pem = String::new();
    let read = File::open(path).and_then(|file| file.take(CA_FILE_BYTES + 1).read_to_string(&mut pem));
    if read? as u64 > CA_FILE_BYTES {
        return Err(io::Error::other(format!("it is larger than {} MiB", CA_FILE_BYTES >> 20)));
    }
    Ok(pem)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mirror_matches_whole_path_components() {
        let mirrors = ["docker.io=m.example/hub", "r.example/team=http://m.example"].map(|text| text.parse().unwrap());
        let defaults = Defaults { mirrors: mirrors.into(), ..Defaults::default() };
        assert_eq!(defaults.mirrors_of("shop:v1"), [("m.example/hub/library/shop:v1".into(), false)]);
        assert_eq!(defaults.mirrors_of("r.example/team/shop"), [("m.example/shop".into(), true)]);
        for other in ["r.example/teams/shop", "r.example/team", "r.example:5000/team/shop"] {
            assert_eq!(defaults.mirrors_of(other), [], "{other}");
        }
        for bad in ["r.example", "team=m.example", "r.example=mirror", "r.example=m.example/a:1", "="] {
            assert!(bad.parse::<Mirror>().is_err(), "{bad}");
        }
    }
}
