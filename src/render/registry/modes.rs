//! Install modes: which namespaces the operator watches.

use std::collections::BTreeSet;

use super::csv::{Csv, list, text};
use crate::render::report::Error;
use crate::render::validate;

const FIELD: &str = "watchNamespaces";
const ALL: &str = "AllNamespaces";
const OWN: &str = "OwnNamespace";
const SINGLE: &str = "SingleNamespace";
const MULTI: &str = "MultiNamespace";

const MODES: [(&str, &str); 4] = [
    (ALL, "leave watchNamespaces out"),
    (OWN, "name the install namespace"),
    (SINGLE, "name one other namespace"),
    (MULTI, "name several"),
];

pub enum Targets {
    All,
    Some(BTreeSet<String>),
}

impl Targets {
    pub fn choose(csv: &Csv, own: &str, asked: Option<&[String]>) -> Result<Self, Error> {
        let supports = |mode: &str| {
            list(&csv.spec, "installModes").iter().any(|entry| {
                text(entry, "type").as_deref() == Some(mode) && text(entry, "supported").as_deref() == Some("true")
            })
        };
        let targets = match asked.unwrap_or_default() {
            [] if supports(ALL) => Self::All,
            [] => Self::Some([own.to_owned()].into()),
            asked => Self::parse(asked)?,
        };
        let Some(missing) = targets.modes(own).iter().find(|mode| !supports(mode)) else { return Ok(targets) };
        let supported = MODES.iter().filter(|(mode, _)| supports(mode)).map(|(mode, how)| format!("{mode} ({how})"));
        Err(match Vec::from_iter(supported).join(", ").as_str() {
            "" => csv.error("spec.installModes supports no install mode"),
            supported => Error::at(
                FIELD,
                format_args!("{} does not support the install mode {missing}; it supports {supported}", csv.name),
            ),
        })
    }

    fn parse(asked: &[String]) -> Result<Self, Error> {
        if asked.iter().all(String::is_empty) {
            return Ok(Self::All);
        }
        if asked.iter().any(String::is_empty) {
            return Err(Error::at(FIELD, "\"\" stands for all namespaces, and must stand alone"));
        }
        asked.iter().try_for_each(|name| validate::namespace(name)).map_err(|cause| Error::at(FIELD, cause))?;
        Ok(Self::Some(asked.iter().cloned().collect()))
    }

    fn modes(&self, own: &str) -> &'static [&'static str] {
        let Self::Some(names) = self else { return &[ALL] };
        match (names.len(), names.contains(own)) {
            (1, true) => &[OWN],
            (1, false) => &[SINGLE],
            (_, true) => &[MULTI, OWN],
            (_, false) => &[MULTI],
        }
    }

    /// The value of `olm.targetNamespaces`.
    pub fn annotation(&self) -> String {
        match self {
            Self::All => String::new(),
            Self::Some(names) => Vec::from_iter(names.iter().map(String::as_str)).join(","),
        }
    }
}
