//! The one parser of argument lines, for the console and `saltctl`.

use axum::Json;
use saltgate_api::arguments::{ArgumentsRequest, ParsedArguments};

use super::extract::{Body, Caller};
use crate::background;
use crate::dispatch::require_exact;
use crate::http::ApiError;
use crate::model::{Arguments, split_words};

const MAX_BYTES: usize = 1 << 20;
const MAX_WORDS: usize = 10_000;
/// YAML's aliases can make a value far larger than its text.
const MAX_WEIGHT: usize = 64 << 20;

/// Parse arguments
///
/// Types a function's arguments as the `salt` command does: `name=value` is a keyword, and each
/// value is read as YAML. Nothing is published, and the arguments are neither logged nor stored.
#[utoipa::path(post, path = "/arguments", tag = "jobs", request_body = ArgumentsRequest,
    responses((status = OK, body = ParsedArguments, description = "What `salt` would send")))]
pub(super) async fn parse_arguments(
    _: Caller,
    Body(request, _): Body<ArgumentsRequest>,
) -> Result<Json<ParsedArguments>, ApiError> {
    background::blocking(move || parse(request)).await.map(Json)
}

fn parse(request: ArgumentsRequest) -> Result<ParsedArguments, ApiError> {
    let too_large = || {
        ApiError::invalid_field("the arguments are too large: the limit is 1 MiB and 10,000 words")
    };
    let texts = request.line.iter().chain(request.words.iter().flatten()).chain(&request.no_parse);
    if texts.map(|text| text.len() + 1).sum::<usize>() > MAX_BYTES {
        return Err(too_large());
    }
    let words = match (request.line, request.words) {
        (Some(line), None) => split_words(&line).map_err(ApiError::invalid_field)?,
        (None, Some(words)) => words,
        _ => return Err(ApiError::invalid_field("give either `line` or `words`")),
    };
    if words.len() > MAX_WORDS {
        return Err(too_large());
    }
    let no_parse = request.no_parse.iter().map(String::as_str).collect();
    let arguments =
        Arguments::as_salt_command_reads(&words, &no_parse, MAX_WEIGHT).ok_or_else(too_large)?;
    require_exact(&arguments)?;
    Ok(ParsedArguments { args: arguments.positional, kwargs: arguments.keywords })
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn answer(request: Value) -> Result<String, String> {
        let parsed = parse(serde_json::from_value(request).unwrap());
        parsed.map(|it| json!([it.args, it.kwargs]).to_string()).map_err(|error| error.message)
    }

    #[test]
    fn a_line_is_split_and_then_typed() {
        for (line, expected) in [
            ("app test=True n=1 n=2", r#"[["app"],{"test":true,"n":2}]"#),
            (r#"1.10 '"1.10"' 1.0 v=1.10"#, r#"[[1.1,"1.10",1.0],{"v":1.1}]"#),
            (r#"'{"debug": true}' "'{a: 1}'""#, r#"[[{"debug":true},"{a: 1}"],{}]"#),
            ("pillar='{v: 7}' --opt='a b' a==b", r#"[["--opt=a b","a==b"],{"pillar":{"v":7}}]"#),
            ("9007199254740993", "[[9007199254740993],{}]"),
            ("20261224210243142170", r#"[["20261224210243142170"],{}]"#),
            ("10000000000000000000", r#"[["10000000000000000000"],{}]"#),
        ] {
            assert_eq!(answer(json!({"line": line})).unwrap(), expected, "{line}");
        }
        let kept = answer(json!({"words": ["v=1.10", "w=1.10"], "no_parse": ["v"]}));
        assert_eq!(kept.unwrap(), r#"[[],{"v":"1.10","w":1.1}]"#);
    }

    #[test]
    fn what_could_not_be_sent_is_refused_without_being_quoted() {
        let aliases = format!("[&a [{}], {}]", "1,".repeat(200), "*a,".repeat(200));
        for (request, cause) in [
            (json!({}), "either"),
            (json!({"line": "", "words": []}), "either"),
            (json!({"line": "'hunter2"}), "not closed"),
            (json!({"words": ["a", "'password=hunter2'"]}), "`args[1]` as a keyword"),
            (json!({"words": ["__kwarg__=hunter2"]}), "__kwarg__"),
            (json!({"line": "a ".repeat(MAX_WORDS + 1)}), "too large"),
            (json!({"line": "a".repeat(MAX_BYTES + 1)}), "too large"),
            (json!({"words": vec![aliases; 100]}), "too large"),
        ] {
            let message = answer(request).unwrap_err();
            assert!(message.contains(cause) && !message.contains("hunter2"), "{message}");
        }
    }
}
