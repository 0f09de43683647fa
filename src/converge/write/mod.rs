//! Writing one object.

mod object;
mod remedy;
mod requests;
mod steps;
