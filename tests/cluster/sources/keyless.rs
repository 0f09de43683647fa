use super::sigstore::{Format, IN_TIME, ISSUER, Sigstore};
use super::*;

const SUBJECT: &str = "https://ci.example/shop/release.yaml@refs/tags/v1";
const PATTERN: &str = r"https://ci\.example/shop/release\.yaml@refs/tags/v[0-9]";

/// Also stores the root, under the same name each time.
fn verify(lab: &Lab, root: &Value) -> Value {
    let secret = system_secret(lab, "root", json!({"trusted_root.json": root.to_string()}));
    let identities =
        json!([{"issuer": "https://other.example", "subject": ".*"}, {"issuer": ISSUER, "subject": PATTERN}]);
    json!({"keyless": {"identities": identities, "trustedRootSecret": secret}})
}

fn manifest(lab: &Lab, image: &str, verify: &Value) -> Value {
    let spec = json!({"installNamespace": "shop", "source": {"image": {"ref": image, "verify": verify}}});
    object("core.rukpak.io/v1alpha2", "BundleDeployment", &lab.unique("shop")).with(json!({"spec": spec}))
}

/// The CLI checks signatures as the controller does, and answers at once.
pub fn render(lab: &Lab, image: &str, verify: &Value) -> Run {
    let folder = Scratch::new();
    lab.davit(&["render", "--from-cluster", &folder.write("shop.json", manifest(lab, image, verify).to_string())])
}

#[test]
fn the_chain_the_log_the_time_the_identity_and_the_digest_are_all_checked() {
    for format in [Format::Bundle, Format::Tag] {
        let (lab, mut ours) = (Lab::shared(), Sigstore::new());
        let (image, other) = (lab.push([&settings("1")]), lab.push([&settings("2")]));
        let (root, policy) = (ours.trusted_root(), verify(&lab, &ours.trusted_root()));
        let refused = |policy: &Value, cause: &str| assert_mentions(&render(&lab, &image, policy).error(), &[cause]);
        refused(&policy, "no signature");
        for subject in [format!("{SUBJECT}0"), format!("https://a.example/{SUBJECT}")] {
            ours.publish(&lab, &image, &image, &subject, format);
            refused(&policy, &format!("signed by the subject \"{subject}\""));
        }
        ours.publish(&lab, &image, &other, SUBJECT, format);
        refused(&policy, "another digest");
        ours.now = IN_TIME + 2 * 86_400;
        ours.publish(&lab, &image, &image, SUBJECT, format);
        refused(&policy, "does not hold");

        ours.now = IN_TIME;
        ours.publish(&lab, &image, &image, SUBJECT, format);
        assert_mentions(&render(&lab, &image, &policy).output(), &["ConfigMap"]);
        let with = |keyless: Value| policy.clone().with(json!({"keyless": keyless}));
        refused(
            &with(json!({"identities": [{"issuer": "https://issuer", "subject": PATTERN}]})),
            "none of verify.keyless",
        );
        refused(&with(json!({"identities": [{"issuer": ISSUER, "subject": "a)|(.*"}]})), "no regular expression");
        refused(&json!({"keyless": {"identities": policy["keyless"]["identities"]}}), "does not hold");
        // Another authority, another log, and a certificate transparency log that has not seen the certificate.
        let theirs = Sigstore::new().trusted_root();
        for (part, from) in
            [("certificateAuthorities", "certificateAuthorities"), ("tlogs", "tlogs"), ("ctlogs", "tlogs")]
        {
            refused(&verify(&lab, &root.clone().with(json!({part: theirs[from]}))), "does not hold");
        }
        refused(&verify(&lab, &json!("hunter2")), "no Sigstore trusted root");
    }
}

