//! Puts the live random parts of a text, such as the password in a URL, into the text that a chart renders now.

use similar::{Algorithm, DiffOp, DiffTag, capture_diff_slices};

/// Longer texts are compared by lines first, since comparing takes quadratic time.
const MOST_WORDS: usize = 4000;
/// Two random words can share a shorter start or end by chance.
const SHORTEST_FIXED: usize = 6;
const PEM_START: &str = "-----BEGIN ";
const PEM_END: &str = "-----END ";

#[derive(Debug, PartialEq)]
pub struct Spliced {
    pub text: String,
    /// Each random part, and what the live text has in its place.
    pub kept: Vec<(String, String)>,
}

/// Covers the alphabets of base64, UUIDs and password hashes.
fn is_word(c: char) -> bool {
    c.is_alphanumeric() || "+/=-_.$".contains(c)
}

/// Words and single other characters. A PEM block is one word, since two certificates can share lines.
fn split(mut text: &str) -> Vec<&str> {
    let mut words = Vec::new();
    while let Some(first) = text.chars().next() {
        let pem = || {
            let label = text.strip_prefix(PEM_START).and(text.find(PEM_END))? + PEM_END.len();
            Some(label + text[label..].find("-----")? + 5)
        };
        let word = || if is_word(first) { text.find(|c| !is_word(c)).unwrap_or(text.len()) } else { first.len_utf8() };
        let (word, rest) = text.split_at(pem().unwrap_or_else(word));
        words.push(word);
        text = rest;
    }
    words
}

/// `new` and `again` come from two runs. `None` if a random part has no clear counterpart in `live`.
pub fn splice(new: &str, again: &str, live: &str) -> Option<Spliced> {
    let (words, others, olds) = (split(new), split(again), split(live));
    let is_random = |at: usize| words[at] != others[at];
    let is_text = |word: &str| word.starts_with(is_word);
    if words.len().max(olds.len()) > MOST_WORDS
        || words.len() != others.len()
        || (0..words.len()).any(|at| is_random(at) && !(is_text(words[at]) && is_text(others[at])))
    {
        let [lines, others, olds] = [new, again, live].map(lines);
        return if lines.len() > 1 { splice_lines(&lines, &others, &olds) } else { splice_middle(new, again, live) };
    }
    if !(0..words.len()).any(|at| !is_random(at) && words[at].len() > 1) {
        let text = splice_word(new, again, live)?;
        return Some(Spliced { kept: vec![(new.into(), text.clone())], text });
    }
    let (mut parts, mut kept) = (Vec::from_iter(words.iter().map(ToString::to_string)), Vec::new());
    let mut placed = Vec::new();
    for change in capture_diff_slices(Algorithm::Myers, &olds, &words) {
        let (old, new) = (change.old_range(), change.new_range());
        // What was added or removed right after a password is part of the same change.
        let shared = old.len().min(new.len());
        let next = [olds.get(old.start + shared), words.get(new.start + shared)];
        let is_aligned =
            old.len() == new.len() || (next[0] == next[1] && (old.len() < new.len() || next[0] == Some(&"\n")));
        for at in new.clone().filter(|at| is_random(*at)) {
            let earlier = match change {
                DiffOp::Equal { .. } => continue,
                // A line with a new password.
                DiffOp::Insert { .. } if new.len() > 1 => continue,
                DiffOp::Replace { .. } if is_aligned && at >= new.start + shared => continue,
                DiffOp::Replace { .. } if is_aligned => olds[old.start + at - new.start],
                _ => return None,
            };
            parts[at] = splice_word(words[at], others[at], earlier)?;
            placed.push(earlier);
            kept.push((words[at].to_owned(), parts[at].clone()));
        }
    }
    // A word of the live text that is gone must not have been the password.
    let has_new = (0..words.len()).any(|at| is_random(at) && parts[at] == words[at]);
    let has_lost = olds.iter().any(|old| is_text(old) && !words.contains(old) && !placed.contains(old));
    let is_doubtful = kept.iter().any(|(new, old)| new.len() != old.len()) && olds.len() != words.len();
    (!(has_lost && (has_new || is_doubtful))).then(|| Spliced { text: parts.concat(), kept })
}

