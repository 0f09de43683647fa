//! Ranges of versions, in the grammar of catalogs and in the wider one for users.

use std::fmt;
use std::ops::Bound::{self, Excluded, Included, Unbounded};

use super::version::Version;
use crate::text::bounded;

const LONGEST: usize = 4096;
/// Longer operators come first, so that `>=` is not read as `>`.
const OPERATORS: [&str; 11] = [">=", "<=", "==", "!=", "~>", ">", "<", "=", "!", "~", "^"];

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[error("\"{}\" is not a version range: {why}", bounded(.text, 200))]
pub struct InvalidRange {
    text: String,
    why: Fault,
}

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
enum Fault {
    #[error("it is longer than {LONGEST} bytes")]
    TooLong,
    #[error("a comparison such as >=1.2.0 is missing")]
    Empty,
    #[error("\"{}\" is not a comparison such as >=1.2.0", bounded(.0, 100))]
    Word(String),
}

/// Alternatives, each of which is a list of terms that must all hold.
#[derive(Clone, Debug, PartialEq)]
pub struct Range {
    text: Box<str>,
    alternatives: Box<[Box<[Term]>]>,
}

impl Range {
    /// The grammar of `skipRange` and of package requirements. It keeps the oddities of blang/semver, so that
    /// a catalog has the edges that its author tested.
    pub fn blang(text: &str) -> Result<Self, InvalidRange> {
        Self::parse(text, |alternative| {
            let words = words(alternative).into_iter().filter(|word| word.len() > 1);
            words.map(|word| blang_term(&word).ok_or(Fault::Word(word))).collect()
        })
    }

    /// Also takes `^`, `~`, `*`, commas, `1.2 - 1.4`, a `v` prefix and short versions.
    pub fn user(text: &str) -> Result<Self, InvalidRange> {
        Self::parse(text, |alternative| {
            let mut words = words(&alternative.replace(',', " "));
            if let [low, dash, high] = &words[..]
                && dash == "-"
            {
                words = vec![format!(">={low}"), format!("<={high}")];
            }
            words.into_iter().map(|word| user_term(&word).ok_or(Fault::Word(word))).collect()
        })
    }

    /// A range that a bundle declares. Authors do not always keep to blang's grammar.
    pub fn declared(text: &str) -> Result<Self, InvalidRange> {
        Self::blang(text).or_else(|error| Self::user(text).map_err(|_| error))
    }

    pub fn contains(&self, version: &Version) -> bool {
        self.alternatives.iter().any(|terms| terms.iter().all(|term| term.holds(version)))
    }

    /// As `contains`, but a prerelease counts only if the range names one.
    pub fn offers(&self, version: &Version) -> bool {
        let names_prerelease = self.text.split_whitespace().any(|word| word.len() > 1 && word.contains('-'));
        (names_prerelease || !version.is_prerelease()) && self.contains(version)
    }

    fn parse(text: &str, terms: impl Fn(&str) -> Result<Box<[Term]>, Fault>) -> Result<Self, InvalidRange> {
        let invalid = |why| InvalidRange { text: text.into(), why };
        if text.len() > LONGEST {
            return Err(invalid(Fault::TooLong));
        }
        let alternatives = text.split("||").map(|alternative| match terms(alternative) {
            Ok(terms) if terms.is_empty() => Err(invalid(Fault::Empty)),
            terms => terms.map_err(invalid),
        });
        Ok(Self { text: text.trim().into(), alternatives: alternatives.collect::<Result<_, _>>()? })
    }
}

impl fmt::Display for Range {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&bounded(&self.text, 200))
    }
}

/// The versions inside an interval, or those outside it.
#[derive(Clone, Debug, PartialEq)]
struct Term {
    low: Bound<Version>,
    high: Bound<Version>,
    inside: bool,
}

impl Term {
    fn between(low: Bound<Version>, high: Bound<Version>) -> Self {
        Self { low, high, inside: true }
    }

    fn exactly(version: Version) -> Self {
        Self::between(Included(version.clone()), Included(version))
    }

    fn outside(self) -> Self {
        Self { inside: !self.inside, ..self }
    }

    /// The versions that stand to this interval as `operator` says.
    fn compared(self, operator: &str) -> Option<Self> {
        Some(match operator {
            "" | "=" | "==" => self,
            "!" | "!=" => self.outside(),
            ">=" => Self::between(self.low, Unbounded),
            "<" => Self::between(self.low, Unbounded).outside(),
            "<=" => Self::between(Unbounded, self.high),
            ">" => Self::between(Unbounded, self.high).outside(),
            _ => return None,
        })
    }

    fn holds(&self, version: &Version) -> bool {
        let within = |bound: &Bound<Version>, side| match bound {
            Included(edge) => [side, std::cmp::Ordering::Equal].contains(&version.precedence(edge)),
            Excluded(edge) => version.precedence(edge) == side,
            Unbounded => true,
        };
        (within(&self.low, std::cmp::Ordering::Greater) && within(&self.high, std::cmp::Ordering::Less)) == self.inside
    }
}

