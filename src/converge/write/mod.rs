//! Writing one object.

mod collision;
mod object;
mod recreate;
mod remedy;
mod requests;
mod steps;
mod take_over;
mod volumes;
