//! The parameters that many routes share: `limit`, `cursor` and `wait_seconds`.

use std::time::Duration;

use crate::http::ApiError;
use crate::model::cursor;

const MAX_LIMIT: u32 = 1000;
const MAX_WAIT: f64 = 300.0;

pub(super) fn limit(asked: Option<u32>, default: u32) -> Result<usize, ApiError> {
    let limit = Some(asked.unwrap_or(default)).filter(|limit| (1..=MAX_LIMIT).contains(limit));
    Ok(limit
        .ok_or_else(|| ApiError::invalid_field(format!("`limit` must be from 1 to {MAX_LIMIT}")))?
        as usize)
}

pub(super) fn wait(seconds: Option<f64>) -> Result<Duration, ApiError> {
    let seconds = Some(seconds.unwrap_or(0.0)).filter(|seconds| (0.0..=MAX_WAIT).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or_else(|| {
        ApiError::invalid_field(format!("`wait_seconds` must be from 0 to {MAX_WAIT}"))
    })
}

pub(super) fn to_cursor(key: Option<String>) -> Option<String> {
    key.map(|key| cursor::after_key(&key))
}

pub(super) fn from_cursor(cursor: Option<String>) -> Result<Option<String>, ApiError> {
    parsed_cursor(cursor, |key| Some(key.to_owned()))
}

/// For a list whose key has a form of its own.
pub(super) fn parsed_cursor<T>(
    cursor: Option<String>,
    parse: impl Fn(&str) -> Option<T>,
) -> Result<Option<T>, ApiError> {
    cursor
        .map(|cursor| {
            cursor::key_of(&cursor).and_then(|key| parse(&key)).ok_or_else(|| {
                ApiError::invalid_field("`cursor` must be the `next_cursor` of an earlier answer")
            })
        })
        .transpose()
}
