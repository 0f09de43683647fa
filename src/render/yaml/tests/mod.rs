mod properties;
mod random;

use serde_json::json;

use super::*;

fn read_with(data: &[u8], limits: &Limits) -> Result<(Vec<Document>, Vec<String>), String> {
    let (mut documents, mut warnings) = (Vec::new(), Warnings::default());
    let collect = |document, _: &mut super::Budget| {
        documents.push(document);
        Ok(())
    };
    Reader::new(limits).read("f", data, &mut warnings, collect).map_err(|error| error.to_string())?;
    Ok((documents, warnings.into_lines()))
}

fn read(data: impl AsRef<[u8]>) -> Result<Vec<Value>, String> {
    let (documents, _) = read_with(data.as_ref(), &Limits::default())?;
    Ok(documents.into_iter().map(|document| document.value).collect())
}

fn warnings(text: &str) -> Vec<String> {
    read_with(text.as_bytes(), &Limits::default()).unwrap().1
}

#[track_caller]
fn assert_reads(text: &str, expected: Value) {
    assert_eq!(read(text), Ok(vec![expected]), "{text}");
}

#[track_caller]
fn assert_refused(text: &str, cause: &str) {
    let error = read(text).unwrap_err();
    assert!(error.contains(cause), "{error}, for {text:.80}");
}

#[test]
fn scalars_mean_what_they_mean_to_kubectl() {
    assert_reads("[yes, On, Y, no, OFF, n]", json!([true, true, true, false, false, false]));
    assert_reads("[0644, 0o17, 0xff, 0b101, -012, 1_024, +7]", json!([420, 15, 255, 5, -10, 1024, 7]));
    assert_reads("[089, 2.50, 3.0, 2e2, .25]", json!([89, 2.5, 3, 200, 0.25]));
    assert_reads("- ~\n- Null\n-\n", json!([null, null, null]));
    for text in ["=", "yEs", "1:30", "2024-02-29", "1.2.3", "500m", "0x", "inf", "<<"] {
        assert_reads(&format!("- {text}"), json!([text]));
    }
}

