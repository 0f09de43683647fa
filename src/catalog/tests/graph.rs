//! First installs, upgrades and providers.

use super::*;
use crate::catalog::{Provider, Range, Requirement};

const CHAIN: &str = "1.0.0; 1.1.0 replaces=1.0.0; 2.0.0 replaces=1.1.0";

fn of(entries: &str) -> Catalog {
    catalog(&package("shop", entries))
}

fn within(catalog: &Catalog, range: &str, from: &str) -> String {
    step(catalog, Follow { version: Some(&Range::user(range).unwrap()), ..shop() }, from)
}

#[test]
fn the_first_install_is_the_head_or_the_starting_version_within_the_range() {
    let catalog = of(CHAIN);
    assert_eq!(step(&catalog, shop(), ""), "2.0.0");
    assert_eq!(within(&catalog, "^1", ""), "1.1.0");
    assert_says(within(&catalog, "^3", ""), &["no path", "^3", "2.0.0"]);

    let (start, absent, range) = (version("1.0.0"), version("1.0.5"), Range::user("2").unwrap());
    let starting = Follow { starting_version: Some(&start), ..shop() };
    assert_eq!(step(&catalog, starting, ""), "1.0.0");
    assert_eq!(step(&catalog, starting, "1.1.0"), "2.0.0");
    assert_says(step(&catalog, Follow { version: Some(&range), ..starting }, ""), &["no path", "not within"]);
    assert_says(step(&catalog, Follow { starting_version: Some(&absent), ..shop() }, ""), &["no path", "1.0.5"]);
}

#[test]
fn upgrades_take_one_edge_and_stop_at_the_range() {
    let catalog = of(CHAIN);
    assert_eq!(["1.0.0", "1.1.0", "2.0.0"].map(|from| step(&catalog, shop(), from)), ["1.1.0", "2.0.0", "head"]);
    assert_eq!(within(&catalog, "^1", "1.1.0"), "capped 2.0.0");
    assert_eq!(within(&catalog, "^2", "1.1.0"), "2.0.0");
    assert_says(within(&catalog, "^2", "1.0.0"), &["no path", "1.1.0", "widen"]);
    assert_says(within(&catalog, "^1", "2.0.0"), &["no path", "not within"]);
}

#[test]
fn a_newer_entry_that_skips_an_offer_wins() {
    for newer in ["1.2.0 replaces=1.0.0 skips=1.1.0", "1.2.0 replaces=1.1.0 range=<1.2.0"] {
        let catalog = of(&format!("1.0.0; 1.1.0 replaces=1.0.0; {newer}"));
        assert_eq!(step(&catalog, shop(), "1.0.0"), "1.2.0");
        assert_eq!(step(&catalog, shop(), "1.1.0"), "1.2.0");
    }
}

#[test]
fn a_skipped_release_is_a_last_resort() {
    let catalog = of("1.0.0; 1.1.0 replaces=1.0.0; 1.2.0 replaces=1.0.0 skips=1.1.0");
    assert_eq!(within(&catalog, "<1.2", ""), "1.0.0");
    assert_eq!(within(&catalog, "1.1.0", ""), "1.1.0");
    let installed = Installed { name: None, version: &version("1.0.0") };
    let choice = catalog.choose(&shop(), Some(installed), |bundle| bundle.version < version("1.2.0")).unwrap();
    assert_eq!(describe(&choice.step), "excluded 1.2.0");

    assert_eq!(step(&of("1.0.0; 1.1.0 replaces=1.0.0; 1.2.0 replaces=1.1.0 skips=1.1.0"), shop(), "1.0.0"), "1.1.0");
}

#[test]
fn what_is_installed_may_have_left_the_catalog_and_may_have_no_name() {
    for edge in ["replaces=1.0.0", "skips=0.9.0,1.0.0", "range=>=0.0.1,<2.0.0"] {
        let catalog = of(&format!("2.0.0 {edge}"));
        assert_eq!(step(&catalog, shop(), "1.0.0"), "2.0.0");
        let (path, end) = catalog.path(&shop(), Installed { name: None, version: &version("1.0.0") }).unwrap();
        assert_eq!((path.len(), describe(&end).as_str()), (1, "head"));
    }
    let unnamed = Installed { name: None, version: &version("1.0.0") };
    assert!(of("12.0.0 replaces=11.0.0").path(&shop(), unnamed).unwrap().0.is_empty());
}

