//! CEL as Kubernetes has it, with a bound on what an expression may cost.
//!
//! Where the interpreter could differ from the API server's, the result is [`Undecided`], and never a guess.

mod expression;
mod library;
mod meter;
mod pattern;
mod quantity;
mod rewrite;
#[cfg(test)]
mod tests;
mod values;

pub use expression::{Expression, NoVerdict, Undecided};
pub use pattern::go_regex;
pub use rewrite::Flaw;
pub use values::Variables;
