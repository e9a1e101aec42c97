use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::{python, yaml};

/// Texts that YAML quotes, escapes, or as keys writes after a `?`.
fn text() -> impl Strategy<Value = String> {
    prop_oneof!["[a-c]{0,2}", "[ \n\t:#'\"?é\u{85}\u{2028}a1-]{0,6}", "[a ]{125,135}"]
}

fn value() -> impl Strategy<Value = Value> {
    let leaf = prop_oneof![
        Just(Value::Null),
        any::<i64>().prop_map(Value::from),
        any::<f64>().prop_map(Value::from),
        text().prop_map(Value::from),
    ];
    leaf.prop_recursive(5, 40, 4, |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
            prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
        ]
    })
}

/// The same value, with each part in the next form that `forms` gives.
fn in_parts(value: &Value, forms: &mut impl Iterator<Item = u8>) -> Returned {
    let form = forms.next().unwrap();
    let entries: Vec<_> = match value {
        _ if form == 0 => return Returned::Json(python::json(value)),
        Value::Object(map) if form > 1 => {
            map.iter().map(|(key, item)| (key.clone(), in_parts(item, forms))).collect()
        }
        Value::Array(items) if form > 1 => {
            items.iter().map(|item| (String::new(), in_parts(item, forms))).collect()
        }
        _ => return value.clone().into(),
    };
    let lazy = Lazy::map(entries, |(key, _)| key, |(_, item)| Ok(Some(item.clone())));
    if value.is_array() { lazy.into_list() } else { lazy }.read_if(form < 4).unwrap()
}

fn written(answer: Returned, syntax: Syntax, enough: usize) -> String {
    let mut writer = AnswerWriter::new(answer, syntax);
    let mut bytes = Vec::new();
    while !writer.is_done() {
        bytes.extend(writer.piece(enough).unwrap());
    }
    String::from_utf8(bytes).unwrap()
}

proptest! {
    #[test]
    fn the_pieces_are_the_bytes_of_the_whole_value(
        value in value(),
        forms in prop::collection::vec(0..7u8, 1..20),
        enough in 1..200usize,
    ) {
        let whole = json!({"return": value});
        let parts = in_parts(&whole, &mut forms.into_iter().cycle());
        prop_assert_eq!(written(parts.clone(), Syntax::Json, enough), python::json(&whole));
        prop_assert_eq!(written(parts.clone(), Syntax::Yaml, enough), yaml::to_string(&whole));
        prop_assert_eq!(parts.value_within(&mut { usize::MAX }).unwrap(), whole);
    }
}

/// A thousand values of a kilobyte, and how many have been read.
fn counted() -> (Lazy, Arc<AtomicUsize>) {
    let reads = Arc::new(AtomicUsize::new(0));
    let count = Arc::clone(&reads);
    let lazy = Lazy::by_id((0..1000).map(|id| id.to_string()).collect(), move |_| {
        count.fetch_add(1, Relaxed);
        Ok(Some(json!("a".repeat(1000)).into()))
    });
    (lazy, reads)
}

#[test]
fn a_piece_reads_only_its_own_entries() {
    let (lazy, reads) = counted();
    let mut writer = AnswerWriter::new(Returned::map([("return", lazy)]), Syntax::Json);
    writer.piece(10_000).unwrap();
    assert_eq!((reads.load(Relaxed), writer.is_done()), (10, false));
}

#[test]
fn reading_stops_where_the_room_ends() {
    let (lazy, reads) = counted();
    let read = Returned::from(lazy.clone()).value_within(&mut 10_000);
    assert!(matches!(read, Err(ReadError::TooLarge)) && reads.swap(0, Relaxed) == 10);
    let read = Returned::from(lazy).read_within(&mut 10_000);
    assert!(matches!(read, Err(ReadError::TooLarge)) && reads.load(Relaxed) == 10);
}

#[test]
fn a_key_that_is_left_out_is_not_read() {
    let (lazy, reads) = counted();
    let few = lazy.only(|id| id.starts_with("99") && id < "991").then(|id, _| Ok(json!(id).into()));
    assert_eq!(written(few.into(), Syntax::Json, 1), r#"{"99": "99", "990": "990"}"#);
    assert_eq!(reads.load(Relaxed), 2);
}
