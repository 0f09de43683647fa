//! `davit pin`

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::json;

use super::cluster::ClusterArgs;
use super::console::{Differs, Fallible, Outcome, say, warn};
use super::manifest;
use super::output::during;
use crate::api::{RegistryOptions, Source, public_address};
use crate::catalog::Range;
use crate::json::string;
use crate::limits::Limits;
use crate::pin::{self, Changes, Kind, Site};
use crate::preview::Renderer;
use crate::resolve::Resolver;
use crate::source::{self, Access, Login, Sources};

#[derive(clap::Args)]
#[command(after_help = "With --check it exits with 1 if a file would change. An error is 2, and changes no file.")]
pub struct Args {
    /// Files, or folders to search for .yaml, .yml and .json files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Move to the newest version in the range, pinned or not [default range: ^ the present version]
    #[arg(long, value_name = "RANGE", require_equals = true, value_parser = |text: &str| Range::user(text).map(|_| text.to_owned()))]
    update: Option<Option<String>>,
    /// Change nothing, and tell what would change. Without --update it asks no server
    #[arg(long)]
    check: bool,
    /// Read the Secrets that http and helm sources log in with from the cluster
    #[arg(long)]
    from_cluster: bool,
    #[command(flatten)]
    cluster: ClusterArgs,
}

