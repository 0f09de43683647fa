//! Builds catalogs from a short notation.

mod graph;
mod properties;
mod reading;

use serde_json::{Value, json};

use super::{Catalog, Follow, Installed, Reader, Step, Version};

/// A package with the channel `stable`. See `channel` for the entries.
pub fn package(name: &str, entries: &str) -> String {
    let head = json!({"schema": "olm.package", "name": name, "defaultChannel": "stable"});
    let versions = entries.split(';').filter_map(|entry| entry.split_whitespace().next());
    let bundles: String = versions.map(|version| bundle(name, version, &[])).collect();
    format!("{head}\n{}{bundles}", channel(name, "stable", entries))
}

/// Entries such as `1.0.0; 2.0.0 replaces=1.0.0 skips=1.1.0,1.2.0 range=>=1.0.0,<2.0.0`.
fn channel(package: &str, name: &str, entries: &str) -> String {
    let named = |version: &str| format!("{package}.v{version}");
    let entry = |text: &str| {
        let mut words = text.split_whitespace();
        let mut entry = json!({"name": named(words.next().unwrap())});
        for word in words {
            match word.split_once('=').unwrap() {
                ("replaces", version) => entry["replaces"] = named(version).into(),
                ("skips", versions) => entry["skips"] = versions.split(',').map(named).collect(),
                (_, range) => entry["skipRange"] = range.replace(',', " ").into(),
            }
        }
        entry
    };
    let entries: Vec<_> = entries.split(';').map(entry).collect();
    format!("{}\n", json!({"schema": "olm.channel", "package": package, "name": name, "entries": entries}))
}

fn bundle(package: &str, version: &str, more: &[(&str, Value)]) -> String {
    let identity = [("olm.package", json!({"packageName": package, "version": version}))];
    let properties: Vec<_> = identity.iter().chain(more).map(|(kind, it)| json!({"type": kind, "value": it})).collect();
    let (name, image) = (format!("{package}.v{version}"), format!("r.example/{package}:{version}"));
    let bundle =
        json!({"schema": "olm.bundle", "package": package, "name": name, "image": image, "properties": properties});
    format!("{bundle:#}\n")
}

pub fn catalog(text: &str) -> Catalog {
    Catalog::new([Reader::default().read("catalog", text.as_bytes(), |_| Ok(())).unwrap()])
}

fn version(text: &str) -> Version {
    Version::parse(text).unwrap()
}

fn shop() -> Follow<'static> {
    Follow { package: "shop", ..Follow::default() }
}

fn describe(step: &Step) -> String {
    match step {
        Step::To(bundle) => bundle.version.to_string(),
        Step::AtHead => "head".into(),
        Step::Capped(bundle) => format!("capped {}", bundle.version),
        Step::Excluded(bundle) => format!("excluded {}", bundle.version),
        Step::NoPath(why) => format!("no path: {why}"),
    }
}

/// The step from a version of `shop`, or from nothing if that is empty.
fn step(catalog: &Catalog, follow: Follow, from: &str) -> String {
    let (name, version) = (format!("shop.v{from}"), Version::parse(from).ok());
    let installed = version.as_ref().map(|version| Installed { name: Some(&name), version });
    catalog.choose(&follow, installed, |_| true).map_or_else(|error| error.to_string(), |it| describe(&it.step))
}

#[track_caller]
fn assert_says(text: impl ToString, words: &[&str]) {
    let text = text.to_string();
    assert!(words.iter().all(|word| text.contains(word)), "expected {words:?} in: {text}");
}
