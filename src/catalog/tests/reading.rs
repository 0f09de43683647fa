//! JSON and YAML streams, sound and damaged.

use std::io::{BufReader, Read};

use super::*;

const YAML: &str = "\u{feff}# A comment\r
---\r
schema: olm.package\r
name: shop\r
defaultChannel: 4.10\r
description: |\r
  ---\r
  name: other\r
--- # The channel
schema: olm.channel
package: shop
name: 4.10
entries:
- {name: shop.v1.10, replaces: null, skips: }
---
---
schema: example.com/notes
entries: 7
--- {schema: olm.deprecations, package: shop}
---
unused: &identity {packageName: shop, version: 9}
properties:
- value: {<<: *identity, version: 1.10}
  type: olm.package
- {type: olm.csv.metadata, value: {annotations: {version: [x]}}}
image: r.example/shop:1
name: shop.v1.10
package: shop
schema: olm.bundle
...
";

#[test]
fn yaml_keeps_numbers_as_written_and_follows_aliases() {
    let catalog = catalog(YAML);
    assert_eq!(catalog.faults(), [""; 0]);
    let channel = catalog.package("shop").unwrap().channel(None).unwrap();
    assert_eq!((channel.name.as_str(), channel.head.image.as_str()), ("4.10", "r.example/shop:1"));
    assert_eq!(channel.head.version, version("1.10.0"));
}

#[test]
fn bulky_properties_leave_no_trace_but_their_anchors() {
    let bulk = "- type: olm.csv.metadata\n\n# A comment\n  value:\n    version: &it 7\n";
    let text = YAML.replace("- {type: olm.csv", &format!("{bulk}- {{type: olm.csv"));
    assert_eq!(step(&catalog(&text), shop(), ""), "1.10.0");
    let text = YAML.replace("properties:\n", &format!("properties:\n{bulk}")).replace("version: 1.10", "version: *it");
    assert_eq!(step(&catalog(&text), shop(), ""), "7.0.0");
}

#[test]
fn the_result_does_not_depend_on_how_the_bytes_arrive() {
    let odd = r#"{"schema":"x","a":"\"}\\","b":[
{"c":"{"},
{}]}{"schema":"y"}"#;
    for text in [YAML.to_owned(), odd.to_owned() + &package("shop", "1.0.0; 2.0.0 replaces=1.0.0")] {
        let whole = catalog(&text);
        assert!(whole.faults().is_empty() && whole.package("shop").is_ok(), "{whole:?}");
        for size in 3..20 {
            let file = Reader::default().read("catalog", BufReader::with_capacity(size, text.as_bytes()), |_| Ok(()));
            assert_eq!(format!("{:?}", Catalog::new([file.unwrap()])), format!("{whole:?}"));
        }
    }
}

#[test]
fn requirements_are_taken_apart_and_none_is_dropped() {
    let gvk = |kind| json!({"group": "example.com", "version": "v1", "kind": kind});
    let all = json!([{"gvk": gvk("Door")}, {"package": {"packageName": "till", "versionRange": "2.x"}}]);
    let properties = [
        ("olm.gvk", gvk("Own")),
        ("olm.gvk.required", gvk("Own")),
        ("olm.gvk.required", gvk("Shelf")),
        ("olm.package.required", json!({"packageName": "bank", "versionRange": ">=1.0.0"})),
        ("olm.package.required", json!({"packageName": "vague"})),
        ("olm.label.required", json!({"label": "lts"})),
        ("olm.constraint", json!({"all": {"constraints": all}})),
        ("olm.constraint", json!({"failureMessage": "no", "cel": {"rule": "true"}})),
    ];
    let text = package("shop", "1.0.0") + &channel("shop", "fast", "2.0.0") + &bundle("shop", "2.0.0", &properties);
    let catalog = catalog(&text);
    let head = &catalog.package("shop").unwrap().channel(Some("fast")).unwrap().head;
    let expected = [
        "API example.com/v1 Shelf",
        "package bank >=1.0.0",
        r#"constraint {"packageName":"vague"}"#,
        "label lts",
        "API example.com/v1 Door",
        "package till 2.x",
        r#"constraint {"cel":{"rule":"true"},"failureMessage":"no"}"#,
    ];
    assert_eq!(head.requires.iter().map(ToString::to_string).collect::<Vec<_>>(), expected);
}

