//! What a record keeps of a caller's texts: no secret, and no more than a few kilobytes.
//!
//! Any login can cause records, so the work of masking is bounded too. Text is first cut to a few
//! times the limit, then masked, then cut to the limit, so that no secret is cut in two.

use serde_json::Value;

use crate::config::MaskSettings;
use crate::masking::{ArgumentPlace, masked_label, secret_arguments};
use crate::model::Map;

const LONGEST_TEXT: usize = 4096;
/// Thousands of records may wait in memory.
const MOST_ARGUMENT_BYTES: usize = 32 << 10;
/// Masking reads up to this many times as much as is kept.
const MARGIN: usize = 4;
const NOTE_START: &str = "… (";

pub(super) fn size_note(bytes: usize) -> String {
    format!("{NOTE_START}{bytes} bytes)")
}

/// Truncates a text and appends its size. If it was truncated before, the original size is kept.
fn cut(text: &mut String, longest: usize) {
    if text.len() <= longest {
        return;
    }
    let earlier = text.rfind(NOTE_START).map(|at| &text[at..]);
    let earlier = earlier.filter(|note| note.len() < 32 && note.ends_with(" bytes)"));
    let note = earlier.map_or_else(|| size_note(text.len()), String::from);
    text.truncate(text.floor_char_boundary(longest));
    text.push_str(&note);
}

fn cut_texts(value: &mut Value, longest: usize) {
    match value {
        Value::String(text) => cut(text, longest),
        Value::Array(items) => items.iter_mut().for_each(|item| cut_texts(item, longest)),
        Value::Object(map) => map.values_mut().for_each(|item| cut_texts(item, longest)),
        _ => {}
    }
}

pub(super) fn label_excerpt(settings: &MaskSettings, label: &str, longest: usize) -> String {
    let mut label = label.to_owned();
    cut(&mut label, longest + LONGEST_TEXT);
    let mut masked = masked_label(settings, &label);
    cut(&mut masked, longest);
    masked
}

/// Masks and truncates arguments. Fails with their size if they are too large to keep, and may then
/// leave them unmasked.
pub(super) fn mask_and_cut(
    settings: &MaskSettings,
    functions: &str,
    args: &mut [Value],
    kwargs: &mut Map,
) -> Result<(), usize> {
    let within = |args: &[Value], kwargs: &Map, most| {
        let bytes = serde_json::to_vec(&(args, kwargs)).map_or(usize::MAX, |json| json.len());
        if bytes <= most { Ok(()) } else { Err(bytes) }
    };
    for argument in args.iter_mut().chain(kwargs.values_mut()) {
        cut_texts(argument, MARGIN * LONGEST_TEXT);
        // Replace a huge argument by its size, so that a large pillar does not get all of them
        // dropped.
        let bytes = argument.to_string().len();
        if bytes > MARGIN / 2 * MOST_ARGUMENT_BYTES {
            *argument = size_note(bytes).into();
        }
    }
    within(args, kwargs, MARGIN * MOST_ARGUMENT_BYTES)?;
    for secret in secret_arguments(settings, functions, args, kwargs) {
        match secret.place {
            ArgumentPlace::Positional(index) => args[index] = secret.masked,
            ArgumentPlace::Keyword(name) => kwargs[&name] = secret.masked,
        }
    }
    for argument in args.iter_mut().chain(kwargs.values_mut()) {
        cut_texts(argument, LONGEST_TEXT);
    }
    within(args, kwargs, MOST_ARGUMENT_BYTES)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::config::tests::config_with;

    #[test]
    fn a_cut_shows_no_half_of_a_secret_and_tells_the_size() {
        let config = config_with(&json!({}));
        let straddling =
            format!("{} https://ann:hunter2hunter2@host", "a".repeat(LONGEST_TEXT - 20));
        let mut args = [json!(straddling), json!("é".repeat(50_000)), json!("app")];
        let mut kwargs = Map::from_iter([("pillar".into(), json!(vec!["a"; 100_000]))]);
        mask_and_cut(&config.own.masks, "a.b", &mut args, &mut kwargs).unwrap();
        assert!(!args[0].to_string().contains("hunter"));
        assert!(args[1].as_str().unwrap().ends_with("é… (100000 bytes)"));
        assert_eq!(json!([args[2], kwargs]), json!(["app", {"pillar": "<redacted>"}]));
    }
}