/// Each with its line feed. A PEM block stays on the line where it starts.
fn lines(mut text: &str) -> Vec<&str> {
    let words = split(text);
    let lengths = words.split_inclusive(|word| *word == "\n").map(|line| line.iter().map(|word| word.len()).sum());
    let take = |length: usize| {
        let line;
        (line, text) = text.split_at(length);
        line
    };
    lengths.map(take).collect()
}

/// A random line's counterpart is among the live lines that it replaces, and starts most like it.
fn splice_lines(lines: &[&str], others: &[&str], olds: &[&str]) -> Option<Spliced> {
    if lines.len() != others.len() || lines.len().max(olds.len()) > MOST_WORDS {
        return None;
    }
    let (mut parts, mut kept) = (Vec::from_iter(lines.iter().map(ToString::to_string)), Vec::new());
    for change in capture_diff_slices(Algorithm::Myers, olds, lines).iter().filter(|it| it.tag() == DiffTag::Replace) {
        let mut free = olds[change.old_range()].to_vec();
        for at in change.new_range().filter(|at| lines[*at] != others[*at]) {
            let Some(best) = (0..free.len()).rev().max_by_key(|old| same_start(free[*old], lines[at])) else { break };
            let spliced = splice(lines[at], others[at], free.remove(best))?;
            parts[at] = spliced.text;
            kept.extend(spliced.kept);
        }
    }
    // A random line that was only inserted is new, unless a line has moved from elsewhere.
    let is_placed = |at: usize| lines[at] == others[at] || parts[at] != lines[at] || olds.contains(&lines[at]);
    let has_lost = olds.iter().any(|old| !parts.iter().any(|part| part == old));
    (!has_lost || (0..lines.len()).all(is_placed)).then(|| Spliced { text: parts.concat(), kept })
}

fn same_start(one: &str, other: &str) -> usize {
    one.chars().zip(other.chars()).take_while(|(a, b)| a == b).map(|(c, _)| c.len_utf8()).sum()
}

/// For random text with punctuation, which is known only by where the runs differ and by its length.
fn splice_middle(new: &str, again: &str, live: &str) -> Option<Spliced> {
    let same_end = new.bytes().rev().zip(again.bytes().rev()).take_while(|(a, b)| a == b).count();
    let (start, end) = (same_start(new, again), new.len() - same_end);
    if start.max(same_end) < SHORTEST_FIXED {
        return Some(Spliced { text: live.into(), kept: vec![(new.into(), live.into())] });
    }
    // A character at either end can agree by chance, so the part runs from one separator to the next.
    let is_separator = |c: char| c.is_whitespace() || "=:;@,\"'".contains(c);
    let start = new[..start].rfind(|c: char| c.is_ascii() && is_separator(c)).map_or(0, |at| at + 1);
    let end = end + new.get(end..)?.find(is_separator).unwrap_or(same_end);
    let (before, random, after) = (&new[..start], new.get(start..end)?, &new[end..]);
    let near = before.get(start.saturating_sub(SHORTEST_FIXED)..)?;
    let earlier = match (live.strip_prefix(before), live.strip_suffix(after)) {
        (Some(rest), Some(_)) => rest.strip_suffix(after)?,
        (Some(rest), None) => {
            rest.get(..random.len()).filter(|_| rest[random.len()..].chars().next() == after.chars().next())?
        }
        (None, Some(rest)) => {
            rest.split_at_checked(rest.len().checked_sub(random.len())?).filter(|it| it.0.ends_with(near))?.1
        }
        (None, None) => return None,
    };
    Some(Spliced { text: [before, earlier, after].concat(), kept: vec![(random.into(), earlier.into())] })
}

