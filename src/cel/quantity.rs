//! Kubernetes' functions on quantities, such as `500Mi`.

use std::sync::{Arc, LazyLock};

use cel::Value;
use cel::objects::Opaque;
use regex::Regex;

/// `isInteger` and `asInteger` are left out: they depend on how the API server happens to hold the number.
pub const FUNCTIONS: [&str; 9] =
    ["quantity", "isQuantity", "sign", "compareTo", "isGreaterThan", "isLessThan", "add", "sub", "asApproximateFloat"];

const ONE: i128 = 1_000_000_000;

static GRAMMAR: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"^([-+]?[0-9]+)(?:\.([0-9]*))?(?:([KMGTPE])i|([numkMGTPE])|[eE]([-+]?[0-9]{1,4}))?$")
        .expect("it is valid")
});

/// In billionths.
#[derive(Debug, PartialEq, Eq)]
struct Quantity(i128);

impl Opaque for Quantity {
    fn runtime_type_name(&self) -> &str {
        "kubernetes.Quantity"
    }
}

/// `None` also where the API server would round or cap the number.
fn parse(text: &str) -> Option<i128> {
    let parts = GRAMMAR.captures(text)?;
    let part = |at| parts.get(at).map(|found| found.as_str());
    let fraction = part(2).unwrap_or_default();
    let mut number: i128 = format!("{}{fraction}", part(1)?).parse().ok()?;
    if let Some(prefix) = part(3) {
        number = number.checked_mul(1024i128.pow("KMGTPE".find(prefix)? as u32 + 1))?;
    }
    let exponent = match (part(4), part(5)) {
        (Some(prefix), _) => 3 * "num kMGTPE".find(prefix)? as i32 - 9,
        (_, exponent) => exponent.map_or(Some(0), |exponent| exponent.parse().ok())?,
    };
    let exponent = exponent + 9 - i32::try_from(fraction.len()).ok()?;
    let scale = 10i128.checked_pow(exponent.unsigned_abs())?;
    let scaled =
        if exponent >= 0 { number.checked_mul(scale)? } else { (number % scale == 0).then(|| number / scale)? };
    (scaled.checked_abs()? <= i128::from(i64::MAX) * ONE).then_some(scaled)
}

/// The API server also takes some odd forms, such as `.5` or `Ki`.
fn is_quantity(text: &str) -> Option<bool> {
    static ODD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"^[-+]?[0-9]*\.?[0-9]*[eEinumkKMGTP]*[-+]?[0-9]*$").expect("it is valid"));
    if GRAMMAR.is_match(text) { Some(true) } else { (text.is_empty() || !ODD.is_match(text)).then_some(false) }
}

pub fn call(name: &str, operands: &[Value]) -> Option<Value> {
    let make = |billionths| Value::Opaque(Arc::new(Quantity(billionths)));
    let read = |value: &Value| match value {
        Value::Opaque(opaque) => opaque.downcast_ref::<Quantity>().map(|quantity| quantity.0),
        Value::Int(number) => Some(i128::from(*number) * ONE),
        _ => None,
    };
    Some(match (name, operands) {
        ("quantity", [Value::String(text)]) => make(parse(text)?),
        ("isQuantity", [Value::String(text)]) => Value::Bool(is_quantity(text)?),
        ("sign", [one]) => Value::Int(read(one)?.signum() as i64),
        ("asApproximateFloat", [one]) => Value::Float(read(one)? as f64 / ONE as f64),
        ("compareTo", [one, other]) => Value::Int(read(one)?.cmp(&read(other)?) as i64),
        ("isGreaterThan", [one, other]) => Value::Bool(read(one)? > read(other)?),
        ("isLessThan", [one, other]) => Value::Bool(read(one)? < read(other)?),
        ("add", [one, other]) => make(read(one)?.checked_add(read(other)?)?),
        ("sub", [one, other]) => make(read(one)?.checked_sub(read(other)?)?),
        _ => return None,
    })
}
