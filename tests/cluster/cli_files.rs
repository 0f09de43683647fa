//! `davit pin`, `davit rbac`, and `davit render` of a BundleDeployment.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::lab::*;

fn manifest(name: &str, reference: &str) -> String {
    format!(
        "# was {reference}\napiVersion: core.rukpak.io/v1alpha2\nkind: BundleDeployment\nmetadata: {{name: {name}}}\n\
         spec:\n  installNamespace: shop\n  source:\n    image:\n      ref:  'REF'   # keep\n"
    )
}

#[test]
fn pin_changes_only_the_reference_and_only_if_all_resolve() {
    let (registry, scratch) = (Registry::open(), Scratch::new());
    let [first, newer, major, _] = ["1.0.0", "1.10.0", "2.0.0", "1.9.0"].map(|tag| {
        let pinned = registry.push("shop", tag, &[Layer::of([&settings(tag)])]);
        format!("{}/shop:{tag}@{}", registry.host, pinned.split_once('@').unwrap().1)
    });
    let tagged = first.split_once('@').unwrap().0;
    let with = |reference: &str| manifest("shop", tagged).replace("REF", reference);
    let file = scratch.write("apps/shop.yaml", with(tagged));
    let pin = |flags: &[&str]| Run::of(davit(&["pin", &scratch.join("")]).args(flags));
    let content = || fs::read_to_string(&file).unwrap();

    let check = pin(&["--check"]);
    assert!(check.code == Some(1) && check.stdout.contains("is not pinned"), "{check:?}");
    let broken = scratch.write("z.yml", with(&format!("{}/shop:none", registry.host)));
    assert_mentions(&pin(&[]).error(), &["z.yml", "shop:none"]);
    assert_eq!(content(), with(tagged));
    fs::remove_file(broken).unwrap();

    assert_mentions(&pin(&[]).output(), &[&first]);
    assert_eq!(content(), with(&first));
    assert_mentions(&pin(&["--check"]).output(), &["nothing to change"]);
    assert_eq!((pin(&["--check", "--update"]).code, content()), (Some(1), with(&first)));
    pin(&["--update"]).output();
    assert_eq!(content(), with(&newer));
    pin(&["--update=>=1"]).output();
    assert_eq!(content(), with(&major));
}

#[test]
fn pin_leaves_templates_alone_and_asks_no_registry_about_them() {
    let (scratch, registry) = (Scratch::new(), TcpListener::bind("127.0.0.1:0").unwrap());
    registry.set_nonblocking(true).unwrap();
    let with =
        |tag: &str| manifest("shop", "").replace("REF", &format!("{}/shop:{tag}", registry.local_addr().unwrap()));
    let templates = [
        ("flux.yaml", with("${TAG}")),
        ("quoted.yaml", with("{{ .Values.tag }}")),
        ("no-yaml.yaml", format!("{{{{- if .Values.enabled }}}}\n{}{{{{- end }}}}\n", with("1.0.0"))),
    ];
    let files = templates.each_ref().map(|(name, text)| scratch.write(name, text));
    for flags in [&[][..], &["--check"], &["--update"]] {
        let run = Run::of(davit(&["pin", &scratch.join("")]).args(flags));
        assert_eq!(run.code, Some(0), "{run:?}");
        for (file, (name, text)) in files.iter().zip(&templates) {
            assert!(run.stderr.lines().any(|line| line.contains(name) && line.contains("is a template")), "{run:?}");
            assert_eq!(&fs::read_to_string(file).unwrap(), text);
        }
    }
    assert_eq!(registry.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_bundle_deployment_is_rendered_with_the_docker_login_and_reads_back_in_kubectl() {
    let (lab, registry, scratch) = (Lab::shared(), Registry::with_login(), Scratch::new());
    let data =
        json!({"octal": "0644", "yes": "on", "date": "2001-01-01", "lines": " a\nb\n\n", "escape": "\u{1b}\u{85}"});
    let image = registry.push("shop", "v1", &[Layer::of([&config("odd", data.clone())])]);
    let text =
        manifest("shop", "").replace("REF", &image) + "      pullSecret: login\n      insecureSkipTLSVerify: true\n";
    let file = scratch.write("bd.yaml", text);
    let render = || Run::of(davit(&["render", &file]).env("DOCKER_CONFIG", &scratch.path));
    assert_mentions(&render().error(), &["BundleDeployment shop"]);

    let auth = BASE64_STANDARD.encode(format!("{}:{}", Registry::USER, Registry::PASSWORD));
    scratch.write("config.json", json!({"auths": {&registry.host: {"auth": auth}}}).to_string());
    let rendered = scratch.write("rendered.yaml", render().output());
    let read = lab.kubectl(&["annotate", "-n=shop", "--local", "-f", &rendered, "read=yes", "-o=json"]).output();
    let read: Value = serde_json::from_str(&read).unwrap();
    assert_eq!((&read["data"], &read["metadata"]["labels"][OWNER_NAME]), (&data, &json!("shop")));
    assert_mentions(&Run::of(&mut davit(&["render", &file, "-n", "other"])).error(), &["in its spec"]);
}

/// Installs, upgrades and uninstalls with nothing but the printed rights.
fn live_through(lab: &Lab, versions: [String; 2]) {
    let (name, scratch) = (lab.unique("app"), Scratch::new());
    let account = format!("--as=system:serviceaccount:{}:installer", lab.namespace);
    for image in versions {
        let rights = Run::of(&mut davit(&["rbac", &image, "-n", &lab.namespace])).output();
        assert!(!rights.contains("escalate"), "{rights}");
        lab.kubectl(&["apply", "-f", &scratch.write("rights.yaml", rights)]).output();
        lab.davit(&["install", &name, &image, "-n", &lab.namespace, "--service-account=installer", "--no-wait"])
            .output();
        lab.created(&name).ready();
    }
    for request in [["delete", "deployments/other"], ["get", "secrets/other"], ["create", "deployments"]] {
        assert_eq!(lab.kubectl(&["auth", "can-i", request[0], request[1], &account]).stdout.trim(), "no");
    }
    lab.davit(&["uninstall", &name, "--yes", "--timeout=2m"]).output();
    assert_eq!(lab.list(&deployment("", ""), "").len(), 0);
}

#[test]
fn the_printed_rights_carry_a_plain_bundle_through_its_life() {
    let lab = Lab::shared();
    let version = |number: &str| {
        let reader = role(&format!("reader-{number}"), read_rules("pods"));
        let crd = lab.widgets_with(json!({"size": {"type": "integer", "description": number}}));
        // The binding's role changes, so it has to be recreated.
        let (bound, web) = (binding("reader", &reader, "app"), deployment("web", &format!("web:{number}")));
        lab.push([&reader, &bound, &crd, &lab.widget("shipped"), &web, &secret("login", json!({"key": number}))])
    };
    live_through(&lab, ["1", "2"].map(version));
}

#[test]
fn the_printed_rights_carry_an_operator_through_its_life() {
    let lab = Lab::shared();
    let version = |number| lab.push_operator(&lab.operator("greeter", number).owning(&lab.widgets()));
    live_through(&lab, ["1.0.0", "1.1.0"].map(version));
}
