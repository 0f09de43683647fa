//! Puts a failure to reach the API server in plain words.

use super::ApiError;
use crate::text;

pub(super) fn unreachable(error: &kube::Error) -> ApiError {
    ApiError::Unreachable(in_plain_words(&text::with_causes(error)))
}

/// Why there was no answer, without the names of the layers that the failure passed through.
fn in_plain_words(chain: &str) -> String {
    const LAYERS: [&str; 5] = ["ServiceError", "HyperError", "client error", "tcp connect error", "connection error"];
    const CAUSES: [(&str, &str); 8] = [
        ("Connection refused", "it refuses the connection"),
        ("dns error", "its host name cannot be resolved"),
        ("invalid peer certificate", "its TLS certificate is not trusted"),
        ("received corrupt message", "it does not speak TLS"),
        ("Connection reset", "it closed the connection"),
        ("connection closed", "it closed the connection"),
        ("tls handshake eof", "it closed the connection"),
        ("deadline has elapsed", "the connection timed out"),
    ];
    let is_layer = |part: &&str| LAYERS.iter().any(|layer| part.starts_with(layer));
    let rest = chain.split(": ").skip_while(is_layer).collect::<Vec<_>>().join(": ");
    match CAUSES.iter().find(|(sign, _)| rest.starts_with(sign)) {
        // The detail tells an expired certificate from one for another name.
        Some((sign, cause)) if sign.contains("certificate") => format!("{cause}{}", &rest[sign.len()..]),
        Some((_, cause)) => (*cause).into(),
        None if rest.is_empty() => chain.into(),
        None => rest.split(" (os error ").take(1).collect(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_failure_to_connect_loses_its_layers_and_keeps_its_cause() {
        for (cause, plain) in [
            ("dns error: failed to lookup address information: Try again", "its host name cannot be resolved"),
            ("tcp connect error: No route to host (os error 113)", "No route to host"),
            ("invalid peer certificate: UnknownIssuer", "its TLS certificate is not trusted: UnknownIssuer"),
        ] {
            assert_eq!(in_plain_words(&format!("ServiceError: client error (Connect): {cause}")), plain);
        }
        assert_eq!(in_plain_words("HTTP 502: connection error"), "HTTP 502: connection error");
    }
}