/// Splits at spaces, except those that follow an operator.
fn words(text: &str) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for word in text.split_whitespace() {
        match words.last_mut() {
            Some(last) if OPERATORS.contains(&last.as_str()) => last.push_str(word),
            _ => words.push(word.into()),
        }
    }
    words
}

fn operator_and_rest(word: &str) -> (&str, &str) {
    OPERATORS.iter().find_map(|operator| Some((*operator, word.strip_prefix(operator)?))).unwrap_or(("", word))
}

/// The first version that differs within the first `fixed` numbers.
fn after(numbers: [u64; 3], fixed: usize) -> Option<Version> {
    let mut next = [0; 3];
    next[..fixed].copy_from_slice(&numbers[..fixed]);
    let last = next[..fixed].last_mut()?;
    *last = last.checked_add(1)?;
    Some(Version::new(next))
}

fn blang_term(word: &str) -> Option<Term> {
    let (operator, rest) = operator_and_rest(word);
    if let Some(version) = Version::exact(rest) {
        return Term::exactly(version).compared(operator);
    }
    let (numbers, fixed) = match rest.split('.').collect::<Vec<_>>()[..] {
        [major, "x"] => ([major.parse().ok()?, 0, 0], 1),
        [major, "x", "x"] => ([major.parse().ok()?, 0, 0], 2),
        [major, minor, "x"] => ([major.parse().ok()?, minor.parse().ok()?, 0], 2),
        _ => return None,
    };
    if operator.starts_with('!') {
        return Some(Term::between(Unbounded, Unbounded).outside());
    }
    Term::between(Included(Version::new(numbers)), Excluded(after(numbers, fixed)?)).compared(operator)
}

fn user_term(word: &str) -> Option<Term> {
    let (operator, rest) = operator_and_rest(word);
    let (low, given) = partial(rest.strip_prefix(['v', 'V']).unwrap_or(rest))?;
    let numbers = low.numbers();
    let (operator, fixed) = match operator {
        "^" => ("", numbers.iter().position(|number| *number != 0).map_or(given, |first| first + 1)),
        "~" | "~>" => ("", given.min(2)),
        _ if given == 3 => return Term::exactly(low).compared(operator),
        // `<2` also excludes the prereleases of 2.0.0.
        "<" => return Term::exactly(low.lowest_prerelease()).compared(operator),
        _ => (operator, given),
    };
    if fixed == 0 {
        return Term::between(Unbounded, Unbounded).compared(operator);
    }
    Term::between(Included(low), Excluded(after(numbers, fixed)?.lowest_prerelease())).compared(operator)
}

