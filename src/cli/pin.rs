//! `davit pin`

use std::collections::{BTreeSet, HashMap};
use std::fs;
use std::path::{Path, PathBuf};

use super::console::{Differs, Fallible, Outcome, say, warn};
use super::manifest;
use super::output::during;
use crate::api::RegistryOptions;
use crate::catalog::Range;
use crate::limits::Limits;
use crate::pin::{self, Site};
use crate::source::{self, Access, Login, Sources};

#[derive(clap::Args)]
#[command(after_help = "With --check it exits with 1 if a file would change. An error is 2, and changes no file.")]
pub struct Args {
    /// Files, or folders to search for .yaml, .yml and .json files
    #[arg(value_name = "PATH", required = true)]
    paths: Vec<PathBuf>,
    /// Move to the newest tag in the range, pinned or not [default range: ^ the present tag]
    #[arg(long, value_name = "RANGE", require_equals = true, value_parser = |text: &str| Range::user(text).map(|_| text.to_owned()))]
    update: Option<Option<String>>,
    /// Change nothing, and tell what would change. Without --update it asks no registry
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args) -> Outcome {
    let (sources, mut known) = (Sources::new(Limits::default()), HashMap::<String, String>::new());
    let (mut edits, mut lines, mut count) = (Vec::new(), Vec::new(), 0);
    for path in files(&args.paths)? {
        let Some((text, sites)) = read(&path)? else { continue };
        let (shown, mut references) = (path.display().to_string(), Vec::new());
        for site in &sites {
            let (Site { name, reference, .. }, asked) = (site, site.image.to_string());
            if !known.contains_key(&asked) {
                let next = during(&format!("resolving {reference}"), next(&args, &sources, site)).await;
                known.insert(asked.clone(), next.map_err(|error| format!("{shown}: {name}: {error}"))?);
            }
            let next = &known[&asked];
            if next != reference {
                lines.push(format!("{shown}: {name}: {reference} → {next}"));
            } else if is_template(reference) {
                warn(&format!("{shown}: {name}: {reference} is a template, and is left alone"));
            } else if site.image["version"].is_string() {
                warn(&format!("{shown}: {name} follows source.image.version, and is left alone"));
            } else if !source::is_pinned(next) {
                lines.push(format!("{shown}: {name}: {reference} is not pinned; run: davit pin {shown}"));
            }
            references.push(next.clone());
        }
        count += sites.len();
        let rewritten = pin::rewrite(&shown, &text, &sites, &references)?;
        if rewritten != text {
            edits.push((path, rewritten));
        }
    }
    for (path, text) in edits.iter().filter(|_| !args.check) {
        replace(path, text).map_err(|error| format!("cannot write {}: {error}", path.display()))?;
    }
    lines.iter().try_for_each(|line| say(line))?;
    match (lines.is_empty(), args.check) {
        (true, _) if count == 0 => say("found no BundleDeployment with an image source"),
        (true, _) => say(&format!("nothing to change; image references checked: {count}")),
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
fn is_template(reference: &str) -> bool {
    reference.contains("{{") || reference.contains("${")
}

/// The reference that the site should have.
async fn next(args: &Args, sources: &Sources, Site { image, reference, .. }: &Site) -> Fallible<String> {
    let (repository, tag, _) = source::reference_parts(reference);
    let is_settled = match &args.update {
        None => args.check || source::is_pinned(reference),
        Some(range) => range.is_none() && tag.is_none() && source::is_pinned(reference),
    };
    if is_settled || is_template(reference) || image["version"].is_string() {
        return Ok(reference.clone());
    }
    let options: RegistryOptions = serde_json::from_value(image.clone())?;
    let access = Access {
        login: Login::from_docker_config(reference)?,
        certificate_data: Some(options.certificate_data).filter(|pem| !pem.is_empty()),
        insecure_skip_tls_verify: options.insecure_skip_tls_verify,
        plain_http: options.plain_http,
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