#[test]
fn no_path_says_why() {
    assert_says(step(&of(CHAIN), shop(), "0.5.0"), &["stable", "shop", "no entry", "0.5.0"]);
    assert_says(step(&of(CHAIN), shop(), "3.0.0"), &["newer than the head"]);
    assert_says(step(&of("1.0.0 range=<9.0.0"), shop(), "3.0.0"), &["shop.v1.0.0", "downgrade"]);
    assert_says(step(&of("2.0.0 range=^1"), shop(), "1.0.0"), &["skipRange", "^1"]);
    assert_says(step(&of(CHAIN), Follow { channel: Some("fast"), ..shop() }, ""), &["no channel fast", "stable"]);
    assert_says(step(&of(CHAIN), Follow { package: "till", ..shop() }, ""), &["no package till"]);
}

#[test]
fn a_rebuild_of_one_version_is_followed_once() {
    let catalog = of("1.0.0+b range=<=1.0.0; 1.0.0+a replaces=1.0.0+b range=<=1.0.0; 1.1.0 replaces=1.0.0+a");
    assert_eq!(step(&catalog, shop(), "1.0.0+b"), "1.0.0+a");
    assert_eq!(step(&catalog, shop(), "1.0.0+a"), "1.1.0");
}

#[test]
fn a_changed_channel_continues_from_what_is_installed() {
    let fast = channel("shop", "fast", "3.0.0 replaces=2.0.0") + &bundle("shop", "3.0.0", &[]);
    let catalog = catalog(&(package("shop", CHAIN) + &fast));
    assert_eq!(step(&catalog, Follow { channel: Some("fast"), ..shop() }, "2.0.0"), "3.0.0");
    assert_says(step(&catalog, shop(), "3.0.0"), &["newer than the head"]);
}

#[test]
fn the_predicate_gets_the_next_best_and_the_excluded_one_is_named() {
    let catalog = of("1.0.0; 1.1.0 replaces=1.0.0; 2.0.0 replaces=1.1.0 range=<2.0.0");
    for (from, expected) in [(None, "1.1.0"), (Some("1.0.0"), "1.1.0"), (Some("1.1.0"), "excluded 2.0.0")] {
        let from = from.map(version);
        let installed = from.as_ref().map(|version| Installed { name: None, version });
        let choice = catalog.choose(&shop(), installed, |bundle| bundle.version < version("2")).unwrap();
        assert_eq!(describe(&choice.step), expected);
        assert_eq!(choice.excluded.unwrap().name, "shop.v2.0.0");
        assert_eq!(choice.installed.map(|bundle| &bundle.version), from.as_ref());
    }
}

#[test]
fn deprecations_are_those_of_what_is_followed_and_run() {
    let notice = |schema, name| json!({"reference": {"schema": schema, "name": name}, "message": "move\non\n"});
    let entries = [("olm.package", ""), ("olm.channel", "stable"), ("olm.bundle", "shop.v1.0.0")];
    let entries = entries.map(|(schema, name)| notice(schema, name));
    let notices = json!({"schema": "olm.deprecations", "package": "shop", "entries": entries});
    let catalog = catalog(&format!("{}{notices}", package("shop", CHAIN)));
    let installed = Installed { name: None, version: &version("1.0.0") };
    let expected =
        ["package shop", "channel stable", "bundle shop.v1.0.0"].map(|it| format!("{it} is deprecated: move on"));
    assert_eq!(catalog.choose(&shop(), Some(installed), |_| true).unwrap().deprecations, expected);
    assert_eq!(catalog.choose(&shop(), None, |_| true).unwrap().deprecations, expected[..2]);
}

#[test]
fn a_provider_is_none_one_or_ambiguous() {
    let gvk = |kind| ("olm.gvk", json!({"group": "example.com", "version": "v1", "kind": kind}));
    let fast = |name, apis: &[_]| package(name, CHAIN) + &channel(name, "fast", "3.0.0") + &bundle(name, "3.0.0", apis);
    let catalog = catalog(&(fast("shop", &[gvk("Shelf"), gvk("Till")]) + &fast("bank", &[gvk("Till")])));
    let provider = |requirement| match catalog.provider(&requirement) {
        Provider::None => "none".to_owned(),
        Provider::One { bundle, channel } => format!("{} {channel:?}", bundle.name),
        Provider::Ambiguous(packages) => packages.join(" or "),
    };
    let api = |kind: &str| Requirement::Api { group: "example.com".into(), version: "v1".into(), kind: kind.into() };
    let bank = |range: &str| Requirement::Package { name: "bank".into(), range: range.into() };
    assert_eq!(provider(api("Shelf")), "shop.v3.0.0 Some(\"fast\")");
    assert_eq!(provider(api("Till")), "bank or shop");
    assert_eq!(provider(api("Door")), "none");
    assert_eq!(provider(bank(">=1.0.0")), "bank.v2.0.0 None");
    assert_eq!(provider(bank("1.x")), "bank.v1.1.0 None");
    assert_eq!(provider(bank(">3.0.0")), "none");
}
