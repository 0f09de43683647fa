//! Kustomize, patches and images, the examples, and what the two programs are allowed.

use std::fs;
use std::io::ErrorKind;
use std::net::TcpListener;
use std::os::unix::fs::PermissionsExt;

use crate::lab::*;

const CHART: (&str, &str) = ("Chart.yaml", "apiVersion: v2\nname: shop\nversion: 1.0.0\n");

/// Renders the files, and checks that the temporary folder is left empty.
fn render(files: &[(&str, &str)], flags: &[&str]) -> Run {
    let (bundle, temporary) = (Scratch::new(), Scratch::new());
    files.iter().for_each(|(path, text)| drop(bundle.write(path, text)));
    let run =
        Run::of(davit(&["render", &bundle.join("")]).args(flags).env("PATH", tool("")).env("TMPDIR", &temporary.path));
    assert_eq!(fs::read_dir(&temporary.path).unwrap().count(), 0);
    run
}

fn install_example<'a>(lab: &'a Lab, example: &str, folder: &str) -> BundleDeployment<'a> {
    let path = |path: &str| repository("examples/formats").join(path).display().to_string();
    let reference = format!("{}/{}:example", lab.registry.host, lab.namespace);
    let pinned = Run::of(davit(&["push", &path(folder), &reference]).env("PATH", tool(""))).output();
    let manifest = lab.kubectl(&[
        "create",
        "--dry-run=client",
        "-o=json",
        "-f",
        &path(&format!("{example}/bundledeployment.yaml")),
    ]);
    let spec = serde_json::from_str::<Value>(&manifest.output()).unwrap()["spec"].take();
    let bd = lab.deploy_with(
        "",
        spec.with(json!({"installNamespace": lab.namespace, "source": {"image": {"ref": pinned.trim()}}})),
    );
    bd.ready();
    bd
}

#[test]
fn the_helm_and_patch_examples_install() {
    let lab = Lab::shared();
    let app = deployment(&install_example(&lab, "helm", "helm/chart").name, "");
    assert_eq!(lab.field(&app, "/spec/replicas"), 2);
    let bd = install_example(&lab, "patches", "helm/chart");
    let patched = deployment(&bd.name, "");
    assert_eq!(lab.field(&patched, "/spec/replicas"), 2);
    assert_eq!(lab.field(&patched, "/spec/template/spec/containers/0/resources/limits/memory"), "64Mi");
    assert_eq!(lab.image(&patched), "registry.k8s.io/pause:3.9");
}

#[test]
fn the_kustomize_example_installs() {
    let lab = Lab::shared();
    let bd = install_example(&lab, "kustomize", "kustomize/source");
    assert_eq!(lab.field(&deployment("kiosk", ""), "/spec/replicas"), 2);
    assert_eq!(lab.field(&marker(&bd.config_names()[0]), "/data/STAGE"), "production");
}

#[test]
fn only_what_a_kustomization_reaches_makes_a_new_revision() {
    let lab = Lab::shared();
    let push = |version: &str, other: &str| {
        let (kustomization, settings) = ("resources: [base/settings.json]", settings(version).to_string());
        lab.push_layers(&[Layer::files([
            ("kustomization.yaml", kustomization),
            ("base/settings.json", &settings),
            ("other", other),
        ])])
    };
    let bd = lab.deploy(&push("1", "a"));
    let revision_of = |image: String| {
        bd.pin(&image);
        bd.ready();
        bd.status()["current"]["revision"].clone()
    };
    let first = revision_of(push("1", "a"));
    assert_eq!(revision_of(push("1", "b")), first);
    assert_ne!(revision_of(push("2", "b")), first);
    assert_eq!(lab.version(), "2");
}

