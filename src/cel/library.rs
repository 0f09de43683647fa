//! The functions: the interpreter's own, those that Kubernetes adds, and the steps of the meter.

use std::cmp::Ordering;
use std::sync::{Arc, LazyLock};

use cel::common::types::{CelBool, CelInt, CelList, CelMap, CelString};
use cel::common::value::{CowVal, Val};
use cel::{Env, ExecutionError, Value, extensions};

use super::meter::{BYTES_IN_A_UNIT, Meter, weight};
use super::quantity;

/// No expression can spell this name.
pub const DISPATCH: &str = "@davit";

pub static ENV: LazyLock<Arc<Env>> = LazyLock::new(|| {
    let mut env = Env::stdlib();
    for extension in [
        extensions::strings,
        extensions::lists,
        extensions::sets,
        extensions::network,
        extensions::two_var_comprehensions,
    ] {
        env.add_extension(extension).expect("the extensions declare different functions");
    }
    Arc::new(env)
});

/// The first argument of [`DISPATCH`].
#[derive(Clone, Copy)]
pub enum Step {
    Read,
    EachByte,
    EachPair,
    Loop,
    Append,
    Equal,
    Unequal,
    /// A function of this file, by name.
    Call,
}

const STEPS: [Step; 8] =
    [Step::Read, Step::EachByte, Step::EachPair, Step::Loop, Step::Append, Step::Equal, Step::Unequal, Step::Call];

/// Whether this file has the function. A receiver counts among the operands.
pub fn has(name: &str, operands: usize) -> bool {
    match name {
        "matches" | "find" | "findAll" | "replace" | "join" | "isSorted" | "sum" | "min" | "max" => true,
        "indexOf" | "lastIndexOf" | "semver_compare" => operands == 2,
        _ => quantity::FUNCTIONS.contains(&name),
    }
}

pub fn dispatch<'a, 'b>(mut args: Vec<CowVal<'a, 'b>>, meter: &Meter) -> Result<CowVal<'a, 'b>, ExecutionError> {
    let number = |value: &CowVal| value.downcast_ref::<CelInt>().and_then(|it| usize::try_from(*it.inner()).ok());
    let [step, first, rest @ ..] = args.as_slice() else { return Err(meter.unsure()) };
    let step = *number(step).and_then(|at| STEPS.get(at)).ok_or_else(|| meter.unsure())?;
    let first = first.as_ref();
    let cost = match (step, rest) {
        (Step::Read, _) => weight(first),
        (Step::EachByte, _) => weight(first).saturating_mul(BYTES_IN_A_UNIT),
        (Step::EachPair, _) => weight(first).saturating_pow(2) / 16,
        (Step::Loop, [body]) => {
            let length = first.as_sizer().map_or(0, |range| *range.size().inner() as usize);
            length.saturating_mul(number(body).unwrap_or(1))
        }
        (Step::Append, _) if meter.has_unordered_list && first.downcast_ref::<CelList>().is_some() => {
            return Err(meter.unsure());
        }
        (Step::Append, _) => 0,
        (Step::Equal | Step::Unequal, [second]) => {
            let is_equal = equal(first, second.as_ref(), meter)?;
            return Ok(CowVal::owned(CelBool::from(is_equal == matches!(step, Step::Equal))));
        }
        (Step::Call, operands) => {
            let name = first.downcast_ref::<CelString>().map_or("", |name| name.inner());
            let operands: Result<Vec<_>, _> =
                operands.iter().map(|operand| Value::try_from(operand.as_ref())).collect();
            let result: Box<dyn Val> = call(name, &operands?, meter)?.try_into()?;
            return Ok(CowVal::Owned(result));
        }
        _ => return Err(meter.unsure()),
    };
    meter.charge(cost)?;
    Ok(args.swap_remove(1))
}

/// To the API server, two lists of type `set` or `map` are equal in any order. Which lists those are is not known here.
fn equal(left: &dyn Val, right: &dyn Val, meter: &Meter) -> Result<bool, ExecutionError> {
    if left.equals(right) {
        return Ok(true);
    }
    let is_container = left.downcast_ref::<CelList>().is_some() || left.downcast_ref::<CelMap>().is_some();
    if meter.has_unordered_list && is_container && in_any_order(&left.try_into()?) == in_any_order(&right.try_into()?) {
        return Err(meter.unsure());
    }
    Ok(false)
}

/// A hash that does not depend on the order of any list.
fn in_any_order(value: &Value) -> u64 {
    let mix = |parts: [u64; 2]| crate::hash::short(parts.map(u64::to_le_bytes));
    match value {
        Value::List(items) => items.iter().map(|item| mix([0, in_any_order(item)])).fold(1, u64::wrapping_add),
        Value::Map(fields) => {
            let fields = fields.map.iter().map(|(key, value)| mix([in_any_order(&key.into()), in_any_order(value)]));
            fields.fold(2, u64::wrapping_add)
        }
        Value::Timestamp(time) => time.timestamp() as u64,
        other => crate::hash::short([format!("{other:?}")]),
    }
}

