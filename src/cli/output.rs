//! Colour, tables and progress. All text passes through [`text::printable`] here.

use std::io::IsTerminal;
use std::time::Duration;

use anstream::{AutoStream, ColorChoice};
use anstyle::{AnsiColor, Style};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::Value;

use super::console::report;
use crate::render::to_yaml;
use crate::text;

const TICK: Duration = Duration::from_millis(250);
/// Work that ends sooner shows no progress.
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
    Plain,
    Bold,
    Faint,
    Red,
    Green,
    Yellow,
    Cyan,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Bold => Style::new().bold(),
            Self::Faint => Style::new().dimmed(),
            Self::Red => AnsiColor::Red.on_default(),
            Self::Green => AnsiColor::Green.on_default(),
            Self::Yellow => AnsiColor::Yellow.on_default(),
            Self::Cyan => AnsiColor::Cyan.on_default(),
        }
    }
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
        Self { text: String::new(), coloured: AutoStream::choice(&std::io::stdout()) != ColorChoice::Never }
    }

    pub fn part(&mut self, tone: Tone, part: &str) -> &mut Self {
        let style = if self.coloured { tone.style() } else { Style::new() };
        self.text += &format!("{style}{}{style:#}", text::printable(part));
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
    span(now.as_second() - then.as_second())
}

/// To the nearest hour or day, so that a wait of three days does not begin as "2d".
pub fn rounded_span(seconds: i64) -> String {
    match seconds {
        ..7200 => span(seconds),
        7200..172_800 => span(seconds + 1800),
        _ => span(seconds + 43_200),
    }
}

fn span(seconds: i64) -> String {
    match seconds.max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}

/// On standard error: one line that is redrawn on a terminal, and elsewhere a line for each new activity.
pub struct Progress(ProgressBar);

impl Progress {
    pub fn new() -> Self {
        let style = ProgressStyle::with_template("[{elapsed}] {wide_msg}").expect("the template is valid");
        Self(ProgressBar::no_length().with_style(style).with_finish(ProgressFinish::AndClear))
    }

    pub fn show(&mut self, activity: &str) {
        let message = text::printable(activity);
        if self.0.is_hidden() && self.0.message() != message {
            report(&message);
        }
        self.0.set_message(message);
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_coloured_page_has_escape_codes_and_only_its_own() {
        let text = |coloured| {
            let mut page = Page { text: String::new(), coloured };
            page.part(Tone::Red, "a\x1b[2J").line(Tone::Plain, "b");
            page.text
        };
        assert_eq!(text(true), "\x1b[31ma\\u{1b}[2J\x1b[0mb\n");
        assert_eq!(text(false), "a\\u{1b}[2Jb\n");
    }
}
