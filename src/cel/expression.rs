//! Compiles and evaluates one expression.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use cel::common::value::CowVal;
use cel::{Context, ExecutionError, FunctionContext, IdedExpr, Value};
use tokio::runtime::{Handle, RuntimeFlavor};

use super::library::{self, ENV};
use super::meter::Meter;
use super::rewrite::{self, Flaw};
use super::values::Variables;
use crate::text;

const MOST_BYTES: usize = 16 << 10;
/// The parser recurses once for each operator of a chain. Only the part of the stack that it uses is ever mapped.
const PARSER_STACK_BYTES: usize = 256 << 20;
/// About a millisecond, which is all that an expression may take from the tasks that share its thread.
const QUICK_BUDGET: u64 = 20_000;
const BUDGET: u64 = 1_000_000;

type Function =
    Box<dyn for<'a, 'b> Fn(&mut FunctionContext<'a, 'b>) -> Result<CowVal<'a, 'b>, ExecutionError> + Send + Sync>;

#[derive(Debug)]
pub struct Expression {
    source: Box<str>,
    tree: IdedExpr,
    variables: Vec<String>,
}

/// Why an expression is neither true nor false. It never holds a value, which might be a Secret's.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Undecided {
    #[error("{0} is not set")]
    NoField(String),
    #[error("{0} is not set")]
    NoVariable(String),
    #[error("it costs too much")]
    TooCostly,
    #[error("it gives neither true nor false")]
    NotBoolean,
    #[error("it has no result for these values")]
    NoResult,
}

/// Why a rule gives no verdict.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum NoVerdict {
    #[error(transparent)]
    Flawed(#[from] Flaw),
    #[error(transparent)]
    Undecided(#[from] Undecided),
}

impl Expression {
    pub fn compile(source: &str) -> Result<Self, Flaw> {
        if source.len() > MOST_BYTES {
            return Err(Flaw::TooComplex);
        }
        let compile = || {
            let mut tree = ENV.parser().parse(source).map_err(|errors| {
                let describe = |error: &cel::ParseError| {
                    format!("line {}, column {}: {}", error.pos.0, error.pos.1, text::bounded(&error.msg, 120))
                };
                Flaw::Syntax(errors.errors.first().map(describe).unwrap_or_default())
            })?;
            let variables = tree.references().variables().into_iter().map(String::from).collect();
            rewrite::metered(&mut tree)?;
            Ok(Self { source: source.into(), tree, variables })
        };
        aside(|| {
            std::thread::scope(|scope| {
                let parser = std::thread::Builder::new().stack_size(PARSER_STACK_BYTES).spawn_scoped(scope, compile);
                parser.ok().and_then(|parser| parser.join().ok()).unwrap_or(Err(Flaw::TooComplex))
            })
        })
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        self.variables.iter().map(String::as_str)
    }

    pub fn test(&self, variables: &Variables) -> Result<bool, Undecided> {
        match self.test_within(QUICK_BUDGET, variables) {
            Err(Undecided::TooCostly) => aside(|| self.test_within(BUDGET, variables)),
            result => result,
        }
    }

    fn test_within(&self, budget: u64, variables: &Variables) -> Result<bool, Undecided> {
        let meter = Arc::new(Meter::new(budget, variables.has_unordered_list));
        let (mut context, used) = (Context::with_env(ENV.clone()), meter.clone());
        let dispatch: Function = Box::new(move |call| library::dispatch(std::mem::take(&mut call.args), &used));
        context.add_function::<Function, _>(library::DISPATCH, dispatch).map_err(|_| Undecided::NoResult)?;
        for (name, value) in variables.values.iter().filter(|(name, _)| self.variables.contains(name)) {
            context.add_variable_from_value(name, value.clone());
        }
        match catch_unwind(AssertUnwindSafe(|| context.resolve(&self.tree))) {
            _ if meter.is_spent() => Err(Undecided::TooCostly),
            Ok(Ok(Value::Bool(result))) => Ok(result),
            Ok(Ok(_)) => Err(Undecided::NotBoolean),
            // Of two errors only one comes through, and the API server may not have had the other.
            _ if meter.is_unsure() => Err(Undecided::NoResult),
            Ok(Err(ExecutionError::NoSuchKey(key))) => {
                Err(Undecided::NoField(if self.source.contains(&**key) { key.to_string() } else { "a field".into() }))
            }
            Ok(Err(ExecutionError::UndeclaredReference(name))) if self.variables.contains(&name) => {
                Err(Undecided::NoVariable(name.to_string()))
            }
            _ => Err(Undecided::NoResult),
        }
    }
}

/// Hands this thread's other tasks to another thread meanwhile.
fn aside<T>(work: impl FnOnce() -> T) -> T {
    match Handle::try_current() {
        Ok(runtime) if runtime.runtime_flavor() == RuntimeFlavor::MultiThread => tokio::task::block_in_place(work),
        _ => work(),
    }
}
