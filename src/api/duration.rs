//! Durations in a spec.

use std::time::Duration;

pub const DURATION: &str = r"^([0-9]+(\.[0-9]+)?(ms|s|m|h))+$";

/// The schema has checked the text. The ceiling keeps arithmetic on instants from overflowing.
pub fn duration(text: Option<&str>, default_seconds: u64) -> Duration {
    const TEN_YEARS: Duration = Duration::from_secs(10 * 365 * 24 * 3600);
    text.and_then(|text| text.parse::<kube::core::Duration>().ok())
        .map_or(Duration::from_secs(default_seconds), Duration::from)
        .clamp(Duration::from_secs(1), TEN_YEARS)
}
