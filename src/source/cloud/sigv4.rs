//! AWS Signature Version 4, for a POST without a query.

use std::collections::BTreeMap;

use jiff::Timestamp;
use reqwest::Url;
use ring::hmac;
use sha2::{Digest, Sha256};

pub struct Credentials {
    pub access_key: String,
    pub secret_key: String,
    pub session_token: String,
}

pub struct Message<'a> {
    pub url: &'a Url,
    /// Names are in lower case. `host` and `x-amz-date` are signed besides.
    pub headers: &'a [(&'static str, &'a str)],
    pub body: &'a [u8],
    pub region: &'a str,
    pub service: &'a str,
    pub time: Timestamp,
}

impl Message<'_> {
    /// The value of `x-amz-date`.
    pub fn date(&self) -> String {
        self.time.strftime("%Y%m%dT%H%M%SZ").to_string()
    }

    pub fn authorization(&self, credentials: &Credentials) -> String {
        let (date, hash) = (self.date(), |data: &[u8]| hex::encode(Sha256::digest(data)));
        let mut headers = BTreeMap::from([("host", self.url.authority()), ("x-amz-date", &date)]);
        headers.extend(self.headers.iter().copied());
        let names = headers.keys().copied().collect::<Vec<_>>().join(";");
        let lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
        let canonical = format!("POST\n{}\n\n{lines}\n{names}\n{}", self.url.path(), hash(self.body));

        let steps = [&date[..8], self.region, self.service, "aws4_request"];
        let scope = steps.join("/");
        let to_sign = format!("AWS4-HMAC-SHA256\n{date}\n{scope}\n{}", hash(canonical.as_bytes()));
        let sign = |key: Vec<u8>, text: &str| {
            hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, &key), text.as_bytes()).as_ref().to_vec()
        };
        let key = steps.into_iter().fold(format!("AWS4{}", credentials.secret_key).into_bytes(), sign);
        let (access_key, signature) = (&credentials.access_key, hex::encode(sign(key, &to_sign)));
        format!("AWS4-HMAC-SHA256 Credential={access_key}/{scope}, SignedHeaders={names}, Signature={signature}")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cases post-vanilla, post-header-key-sort and post-x-www-form-urlencoded of AWS's published test suite.
    #[test]
    fn signs_as_aws_documents() {
        let (access_key, secret_key) = ("AKIDEXAMPLE".into(), "wJalrXUtnFEMI/K7MDENG+bPxRfiCYEXAMPLEKEY".into());
        let credentials = Credentials { access_key, secret_key, session_token: String::new() };
        let (url, time) = ("https://example.amazonaws.com".parse().unwrap(), "2015-08-30T12:36:00Z".parse().unwrap());
        let form = [("content-type", "application/x-www-form-urlencoded")];
        for (headers, body, names, signature) in [
            (&[][..], "", "host", "5da7c1a2acd57cee7505fc6676e4e544621c30862966e37dddb68e92efbe5d6b"),
            (
                &[("my-header1", "value1")],
                "",
                "host;my-header1",
                "c5410059b04c1ee005303aed430f6e6645f61f4dc9e1461ec8f8916fdf18852c",
            ),
            (
                &form,
                "Param1=value1",
                "content-type;host",
                "ff11897932ad3f4e8b18135d722051e5ac45fc38421b1da7b9d196a0fe09473a",
            ),
        ] {
            let message =
                Message { url: &url, headers, body: body.as_bytes(), region: "us-east-1", service: "service", time };
            let expected = format!(
                "AWS4-HMAC-SHA256 Credential=AKIDEXAMPLE/20150830/us-east-1/service/aws4_request, \
                 SignedHeaders={names};x-amz-date, Signature={signature}"
            );
            assert_eq!(message.authorization(&credentials), expected);
        }
    }
}