#[test]
fn cosign_accepts_what_the_stand_in_signs() {
    let (sigstore, folder) = (Sigstore::new(), Scratch::new());
    folder.write("root.json", sigstore.trusted_root().to_string());
    folder.write("image", "x");
    folder.write("bundle.json", sigstore.bundle_for(&digest_of(b"x"), SUBJECT).to_string());
    let signer = format!("--certificate-identity={SUBJECT} --certificate-oidc-issuer={ISSUER}");
    let trust = "--trusted-root=root.json --insecure-ignore-sct --type=https://sigstore.dev/cosign/sign/v1";
    run("cosign", &folder, &format!("verify-blob-attestation --bundle=bundle.json {signer} {trust} image"));
}

#[test]
fn an_image_is_installed_once_it_is_signed_and_a_new_policy_is_applied_to_it() {
    let (lab, sigstore) = (Lab::shared(), Sigstore::new());
    let (image, policy) = (lab.push([&settings("1")]), verify(&lab, &sigstore.trusted_root()));
    let both = policy.clone().with(json!({"publicKeySecret": "keys"}));
    for wrong in [both, json!({})] {
        assert_mentions(&lab.dry_run(&manifest(&lab, &image, &wrong)).refusal(), &["exactly one of publicKeySecret"]);
    }
    let bd = deploy(&lab, json!({"image": {"ref": image, "verify": policy}}));
    bd.wait_for_message("Unpacked", "no signature");
    assert!(!lab.exists(&settings("")));
    sigstore.publish(&lab, &image, &image, SUBJECT, Format::Bundle);
    bd.refresh();
    bd.ready();

    bd.edit(
        json!({"source": {"image": {"verify": {"keyless": {"identities": [{"issuer": ISSUER, "subject": "x"}]}}}}}),
    );
    bd.wait_for_message("Unpacked", "none of verify.keyless.identities");
    lab.assert_repaired(&settings("1"));
}

#[test]
fn a_catalog_must_be_signed_and_so_must_a_bundle_that_it_names_by_a_tag() {
    let (lab, sigstore) = (Lab::shared(), Sigstore::new());
    let publish = |operator: &Operator, image: &str| {
        let (package, name, version) = (&operator.package, operator.csv.name(), &operator.csv["spec"]["version"]);
        let identity = json!({"type": "olm.package", "value": {"packageName": package, "version": version}});
        let documents = [
            json!({"schema": "olm.package", "name": package, "defaultChannel": "stable"}),
            json!({"schema": "olm.channel", "package": package, "name": "stable", "entries": [{"name": name, "skipRange": "<2.0.0"}]}),
            json!({"schema": "olm.bundle", "package": package, "name": name, "image": image, "properties": [identity]}),
        ];
        let layer = Layer::files([("configs/index.json", documents.map(|document| document.to_string()).join("\n"))]);
        let labels = json!({"operators.operatorframework.io.index.configs.v1": "/configs"});
        lab.registry.push_labelled(&lab.unique("catalog"), "latest", &[layer], labels)
    };
    let sign = |image: &str| sigstore.publish(&lab, image, image, SUBJECT, Format::Bundle);
    let (first, second) = (lab.operator("op", "1.0.0"), lab.operator("op", "2.0.0"));
    let catalog = publish(&first, &lab.push_operator(&first));
    let (name, verify) = (catalog.split_once('@').unwrap().0, verify(&lab, &sigstore.trusted_root()));
    let bd = deploy(&lab, json!({"catalog": {"ref": name, "package": first.package, "verify": verify}}));
    bd.wait_for_message("Unpacked", &format!("{catalog}: it has no signature"));
    sign(&catalog);
    bd.refresh();
    bd.ready();

    let bundle = lab.push_operator(&second);
    run("crane", &Scratch::new(), &format!("tag {bundle} moving"));
    sign(&publish(&second, &format!("{}:moving", bundle.split_once('@').unwrap().0)));
    bd.refresh();
    bd.wait_for_message("Unpacked", &format!("{bundle}: it has no signature"));
    assert_eq!(bd.status()["installed"]["version"], "1.0.0");
    sign(&bundle);
    bd.refresh();
    eventually_eq(|| bd.status()["installed"]["version"].clone(), "2.0.0");
}
