//! Seeded, so that a failure names the case that repeats it.

use fastrand::Rng;

use super::*;

fn document(rng: &mut Rng) -> Value {
    json!({"a": random::value(rng, 4), "b": random::value(rng, 1)})
}

#[test]
fn what_is_written_is_read_back() {
    for seed in 0..3000 {
        let rng = &mut Rng::with_seed(seed);
        let documents = [document(rng), document(rng)];
        let yaml = documents.each_ref().map(to_yaml).join("---\n");
        assert_eq!(read(&yaml), Ok(documents.to_vec()), "seed {seed}:\n{yaml}");
        let json = documents.each_ref().map(Value::to_string).join("\n");
        assert_eq!(read(&json), Ok(documents.to_vec()), "seed {seed}:\n{json}");
    }
}

#[test]
fn encoding_and_line_ends_change_nothing() {
    for seed in 0..500 {
        let document = document(&mut Rng::with_seed(seed));
        let windows = format!("\u{feff}{}", to_yaml(&document).replace('\n', "\r\n"));
        let utf16 = |bytes: fn(u16) -> [u8; 2]| windows.encode_utf16().flat_map(bytes).collect::<Vec<_>>();
        for data in [utf16(u16::to_le_bytes), utf16(u16::to_be_bytes), windows.clone().into_bytes()] {
            assert_eq!(read(data), Ok(vec![document.clone()]), "seed {seed}:\n{windows}");
        }
    }
}

fn noise(rng: &mut Rng) -> Vec<u8> {
    let mut data = match rng.u8(..4) {
        0 => (0..rng.usize(..40)).map(|_| rng.u8(..)).collect(),
        1 => (0..8).flat_map(|_| random::text(rng).into_bytes()).collect(),
        2 => document(rng).to_string().into_bytes(),
        _ => to_yaml(&document(rng)).into_bytes(),
    };
    for _ in 0..rng.usize(..4) {
        let start = rng.usize(..=data.len());
        let end = (start + rng.usize(..4)).min(data.len());
        let patch = match rng.u8(..3) {
            0 => vec![rng.u8(..)],
            1 => rng.choice(["&a ", "*a", "<<: ", "\n---\n", "\n...\n", "!!binary ", "? ", "- "]).unwrap().into(),
            _ => random::text(rng).into_bytes(),
        };
        data.splice(start..end, patch);
    }
    data
}

#[test]
fn noise_is_read_or_refused_with_a_place_and_never_panics() {
    let mut refused = 0;
    for seed in 0..10_000 {
        match read(noise(&mut Rng::with_seed(seed))) {
            Ok(values) => {
                for value in values {
                    assert_eq!(read(to_yaml(&value)), Ok(vec![value]), "seed {seed}");
                }
            }
            Err(error) => {
                assert!(error.starts_with("f:") && !error.contains(char::is_control), "seed {seed}: {error}");
                refused += 1;
            }
        }
    }
    assert!((1000..9000).contains(&refused), "the noise is too tame or too wild: {refused} refused");
}

/// Expanded, each would have at least 2^60 values, so a refusal shows that it was not.
#[test]
fn alias_bombs_are_refused_before_they_expand() {
    for seed in 0..6 {
        let width = Rng::with_seed(seed).usize(2..20);
        let mut text = "a0: &a0 {k: v}\n".to_owned();
        for level in 1..=60 {
            let inner = format!("*a{}", level - 1);
            let items = (0..width).map(|index| match seed % 3 {
                0 => inner.clone(),
                1 => format!("k{index}: {inner}"),
                _ => format!("k{index}: {{<<: {inner}}}"),
            });
            let items = items.collect::<Vec<_>>().join(", ");
            let node = if seed % 3 == 0 { format!("[{items}]") } else { format!("{{{items}}}") };
            text += &format!("a{level}: &a{level} {node}\n");
        }
        assert_refused(&text, "--max-yaml-alias-nodes");
    }
}

#[test]
fn any_nesting_past_the_limit_is_refused_without_exhausting_the_stack() {
    const LEVELS: usize = 100_000;
    for opening in ["[", "- ", "? ", "{a: ", "[{a: ", "{\"a\":", "&a ["] {
        assert_refused(&opening.repeat(LEVELS), "--max-yaml-depth");
    }
    assert_refused(&format!("{{\"a\":{}{}}}", "[".repeat(LEVELS), "]".repeat(LEVELS)), "--max-yaml-depth");
    assert_refused(&(0..300).map(|level| format!("{:level$}a:\n", "")).collect::<String>(), "--max-yaml-depth");
    let chain: String = (1..300).map(|level| format!("- &a{level} [*a{}]\n", level - 1)).collect();
    assert_refused(&format!("- &a0 []\n{chain}"), "--max-yaml-depth");
}
