//! Taking over from other installers.

pub mod rukpak;
