//! What a bundle's author says about manual steps before an upgrade.

use std::collections::BTreeSet;

use serde_json::Value;

use super::report::Error;
use crate::api::names;

const LONGEST: usize = 2048;

#[derive(Default)]
pub struct Steps {
    pub url: Option<String>,
    ranges: BTreeSet<String>,
}

impl Steps {
    /// The first URL counts, and every range.
    pub fn note(&mut self, annotations: &Value, origin: &str) -> Result<(), Error> {
        self.note_url(annotations[names::MANUAL_STEPS_URL].as_str(), origin)?;
        self.ranges.extend(checked(annotations[names::MANUAL_STEPS_FROM].as_str(), "range", origin)?);
        Ok(())
    }

    pub fn note_url(&mut self, url: Option<&str>, origin: &str) -> Result<(), Error> {
        let url = checked(url, "URL", origin)?;
        self.url = self.url.take().or(url);
        Ok(())
    }

    /// One range that matches whatever any of them does.
    pub fn range(&self) -> Option<String> {
        (!self.ranges.is_empty()).then(|| Vec::from_iter(self.ranges.iter().map(String::as_str)).join(" || "))
    }
}

fn checked(text: Option<&str>, what: &str, origin: &str) -> Result<Option<String>, Error> {
    let Some(text) = text.map(str::trim).filter(|text| !text.is_empty()) else { return Ok(None) };
    if text.len() > LONGEST || text.contains(char::is_control) {
        let cause = format!("the {what} of the manual steps must be one line of at most {LONGEST} bytes");
        return Err(Error::at(origin, cause));
    }
    Ok(Some(text.into()))
}
