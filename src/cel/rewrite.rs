//! Puts a meter into an expression. The interpreter only counts iterations, and thirty of those can fill any memory.
//!
//! Every value that is read is charged by its size, and every loop by its length and its body. No other step makes more
//! than it is given, except for a few functions, which are charged on their own.

use cel::IdedExpr;
use cel::common::ast::{CallExpr, EntryExpr, Expr, LiteralValue, operators};

use super::library::{self, ENV, Step};
use super::meter::BYTES_IN_A_UNIT;

/// The interpreter recurses. Without optimisation, this many levels and their meters take half of a thread's stack.
const MOST_LEVELS: usize = 40;
/// What these make or take has no bound in the size of their arguments.
const UNBOUNDED: [&str; 2] = ["format", "lists.range"];
const QUADRATIC: [&str; 6] =
    ["distinct", "indexOf", "lastIndexOf", "sets.contains", "sets.equivalent", "sets.intersects"];

/// Why an expression cannot be evaluated at all.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Flaw {
    #[error("{0}")]
    Syntax(String),
    #[error("davit has no function {0}")]
    NoFunction(String),
    #[error("it is too long or too deeply nested")]
    TooComplex,
}

pub fn metered(tree: &mut IdedExpr) -> Result<(), Flaw> {
    visit(tree, 0).map(drop)
}

/// Returns the cost of running through the node once, its reads and loops aside.
fn visit(node: &mut IdedExpr, level: usize) -> Result<usize, Flaw> {
    let is_read = is_path(node);
    let cost = visit_inside(node, level + usize::from(is_read))?;
    if is_read {
        wrap(node, Step::Read);
    }
    Ok(cost)
}

/// A variable, or a part of one. The accumulator of a loop holds only what has been paid for.
fn is_path(node: &IdedExpr) -> bool {
    match &node.expr {
        Expr::Ident(name) => !name.starts_with('@'),
        Expr::Select(select) => !select.test && is_path(&select.operand),
        Expr::Call(call) => call.func_name == operators::INDEX && call.args.first().is_some_and(is_path),
        _ => false,
    }
}

fn visit_inside(node: &mut IdedExpr, level: usize) -> Result<usize, Flaw> {
    if level > MOST_LEVELS {
        return Err(Flaw::TooComplex);
    }
    let level = level + 1;
    let inner = match &mut node.expr {
        Expr::Ident(_) => 0,
        Expr::Literal(LiteralValue::String(text)) => text.inner().len() / BYTES_IN_A_UNIT,
        Expr::Literal(LiteralValue::Bytes(bytes)) => bytes.inner().len() / BYTES_IN_A_UNIT,
        Expr::Literal(_) => 0,
        Expr::Select(select) => {
            select.field = unescape(&select.field);
            visit_inside(&mut select.operand, level)?
        }
        Expr::List(list) => list.elements.iter_mut().map(|item| visit(item, level)).sum::<Result<_, _>>()?,
        Expr::Map(map) => {
            let entries = map.entries.iter_mut().map(|entry| match &mut entry.expr {
                EntryExpr::MapEntry(entry) => Ok(visit(&mut entry.key, level)? + visit(&mut entry.value, level)?),
                EntryExpr::StructField(_) => Err(Flaw::TooComplex),
            });
            entries.sum::<Result<_, _>>()?
        }
        Expr::Comprehension(each) => {
            let body = visit(&mut each.loop_cond, level)? + visit(&mut each.loop_step, level)?;
            let range = visit(&mut each.iter_range, level + 1)?;
            let body_cost = literal(LiteralValue::Int((body as i64).into()));
            each.iter_range = step(Step::Loop, [std::mem::take(&mut each.iter_range), body_cost]);
            range + visit(&mut each.accu_init, level)? + visit(&mut each.result, level)?
        }
        Expr::Call(call) => {
            let mut call = std::mem::take(call);
            let cost = visit_arguments(&mut call, level)?;
            *node = guarded(call)?;
            cost
        }
        Expr::Struct(message) => return Err(Flaw::NoFunction(message.type_name.clone())),
        Expr::Unspecified => return Err(Flaw::TooComplex),
    };
    Ok(1 + inner)
}

