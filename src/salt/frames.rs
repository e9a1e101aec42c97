//! Where one message ends and the next begins, on the event bus and the TCP transport.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use rmp::decode::{LenError, MessageLen};
use rmpv::ValueRef;
use serde_json::Value;
use tokio_util::codec::Decoder;

use super::pack;

pub(super) const MAX_MESSAGE: usize = 256 << 20;
/// The first byte of `{head, body}`. As the start of a length it would mean over 2 GB.
const MAP_OF_TWO: u8 = 0x82;
const TAG_END: &[u8] = b"\n\n";

/// Releases differ in this, and so do the two directions of one release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Framing {
    Bare,
    Length,
}

/// Splits a stream in either framing into msgpack messages.
pub(super) struct Frames {
    measure: MessageLen,
    measured: usize,
}

impl Frames {
    pub fn new() -> Self {
        Self { measure: MessageLen::with_limits(256, MAX_MESSAGE), measured: 0 }
    }
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message is malformed, or larger than 256 MiB")
}

impl Decoder for Frames {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let length = match **buffer {
            [MAP_OF_TWO, ..] if self.measured < buffer.len() => {
                match self.measure.incremental_len(&buffer[self.measured..]) {
                    Ok(length) => length,
                    Err(LenError::Truncated(_)) if buffer.len() <= MAX_MESSAGE => {
                        self.measured = buffer.len();
                        return Ok(None);
                    }
                    Err(_) => return Err(malformed()),
                }
            }
            [first, b, c, d, ref body @ ..] if first != MAP_OF_TWO => {
                let length = u32::from_be_bytes([first, b, c, d]) as usize;
                if length > MAX_MESSAGE {
                    return Err(malformed());
                }
                if body.len() < length {
                    return Ok(None);
                }
                buffer.advance(4);
                length
            }
            _ => return Ok(None),
        };
        self.measure.reset();
        self.measured = 0;
        Ok(Some(buffer.split_to(length).freeze()))
    }
}

pub(super) fn encode_event(tag: &str, packed_data: &[u8], framing: Framing) -> Vec<u8> {
    let body = [tag.as_bytes(), TAG_END, packed_data].concat();
    let fields =
        vec![("head".into(), ValueRef::Map(Vec::new())), ("body".into(), ValueRef::Binary(&body))];
    let message = pack::encode_exact(&ValueRef::Map(fields));
    match framing {
        Framing::Bare => message,
        Framing::Length => [&(message.len() as u32).to_be_bytes(), message.as_slice()].concat(),
    }
}

/// The tag and data of an event, or `None` if the message is no event.
pub(super) fn decode_event(message: &[u8]) -> Option<(String, Value)> {
    let ValueRef::Map(fields) = pack::decode_exact(message).ok()? else { return None };
    let body = match &fields.iter().find(|(name, _)| pack::to_json(name) == "body")?.1 {
        ValueRef::Binary(bytes) => bytes,
        ValueRef::String(text) => text.as_bytes(),
        _ => return None,
    };
    let end = body.windows(TAG_END.len()).position(|window| window == TAG_END)?;
    let data = pack::decode(&body[end + TAG_END.len()..]).ok()?;
    Some((String::from_utf8_lossy(&body[..end]).into_owned(), data))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_framings_are_read_however_the_bytes_are_cut() {
        let data = json!({"text": "two\n\nlines", "long": "x".repeat(300)});
        let framings = [Framing::Bare, Framing::Length, Framing::Bare, Framing::Bare];
        let stream =
            framings.map(|framing| encode_event("a/b", &pack::encode(&data), framing)).concat();
        for size in 1..=stream.len() {
            let (mut frames, mut buffer, mut events) = (Frames::new(), BytesMut::new(), Vec::new());
            for chunk in stream.chunks(size) {
                buffer.extend(chunk);
                while let Some(message) = frames.decode(&mut buffer).unwrap() {
                    events.push(decode_event(&message).unwrap());
                }
            }
            assert_eq!(events, vec![("a/b".to_owned(), data.clone()); 4], "in chunks of {size}");
        }
    }

    #[test]
    fn an_oversized_message_is_refused_before_all_of_it_arrives() {
        assert!(Frames::new().decode(&mut b"\x7f\xff\xff\xff".as_slice().into()).is_err());
        let (mut bare, start) =
            (BytesMut::zeroed(MAX_MESSAGE + 1), b"\x82\xa1a\xc6\x7f\xff\xff\xff");
        bare[..start.len()].copy_from_slice(start);
        assert!(Frames::new().decode(&mut bare).is_err());
    }
}
