//! What a push takes of a folder.

use std::fs;
use std::os::unix::fs::symlink;

use tempfile::TempDir;

use super::*;

const CONFIG: &str = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: a}\n";
const CHART: (&str, &str) = ("Chart.yaml", "name: shop");

fn folder(files: &[(&str, &str)]) -> TempDir {
    let folder = tempfile::tempdir().unwrap();
    for (path, text) in files {
        let path = folder.path().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }
    folder
}

fn paths(files: &Files) -> String {
    Vec::from_iter(files.iter().map(|(path, _)| path)).join(" ")
}

fn pushed_from(folder: &Path) -> String {
    paths(&select(folder, None, &Limits::default()).unwrap().files)
}

fn pushed(files: &[(&str, &str)]) -> String {
    pushed_from(folder(files).path())
}

#[track_caller]
fn assert_undecided(files: &[(&str, &str)], path: &str) {
    let outcome = select(folder(files).path(), None, &Limits::default());
    assert!(matches!(&outcome, Err(Error::Undecided { first, .. }) if first == path), "{outcome:?}");
}

#[test]
fn private_files_are_left_out_and_named() {
    let folder = folder(&[
        ("manifests/a.yaml", CONFIG),
        ("manifests/.a.yaml.swp", ""),
        ("README.md", ""),
        (".env", ""),
        (".idea/deep/er", ""),
        (".gitignore", "\u{feff}*.key\r\nbuild/\r\n!public.key\r\n"),
        (".davitignore", "/notes"),
        ("cosign.key", ""),
        ("public.key", ""),
        ("build/a.yaml", CONFIG),
        ("notes/a", ""),
    ]);
    let selection = select(folder.path(), None, &Limits::default()).unwrap();
    assert_eq!(paths(&selection.files), "README.md manifests/a.yaml public.key");
    let left_out = [
        ".davitignore, .env, .gitignore, .idea/, manifests/.a.yaml.swp (hidden)",
        "notes/ (listed in .davitignore)",
        "build/, cosign.key (listed in .gitignore)",
    ];
    assert_eq!((selection.left_out, selection.needed), (left_out.map(String::from).into(), Vec::new()));
}

#[test]
fn a_folder_without_such_files_is_pushed_whole() {
    let files = [CHART, (".helmignore", "*.bak"), ("charts/a.tgz", "a"), ("templates/a.yaml", CONFIG)];
    let selection = select(folder(&files).path(), None, &Limits::default()).unwrap();
    assert_eq!((selection.files.digest(), selection.left_out), (Files::from_iter(files).digest(), Vec::new()));
}

#[test]
fn what_is_left_out_is_neither_read_nor_counted() {
    let folder = folder(&[("a.yaml", CONFIG), (".venv/a", ""), (".gitignore", "big")]);
    symlink("/bin/sh", folder.path().join(".venv/python")).unwrap();
    fs::File::create(folder.path().join("big")).unwrap().set_len(1 << 30).unwrap();
    assert_eq!(pushed_from(folder.path()), "a.yaml");
}

#[test]
fn a_link_is_pushed_as_its_target_without_what_is_ignored_there() {
    let folder =
        folder(&[(".data/a.yaml", CONFIG), ("shared/a", ""), ("shared/key", ""), (".gitignore", "/shared/key")]);
    symlink(".data/a.yaml", folder.path().join("a.yaml")).unwrap();
    symlink("shared", folder.path().join("copy")).unwrap();
    assert_eq!(pushed_from(folder.path()), "a.yaml copy/a shared/a");
}

#[test]
fn the_repositorys_own_gitignore_counts_but_does_not_exclude_the_folder_itself() {
    for ignored in ["dist/", "dist/*", "dist/**"] {
        let patterns = format!("*.key\n{ignored}");
        let repository =
            folder(&[(".git/HEAD", ""), (".gitignore", &patterns), ("dist/a.yaml", CONFIG), ("dist/a.key", "")]);
        assert_eq!(pushed_from(&repository.path().join("dist")), "a.yaml", "{ignored}");
    }
}