fn visit_arguments(call: &mut CallExpr, level: usize) -> Result<usize, Flaw> {
    // In `sets.contains(a, b)`, `sets` is no variable.
    if let Some(Expr::Ident(namespace)) = call.target.as_ref().map(|target| &target.expr)
        && let name = format!("{namespace}.{}", call.func_name)
        && ENV.function(&name).is_some()
    {
        (call.func_name, call.target) = (name, None);
    }
    if call.func_name == operators::OPT_SELECT
        && let Some(IdedExpr { expr: Expr::Literal(LiteralValue::String(field)), .. }) = call.args.get_mut(1)
    {
        *field = unescape(field.inner()).into();
    }
    let is_index = call.func_name == operators::INDEX;
    let operands = call.target.as_deref_mut().into_iter().chain(&mut call.args).enumerate();
    operands.map(|(at, node)| if is_index && at == 0 { visit_inside(node, level) } else { visit(node, level) }).sum()
}

fn guarded(mut call: CallExpr) -> Result<IdedExpr, Flaw> {
    let name = call.func_name.clone();
    let operands = |call: CallExpr| call.target.map(|target| *target).into_iter().chain(call.args);
    let is_operator = name.contains(|c: char| !c.is_ascii_alphanumeric() && !"_.".contains(c));
    if library::has(&name, call.args.len() + usize::from(call.target.is_some())) {
        let name = literal(LiteralValue::String(name.into()));
        return Ok(step(Step::Call, [name].into_iter().chain(operands(call))));
    }
    match name.as_str() {
        operators::EQUALS => return Ok(step(Step::Equal, call.args)),
        operators::NOT_EQUALS => return Ok(step(Step::Unequal, call.args)),
        operators::ADD => {
            let is_accumulator = |node: &&mut IdedExpr| matches!(&node.expr, Expr::Ident(_));
            call.args
                .first_mut()
                .filter(|node| !is_accumulator(node))
                .into_iter()
                .for_each(|it| wrap(it, Step::Append));
        }
        "split" => call.target.iter_mut().for_each(|text| wrap(text, Step::EachByte)),
        "strings.quote" => call.args.iter_mut().for_each(|text| wrap(text, Step::Read)),
        name if QUADRATIC.contains(&name) => {
            call.target.as_deref_mut().into_iter().chain(&mut call.args).for_each(|node| wrap(node, Step::EachPair));
        }
        name if UNBOUNDED.contains(&name) || !(is_operator || ENV.function(name).is_some()) => {
            return Err(Flaw::NoFunction(crate::text::bounded(name, 60)));
        }
        _ => {}
    }
    Ok(IdedExpr { id: 0, expr: Expr::Call(call) })
}

fn literal(value: LiteralValue) -> IdedExpr {
    IdedExpr { id: 0, expr: Expr::Literal(value) }
}

fn step(step: Step, operands: impl IntoIterator<Item = IdedExpr>) -> IdedExpr {
    let args = [literal(LiteralValue::Int((step as i64).into()))].into_iter().chain(operands).collect();
    IdedExpr { id: 0, expr: Expr::Call(CallExpr { func_name: library::DISPATCH.into(), target: None, args }) }
}

fn wrap(node: &mut IdedExpr, with: Step) {
    *node = step(with, [std::mem::take(node)]);
}

/// Kubernetes spells `a-b` as `a__dash__b`, and a keyword such as `namespace` as `__namespace__`.
fn unescape(field: &str) -> String {
    const KEYWORDS: &str = "true false null in as break const continue else for function if import let loop package \
                            namespace return var void while";
    const ESCAPES: [(&str, &str); 4] =
        [("__underscores__", "__"), ("__dot__", "."), ("__dash__", "-"), ("__slash__", "/")];
    let inner = field.strip_prefix("__").and_then(|rest| rest.strip_suffix("__"));
    if let Some(keyword) = KEYWORDS.split(' ').find(|keyword| Some(*keyword) == inner) {
        return keyword.into();
    }
    let (mut name, mut rest) = (String::new(), field);
    while let Some(first) = rest.chars().next() {
        let plain = &rest[..first.len_utf8()];
        let (written, meant) =
            ESCAPES.into_iter().find(|(escape, _)| rest.starts_with(escape)).unwrap_or((plain, plain));
        name.push_str(meant);
        rest = &rest[written.len()..];
    }
    name
}
