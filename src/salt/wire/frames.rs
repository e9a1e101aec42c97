//! Where one message ends and the next begins, on the event bus and the TCP transport.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use rmp::Marker;
use rmpv::ValueRef;
use serde_json::Value;
use tokio_util::codec::Decoder;

use super::pack;

pub(in crate::salt) const MAX_MESSAGE: usize = 256 << 20;
/// The first byte of `{head, body}`. As the start of a length it would mean over 2 GB.
const MAP_OF_TWO: u8 = 0x82;
const TAG_END: &[u8] = b"\n\n";

/// How messages are delimited. It differs between releases, and between the two directions of one
/// release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::salt) enum Framing {
    Bare,
    Length,
}

/// Splits a stream in either framing into msgpack messages.
pub(in crate::salt) struct Frames {
    /// Where the next item of a bare message starts, which may be past what has arrived.
    measured: u64,
    items_left: u64,
}

impl Frames {
    pub fn new() -> Self {
        Self { measured: 0, items_left: 1 }
    }

    /// The length of a bare message, once all of it is there. rmp's `MessageLen` would panic at
    /// an extension type, which is how Salt sends a time.
    fn measure(&mut self, buffer: &[u8]) -> io::Result<Option<usize>> {
        while let Some(rest) = buffer.get(self.measured as usize..) {
            if self.items_left == 0 {
                return Ok(Some(self.measured as usize));
            }
            let Some((size, children)) = first_item(rest) else { break };
            self.measured += size;
            self.items_left = self.items_left - 1 + children;
            if self.measured + self.items_left > MAX_MESSAGE as u64 {
                return Err(malformed());
            }
        }
        Ok(None)
    }
}

/// The first msgpack item's size without its children, and how many children it has. `None` if its
/// header is incomplete.
fn first_item(bytes: &[u8]) -> Option<(u64, u64)> {
    let number = |width: usize| {
        Some(bytes.get(1..=width)?.iter().fold(0, |sum, byte| sum << 8 | u64::from(*byte)))
    };
    Some(match Marker::from_u8(*bytes.first()?) {
        Marker::FixPos(_) | Marker::FixNeg(_) => (1, 0),
        Marker::Null | Marker::True | Marker::False | Marker::Reserved => (1, 0),
        Marker::U8 | Marker::I8 => (2, 0),
        Marker::U16 | Marker::I16 | Marker::FixExt1 => (3, 0),
        Marker::U32 | Marker::I32 | Marker::F32 => (5, 0),
        Marker::U64 | Marker::I64 | Marker::F64 => (9, 0),
        Marker::FixExt2 => (4, 0),
        Marker::FixExt4 => (6, 0),
        Marker::FixExt8 => (10, 0),
        Marker::FixExt16 => (18, 0),
        Marker::FixStr(length) => (1 + u64::from(length), 0),
        Marker::Str8 | Marker::Bin8 => (2 + number(1)?, 0),
        Marker::Str16 | Marker::Bin16 => (3 + number(2)?, 0),
        Marker::Str32 | Marker::Bin32 => (5 + number(4)?, 0),
        Marker::Ext8 => (3 + number(1)?, 0),
        Marker::Ext16 => (4 + number(2)?, 0),
        Marker::Ext32 => (6 + number(4)?, 0),
        Marker::FixArray(count) => (1, count.into()),
        Marker::Array16 => (3, number(2)?),
        Marker::Array32 => (5, number(4)?),
        Marker::FixMap(count) => (1, 2 * u64::from(count)),
        Marker::Map16 => (3, 2 * number(2)?),
        Marker::Map32 => (5, 2 * number(4)?),
    })
}

/// What follows the first msgpack value, which is not decoded. `None` if that is incomplete.
pub(super) fn skip_value(bytes: &[u8]) -> Option<&[u8]> {
    bytes.get(Frames::new().measure(bytes).ok()??..)
}

fn malformed() -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, "a message is malformed, or larger than 256 MiB")
}

impl Decoder for Frames {
    type Item = Bytes;
    type Error = io::Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> io::Result<Option<Bytes>> {
        let length = match **buffer {
            [MAP_OF_TWO, ..] => match self.measure(buffer)? {
                Some(length) => length,
                None => return Ok(None),
            },
            [first, b, c, d, ref body @ ..] => {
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
        *self = Self::new();
        Ok(Some(buffer.split_to(length).freeze()))
    }
}

pub(in crate::salt) fn encode_event(tag: &str, packed_data: &[u8], framing: Framing) -> Vec<u8> {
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
pub(in crate::salt) fn decode_event(message: &[u8]) -> Option<(String, Value)> {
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
        let mut bare = b"\x82\xa1a\xc6\x7f\xff\xff\xff".as_slice().into();
        assert!(Frames::new().decode(&mut bare).is_err());
    }
}