#[test]
fn a_broken_package_spoils_no_other_in_the_same_file() {
    let sound = package("shop", "1.0.0");
    for (broken, words) in [
        (package("shop", "1.0.0; 2.0.0"), &["several heads", "shop.v1.0.0, shop.v2.0.0"][..]),
        (package("shop", "1.0.0 replaces=2.0.0; 2.0.0 replaces=1.0.0"), &["no head"]),
        (package("shop", "1.0.0 replaces=2.0.0; 2.0.0 replaces=1.0.0; 3.0.0 replaces=2.0.0"), &["cycle"]),
        (package("shop", "soon"), &["catalog, document at line", "\"soon\" is not a version"]),
        (sound.repeat(2), &["defined twice"]),
        (bundle("shop", "1.0.0", &[]), &["no olm.package"]),
        (sound.replace("\"entries\":[", "\"entries\":[7,"), &["entries are wrong"]),
        (sound.replace("\"image\"", "\"picture\""), &["no image"]),
        (sound.replace("\"image\"", "\"image"), &["has no bundle", "invalid JSON"]),
        (sound.replace("\"properties\": [", "\"properties\": [["), &["has no bundle", "invalid JSON"]),
        (sound.replace("\"properties\": [", "\"properties\": "), &["has no bundle", "invalid JSON"]),
    ] {
        let catalog = catalog(&(package("bank", "1.0.0") + &broken + &package("till", "1.0.0")));
        assert_says(step(&catalog, shop(), ""), words);
        for package in ["bank", "till"] {
            assert_eq!(step(&catalog, Follow { package, ..shop() }, ""), "1.0.0", "{words:?}");
        }
    }
}

#[test]
fn a_broken_channel_spoils_no_other() {
    let catalog = catalog(&(package("shop", "1.0.0") + &channel("shop", "fast", "2.0.0")));
    assert_eq!(step(&catalog, shop(), ""), "1.0.0");
    assert_says(step(&catalog, Follow { channel: Some("fast"), ..shop() }, ""), &["fast", "shop.v2.0.0"]);
}

#[test]
fn yaml_that_is_damaged_deep_or_explosive_costs_only_its_document() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let wrap = |n: usize| format!("a{n}: &a{n} {}*a{}{}\n", "[".repeat(100), n - 1, "]".repeat(100));
    for (bad, word) in [
        ("name: [".to_owned(), "invalid YAML"),
        ("Some prose.".to_owned(), "no schema"),
        (format!("a: {}{}", "[".repeat(200), "]".repeat(200)), "deep"),
        (format!("a0: &a0 x\n{}", (1..20).map(level).collect::<String>()), "more than 8 MiB"),
        (format!("a0: &a0 x\n{}", (1..20).map(wrap).collect::<String>()), "deep"),
    ] {
        let catalog = catalog(&format!("{bad}\n---\n{}", YAML.trim_start_matches('\u{feff}')));
        assert_eq!(step(&catalog, shop(), ""), "1.10.0");
        assert_says(catalog.package("till").unwrap_err(), &["line 1", word]);
    }
}

#[test]
fn a_huge_document_is_passed_over() {
    let rest = format!("\"}}\n{}", package("shop", "1.0.0"));
    let input = b"{\"a\":\"".chain(std::io::repeat(b'a').take(64 << 20)).chain(rest.as_bytes());
    let catalog = Catalog::new([Reader::default().read("big", BufReader::new(input), |_| Ok(())).unwrap()]);
    assert_says(&catalog.faults()[0], &["big", "64 MiB"]);
    assert_eq!(step(&catalog, shop(), ""), "1.0.0");
}

#[test]
fn random_damage_before_a_package_leaves_it_whole() {
    let bank = package("bank", "1.0.0; 2.0.0 replaces=1.0.0");
    // Damage may swallow the document that follows it.
    let json = format!("\n{{\"schema\":\"spare\"}}\n{}", package("shop", "1.10.0"));
    let yaml = format!("\n---\n{}", YAML.trim_start_matches('\u{feff}'));
    for seed in 0..1000 {
        let rng = &mut fastrand::Rng::with_seed(seed);
        let (mut bytes, rest) = match rng.bool() {
            true => (bank.clone().into_bytes(), &json),
            false => (yaml.replace("shop", "bank").into_bytes(), &yaml),
        };
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(2..bytes.len());
            bytes[at] = *rng.choice(b"{}[]\"\\\n:,-*& \xff\0").unwrap();
        }
        let file = Reader::default().read("catalog", bytes.chain(rest.as_bytes()), |_| Ok(())).unwrap();
        assert_eq!(step(&Catalog::new([file]), shop(), ""), "1.10.0", "seed {seed}");
    }
}

#[test]
fn utf_16_with_a_byte_order_mark_reads_like_utf_8() {
    for text in [YAML.to_owned(), format!("\u{feff}{}", package("shop", "1.10.0"))] {
        let bytes = Vec::from_iter(text.encode_utf16().flat_map(u16::to_le_bytes));
        let file = Reader::default().read("catalog", &bytes[..], |_| Ok(())).unwrap();
        assert_eq!(step(&Catalog::new([file]), shop(), ""), "1.10.0");
    }
}

#[test]
fn the_core_group_is_the_same_whether_provided_or_required() {
    let api = |group| json!({"group": group, "version": "v1", "kind": "Pod"});
    let head = json!({"schema": "olm.package", "name": "shop", "defaultChannel": "stable"});
    for [provided, required] in [["core", ""], ["", "core"], ["core", "core"]] {
        let bundle = bundle("shop", "1.0.0", &[("olm.gvk", api(provided)), ("olm.gvk.required", api(required))]);
        let catalog = catalog(&format!("{head}\n{}{bundle}", channel("shop", "stable", "1.0.0")));
        let Step::To(bundle) = catalog.choose(&shop(), None, |_| true).unwrap().step else { panic!("no bundle") };
        assert_eq!(bundle.requires, []);
    }
}