#[test]
fn a_kustomization_reaches_the_rest_of_its_source() {
    let overlay = "
resources: [../../settings.json]
components: [../../extra]
transformers: [../../labels, '{apiVersion: builtin, kind: PrefixTransformer, metadata: {name: p}, prefix: prod-, fieldSpecs: [{path: metadata/name}]}']
patches: [{path: ../../patch.json}]
patchesStrategicMerge: [\"apiVersion: v1\\nkind: ConfigMap\\nmetadata: {name: settings}\\ndata: {inline: here}\"]
";
    let labels = "{apiVersion: builtin, kind: LabelTransformer, metadata: {name: l}, labels: {tier: gold}, fieldSpecs: [{path: metadata/labels, create: true}]}";
    let files = [
        ("overlays/prod/kustomization.yaml", overlay),
        ("settings.json", &settings("old").to_string()),
        ("patch.json", &settings("patched").to_string()),
        (
            "extra/kustomization.yaml",
            "kind: Component\nconfigMapGenerator: [{name: extra, files: [key=../motd], envs: [vars]}]",
        ),
        ("extra/vars", "COLOUR=teal"),
        ("motd", "welcome"),
        ("labels/kustomization.yaml", "resources: [labels.yaml]"),
        ("labels/labels.yaml", labels),
    ];
    let output = render(&files, &["--directory=overlays/prod"]).output();
    assert_mentions(
        &output,
        &["prod-settings", "patched", "inline: here", "key: welcome", "COLOUR: teal", "tier: gold"],
    );
}

#[test]
fn a_kustomization_gets_no_network_no_plugin_and_no_other_file() {
    let (server, outside) = (TcpListener::bind("127.0.0.1:0").unwrap(), Scratch::new());
    server.set_nonblocking(true).unwrap();
    let url = format!("http://user:hush@{}/a.yaml", server.local_addr().unwrap());
    let file = outside.write("a.yaml", marker("a").to_string());
    let builtin = format!("{{apiVersion: builtin, kind: PatchTransformer, metadata: {{name: p}}, path: '{url}'}}");
    for (kustomization, cause) in [
        (format!("resources: ['{url}']"), "names a URL"),
        (format!("Resources: ['{url}']"), "names a URL"),
        (format!("patches: [{{path: '{url}'}}]"), "names a URL"),
        (format!("transformers: [\"{builtin}\"]"), "names a URL"),
        ("transformers: [builtin.yaml]".into(), "names a URL"),
        (format!("resources: ['{file}']"), "outside the source"),
        (format!("secretGenerator: [{{name: s, files: ['key=../../../../..{file}']}}]"), "outside the source"),
        ("resources: [absent.yaml]".into(), "\"absent.yaml\", which is no file"),
        ("generators: [plugin.yaml]".into(), "only built-in ones"),
        ("generators: ['&a {kind: A}']".into(), "a path with a colon"),
        ("transformers: [folder]".into(), "may only list resources"),
        ("helmCharts: [{name: a}]".into(), "not supported"),
        ("resources: [.]".into(), "cycle detected"),
        ("colour: teal".into(), "unknown field \"colour\""),
    ] {
        let files = [
            ("kustomization.yaml", &*kustomization),
            ("builtin.yaml", &builtin),
            ("plugin.yaml", "{apiVersion: test.example/v1, kind: Plugin, metadata: {name: p}}"),
            ("folder/kustomization.yaml", "namePrefix: a"),
        ];
        let error = render(&files, &[]).error();
        assert!(error.contains(cause) && !error.contains("hush"), "{kustomization}: {error}");
    }
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_charts_schema_is_checked_unless_it_would_be_fetched() {
    let server = TcpListener::bind("127.0.0.1:0").unwrap();
    server.set_nonblocking(true).unwrap();
    let with = |schema: Value| {
        render(
            &[CHART, ("templates/a.yaml", &format!("{:#}", marker("a"))), ("values.schema.json", &schema.to_string())],
            &[],
        )
    };
    assert_mentions(&with(json!({"required": ["size"]})).error(), &["size"]);
    let run = with(json!({"$ref": format!("http://{}/schema.json", server.local_addr().unwrap())}));
    assert!(run.succeeded && run.stderr.contains("values are not checked"), "{run:?}");
    assert_eq!(server.accept().unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn a_program_has_a_deadline_and_limits_on_output_and_memory() {
    let error = |template, flag| render(&[CHART, ("templates/a.yaml", template)], &[flag]).error();
    let endless = "{{ $n := until 10000 }}{{ range $n }}{{ range $n }}{{ range $n }}{{ end }}{{ end }}{{ end }}";
    assert_mentions(&error(endless, "--max-render-seconds=1"), &["helm", "--max-render-seconds"]);
    assert_mentions(
        &error("{{ list (repeat 700000000 `x`) (repeat 700000000 `y`) | len }}", "--max-bundle-mib=1"),
        &["helm needs more than 516 MiB"],
    );
    assert_mentions(&error("a: {{ repeat 2000000 `x` }}", "--max-bundle-mib=1"), &["helm printed", "--max-bundle-mib"]);
}

#[test]
fn a_program_gets_none_of_davits_environment() {
    let scratch = Scratch::new();
    let seen = scratch.join("seen");
    let wrapper = scratch.write(
        "bin/kustomize",
        format!("#!/bin/sh\nexport -p >'{seen}'\nexec '{}' \"$@\"\n", tool("kustomize").display()),
    );
    fs::set_permissions(wrapper, fs::Permissions::from_mode(0o755)).unwrap();
    scratch.write("bundle/kustomization.yaml", "configMapGenerator: [{name: a}]");
    Run::of(davit(&["render", &scratch.join("bundle")]).env("PATH", scratch.join("bin")).env("TOKEN", "hush")).output();
    let seen = fs::read_to_string(seen).unwrap();
    assert!(seen.contains("HOME=") && !seen.contains("hush") && !seen.contains("/nonexistent"), "{seen}");
}

#[test]
fn render_takes_values_a_cluster_patches_and_images() {
    let flags = Scratch::new();
    let app = deployment(
        "{{ .Values.a }}-{{ .Values.b }}-{{ .Capabilities.KubeVersion.Minor }}-{{ .Capabilities.APIVersions.Has `a/v1` }}",
        "app:1",
    );
    let output = render(
        &[CHART, ("templates/app.yaml", &format!("{app:#}"))],
        &[
            &format!("--values={}", flags.write("first", "{a: one, b: one}")),
            &format!("--values={}", flags.write("second", "b: two")),
            &format!(
                "--patches={}",
                flags.write("patches", "[{target: {kind: Deployment}, patch: {spec: {replicas: 7}}}]")
            ),
            &format!("--images={}", flags.write("images", "[{name: app, newTag: v2}]")),
            "--kube-version=1.29.0",
            "--api-versions=a/v1",
        ],
    );
    assert_mentions(&output.output(), &["one-two-29-true", "replicas: 7", "app:v2"]);
}

#[test]
fn patches_and_images_change_an_operator() {
    let (flags, bundle) = (Scratch::new(), repository("examples/operator/bundle").display().to_string());
    let variable = json!([{"name": "RELATED_IMAGE_CACHE", "value": "cache:1"}]);
    let patch = json!([{"op": "add", "path": "/spec/template/spec/containers/0/env", "value": variable}]);
    let patches = flags.write("patches", json!([{"target": {"kind": "Deployment"}, "patch": patch}]).to_string());
    let images = flags.write("images", "[{name: cache, newName: mirror.example/cache}]");
    let output = Run::of(&mut davit(&["render", &bundle, "--patches", &patches, "--images", &images])).output();
    assert_mentions(&output, &["mirror.example/cache:1"]);
}

#[test]
fn a_patch_or_image_that_matches_nothing_leaves_what_runs() {
    let lab = Lab::shared();
    let app = deployment("app", "app:1");
    let bd = lab.install_with([&app], json!({"images": [{"name": "app", "newTag": "2"}]}));
    bd.edit(json!({"patches": [{"target": {"name": "absent"}, "patch": "spec: {replicas: 2}"}]}));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["patches[0]", "absent", "matches no object"]);
    bd.edit(json!({"patches": null, "images": [{"name": "absent", "newTag": "3"}]}));
    assert_mentions(&bd.wait("Installed", false, "InstallFailed"), &["images[0]", "absent", "matches no image"]);
    assert_eq!(lab.image(&app), "app:2");
    let idle = bd.manifest.with(json!({"spec": {"images": [{"name": "app"}]}}));
    assert_mentions(&lab.dry_run(&idle).refusal(), &["set newName, newTag or digest"]);
}

#[test]
fn a_comment_in_inline_settings_cannot_name_a_file() {
    let scratch = Scratch::new();
    let outside = scratch.write("outside.env", "leaked=yes");
    let settings =
        format!("apiVersion: builtin\nkind: ConfigMapGenerator\nmetadata: {{name: a}}\n# c\u{2028}envs: [{outside}]\n");
    let kustomization = json!({"generators": [settings]}).to_string().replace('\u{2028}', r"\u2028");
    let rendered = render(&[("kustomization.yaml", &kustomization)], &[]).output();
    assert!(rendered.contains("ConfigMap") && !rendered.contains("leaked"), "{rendered}");
}

/// What `davit push` says, and what the image then renders.
fn push_and_render(bundle: &str) -> (String, String) {
    let registry = Registry::open();
    let run = |args: &[&str]| Run::of(davit(args).env("PATH", tool("")));
    let pushed = run(&["push", bundle, &format!("{}/shop:v1", registry.host)]);
    let said = pushed.stderr.clone();
    let rendered = run(&["render", pushed.output().trim_end()]).output();
    assert_eq!(rendered, run(&["render", bundle]).output());
    (said, rendered)
}

#[test]
fn a_push_leaves_private_files_out_and_renders_the_same() {
    let scratch = Scratch::new();
    scratch.write("kustomization.yaml", "configMapGenerator: [{name: settings, envs: [app.env]}]");
    for (path, text) in
        [("app.env", "STAGE=production"), (".env", ""), ("cosign.key", ""), (".gitignore", "*.key\napp.env")]
    {
        scratch.write(path, text);
    }
    let (said, rendered) = push_and_render(&scratch.join(""));
    assert_mentions(&said, &["left out: .env, .gitignore (hidden)", "left out: cosign.key", "needs it: app.env"]);
    assert_mentions(&rendered, &["STAGE: production"]);
}

#[test]
fn a_single_file_of_manifests_is_a_bundle() {
    let scratch = Scratch::new();
    let (_, rendered) =
        push_and_render(&scratch.write("install.yaml", format!("{}\n---\n{}", marker("a"), marker("b"))));
    assert_mentions(&rendered, &["name: a", "name: b"]);
    let broken = scratch.write("broken.yaml", "kind: ConfigMap");
    assert_mentions(&Run::of(&mut davit(&["render", &broken])).error(), &["broken.yaml:1", "apiVersion"]);
}

#[test]
fn a_packaged_chart_is_a_bundle_whose_helmignore_spares_its_subcharts() {
    let scratch = Scratch::new();
    let package = |chart: &str, into: &str| {
        let args = ["package", &scratch.join(chart), "-d", &scratch.join(into)];
        Run::of(std::process::Command::new(tool("helm")).env_clear().env("HOME", &scratch.path).args(args)).output();
    };
    scratch.write("db/Chart.yaml", CHART.1.replace("shop", "db"));
    scratch.write("db/scripts/init.sh", "migrate");
    scratch.write("db/templates/a.yaml", settings("{{ .Files.Get `scripts/init.sh` }}").to_string());
    package("db", "shop/charts");
    scratch.write("shop/Chart.yaml", CHART.1);
    scratch.write("shop/.helmignore", "scripts/\n");
    package("shop", "");
    assert_mentions(&push_and_render(&scratch.join("shop-1.0.0.tgz")).1, &["version: migrate"]);
}

/// A chart of these templates, with the values in a Secret. It waits for approval.
fn deploy_with_secret_values<'a>(lab: &'a Lab, templates: &[&str], values: Value) -> BundleDeployment<'a> {
    let values = secret(&lab.unique("values"), json!({"values.yaml": values.to_string()}));
    lab.apply(&values.in_namespace(&lab.system_namespace));
    let templates = templates.iter().enumerate().map(|(index, text)| (format!("templates/{index}.yaml"), *text));
    let image = lab.push_layers(&[Layer::files(templates.chain([(CHART.0.into(), CHART.1)]))]);
    let config = json!({"valuesFrom": [{"secret": {"name": values.name()}}]});
    lab.deploy_with(&image, json!({"config": config, "upgrade": {"approval": "Manual"}}))
}

#[track_caller]
fn assert_hides(shown: &str, words: &[&str]) {
    assert!(!words.iter().any(|word| shown.to_lowercase().contains(word)), "{shown}");
}

#[test]
fn a_diff_hides_whatever_a_chart_makes_of_values_from_a_secret() {
    let lab = Lab::shared();
    let template = "
apiVersion: v1
kind: ConfigMap
metadata: {name: app}
data:
  public: shown-to-all
  yaml: |{{ toYaml .Values.config | nindent 4 }}
  json: {{ toJson .Values.config | quote }}
  lower: {{ lower .Values.config.token | quote }}
  encoded: {{ b64enc .Values.config.token }}
  {{ trunc 5 .Values.config.token | lower }}: part
  pin: {{ quote .Values.config.pin }}
";
    let config =
        json!({"key": "-----BEGIN KEY-----\nswordfish\n-----END KEY-----\n", "token": "Hunter2<&>\"'", "pin": "z9"});
    // These charts take any stand-ins, only those of the same form, and none.
    let checks = ["false", "ne .Values.mode `primary`", "not (hasPrefix `H` .Values.config.token)"];
    for (check, format) in checks.into_iter().zip([&["-o=markdown"][..], &["-o=json"], &[]]) {
        let guard = format!("{{{{ if {check} }}}}{{{{ fail `refused` }}}}{{{{ end }}}}");
        let bd = deploy_with_secret_values(&lab, &[template, &guard], json!({"config": config, "mode": "primary"}));
        let shown = Run::of(lab.cli(&["diff", &bd.name]).args(format).env("PATH", tool(""))).stdout;
        assert_mentions(&shown, &["public: shown-to-all", "pin: [hidden]"]);
        assert_hides(&shown, &["hunte", "swordfish", "begin", "shvudgvy", "z9"]);
    }
}

#[test]
fn no_refusal_quotes_what_a_chart_makes_of_values_from_a_secret() {
    let lab = Lab::shared();
    let labelled = marker("app").with(json!({"metadata": {"labels": {"a": "{{ lower .Values.token }}"}}}));
    let misplaced = marker("app").in_namespace("{{ upper .Values.token }}");
    for (template, place) in [(labelled, "metadata.labels"), (misplaced, "templates/0.yaml")] {
        let bd = deploy_with_secret_values(&lab, &[&format!("{template:#}")], json!({"token": "Quokka Wombat"}));
        eventually("the refusal is shown", || bd.status().to_string().contains(place));
        let diff = Run::of(lab.cli(&["diff", &bd.name]).env("PATH", tool("")));
        let shown = format!("{}{}{}{diff:?}", bd.status(), json!(bd.events()), lab.controller_log());
        assert_hides(&shown, &["quokka", "wombat"]);
    }
}