/// A version that may end early or in wildcards, and how many numbers it gives.
fn partial(text: &str) -> Option<(Version, usize)> {
    let core: Vec<_> = text.split(['-', '+']).next()?.split('.').collect();
    let wild = |part: &&str| matches!(*part, "x" | "X" | "*");
    let given = core.iter().position(wild).unwrap_or(core.len());
    if core.len() > 3 || !core[given..].iter().all(wild) {
        return None;
    }
    if text.contains(['-', '+']) {
        return Some((Version::parse(text).ok()?, 3));
    }
    let mut numbers = [0; 3];
    for (number, part) in numbers.iter_mut().zip(&core[..given]) {
        *number = part.parse().ok()?;
    }
    Some((Version::new(numbers), given))
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;

    use super::*;

    type Grammar = fn(&str) -> Result<Range, InvalidRange>;

    /// Each row is a range, versions in it and versions outside it.
    fn check(grammar: Grammar, rows: &[(&str, &str, &str)]) {
        for (text, inside, outside) in rows {
            let range = grammar(text).unwrap();
            for (versions, expected) in [(inside, true), (outside, false)] {
                for version in versions.split_whitespace() {
                    assert_eq!(range.contains(&Version::parse(version).unwrap()), expected, "{version} in {text}");
                }
            }
        }
    }

    fn version(rng: &mut Rng) -> Version {
        let suffix = rng.choice(["", "", "", "-0", "-rc.1", "-next", "+7"]).unwrap();
        Version::parse(&format!("{}.{}.{}{suffix}", rng.u8(..3), rng.u8(..3), rng.u8(..3))).unwrap()
    }

    #[test]
    fn catalog_ranges_mean_what_they_do_in_blang() {
        let rows = [
            (">= 1.0.0 <2.0.0", "1.0.0 1.0.0+3 2.0.0-rc.1", "1.0.0-rc.1 2.0.0"),
            ("<1.0.0 || >2.0.0 !2.1.0", "0.9.0 2.0.1", "1.0.0 2.0.0+1 2.1.0"),
            ("1.2.x", "1.2.0 1.2.9 1.3.0-rc.1", "1.1.9 1.3.0"),
            ("1.x", "1.9.0", "2.0.0"),
            (">1.2.x", "1.3.0", "1.2.9"),
            ("<=1.2.x", "1.2.9", "1.3.0"),
            ("<1.2.x", "1.1.9", "1.2.0"),
            ("1.x.x", "1.0.9", "1.1.0"),
            ("!=1.2.x", "", "1.2.0 1.3.0"),
            ("1.0.0 - 2.0.0", "", "1.0.0 1.5.0"),
        ];
        check(Range::blang, &rows);
        for text in ["", "*", "1.2", "v1.2.3", "^1.2.3", "~1.2.x", ">=1.0.0, <2.0.0", "|| 1.0.0", "1.0.0 ||", ">="] {
            assert!(Range::blang(text).is_err(), "{text}");
        }
    }

    #[test]
    fn users_have_shorter_forms() {
        let rows = [
            ("^1.2", "1.2.0 1.9.9", "1.1.9 2.0.0-rc.1 2.0.0"),
            ("^0.2.3", "0.2.3 0.2.9", "0.2.2 0.3.0"),
            ("^0.0.3", "0.0.3", "0.0.4"),
            ("^0", "0.9.0", "1.0.0"),
            ("~1.2.3", "1.2.3 1.2.9", "1.2.2 1.3.0"),
            ("~ 1", "1.9.0", "2.0.0"),
            (">=v1.2, <2", "1.2.0 1.5.0-3", "1.1.0 2.0.0-rc.1"),
            ("1.2||3", "1.2.7 3.4.0", "1.3.0 2.0.0"),
            ("1.x.x", "1.9.0", "2.0.0"),
            ("!=1.2.*", "1.1.0 1.3.0", "1.2.5"),
            ("1.2 - 1.4", "1.2.0 1.4.9", "1.1.0 1.5.0"),
            ("*", "0.0.0-0 9.0.0", ""),
        ];
        check(Range::user, &rows);
        for text in ["", ",", "latest", "1.x.2", "1.2.3.4", ">=", "^", "1 -", "=>1", "1.x-rc"] {
            assert!(Range::user(text).is_err(), "{text}");
        }
    }

    #[test]
    fn both_grammars_agree_with_plain_comparisons() {
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let probe = version(rng);
            let (mut text, mut any, mut all) = (String::new(), false, true);
            for at in 0..rng.usize(1..6) {
                if at > 0 && rng.bool() {
                    text += " ||";
                    (any, all) = (any || all, true);
                }
                let edge = version(rng);
                let order = probe.precedence(&edge);
                let holds = [order.is_lt(), order.is_le(), order.is_gt(), order.is_ge(), order.is_eq(), order.is_ne()];
                let pick = rng.usize(..6);
                text += &format!(" {}{edge}", ["<", "<= ", "> ", ">=", "", "!="][pick]);
                all &= holds[pick];
            }
            for grammar in [Range::blang, Range::user] {
                assert_eq!(grammar(&text).unwrap().contains(&probe), any || all, "seed {seed}: {probe} in {text}");
            }
        }
    }

    #[test]
    fn short_forms_agree_with_cargo_on_releases() {
        for seed in 0..5000 {
            let rng = &mut Rng::with_seed(seed);
            let numbers: Vec<_> = (0..rng.usize(1..=3)).map(|_| rng.u8(..3).to_string()).collect();
            let text = rng.choice(["^", "~", "=", "<", "<=", ">", ">="]).unwrap().to_owned() + &numbers.join(".");
            let [major, minor, patch] = version(rng).numbers();
            let expected =
                semver::VersionReq::parse(&text).unwrap().matches(&semver::Version::new(major, minor, patch));
            let probe = Version::new([major, minor, patch]);
            assert_eq!(Range::user(&text).unwrap().contains(&probe), expected, "seed {seed}: {probe} in {text}");
        }
    }

    #[test]
    fn any_text_is_refused_or_reads_back_the_same() {
        let parts = ["1", "0", "1.2.3", ".", ".x", "*", "-", "+", " ", "||", ",", "<", ">=", "!", "^", "~", "v", "é"];
        for seed in 0..20_000 {
            let rng = &mut Rng::with_seed(seed);
            let mut text: String = (0..rng.usize(..7)).map(|_| rng.choice(parts).unwrap()).collect();
            if rng.u8(..10) == 0 {
                text = text.replace('1', &u64::MAX.to_string());
            }
            for grammar in [Range::blang, Range::user] {
                match grammar(&text) {
                    Ok(range) => assert_eq!(grammar(&range.to_string()), Ok(range), "seed {seed}"),
                    Err(error) => assert!(error.to_string().contains(&text), "seed {seed}"),
                }
            }
        }
    }
}
