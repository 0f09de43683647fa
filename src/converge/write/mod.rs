//! Writing one object.

mod collision;
mod object;
mod proxy;
mod recreate;
mod remedy;
mod requests;
mod steps;
mod take_over;
mod volumes;