#[test]
fn an_ignored_manifest_needs_a_decision_in_davitignore() {
    let files = [("manifests/a.yaml", CONFIG), ("manifests/local/b", CONFIG), (".gitignore", "local/")];
    assert_undecided(&files, "manifests/local/b");
    for (line, expected) in [("/manifests/local/b", ""), ("!/manifests/local/b", " manifests/local/b")] {
        let folder = folder(&[&files[..], &[(".davitignore", line)]].concat());
        assert_eq!(pushed_from(folder.path()), format!("manifests/a.yaml{expected}"));
        let rendered = read(folder.path(), &Limits::default()).unwrap();
        assert_eq!(rendered.get("manifests/local/b").is_some(), !expected.is_empty());
    }
    let kubeconfig = ("kube.yaml", "apiVersion: v1\nkind: Config");
    assert_eq!(pushed(&[("a.yaml", CONFIG), kubeconfig, (".gitignore", "kube.yaml")]), "a.yaml");
}

#[test]
fn what_a_kustomization_names_is_pushed_with_a_warning() {
    let folder = folder(&[
        ("prod/kustomization.yaml", "resources: [../vendor]\nconfigMapGenerator: [{name: a, envs: [.env]}]"),
        ("prod/.env", ""),
        ("prod/.env.local", ""),
        ("vendor/kustomization.yaml", "resources: [a.yaml]"),
        ("vendor/a.yaml", CONFIG),
        ("local/kustomization.yaml", "secretGenerator: [{name: a, envs: [../prod/.env.local]}]"),
        (".gitignore", "vendor\nlocal"),
    ]);
    let selection = select(folder.path(), None, &Limits::default()).unwrap();
    assert_eq!(paths(&selection.files), "prod/.env prod/kustomization.yaml vendor/a.yaml vendor/kustomization.yaml");
    assert_eq!(selection.needed[0], "prod/.env (hidden)");
}

#[test]
fn a_chart_keeps_its_dependencies_and_the_files_that_it_names() {
    let files = [
        CHART,
        ("Chart.lock", ""),
        ("charts/a.tgz", ""),
        ("charts/b/Chart.yaml", ""),
        ("charts/b/templates/a.yaml", ""),
        ("charts/b/cosign.key", ""),
        (
            "templates/a.yaml",
            "a: \"{{ .Files.Get \"made.conf\" }}\"\n{{ (.Files.Glob `www/*`).AsConfig }}\nb: {{ .Values.env }}",
        ),
        ("templates/old.yaml", CONFIG),
        ("made.conf", ""),
        ("other.conf", ""),
        ("www/.htaccess", ""),
        ("secrets.yaml", CONFIG),
        (".env", ""),
        (".gitignore", "charts/\n*.lock\n*.conf\nsecrets.yaml"),
        (".helmignore", "old.yaml"),
    ];
    let expected = ".helmignore Chart.lock Chart.yaml charts/a.tgz charts/b/Chart.yaml charts/b/templates/a.yaml \
                    made.conf templates/a.yaml www/.htaccess";
    assert_eq!(pushed(&files), expected);
}

#[test]
fn an_ignored_file_that_a_chart_may_read_needs_a_decision() {
    for (template, values) in [
        ("{{ .Files.Glob \"**.key\" }}", ""),
        ("{{ .Files.Get (printf \"conf/%s\" .Values.a) }}", ""),
        ("{{ .Files.Get .Values.a }}", "a: conf/a.key"),
        ("{{ $path := print \"conf/\" .Values.a }}\n{{ .Files.Get $path }}", ""),
    ] {
        let files = [
            CHART,
            ("templates/a.yaml", template),
            ("values.yaml", values),
            ("conf/a.key", ""),
            (".gitignore", "*.key"),
        ];
        assert_undecided(&files, "conf/a.key");
    }
    assert_undecided(&[CHART, ("templates/local.yaml", CONFIG), (".gitignore", "local.yaml")], "templates/local.yaml");
}

#[test]
fn a_single_file_is_read_as_manifests_whatever_its_name() {
    for (name, stored) in
        [("a/install.yml", "install.yml"), ("-", PLAIN_NAME), ("LICENSE", PLAIN_NAME), (".a.yaml", PLAIN_NAME)]
    {
        assert_eq!(paths(&of_file(name.as_ref(), CONFIG.into(), &Limits::default()).unwrap()), stored);
    }
}

#[test]
fn a_compressed_file_of_manifests_is_no_archive() {
    let mut packed = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    std::io::Write::write_all(&mut packed, CONFIG.as_bytes()).unwrap();
    let files = of_file("install.yaml.gz".as_ref(), packed.finish().unwrap(), &Limits::default()).unwrap();
    assert_eq!(paths(&files), PLAIN_NAME);
}