fn call(name: &str, operands: &[Value], meter: &Meter) -> Result<Value, ExecutionError> {
    let result = match operands {
        _ if quantity::FUNCTIONS.contains(&name) => quantity::call(name, operands),
        [Value::String(left), Value::String(right)] if name == "semver_compare" => compare_versions(left, right),
        [Value::String(text), rest @ ..] => on_text(name, text, rest, meter)?,
        [Value::List(items), rest @ ..] => on_list(name, items, rest, meter)?,
        _ => None,
    };
    result.ok_or_else(|| meter.unsure())
}

/// OLM's function for constraints. It takes `v1.2` for 1.2.0.
fn compare_versions(left: &str, right: &str) -> Option<Value> {
    let parse = |text: &str| {
        let bare = text.trim().trim_start_matches('v');
        ["", ".0", ".0.0"].iter().find_map(|padding| semver::Version::parse(&format!("{bare}{padding}")).ok())
    };
    Some(Value::Int(parse(left)?.cmp_precedence(&parse(right)?) as i64))
}

fn on_text(name: &str, text: &str, operands: &[Value], meter: &Meter) -> Result<Option<Value>, ExecutionError> {
    let most = |limit: &[Value]| match limit {
        [] => Some(usize::MAX),
        [Value::Int(limit)] => Some(usize::try_from(*limit).unwrap_or(usize::MAX)),
        _ => None,
    };
    let position = |at: Option<usize>| Value::Int(at.map_or(-1, |at| text[..at].chars().count() as i64));
    Ok(match (name, operands) {
        ("matches", [Value::String(pattern)]) => Some(Value::Bool(meter.regex(pattern, text)?.is_match(text))),
        ("find", [Value::String(pattern)]) => {
            Some(meter.regex(pattern, text)?.find(text).map_or("", |found| found.as_str()).into())
        }
        ("findAll", [Value::String(pattern), limit @ ..]) => {
            meter.charge(text.len())?;
            let regex = meter.regex(pattern, text)?;
            most(limit).map(|most| Vec::from_iter(regex.find_iter(text).take(most).map(|found| found.as_str())).into())
        }
        ("replace", [Value::String(old), Value::String(new), limit @ ..]) => {
            meter.charge(text.matches(old.as_str()).count().saturating_mul(1 + new.len()) / BYTES_IN_A_UNIT)?;
            most(limit).map(|most| text.replacen(old.as_str(), new, most).into())
        }
        ("indexOf", [Value::String(part)]) => Some(position(text.find(part.as_str()))),
        ("lastIndexOf", [Value::String(part)]) => Some(position(text.rfind(part.as_str()))),
        _ => None,
    })
}

fn on_list(name: &str, items: &[Value], operands: &[Value], meter: &Meter) -> Result<Option<Value>, ExecutionError> {
    let position = |at: Option<usize>| Value::Int(at.map_or(-1, |at| at as i64));
    let extreme = |side: Ordering| {
        let best = items
            .iter()
            .try_fold(items.first()?, |best, item| Some(if item.partial_cmp(best)? == side { item } else { best }));
        best.cloned()
    };
    let join = |separator: &str| {
        let texts = items.iter().map(|item| if let Value::String(text) = item { Some(text.as_str()) } else { None });
        texts.collect::<Option<Vec<_>>>().map(|texts| texts.join(separator).into())
    };
    Ok(match (name, operands) {
        ("min", []) => extreme(Ordering::Less),
        ("max", []) => extreme(Ordering::Greater),
        ("sum", []) => sum(items),
        ("isSorted", []) => {
            let mut orders = items.windows(2).map(|pair| pair[0].partial_cmp(&pair[1]));
            orders.try_fold(true, |is_sorted, order| Some(is_sorted & order?.is_le())).map(Value::Bool)
        }
        ("indexOf", [wanted]) => Some(position(items.iter().position(|item| item == wanted))),
        ("lastIndexOf", [wanted]) => Some(position(items.iter().rposition(|item| item == wanted))),
        ("join", []) => join(""),
        ("join", [Value::String(separator)]) => {
            meter.charge(items.len().saturating_mul(separator.len()) / BYTES_IN_A_UNIT)?;
            join(separator)
        }
        _ => None,
    })
}

fn sum(items: &[Value]) -> Option<Value> {
    let Some((first, rest)) = items.split_first() else { return Some(Value::Int(0)) };
    rest.iter().try_fold(first.clone(), |sum, item| match (sum, item) {
        (Value::Int(sum), Value::Int(item)) => sum.checked_add(*item).map(Value::Int),
        (Value::UInt(sum), Value::UInt(item)) => sum.checked_add(*item).map(Value::UInt),
        (Value::Float(sum), Value::Float(item)) => Some(Value::Float(sum + item)),
        (Value::Duration(sum), Value::Duration(item)) => sum.checked_add(item).map(Value::Duration),
        _ => None,
    })
}
