//! Random values, rich in what YAML treats specially. The integration tests use this file too.

use fastrand::Rng;
use serde_json::Value;

const WORDS: &str = "yes No on OFF y n true null ~ = << 0 1 9 0644 0o7 0x1F 0b1 1_0 1e3 .5 .inf .nan 12:30 2001-01-01 \
    a word e x T Z _ . - + -- --- ... : , ? # & * ! !!str | > % @ ` ' \" \\ / $ ( [ ] { } é 語 🦀";
const BLANKS: [&str; 16] = [
    " ", " ", "  ", "\n", "\n", "\n", "\t", "\r", "\0", "\u{1b}", "\u{7f}", "\u{85}", "\u{a0}", "\u{2028}", "\u{feff}",
    "\u{fffd}",
];

pub fn text(rng: &mut Rng) -> String {
    let words: Vec<_> = WORDS.split(' ').collect();
    let parts = if rng.bool() { rng.usize(..3) } else { rng.usize(..9) };
    let text: String = (0..parts)
        .map(|_| if rng.u8(..3) == 0 { rng.choice(BLANKS) } else { rng.choice(&words).copied() }.unwrap())
        .collect();
    // Long keys are written in a form of their own.
    if rng.u8(..100) == 0 { text.repeat(300) } else { text }
}

/// Nested at most `depth` levels deep.
pub fn value(rng: &mut Rng, depth: usize) -> Value {
    match rng.u8(..if depth == 0 { 8 } else { 16 }) {
        0 => rng.choice([None, Some(true), Some(false)]).flatten().into(),
        1 => (rng.i64(..) >> rng.u8(..64)).into(),
        // A whole float would be read as an integer.
        2 => Some(f64::from_bits(rng.u64(..))).filter(|float| float.fract() != 0.0 || float.abs() > 1e19).into(),
        3..8 => text(rng).into(),
        8..12 => (0..rng.usize(..4)).map(|_| value(rng, depth - 1)).collect(),
        _ => (0..rng.usize(..5)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
    }
}
