use super::*;

const BUNDLE: &str = "--new-bundle-format=true";
const TAG: &str = "--new-bundle-format=false";
const AS_REFERRER: &str = "--new-bundle-format=false --registry-referrers-mode=oci-1-1";

struct Signer(Scratch);

impl Signer {
    fn new() -> Self {
        let signer = Self(Scratch::new());
        Run::of(signer.cosign().arg("generate-key-pair")).output();
        signer
    }

    fn cosign(&self) -> Command {
        let mut cosign = command(tool("cosign"), &self.0);
        cosign.env("COSIGN_PASSWORD", "").env("COSIGN_EXPERIMENTAL", "1");
        cosign
    }

    fn sign(&self, image: &str, format: &str) {
        let offline = ["--use-signing-config=false", "--tlog-upload=false"];
        let mut cosign = self.cosign();
        cosign.env("TUF_MIRROR", format!("http://{}", image.split('/').next().unwrap()));
        Run::of(cosign.args(["sign", "--yes", "--key=cosign.key"]).args(format.split(' ')).args(offline).arg(image))
            .output();
    }

    fn public_key(&self) -> String {
        std::fs::read_to_string(self.0.join("cosign.pub")).unwrap()
    }
}

fn verify(lab: &Lab, keys: Value) -> Value {
    json!({"source": {"image": {"verify": {"publicKeySecret": system_secret(lab, "keys", keys)}}}})
}

/// The tag under which cosign keeps an image's signatures.
fn signatures_of(image: &str, suffix: &str) -> String {
    image.replace("@sha256:", ":sha256-") + suffix
}

fn only_a_signature_by_the_key_for_the_digest_counts(format: &str, suffix: &str) {
    let (lab, ours, theirs) = (Lab::shared(), Signer::new(), Signer::new());
    let (first, second) = (lab.push([&settings("1")]), lab.push([&settings("2")]));
    let bd = lab.deploy_with(&first, verify(&lab, json!({"a": Signer::new().public_key(), "b": ours.public_key()})));
    bd.wait_for_message("Unpacked", "no signature");
    theirs.sign(&first, format);
    bd.refresh();
    bd.wait_for_message("Unpacked", "none of the keys");
    assert!(!lab.exists(&settings("")));
    ours.sign(&first, format);
    bd.refresh();
    bd.ready();

    run("crane", &ours.0, &format!("copy {} {}", signatures_of(&first, suffix), signatures_of(&second, suffix)));
    bd.pin(&second);
    bd.wait_for_message("Unpacked", "another digest");
    lab.assert_repaired(&settings("1"));
    assert_eq!(lab.version(), "1");
}

#[test]
fn a_sigstore_bundle_is_checked() {
    only_a_signature_by_the_key_for_the_digest_counts(BUNDLE, "");
}

#[test]
fn a_signature_under_a_tag_is_checked() {
    only_a_signature_by_the_key_for_the_digest_counts(TAG, ".sig");
}

#[test]
fn the_referrers_api_is_used_where_there_is_one() {
    let (lab, signer) = (Lab::shared(), Signer::new());
    let (image, front) = (lab.push([&settings("1")]), Front::of(lab.registry));
    signer.sign(&image, BUNDLE);
    let list = run("crane", &signer.0, &format!("manifest {}", signatures_of(&image, "")));
    front.set_rule(move |seen| match &seen.path {
        path if path.contains("/referrers/") => Reply::Body(list.clone().into()),
        path if path.contains("/sha256-") => Reply::Status(404, "Server", "front".into()),
        _ => Reply::Forward,
    });
    lab.deploy_with(&front.route(&image), verify(&lab, json!({"key": signer.public_key()}))).ready();
}

#[test]
fn a_failing_referrers_api_is_not_taken_for_a_lack_of_signatures() {
    let (lab, signer) = (Lab::shared(), Signer::new());
    let (image, front) = (lab.push([&settings("1")]), Front::of(lab.registry));
    front.set_rule(|seen| match seen.path.contains("/referrers/") {
        true => Reply::Status(503, "Server", "front".into()),
        false => Reply::Forward,
    });
    let bd = lab.deploy_with(&front.route(&image), verify(&lab, json!({"key": signer.public_key()})));
    bd.wait_for_message("Unpacked", "503");
}

#[test]
fn what_is_installed_or_stored_is_checked_too() {
    let (lab, signer) = (Lab::shared(), Signer::new());
    let (stored, installed) = (lab.push([&settings("1")]), lab.push([&settings("2")]));
    let bd = lab.deploy(&stored);
    bd.ready();
    bd.pin(&installed);
    bd.ready();

    bd.edit(verify(&lab, json!({"key": "no key"})));
    bd.wait_for_message("Unpacked", "no ECDSA, RSA or Ed25519 public key");
    verify(&lab, json!({"key": signer.public_key()}));
    bd.wait_for_message("Unpacked", "no signature");
    assert!(!bd.is("Ready"));
    signer.sign(&installed, BUNDLE);
    bd.refresh();
    bd.ready();

    bd.pin(&stored);
    bd.wait_for_message("Unpacked", "no signature");
    assert_eq!(lab.version(), "2");
}

#[test]
fn every_type_of_key_that_cosign_imports_is_checked() {
    let lab = Lab::shared();
    let kinds = [
        "RSA -pkeyopt rsa_keygen_bits:2048",
        "ED25519",
        "EC -pkeyopt ec_paramgen_curve:P-384",
        "EC -pkeyopt ec_paramgen_curve:P-521",
    ];
    for kind in kinds {
        let signer = Signer(Scratch::new());
        Run::of(command("openssl", &signer.0).args(format!("genpkey -out own.key -algorithm {kind}").split(' ')))
            .output();
        Run::of(signer.cosign().args(["import-key-pair", "--key=own.key", "--output-key-prefix=cosign"])).output();
        let verify = &verify(&lab, json!({"key": signer.public_key()}))["source"]["image"]["verify"];
        for format in [BUNDLE, TAG] {
            let image = lab.push([&settings(&format!("{kind}{format}"))]);
            signer.sign(&image, format);
            assert_mentions(&keyless::render(&lab, &image, verify).output(), &[kind]);
        }
    }
}

#[test]
fn a_signature_in_the_older_format_is_found_among_the_referrers() {
    let (lab, ours, theirs) = (Lab::shared(), Signer::new(), Signer::new());
    let image = lab.push([&settings("1")]);
    let verify = &verify(&lab, json!({"key": ours.public_key()}))["source"]["image"]["verify"];
    theirs.sign(&image, AS_REFERRER);
    assert_mentions(&keyless::render(&lab, &image, verify).error(), &["none of the keys"]);
    ours.sign(&image, AS_REFERRER);
    keyless::render(&lab, &image, verify).output();
}
