//! A private Sigstore that signs as cosign does, since the real services cannot run here.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use rcgen::{
    BasicConstraints, Certificate, CertificateParams, CustomExtension, DnType, ExtendedKeyUsagePurpose, IsCa, Issuer,
    KeyPair, KeyUsagePurpose, PublicKeyData, SanType, SigningKey, date_time_ymd,
};
use sha2::{Digest, Sha256};

use crate::lab::*;

pub const ISSUER: &str = "https://issuer.example";
const BUNDLE_TYPE: &str = "application/vnd.dev.sigstore.bundle.v0.3+json";
/// Noon on 1 January 2024, the one day on which the signers' certificates are valid.
pub const IN_TIME: i64 = 1_704_110_400;

pub struct Sigstore {
    authority: Certificate,
    issuer: Issuer<'static, KeyPair>,
    log: KeyPair,
    /// The time that the log gives an entry.
    pub now: i64,
}

#[derive(Clone, Copy)]
pub enum Format {
    Bundle,
    /// The older one, under a `.sig` tag.
    Tag,
}

fn sha256(data: impl AsRef<[u8]>) -> Value {
    json!({"algorithm": "sha256", "value": hex::encode(Sha256::digest(data))})
}

fn new_key() -> KeyPair {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap()
}

fn sign(key: &KeyPair, message: impl AsRef<[u8]>) -> String {
    STANDARD.encode(key.sign(message.as_ref()).unwrap())
}

impl Sigstore {
    pub fn new() -> Self {
        let (mut parameters, key) = (CertificateParams::default(), new_key());
        parameters.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        parameters.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        parameters.distinguished_name.push(DnType::CommonName, "sigstore");
        let authority = parameters.self_signed(&key).unwrap();
        Self { authority, issuer: Issuer::new(parameters, key), log: new_key(), now: IN_TIME }
    }

    fn log_id(&self) -> [u8; 32] {
        Sha256::digest(self.log.subject_public_key_info()).into()
    }

    pub fn trusted_root(&self) -> Value {
        let valid = json!({"start": "2020-01-01T00:00:00Z"});
        let key = STANDARD.encode(self.log.subject_public_key_info());
        json!({
            "mediaType": "application/vnd.dev.sigstore.trustedroot+json;version=0.1",
            "tlogs": [{
                "baseUrl": "https://log.invalid", "hashAlgorithm": "SHA2_256", "logId": {"keyId": STANDARD.encode(self.log_id())},
                "publicKey": {"rawBytes": key, "keyDetails": "PKIX_ECDSA_P256_SHA_256", "validFor": valid},
            }],
            "certificateAuthorities": [{
                "uri": "https://ca.invalid", "subject": {"organization": "lab", "commonName": "sigstore"}, "validFor": valid,
                "certChain": {"certificates": [{"rawBytes": STANDARD.encode(self.authority.der())}]},
            }],
        })
    }

    fn certify(&self, subject: &str, key: &KeyPair) -> Certificate {
        let mut parameters = CertificateParams::default();
        (parameters.not_before, parameters.not_after) = (date_time_ymd(2024, 1, 1), date_time_ymd(2024, 1, 2));
        parameters.subject_alt_names = vec![SanType::URI(subject.try_into().unwrap())];
        parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
        parameters.extended_key_usages = vec![ExtendedKeyUsagePurpose::CodeSigning];
        parameters.custom_extensions =
            vec![CustomExtension::from_oid_content(&[1, 3, 6, 1, 4, 1, 57264, 1, 1], ISSUER.into())];
        parameters.signed_by(key, &self.issuer).unwrap()
    }

    /// The log's entry, and its promise to include that.
    fn record(&self, kind: &str, spec: Value) -> (Value, String) {
        let body = STANDARD.encode(json!({"apiVersion": "0.0.1", "kind": kind, "spec": spec}).to_string());
        let entry =
            json!({"body": body, "integratedTime": self.now, "logID": hex::encode(self.log_id()), "logIndex": 0});
        let promise = sign(&self.log, entry.to_string());
        (entry, promise)
    }

