//! A source as the command line names it: an image, a chart in a classic repository, or the URL of a bundle.

use serde_json::{Value, json};

use super::cluster;
use super::console::Fallible;
use super::output::during;
use super::registry;
use super::registry::RegistryArgs;
use crate::api::public_address;
use crate::json::{self, members, string};
use crate::limits::Limits;
use crate::pin::{self, Kind};
use crate::resolve::Resolver;
use crate::source::{self, Sources};

/// A URL that ends in one of these is a bundle, and any other is a Helm repository.
const FILE_ENDINGS: [&str; 7] = [".tgz", ".tar", ".gz", ".zst", ".yaml", ".yml", ".json"];

#[derive(clap::Args)]
#[command(next_help_heading = "Source")]
pub struct SourceArgs {
    /// The chart to take from a Helm repository
    #[arg(long, value_name = "NAME")]
    chart: Option<String>,
    /// The version to take, or a range whose highest is pinned
    #[arg(long, value_name = "VERSION")]
    version: Option<String>,
    /// The image pull Secret in the controller's namespace
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    pull_secret: Option<String>,
    /// For a URL: the Secret in the controller's namespace that has its username, password or ca.crt
    #[arg(long, value_name = "NAME", value_parser = cluster::name)]
    pub auth_secret: Option<String>,
    #[command(flatten)]
    registry: RegistryArgs,
}

/// What counts where the flags say nothing.
pub struct Fallback<'a> {
    pub chart: &'a str,
    pub version: Option<&'a str>,
    /// The `spec.source` so far, for its login.
    pub source: &'a Value,
}

pub struct Pinned {
    kind: Kind,
    fields: Value,
    /// It holds no credentials.
    pub shown: String,
}

pub fn image_argument(text: &str) -> Result<String, std::convert::Infallible> {
    Ok(image(text))
}

/// An image's reference, from Helm's spelling too: that has `oci://` in front, and a plus where the tag has `_`.
pub fn image(text: &str) -> String {
    text.strip_prefix("oci://").map_or_else(|| text.into(), |reference| reference.replace('+', "_"))
}

/// `name:tag@digest`. As in Helm, an `oci://` reference with no tag stands for its highest version.
pub async fn pin_image(
    sources: &Sources,
    text: &str,
    version: Option<&str>,
    access: &source::Access,
) -> Fallible<String> {
    let reference = image(text);
    let is_bare = matches!(source::reference_parts(&reference), (_, None, None));
    if version.is_some() && !is_bare {
        return Err("with --version, the reference takes no tag or digest".into());
    }
    let mut unversioned = None;
    if version.is_some() || (is_bare && reference != text) {
        match sources.resolve_as(&reference, &reference, Some(version.unwrap_or("*")), access).await {
            Err(error) if version.is_none() => unversioned = Some(error),
            resolved => return Ok(resolved?),
        }
    }
    let resolved = sources.resolve_image(&reference, access).await.map_err(|error| unversioned.unwrap_or(error))?;
    Ok(pin::pinned(&reference, &resolved))
}

impl SourceArgs {
    pub async fn pin(&self, text: &str, fallback: &Fallback<'_>, resolver: &Resolver) -> Fallible<Pinned> {
        if text.starts_with("https://") || text.starts_with("http://") {
            during(&format!("resolving {}", public_address(text)), self.at_url(text, fallback, resolver)).await
        } else {
            during(&format!("resolving {text}"), self.in_registry(text, fallback)).await
        }
    }

    async fn in_registry(&self, text: &str, fallback: &Fallback<'_>) -> Fallible<Pinned> {
        if self.chart.is_some() || self.auth_secret.is_some() {
            return Err("--chart and --auth-secret are for a URL; an image's reference ends in the chart's name".into());
        }
        let (reference, sources) = (image(text), Sources::new(Limits::default()));
        let access = self.registry.access(&reference)?;
        let is_bare = matches!(source::reference_parts(&reference), (_, None, None));
        let version = self.version.as_deref().or(fallback.version.filter(|_| is_bare));
        let shown = pin_image(&sources, text, version, &access).await?;
        let mut fields = registry::options(access, self.pull_secret.clone());
        fields["ref"] = shown.as_str().into();
        Ok(Pinned { kind: Kind::Image, fields, shown })
    }

    async fn at_url(&self, url: &str, fallback: &Fallback<'_>, resolver: &Resolver) -> Fallible<Pinned> {
        if self.pull_secret.is_some() || self.registry.is_for_registries_only() {
            return Err(
                "--pull-secret, --ca-file and --plain-http are for an image; for a URL, use --auth-secret".into()
            );
        }
        let address = public_address(url);
        let is_file = FILE_ENDINGS.iter().any(|end| address.ends_with(end)) && !address.ends_with("/index.yaml");
        if is_file && (self.chart.is_some() || self.version.is_some()) {
            return Err(format!("--chart and --version are for a repository, and {address} is a file").into());
        }
        let (chart, version) =
            (self.chart.as_deref().unwrap_or(fallback.chart), self.version.as_deref().or(fallback.version));
        let (kind, mut fields) = match is_file {
            true => (Kind::Http, json!({"url": url})),
            false => (Kind::Helm, json!({"repository": url, "chart": chart, "version": version})),
        };
        // A login is for the server that it was given for.
        let old = &fallback.source[kind.member()];
        let [old_server, server] = [old["url"].as_str().or(old["repository"].as_str()).unwrap_or_default(), url]
            .map(|address| reqwest::Url::parse(address).ok().map(|url| url.origin()));
        if old["auth"].is_object() && old_server == server {
            fields["auth"] = old["auth"].clone();
        }
        if let Some(name) = &self.auth_secret {
            json::set(&mut fields, &["auth", "secret", "name"], name.as_str().into());
        }
        if self.registry.insecure_skip_tls_verify {
            json::set(&mut fields, &["auth", "insecureSkipVerify"], true.into());
        }
        let source = serde_json::from_value(json!({kind.member(): fields}))?;
        let pinned = &json!(resolver.pin(&source).await?)[kind.member()];
        fields["sha256"] = pinned["sha256"].clone();
        if is_file {
            return Ok(Pinned { kind, fields, shown: address });
        }
        fields["version"] = pinned["version"].clone();
        Ok(Pinned { kind, shown: format!("{chart} {} from {address}", string(&pinned["version"])), fields })
    }
}

impl Pinned {
    /// What `spec.source` becomes. An image keeps the settings that the flags do not name.
    pub fn over(&self, source: &Value) -> Value {
        let (member, mut merged) = (self.kind.member(), Value::Null);
        if self.kind == Kind::Image {
            merged = source["image"].clone();
            // A catalog's `verify` is about the catalog's own image.
            for (field, login) in members(&source["catalog"]).filter(|it| ["pullSecret", "provider"].contains(&&**it.0))
            {
                json::set(&mut merged, &[field], login.clone());
            }
            // A range would go on moving it.
            json::remove(&mut merged, &["version"]);
        }
        members(&self.fields).for_each(|(field, value)| json::set(&mut merged, &[field], value.clone()));
        if source["type"].is_string() { json!({"type": member, member: merged}) } else { json!({member: merged}) }
    }
}
