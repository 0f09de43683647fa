//! `davit catalog`

use std::sync::Arc;

use super::console::{Fallible, Outcome, print, report};
use super::output::{during, table};
use super::registry::RegistryArgs;
use crate::catalog::{Bundle, Catalog, Follow, Installed, Range, Step, Version};
use crate::limits::{CatalogLimits, Limits};
use crate::source::Sources;
use crate::text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Print each channel of each package, with its head
    List(Image),
    /// Print the bundles of a channel, or the upgrades from a version
    Show(Show),
}

#[derive(clap::Args)]
pub struct Image {
    /// The catalog's image
    #[arg(value_name = "REF", value_parser = |text: &str| Ok::<_, String>(super::source::image(text)))]
    reference: String,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    limits: CatalogLimits,
}

#[derive(clap::Args)]
pub struct Show {
    #[command(flatten)]
    image: Image,
    /// The package
    #[arg(help_heading = None)]
    package: String,
    /// The channel [default: the package's default]
    #[arg(long, help_heading = None)]
    channel: Option<String>,
    /// Print the upgrades that follow from this installed version, in order
    #[arg(long, value_name = "VERSION", value_parser = Version::parse, help_heading = None)]
    from: Option<Version>,
    /// Stay within this range, as source.catalog.version
    #[arg(long, value_name = "RANGE", value_parser = Range::user, help_heading = None)]
    version: Option<Range>,
}

/// Rows under their headings, and remarks for standard error.
#[derive(Default)]
struct Listing {
    rows: Vec<[String; 4]>,
    notes: Vec<String>,
}

pub async fn run(command: Command) -> Outcome {
    let (listing, outcome) = match command {
        Command::List(image) => (list(&*read(&image).await?), Ok(())),
        Command::Show(args) => show(&*read(&args.image).await?, &args)?,
    };
    print(&table(&listing.rows))?;
    listing.notes.iter().for_each(|note| report(note));
    outcome
}

async fn read(Image { reference, registry, limits }: &Image) -> Fallible<Arc<Catalog>> {
    let (sources, access) = (Sources::new(Limits::default()).with_catalog_limits(*limits), registry.access(reference)?);
    let pinned = sources.resolve_catalog(reference, &access).await?;
    Ok(during(&format!("reading {reference}"), sources.catalog(&pinned, &access)).await?)
}

fn list(catalog: &Catalog) -> Listing {
    let mut rows = vec![["PACKAGE", "CHANNEL", "HEAD", "NOTES"].map(String::from)];
    let mut faults = catalog.faults();
    for (_, package) in catalog.packages() {
        let Ok(package) = package.inspect_err(|error| faults.push(error.to_string())) else { continue };
        for (name, channel) in package.channels() {
            let Ok(channel) = channel.inspect_err(|error| faults.push(error.to_string())) else { continue };
            let deprecated = package.deprecation.is_some() || channel.deprecation.is_some();
            let notes = [(name == package.default_channel).then_some("default"), deprecated.then_some("deprecated")];
            let notes = notes.into_iter().flatten().collect::<Vec<_>>().join(", ");
            rows.push([package.name.clone(), name.to_owned(), channel.head.version.to_string(), notes]);
        }
    }
    Listing { rows, notes: faults.iter().map(|fault| format!("warning: {fault}")).collect() }
}

/// An upgrade path that ends before the channel's head is still listed.
fn show(catalog: &Catalog, args: &Show) -> Fallible<(Listing, Outcome)> {
    let (channel, version) = (args.channel.as_deref(), args.version.as_ref());
    let follow = Follow { package: &args.package, channel, version, starting_version: None };
    let from = args.from.as_ref().map(|version| Installed { name: None, version });
    let choice = catalog.choose(&follow, from, |_| true)?;
    let (bundles, end) = match from {
        Some(from) => catalog.path(&follow, from)?,
        None => {
            let allowed = |bundle: &&Bundle| version.is_none_or(|range| range.contains(&bundle.version));
            (choice.channel.bundles().filter(allowed).collect(), choice.step)
        }
    };
    let mut listing = Listing::default();
    listing.rows.push(["VERSION", "BUNDLE", "IMAGE", "NOTES"].map(String::from));
    listing.rows.extend(bundles.into_iter().map(row));
    listing.notes.extend(choice.deprecations.iter().map(|line| format!("warning: {line}")));
    match end {
        Step::NoPath(why) => return Ok((listing, Err(why.into()))),
        Step::Capped(next) => listing.notes.push(format!("the next upgrade, {}, is outside --version", next.version)),
        _ => {}
    }
    Ok((listing, Ok(())))
}

fn row(bundle: &Bundle) -> [String; 4] {
    let needs = bundle.requires.iter().map(|requirement| format!("requires {requirement}"));
    let notes = bundle.deprecation.iter().map(|_| "deprecated".to_owned()).chain(needs);
    [bundle.version.to_string(), bundle.name.clone(), bundle.image.clone(), text::some_of(notes, 10, ", ")]
}

#[cfg(test)]
mod tests {
    use clap::Parser;

    use super::*;
    use crate::catalog::tests::{catalog, package};

    fn shop() -> Catalog {
        catalog(
            &(package("shop", "1.0.0; 1.1.0 replaces=1.0.0; 2.0.0 replaces=1.1.0") + &package("bad", "1.0.0; 2.0.0")),
        )
    }

    /// The versions that are listed, and the outcome.
    fn shown(flags: &[&str]) -> (String, Outcome) {
        let command = crate::cli::Command::parse_from([&["davit", "catalog", "show", "c", "shop"], flags].concat());
        let crate::cli::Command::Catalog(Command::Show(args)) = command else { panic!("parsed as another command") };
        let (listing, outcome) = show(&shop(), &args).unwrap();
        (listing.rows[1..].iter().map(|row| row[0].as_str()).collect::<Vec<_>>().join(" "), outcome)
    }

    #[test]
    fn the_list_has_heads_and_warns_of_what_is_broken() {
        let Listing { rows, notes } = list(&shop());
        assert_eq!(table(&rows), "PACKAGE   CHANNEL   HEAD    NOTES\nshop      stable    2.0.0   default\n");
        assert!(matches!(&notes[..], [note] if note.contains("package bad")), "{notes:?}");
    }

    #[test]
    fn show_lists_a_channel_or_a_path() {
        assert_eq!(shown(&[]).0, "2.0.0 1.1.0 1.0.0");
        assert_eq!(shown(&["--version", "^1"]).0, "1.1.0 1.0.0");
        assert_eq!(shown(&["--from", "1.0"]).0, "1.1.0 2.0.0");
        assert_eq!(shown(&["--from", "1.0", "--version", "^1"]).0, "1.1.0");
        assert!(shown(&["--from", "0.9"]).1.unwrap_err().to_string().contains("0.9.0"));
    }
}
