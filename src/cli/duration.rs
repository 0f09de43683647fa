//! A duration as a flag gives it.

use std::time::Duration;

pub fn duration(text: &str) -> Result<Duration, &'static str> {
    let parsed = text.parse::<kube::core::Duration>().ok().filter(|parsed| !parsed.is_negative()).map(Duration::from);
    parsed
        .filter(|parsed| (1..=86_400 * 3650).contains(&parsed.as_secs()))
        .ok_or("expected a duration from 1s to ten years, such as 90s or 1h")
}
