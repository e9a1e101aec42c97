use rand::prelude::*;
use serde_json::{Value, json};

use super::{parse, to_string};

#[test]
fn scalars_have_salts_types() {
    let text = "[0644, -010, 09, 1e3, 1.0e+3, 22:22, 0x1f, 1_000, yes, Off, y, ~, 2026-01-02, '1']";
    let typed = json!([
        644,
        -8,
        "09",
        "1e3",
        1000.0,
        1342,
        31,
        1000,
        true,
        false,
        "y",
        null,
        "2026-01-02",
        "1"
    ]);
    assert_eq!(parse(text).unwrap(), typed);
}

#[test]
fn a_jid_keeps_every_digit() {
    assert_eq!(parse("20261225103027123456").unwrap(), "20261225103027123456");
}

#[test]
fn a_flow_list_may_continue_unindented() {
    assert_eq!(parse("a: [\r\nb,\r\nc\r\n]\r\n").unwrap(), json!({"a": ["b", "c"]}));
}

#[test]
fn the_last_line_needs_no_end() {
    for (text, value) in [
        ("|\n a", "a"),
        ("\u{feff}|\n a", "a"),
        (">\n a\n b", "a b"),
        ("|+\n a\n ", "a\n"),
        ("|\n a\n ", "a\n"),
        ("|", ""),
        ("\"a\\L\"", "a\u{2028}"),
    ] {
        assert_eq!(parse(text).unwrap(), value, "{text:?}");
    }
    assert_eq!(parse("a: \"b\\").unwrap_err().line, 1);
}

#[test]
fn only_a_byte_order_mark_is_taken_for_one() {
    assert_eq!(parse("\u{feff}a: 1\nb: 2").unwrap(), json!({"a": 1, "b": 2}));
    assert_eq!(parse("Ａ: 1").unwrap(), json!({"Ａ": 1}));
}

#[test]
fn a_comma_after_a_tag_is_an_error() {
    assert!(parse("[!b, c]").unwrap_err().problem.contains("tag"));
}

#[test]
fn own_keys_outrank_merged_ones() {
    let merged = parse("a: &a {x: 1, z: 2}\nb: {<<: *a, x: 3}").unwrap();
    assert_eq!(merged["b"], json!({"x": 3, "z": 2}));
}

#[test]
fn a_duplicate_key_is_named_with_its_line() {
    let error = parse("a: 1\nb: 2\na: 3").unwrap_err();
    assert_eq!(error.to_string(), "line 3: the key `a` appears twice");
    assert!(parse("a: &a {x: 1}\nb: &b {x: 2}\nc: {<<: [*a, *b]}").is_err());
}

#[test]
fn aliases_and_depth_are_bounded() {
    let mut wide = "a0: &a0 [x, x]\n".to_owned();
    let mut deep = wide.clone();
    for n in 1..100 {
        wide += &format!("a{n}: &a{n} [*a{0}, *a{0}]\n", n - 1);
        deep += &format!("a{n}: &a{n} [*a{0}]\n", n - 1);
    }
    assert!(parse(&wide).unwrap_err().problem.contains("aliases"));
    assert!(parse(&deep).unwrap_err().problem.contains("deeper"));
    assert!(parse(&"[".repeat(100_000)).unwrap_err().problem.contains("deeper"));
}

fn random_text(random: &mut StdRng) -> String {
    let parts = [
        "a", "1", "0", ".", "e", " ", "\n", "\r", "\t", ":", "-", "?", "[", "]", "{", "}", ",",
        "#", "&", "*", "!", "|", ">", "'", "\"", "%", "\\", "é", "\u{2028}", "\u{85}", "\u{feff}",
        "\0", "no", "<<", "---", "\\u", "\\x", "d800", "!!", "+", "😀", "%YAML ", "%TAG ", "<",
        "@",
    ];
    (0..random.random_range(0..10)).map(|_| *parts.choose(random).unwrap()).collect()
}

#[test]
fn any_text_survives_writing_and_never_panics_the_reader() {
    let mut random = StdRng::seed_from_u64(1);
    for _ in 0..2000 {
        let text = random_text(&mut random);
        let value: Value = json!({text.clone(): [text, 1e-7, 1e300, null, {}, []]});
        assert_eq!(parse(&to_string(&value)).unwrap(), value);
        drop(parse(&text));
    }
}
