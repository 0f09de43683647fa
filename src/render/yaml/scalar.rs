//! What a scalar means to go-yaml v2, and what becomes of it on its way to JSON.

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};
use serde_json::Value;

use super::cause::Cause;

#[derive(Clone, Debug, PartialEq)]
pub enum Scalar {
    Null,
    Bool(bool),
    Int(i64),
    /// An integer past `i64`.
    Unsigned(u64),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// `tag` is the name of a standard tag, such as `str`. Any other tag makes text.
    pub fn tagged(text: String, tag: Option<&str>) -> Result<Self, Cause> {
        match (tag, resolve(&text)) {
            (Some("binary"), _) => {
                let data = decode_base64(&text).ok_or(Cause::NotBase64)?;
                String::from_utf8(data).map(Self::Text).map_err(|_| Cause::NotText)
            }
            (Some("float"), Some(Self::Int(int))) => Ok(Self::Float(int as f64)),
            (Some("null"), Some(found @ Self::Null))
            | (Some("bool"), Some(found @ Self::Bool(_)))
            | (Some("int"), Some(found @ (Self::Int(_) | Self::Unsigned(_))))
            | (Some("float"), Some(found @ Self::Float(_))) => Ok(found),
            (Some("null" | "bool" | "int" | "float"), _) => Err(Cause::WrongTag),
            _ => Ok(Self::Text(text)),
        }
    }

    pub fn into_value(self) -> Result<Value, Cause> {
        Ok(match self {
            Self::Null => Value::Null,
            Self::Bool(value) => value.into(),
            Self::Int(value) => value.into(),
            Self::Unsigned(value) => number(value as f64),
            Self::Float(value) if value.is_finite() => number(value),
            Self::Float(_) => return Err(Cause::NotFinite),
            Self::Text(text) => text.into(),
        })
    }

    pub fn into_key(self) -> Result<String, Cause> {
        match self {
            Self::Null => Err(Cause::NullKey),
            Self::Unsigned(_) => Err(Cause::HugeKey),
            Self::Bool(value) => Ok(value.to_string()),
            Self::Int(value) => Ok(value.to_string()),
            Self::Float(value) => Ok(float_key(value as f32)),
            Self::Text(text) => Ok(text),
        }
    }
}

/// The meaning of an unquoted scalar, unless it is text.
pub fn resolve(text: &str) -> Option<Scalar> {
    Some(match text {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => Scalar::Bool(true),
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => Scalar::Bool(false),
        ".nan" | ".NaN" | ".NAN" => Scalar::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Scalar::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Scalar::Float(f64::NEG_INFINITY),
        _ => match text.bytes().next()? {
            b'.' if underscores_separate_digits(text) => float(&text.replace('_', ""))?,
            b'0'..=b'9' | b'+' | b'-' => {
                let digits = text.replace('_', "");
                integer(&digits).or_else(|| float(&digits))?
            }
            _ => return None,
        },
    })
}

fn underscores_separate_digits(text: &str) -> bool {
    let digit = |c: char| c.is_ascii_digit();
    text.split('_')
        .zip(text.split('_').skip(1))
        .all(|(before, after)| before.ends_with(digit) && after.starts_with(digit))
}

/// Go's integer literals, with a sign.
fn integer(text: &str) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.split_at_checked(2) {
        Some(("0x" | "0X", digits)) => (16, digits),
        Some(("0o" | "0O", digits)) => (8, digits),
        Some(("0b" | "0B", digits)) => (2, digits),
        _ if unsigned.starts_with('0') => (8, unsigned),
        _ => (10, unsigned),
    };
    // go-yaml has a second try at binary, which takes a sign after the prefix.
    if digits.starts_with(['+', '-']) && !text.starts_with("0b") {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    let value = if text.starts_with('-') { -magnitude } else { magnitude };
    let large = || u64::try_from(value).ok().filter(|_| unsigned.len() == text.len()).map(Scalar::Unsigned);
    i64::try_from(value).ok().map(Scalar::Int).or_else(large)
}

fn float(text: &str) -> Option<Scalar> {
    text.parse().ok().filter(|value: &f64| value.is_finite()).map(Scalar::Float)
}

/// Go writes a whole float without a point, and kubectl then reads an integer.
pub fn number(value: f64) -> Value {
    value.to_string().parse::<i64>().map_or_else(|_| value.into(), Value::from)
}

/// Go's shortest `%g`.
fn float_key(value: f32) -> String {
    let scientific = format!("{value:e}");
    match scientific.split_once('e').and_then(|(digits, exponent)| Some((digits, exponent.parse::<i32>().ok()?))) {
        Some((_, -4..6)) => value.to_string(),
        Some((digits, exponent)) => format!("{digits}e{exponent:+03}"),
        None if value.is_nan() => ".nan".into(),
        None if value < 0.0 => "-.inf".into(),
        None => ".inf".into(),
    }
}

/// Go's standard base64, which skips line breaks.
pub fn decode_base64(text: &str) -> Option<Vec<u8>> {
    const GO: GeneralPurpose = GeneralPurpose::new(
        &base64::alphabet::STANDARD,
        GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true),
    );
    GO.decode(text.replace(['\r', '\n'], "")).ok()
}
