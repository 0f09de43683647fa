//! Colour, tables and progress. All text passes through [`text::printable`] here.

use std::io::{IsTerminal, Write};
use std::time::{Duration, Instant};

use serde_json::Value;

use crate::render::to_yaml;
use crate::text;

const TICK: Duration = Duration::from_millis(250);
/// Shorter work is not worth a word.
const QUIET: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Data {
    Json,
    Yaml,
}

impl Data {
    pub fn of(self, value: &Value) -> String {
        match self {
            Self::Yaml => to_yaml(value),
            // JSON itself escapes only the first 32 control characters.
            Self::Json => {
                let is_raw = |c: char| c > '~' && text::printable(c.encode_utf8(&mut [0; 4])).starts_with('\\');
                let escape = |c: char| if is_raw(c) { format!("\\u{:04x}", u32::from(c)) } else { c.into() };
                format!("{value:#}\n").chars().map(escape).collect()
            }
        }
    }
}

#[derive(Clone, Copy)]
pub enum Tone {
    Plain = 0,
    Bold = 1,
    Faint = 2,
    Red = 31,
    Green = 32,
    Yellow = 33,
    Cyan = 36,
}

pub fn is_screen(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb")
}

/// Text on its way to standard output.
pub struct Page {
    pub text: String,
    coloured: bool,
}

impl Page {
    pub fn new() -> Self {
        let refused = std::env::var_os("NO_COLOR").is_some_and(|value| !value.is_empty());
        Self { text: String::new(), coloured: is_screen(&std::io::stdout()) && !refused }
    }

    pub fn part(&mut self, tone: Tone, part: &str) -> &mut Self {
        let part = text::printable(part);
        self.text +=
            &if self.coloured && tone as u8 != 0 { format!("\x1b[{}m{part}\x1b[0m", tone as u8) } else { part };
        self
    }

    pub fn line(&mut self, tone: Tone, line: &str) {
        self.part(tone, line).text.push('\n');
    }

    pub fn heading(&mut self, heading: &str) {
        if !self.text.is_empty() {
            self.text.push('\n');
        }
        self.line(Tone::Bold, heading);
    }

    /// Nothing at all if there are no lines.
    pub fn section(&mut self, heading: &str, tone: Tone, lines: &[String]) {
        if !lines.is_empty() {
            self.heading(heading);
            lines.iter().for_each(|line| self.line(tone, &format!("  {line}")));
        }
    }
}

pub fn table<const N: usize>(rows: &[[String; N]]) -> String {
    let rows: Vec<_> = rows.iter().map(|row| row.each_ref().map(|cell| text::printable(cell))).collect();
    let widths: [_; N] =
        std::array::from_fn(|column| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0).min(1000));
    let line = |row: &[String; N]| row.iter().zip(widths).map(|(cell, width)| format!("{cell:width$}   ")).collect();
    rows.iter().map(line).map(|line: String| format!("{}\n", line.trim_end())).collect()
}

/// The time since a timestamp, in its largest unit.
pub fn age(timestamp: &str, now: jiff::Timestamp) -> String {
    let Ok(then) = timestamp.parse::<jiff::Timestamp>() else { return "?".into() };
    match (now.as_second() - then.as_second()).max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// On standard error: one line that is redrawn on a terminal, and elsewhere a line for each new activity.
pub struct Progress {
    began: Instant,
    last: Option<String>,
    on_screen: bool,
}

impl Progress {
    pub fn new() -> Self {
        Self { began: Instant::now(), last: None, on_screen: is_screen(&std::io::stderr()) }
    }

    pub fn show(&mut self, activity: &str) {
        if self.on_screen {
            // Wrapping is off meanwhile, since only one row can be redrawn.
            let line = format!("[{}s] {}", self.began.elapsed().as_secs(), text::bounded(activity, 300));
            let _ = std::io::stderr().write_all(format!("\r\x1b[K\x1b[?7l{line}\x1b[?7h").as_bytes());
        } else if self.last.as_deref() != Some(activity) {
            super::report(activity);
        }
        self.last = Some(activity.into());
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        if self.on_screen && self.last.is_some() {
            let _ = write!(std::io::stderr(), "\r\x1b[K");
        }
    }
}

/// Says what is going on, if it takes long.
pub async fn during<T>(activity: &str, work: impl Future<Output = T>) -> T {
    let (mut progress, mut work, mut pause) = (Progress::new(), Box::pin(work), QUIET);
    loop {
        match tokio::time::timeout(pause, &mut work).await {
            Ok(done) => return done,
            Err(_) => progress.show(activity),
        }
        pause = TICK;
    }
}