/// A word can be random only in part, as `//host/hooks/TOKEN` is.
fn splice_word(new: &str, again: &str, live: &str) -> Option<String> {
    let (new_bytes, is_mark) = (new.as_bytes(), |byte: &u8| b"/=-_.".contains(byte));
    let same_start = new.bytes().zip(again.bytes()).take_while(|(a, b)| a == b).count();
    let same_end = new.bytes().rev().zip(again.bytes().rev()).take_while(|(a, b)| a == b).count();
    let start = new_bytes[..same_start].iter().rposition(is_mark).map_or(0, |at| at + 1);
    let end = new_bytes[new.len() - same_end..].iter().position(is_mark).map_or(0, |at| same_end - at);
    let [start, end] = [start, end].map(|length| if length < SHORTEST_FIXED { 0 } else { length });
    let (before, after) = (&new[..start], &new[new.len() - end..]);
    if new.starts_with(PEM_START) || (live.starts_with(before) && live.ends_with(after)) {
        return Some(live.into());
    }
    let length = new.len().checked_sub(start + end).filter(|_| new.len() == again.len())?;
    let from = if live.starts_with(before) && start > 0 || !live.ends_with(after) {
        live.starts_with(before).then_some(start)?
    } else {
        live.len().checked_sub(end + length)?
    };
    let is_bounded = |own: usize, old: usize| new_bytes.get(own) == live.as_bytes().get(old);
    let has_bounds =
        (start == 0 || is_bounded(start - 1, from.checked_sub(1)?)) && is_bounded(start + length, from + length);
    Some(format!("{before}{}{after}", live.get(from..from + length).filter(|_| has_bounds)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn text(template: &str, live: &str) -> Option<String> {
        splice(&template.replace('*', "AAAA"), &template.replace('*', "BBBB"), live).map(|spliced| spliced.text)
    }

    #[test]
    fn what_is_not_random_follows_the_chart() {
        assert_eq!(text("db://app:*@new:5432", "db://app:LIVE@old").unwrap(), "db://app:LIVE@new:5432");
        assert_eq!(text("host=b;password=*", "host=a;password=LIVE").unwrap(), "host=b;password=LIVE");
        assert_eq!(text("host: b\nkey: *\n", "host: a\nkey: by-hand\n").unwrap(), "host: b\nkey: by-hand\n");
        assert_eq!(text("key: *\nsalt: *\n", "key: LIVE\n").unwrap(), "key: LIVE\nsalt: AAAA\n");
        assert_eq!(text("key: *\n", "key: LIVE\nhost: a\n").unwrap(), "key: LIVE\n");
    }

    #[test]
    fn so_does_the_rest_of_a_long_file_or_of_a_line_with_random_punctuation() {
        let file = |host, key| format!("host: {host}\nkey: {key}\n{}", "  - some more\n".repeat(1000));
        assert!(text(&file("new", "*"), &file("old", "LIVE")) == Some(file("new", "LIVE")));
        let line = |host, key| format!("host={host} password={key}");
        let spliced = splice(&line("newer", "a!b;c"), &line("newer", "axy?z"), &line("old", "L V=E"));
        assert_eq!(spliced.unwrap().text, line("newer", "L V=E"));
    }

    #[test]
    fn so_does_the_rest_of_a_word() {
        assert_eq!(text("https://new.example/*", "https://old/LIVE").unwrap(), "https://new.example/LIVE");
        assert_eq!(text("*.new.example", "LIVE.old").unwrap(), "LIVE.new.example");
        assert_eq!(text("token-*", "token-by-hand").unwrap(), "token-by-hand");
        assert_eq!(text("token-*", "something"), None);
    }

    #[test]
    fn what_is_all_random_keeps_the_live_text() {
        assert_eq!(text("*", "any text: at all").unwrap(), "any text: at all");
        assert_eq!(splice("a!b cd", "x?y cd", "live").unwrap().text, "live");
        let pem = |line| format!("-----BEGIN KEY-----\nshared\n{line}\n-----END KEY-----\n");
        assert_eq!(
            text(&pem("*"), &pem("x\ny").replace("shared", "own")).unwrap(),
            pem("x\ny").replace("shared", "own")
        );
    }

    #[test]
    fn a_password_that_cannot_be_placed_is_never_dropped() {
        for live in ["something else", "db://app:LI@VE@host", "db://app:L!VE@host"] {
            assert!(text("db://app:*@host", live).is_none_or(|text| text == live), "{live}");
        }
    }
}
