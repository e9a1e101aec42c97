//! Compresses a return's JSON with zstd, and gives it back exactly.
//!
//! Two state runs differ mostly in their times. So the times are moved behind the rest of the text,
//! the template, which then matches an earlier run's template in long stretches. This is a stored
//! format: a frame holds plain JSON, or `SEPARATOR` template `SEPARATOR` start times `SEPARATOR`
//! durations.

use std::io::{self, Read};

use aws_lc_rs::digest::{SHA256, digest as sha256};
use memchr::{memchr_iter, memmem};

/// A shorter text is kept as it is, since it would save little.
pub(crate) const SHORTEST_COMPRESSED: usize = 1024;
const LEVEL: i32 = 3;

/// JSON escapes control characters, so no text holds this one or a field's `hole`.
const SEPARATOR: u8 = 1;
/// Ends each of the values that were taken out.
const VALUE_END: u8 = b',';

/// A field whose value differs in every run, and the byte that stands for it in a template.
struct TimeField {
    prefix: &'static [u8],
    hole: u8,
}

const START_TIME: TimeField = TimeField { prefix: br#""start_time":""#, hole: 2 };
const DURATION: TimeField = TimeField { prefix: br#""duration":"#, hole: 3 };

impl TimeField {
    /// The text with holes, and the values that were in them.
    fn take_out(&self, text: &[u8]) -> (Vec<u8>, Vec<u8>) {
        let mut rest = Vec::with_capacity(text.len());
        let mut values = Vec::new();
        let mut done = 0;
        for found in memmem::find_iter(text, self.prefix) {
            let start = found + self.prefix.len();
            let is_of_value = |byte: &&u8| matches!(byte, b'0'..=b'9' | b':' | b'.');
            let end = start + text[start..].iter().take_while(is_of_value).count();
            rest.extend_from_slice(&text[done..start]);
            rest.push(self.hole);
            values.extend_from_slice(&text[start..end]);
            values.push(VALUE_END);
            done = end;
        }
        rest.extend_from_slice(&text[done..]);
        (rest, values)
    }

    fn put_back(&self, rest: &[u8], values: &[u8]) -> Vec<u8> {
        let mut text = Vec::with_capacity(rest.len() + values.len());
        let mut done = 0;
        let values = values.split(|byte| *byte == VALUE_END);
        for (hole, value) in memchr_iter(self.hole, rest).zip(values) {
            text.extend_from_slice(&rest[done..hole]);
            text.extend_from_slice(value);
            done = hole + 1;
        }
        text.extend_from_slice(&rest[done..]);
        text
    }
}

/// A state run's JSON, with its times apart.
pub(crate) struct SplitRun {
    pub template: Vec<u8>,
    start_times: Vec<u8>,
    durations: Vec<u8>,
}

impl SplitRun {
    /// `None` if the text has no state's time, or is not JSON that can be split.
    pub fn of(json: &str) -> Option<Self> {
        let text = json.as_bytes();
        memmem::find(text, START_TIME.prefix)?;
        if memchr::memchr3(SEPARATOR, START_TIME.hole, DURATION.hole, text).is_some() {
            return None;
        }
        let (rest, start_times) = START_TIME.take_out(text);
        let (template, durations) = DURATION.take_out(&rest);
        Some(Self { template, start_times, durations })
    }

    /// `dictionary` is another run's template, or empty.
    pub fn compress(&self, dictionary: &[u8]) -> Vec<u8> {
        let parts = [&[][..], &self.template, &self.start_times, &self.durations];
        compress_bytes(&parts.join(&SEPARATOR), dictionary)
    }
}

pub(crate) fn compress(json: &str) -> Vec<u8> {
    match SplitRun::of(json) {
        Some(run) => run.compress(&[]),
        None => compress_bytes(json.as_bytes(), &[]),
    }
}

/// Gives back the text of [`compress`] or [`SplitRun::compress`].
pub(crate) fn decompress(frame: &[u8], dictionary: &[u8]) -> io::Result<String> {
    let mut text = decompress_bytes(frame, dictionary)?;
    if text.first() == Some(&SEPARATOR) {
        let [_, first, second] = memchr_iter(SEPARATOR, &text).collect::<Vec<_>>()[..] else {
            return Err(io::Error::other("a compressed state run lacks its times"));
        };
        let rest = DURATION.put_back(&text[1..first], &text[second + 1..]);
        text = START_TIME.put_back(&rest, &text[first + 1..second]);
    }
    String::from_utf8(text).map_err(io::Error::other)
}

pub(crate) fn compress_bytes(bytes: &[u8], dictionary: &[u8]) -> Vec<u8> {
    let compressing = || {
        let mut compressor = zstd::bulk::Compressor::with_dictionary(LEVEL, dictionary)?;
        // So that damage, or the wrong dictionary, is an error and not a wrong return.
        compressor.include_checksum(true)?;
        compressor.compress(bytes)
    };
    // Copied, since zstd reserves room for the worst case, and a frame may be held for long.
    compressing().expect("zstd compresses any bytes in memory").to_vec()
}

pub(crate) fn decompress_bytes(frame: &[u8], dictionary: &[u8]) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    zstd::Decoder::with_dictionary(frame, dictionary)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// Tells one return's JSON from another's: the first 64 bits of its SHA-256.
pub(crate) fn digest(json: &str) -> i64 {
    let hash = sha256(&SHA256, json.as_bytes());
    i64::from_be_bytes(*hash.as_ref().first_chunk().expect("a SHA-256 has 32 bytes"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing::highstates::highstate;

    #[test]
    fn a_run_takes_a_few_kilobytes_beside_another_minions() {
        let [first, second] = ["web1", "web2"].map(|minion| highstate(minion, 0, 0).to_string());
        let dictionary = SplitRun::of(&first).unwrap().template;
        let frame = SplitRun::of(&second).unwrap().compress(&dictionary);
        assert!(second.len() > 90_000 && frame.len() < 4000, "{} {}", second.len(), frame.len());
        assert_eq!(decompress(&frame, &dictionary).unwrap(), second);
    }

    #[test]
    fn damage_and_a_wrong_dictionary_are_errors() {
        let text = highstate("web1", 0, 0).to_string();
        let run = SplitRun::of(&text).unwrap();
        let frame = run.compress(&run.template);
        assert!(decompress(&frame, &[]).is_err());
        assert!(decompress(&frame, &run.template.to_ascii_uppercase()).is_err());
        assert!(decompress(&frame[..frame.len() - 1], &run.template).is_err());
    }

    proptest! {
        #[test]
        fn any_text_comes_back_exactly(
            text in r#"\{("start_time":"|"duration":|duration":|[0-9:.,"e\x01-\x03-]|é){0,24}"#,
        ) {
            prop_assert_eq!(decompress(&compress(&text), &[]).unwrap(), text);
        }
    }
}