    /// Replaces the signatures of `image` in that format by one of `subject` for the digest of `signed`.
    pub fn publish(&self, lab: &Lab, image: &str, signed: &str, subject: &str, format: Format) {
        let key = new_key();
        let (certificate, digest) = (self.certify(subject, &key), signed.split_once('@').unwrap().1);
        let (repository, tag) = image.split_once('/').unwrap().1.split_once('@').unwrap();
        let tag = tag.replace(':', "-");
        match format {
            Format::Tag => {
                lab.registry.push(repository, &format!("{tag}.sig"), &[self.payload(digest, &key, &certificate)]);
            }
            Format::Bundle => {
                let bundle = self.bundle(digest, &key, &certificate).to_string();
                let layer = Layer { media_type: BUNDLE_TYPE.into(), ..Layer::raw(bundle.into()) };
                let member = lab.registry.push_member(repository, &[layer]);
                let index = json!({"schemaVersion": 2, "mediaType": "application/vnd.oci.image.index.v1+json", "manifests": [member]});
                lab.registry.push_manifest(repository, &tag, &index);
            }
        }
    }

    fn payload(&self, digest: &str, key: &KeyPair, certificate: &Certificate) -> Layer {
        let critical = json!({"type": "cosign container image signature", "image": {"docker-manifest-digest": digest}});
        let payload = json!({"critical": critical}).to_string();
        let signature = sign(key, &payload);
        let logged = json!({"content": signature, "publicKey": {"content": STANDARD.encode(certificate.pem())}});
        let (entry, promise) =
            self.record("hashedrekord", json!({"data": {"hash": sha256(&payload)}, "signature": logged}));
        let annotations = json!({
            "dev.cosignproject.cosign/signature": signature,
            "dev.sigstore.cosign/certificate": certificate.pem(),
            "dev.sigstore.cosign/chain": self.authority.pem(),
            "dev.sigstore.cosign/bundle": json!({"SignedEntryTimestamp": promise, "Payload": entry}).to_string(),
        });
        let media_type = "application/vnd.dev.cosign.simplesigning.v1+json".into();
        Layer { media_type, bytes: payload.into(), descriptor: json!({"annotations": annotations}) }
    }

    pub fn bundle_for(&self, digest: &str, subject: &str) -> Value {
        let key = new_key();
        self.bundle(digest, &key, &self.certify(subject, &key))
    }

    fn bundle(&self, digest: &str, key: &KeyPair, certificate: &Certificate) -> Value {
        const TYPE: &str = "application/vnd.in-toto+json";
        let statement = json!({
            "_type": "https://in-toto.io/Statement/v1", "predicateType": "https://sigstore.dev/cosign/sign/v1",
            "subject": [{"digest": {"sha256": digest.strip_prefix("sha256:")}, "annotations": {}}], "predicate": {},
        })
        .to_string();
        let signature = sign(key, format!("DSSEv1 {} {TYPE} {} {statement}", TYPE.len(), statement.len()));
        let envelope =
            json!({"payload": STANDARD.encode(&statement), "payloadType": TYPE, "signatures": [{"sig": signature}]});
        let signatures = json!([{"signature": signature, "verifier": STANDARD.encode(certificate.pem())}]);
        let spec = json!({"envelopeHash": sha256(envelope.to_string()), "payloadHash": sha256(&statement), "signatures": signatures});
        let (entry, promise) = self.record("dsse", spec);
        // The log holds this entry alone, so its root is the hash of that leaf.
        let root = STANDARD
            .encode(Sha256::digest([vec![0], STANDARD.decode(entry["body"].as_str().unwrap()).unwrap()].concat()));
        let note = format!("log.invalid - 1\n1\n{root}\n");
        let witness = STANDARD.encode([&self.log_id()[..4], &self.log.sign(note.as_bytes()).unwrap()].concat());
        let checkpoint = json!({"envelope": format!("{note}\n— log.invalid {witness}\n")});
        let entry = json!({
            "logIndex": "0", "logId": {"keyId": STANDARD.encode(self.log_id())}, "kindVersion": {"kind": "dsse", "version": "0.0.1"},
            "integratedTime": self.now.to_string(), "inclusionPromise": {"signedEntryTimestamp": promise}, "canonicalizedBody": entry["body"],
            "inclusionProof": {"logIndex": "0", "rootHash": root, "treeSize": "1", "hashes": [], "checkpoint": checkpoint},
        });
        let material = json!({"certificate": {"rawBytes": STANDARD.encode(certificate.der())}, "tlogEntries": [entry]});
        json!({"mediaType": BUNDLE_TYPE, "verificationMaterial": material, "dsseEnvelope": envelope})
    }
}