#[test]
fn quotes_and_tags_set_the_type() {
    assert_reads(r#"["no", '0644', !!str 12, !!int "12", !own 12]"#, json!(["no", "0644", "12", 12, "12"]));
    assert_reads("- !!binary ZGF2aXQ=", json!(["davit"]));
    assert_refused("- !!binary /w==", "must hold UTF-8");
    assert_refused("- !!int twelve", "not of the type");
}

#[test]
fn keys_are_resolved_and_then_become_text() {
    assert_reads("{on: a, 010: b, 2.50: c, 'off': d}", json!({"true": "a", "8": "b", "2.5": "c", "off": "d"}));
    assert_refused("~: a", "reads as null");
}

#[test]
fn a_merge_yields_to_later_keys_only() {
    let merged = |fields: &str| read(format!("[&a {{p: 1, q: 1}}, &b {{q: 2, r: 2}}, {{{fields}}}]")).unwrap();
    assert_eq!(merged("p: 0, <<: *a, q: 0")[0][2], json!({"p": 1, "q": 0}));
    assert_eq!(merged("<<: [*a, *b]")[0][2], json!({"p": 1, "q": 1, "r": 2}));
    assert_refused("<<: 1", "needs a mapping");
    assert_refused("a: &a [*a]", "inside its own anchor");
    assert_refused("a: &a 1\n---\nb: *a", "f:3: invalid YAML");
}

#[test]
fn what_kubectl_silently_drops_gives_a_warning() {
    assert_reads("a: {b: 1}\na: {c: 2}", json!({"a": {"c": 2}}));
    assert_eq!(warnings("a: {b: 1}\na:\n  c: 2"), ["f:2: this key comes more than once; the last is used"]);
    assert!(warnings("kind: A\nkind: B")[0].contains("is a `---` line missing?"));
    assert_reads("a: 1\n...\nb: 2", json!({"a": 1}));
    assert!(warnings("a: 1\n...\nb: 2")[0].starts_with("f:2: text after `...` is ignored"));
    assert_eq!(warnings("a: &a {p: 1}\nb: {<<: *a, p: 2}\n...\n"), [""; 0]);
}

#[test]
fn documents_know_their_lines_and_empty_ones_are_skipped() {
    let lines = |text: &str| {
        let (documents, _) = read_with(text.as_bytes(), &Limits::default()).unwrap();
        documents.iter().map(|document| document.line).collect::<Vec<_>>()
    };
    assert_eq!(lines("---\n# note\na: 1\n--- # empty\n---\nnull\n---\n\nb: 2\n---"), [3, 9]);
    assert_eq!(lines("\n{\"a\":\n1}\n{\"b\": 2}{\"c\": 3}"), [2, 4, 4]);
}

#[test]
fn a_file_that_starts_like_json_may_be_yaml() {
    assert_reads("{a: yes}", json!({"a": true}));
    assert_eq!(read("{\"a\": 1}\n---\nb: 2"), Ok(vec![json!({"a": 1}), json!({"b": 2})]));
    assert_reads("{\n\t\"a\": \"\\/\\ud83e\\udd80\"\n}", json!({"a": "/🦀"}));
}

#[test]
fn a_refusal_names_line_and_cause() {
    for (text, cause) in [
        ("a: 1\n---\nb:\n\tc: 2", "f:4: a tab cannot indent"),
        ("a: 1\n--- b: 2", "f:2: only a comment may follow"),
        ("a: 1\nb: c: d", "f:2: invalid YAML"),
        ("a: 1\nb: {{ .Values.b }}", "f:2: a key is a list or a mapping"),
        ("a:\u{a0}1\nb: 2", "the document has no-break spaces"),
        ("a: .inf", "f:1: JSON has no infinity"),
        ("a: \"\\/\"", "f:1: kubectl knows no escape"),
        ("a: 1\nb: \u{7}", "f:2: control characters"),
        ("a\0:\0", "f:1: control characters are not allowed; save the file as UTF-8"),
        ("{}\n{}\n{\"a\": }", "f:3: invalid JSON"),
    ] {
        assert_refused(text, cause);
    }
}

#[test]
fn a_refusal_never_shows_the_value() {
    for value in
        ["*hunter2", "@hunter2", "!hunter2!x y", "!!int hunter2", "\"hunter2", "|hunter2", "[hunter2", "hunter2: x"]
    {
        let error = read(format!("password: {value}")).unwrap_err();
        assert!(!error.contains("unter"), "{error}");
    }
}

#[test]
fn malformed_text_is_refused_with_the_name_of_its_file() {
    for data in [&b"# caf\xe9\na: 1"[..], b"a: 1\nb: caf\xe9", b"{\"b\": \"caf\xe9\"}", b"\xff\xfea\0:"] {
        assert!(read(data).unwrap_err().starts_with("f: the text is neither UTF-8"));
    }
}

#[test]
fn files_with_byte_order_marks_can_be_joined() {
    let file = "\u{feff}# note\r\na: 1\r\nb: 2\r\n";
    for joined in [format!("{file}---\n{file}"), format!("{file}---\n\u{feff}a: 1\nb: 2")] {
        assert_eq!(read(joined), Ok(vec![json!({"a": 1, "b": 2}); 2]));
    }
}

#[test]
fn the_depth_limit_is_exact() {
    let limits = Limits { max_yaml_depth: 3, ..Limits::default() };
    for (fits, too_deep) in [("a:\n- b: 1", "a:\n- b: []"), (r#"{"a": [{}]}"#, r#"{"a": [{"b": []}]}"#)] {
        assert!(read_with(fits.as_bytes(), &limits).is_ok());
        assert!(read_with(too_deep.as_bytes(), &limits).is_err_and(|error| error.contains("more than 3 levels")));
    }
}

#[test]
fn aliases_and_small_values_cannot_outgrow_the_bundle_limit() {
    let limits = Limits { max_bundle_mib: 1, ..Limits::default() };
    let copies = format!("a: &a {}\nb: [{}]", "x".repeat(100_000), "*a,".repeat(20));
    let maps = format!("{{\"a\": [{}1]}}", "{},".repeat(150_000));
    for text in [copies, maps] {
        assert!(read_with(text.as_bytes(), &limits).is_err_and(|error| error.contains("--max-bundle-mib")));
    }
}

#[test]
fn written_yaml_is_in_the_usual_style() {
    let value = json!({"data": {"on": "no", "run": "a\nb\n"}, "args": ["--v=2", {"z": 1, "name": "n1"}], "kind": "K"});
    let expected = "kind: K\nargs:\n- --v=2\n- name: n1\n  z: 1\ndata:\n  \"on\": \"no\"\n  run: |\n    a\n    b\n";
    assert_eq!(to_yaml(&value), expected);
}