pub async fn run(args: Args) -> Outcome {
    if args.cluster.is_set() && !args.from_cluster {
        return Err("this reads no cluster; drop the cluster flags, or add --from-cluster".into());
    }
    let client = if args.from_cluster { Some(args.cluster.connect().await?) } else { None };
    let renderer = Renderer::new(args.cluster.settings(Limits::default())?, client.as_ref());
    let (sources, mut known) = (Sources::new(Limits::default()), HashMap::<String, Changes>::new());
    let (mut edits, mut lines, mut count) = (Vec::new(), Vec::new(), 0);
    for path in files(&args.paths)? {
        let Some((text, sites)) = read(&path)? else { continue };
        let (shown, mut all) = (path.display().to_string(), Vec::new());
        for site in &sites {
            let (name, asked, old) = (&site.name, site.fields.to_string(), describe(site, &Changes::new()));
            if !known.contains_key(&asked) {
                let changes =
                    during(&format!("resolving {old}"), changes(&args, &sources, renderer.resolver(), site)).await;
                known.insert(asked.clone(), changes.map_err(|error| format!("{shown}: {name}: {error}"))?);
            }
            let changes = &known[&asked];
            if !changes.is_empty() {
                lines.push(format!("{shown}: {name}: {old} → {}", describe(site, changes)));
            } else if is_template(site) {
                warn(&format!("{shown}: {name}: {old} is a template, and is left alone"));
            } else if follows_tags(site) {
                warn(&format!("{shown}: {name} follows source.image.version, and is left alone"));
            } else if !is_pinned(site) {
                lines.push(format!("{shown}: {name}: {old} is not pinned; run: davit pin {shown}"));
            }
            all.push(changes.clone());
        }
        count += sites.len();
        let rewritten = pin::rewrite(&shown, &text, &sites, &all)?;
        if rewritten != text {
            edits.push((path, rewritten));
        }
    }
    for (path, text) in edits.iter().filter(|_| !args.check) {
        replace(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    lines.iter().try_for_each(|line| say(line))?;
    match (lines.is_empty(), args.check) {
        (true, _) if count == 0 => say("found no BundleDeployment with an image, http or helm source"),
        (true, _) => say(&format!("nothing to change; sources checked: {count}")),
        (false, true) => Err(Differs.into()),
        (false, false) => Ok(()),
    }
}

fn files(paths: &[PathBuf]) -> Fallible<BTreeSet<PathBuf>> {
    let mut files = BTreeSet::new();
    for path in paths {
        fs::metadata(path).map_err(|error| format!("cannot read {}: {error}", path.display()))?;
        for entry in
            ignore::WalkBuilder::new(path).hidden(false).filter_entry(|entry| entry.file_name() != ".git").build()
        {
            let entry = entry?;
            let is_manifest =
                entry.path().extension().is_some_and(|end| ["yaml", "yml", "json"].iter().any(|known| end == *known));
            let is_file = entry.file_type().is_some_and(|kind| kind.is_file());
            if (is_file && is_manifest) || (entry.depth() == 0 && entry.path().is_file()) {
                files.insert(entry.into_path());
            }
        }
    }
    Ok(files)
}

/// The file's text with its byte order mark, so that a rewrite changes no other byte. `None` if it has nothing to pin.
fn read(path: &Path) -> Fallible<Option<(String, Vec<Site>)>> {
    let (shown, data) = (path.display().to_string(), manifest::bytes(path, &Limits::default())?);
    if !encoding_rs::UTF_8.decode(&data).0.contains("BundleDeployment") {
        return Ok(None);
    }
    let text = String::from_utf8(data).map_err(|_| format!("{shown} is not UTF-8; save it as that"))?;
    match pin::sites(&shown, &text) {
        Err(pin::Error::Unreadable(_)) if text.contains("{{") => {
            warn(&format!("{shown} is a template, and is left alone"));
            Ok(None)
        }
        sites => Ok(Some((text, sites?))),
    }
}

/// Helm's placeholders, and those that Flux substitutes.
fn is_template(site: &Site) -> bool {
    let fields = ["ref", "url", "repository", "chart", "version", "sha256"].map(|field| string(&site.fields[field]));
    fields.iter().any(|text| text.contains("{{") || text.contains("${"))
}

fn follows_tags(site: &Site) -> bool {
    site.kind == Kind::Image && site.fields["version"].is_string()
}

fn is_pinned(Site { kind, fields, .. }: &Site) -> bool {
    if *kind == Kind::Image { source::is_pinned(string(&fields["ref"])) } else { fields["sha256"].is_string() }
}

/// The source with these changes made, and without its credentials.
fn describe(site: &Site, changes: &Changes) -> String {
    let field = |name: &str| changes.get(name).map_or(string(&site.fields[name]), String::as_str);
    let sha256 = Some(field("sha256")).filter(|hash| !hash.is_empty()).map(|hash| format!(" sha256:{hash}"));
    match site.kind {
        Kind::Image => field("ref").into(),
        Kind::Http => public_address(field("url")) + &sha256.unwrap_or_default(),
        Kind::Helm => {
            format!("{} {}", field("chart"), field("version")).trim_end().to_owned() + &sha256.unwrap_or_default()
        }
    }
}

async fn changes(args: &Args, sources: &Sources, resolver: &Resolver, site: &Site) -> Fallible<Changes> {
    if is_template(site) || follows_tags(site) || (args.update.is_none() && (args.check || is_pinned(site))) {
        return Ok(Changes::new());
    }
    let mut changes = match site.kind {
        Kind::Image => Changes::from([("ref", next_image(args, sources, site).await?)]),
        Kind::Http | Kind::Helm => next_download(args, resolver, site).await?,
    };
    changes.retain(|field, value| site.fields[field] != *value);
    Ok(changes)
}

async fn next_download(args: &Args, resolver: &Resolver, site: &Site) -> Fallible<Changes> {
    let mut fields = site.fields.clone();
    crate::json::remove(&mut fields, &["sha256"]);
    let compatible = || {
        site.fields["version"]
            .as_str()
            .filter(|version| semver::Version::parse(version.trim_start_matches('v')).is_ok())
            .and_then(pin::compatible)
    };
    if let Some(range) =
        args.update.as_ref().filter(|_| site.kind == Kind::Helm).and_then(|range| range.clone().or_else(compatible))
    {
        fields["version"] = range.into();
    }
    let source: Source = serde_json::from_value(json!({site.kind.member(): fields}))?;
    let pinned = &json!(resolver.pin(&source).await?)[site.kind.member()];
    let found = ["version", "sha256"].into_iter().filter_map(|field| Some((field, pinned[field].as_str()?.to_owned())));
    Ok(found.collect())
}

/// The reference that the site should have.
async fn next_image(args: &Args, sources: &Sources, site: &Site) -> Fallible<String> {
    let (image, reference) = (&site.fields, string(&site.fields["ref"]));
    let (repository, tag, _) = source::reference_parts(reference);
    if args.update == Some(None) && tag.is_none() && source::is_pinned(reference) {
        return Ok(reference.into());
    }
    let options: RegistryOptions = serde_json::from_value(image.clone())?;
    let access = Access {
        login: Login::from_docker_config(reference)?,
        certificate_data: Some(options.certificate_data).filter(|pem| !pem.is_empty()),
        insecure_skip_tls_verify: options.insecure_skip_tls_verify,
        plain_http: options.plain_http,
        remote_only: false,
    };
    let range = args.update.as_ref().and_then(|range| range.clone().or_else(|| tag.and_then(pin::compatible)));
    if let Some(range) = range {
        return Ok(sources.resolve_as(repository, repository, Some(&range), &access).await?);
    }
    let tagged = format!("{repository}:{}", tag.unwrap_or("latest"));
    Ok(pin::pinned(&tagged, &sources.resolve_image(&tagged, &access).await?))
}

/// Writes by renaming, so that a crash leaves the old file or the new one.
fn replace(path: &Path, text: &str) -> std::io::Result<()> {
    let path = fs::canonicalize(path)?;
    let draft = path.with_file_name(format!(".davit-{:016x}", fastrand::u64(..)));
    let permissions = fs::metadata(&path)?.permissions();
    let written = fs::File::create_new(&draft).and_then(|mut file| {
        file.set_permissions(permissions)?;
        std::io::Write::write_all(&mut file, text.as_bytes())?;
        fs::rename(&draft, &path)
    });
    written.inspect_err(|_| drop(fs::remove_file(&draft)))
}
