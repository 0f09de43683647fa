//! How a command ends, and its standard output and error.

use std::io::{BufRead, ErrorKind, IsTerminal, Read, Write};

use crate::text;

pub type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;
pub type Outcome = Fallible<()>;

/// Ends a command with exit code 1 and no message, for scripts that ask whether anything differs.
#[derive(Debug, thiserror::Error)]
#[error("there are differences")]
pub struct Differs;

/// Writes to standard output. A reader that has gone away is no error.
pub fn print(text: &str) -> Outcome {
    deliver(text).map(drop)
}

/// As [`print`], and tells whether anyone still reads.
pub fn deliver(text: &str) -> Fallible<bool> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        outcome => Ok(outcome.is_ok()),
    }
}

/// Writes one line to standard output.
pub fn say(line: &str) -> Outcome {
    print(&(text::printable(line) + "\n"))
}

/// Writes one line to standard error.
pub fn report(line: &str) {
    let _ = writeln!(std::io::stderr(), "{}", text::printable(line));
}

pub fn warn(line: &str) {
    report(&format!("warning: {line}"));
}

/// Asks on the terminal. Any answer but yes gives the error `otherwise`.
pub fn confirm(question: &str, otherwise: &str) -> Outcome {
    if !std::io::stdin().is_terminal() {
        return Err(format!("{otherwise}, since there is no terminal to ask on; add --yes").into());
    }
    write!(std::io::stderr(), "\n{question} [y/N] ")?;
    let mut answer = String::new();
    std::io::stdin().lock().take(1024).read_line(&mut answer)?;
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(otherwise.into()),
    }
}
