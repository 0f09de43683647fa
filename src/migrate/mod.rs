//! Taking over from other installers.

pub mod helm;
pub mod olm;
pub mod rukpak;
