//! Writes a [`Returned`] piece by piece, in the same bytes as the whole `Value` would get.
//!
//! It keeps its place between pieces, so a client that reads slowly holds no thread.

use std::io;

use serde_json::{Value, json};

use super::{Entries, Returned};
use crate::{python, yaml};

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Syntax {
    Json,
    Yaml,
}

pub(crate) struct AnswerWriter {
    syntax: Syntax,
    /// Until the first piece.
    root: Option<Returned>,
    /// The maps and lists that have begun, the innermost last.
    open: Vec<Open>,
}

struct Open {
    is_map: bool,
    /// Taken before it began, since YAML writes an empty one in another way.
    first: Option<(String, Returned)>,
    rest: Entries,
    /// The column of its entries in YAML.
    indent: usize,
}

/// Where a value stands.
#[derive(Clone, Copy)]
struct Place<'a> {
    within: Within<'a>,
    is_first: bool,
    indent: usize,
}

#[derive(Clone, Copy)]
enum Within<'a> {
    Nothing,
    Map { key: &'a str },
    List,
}

impl AnswerWriter {
    pub fn new(root: Returned, syntax: Syntax) -> Self {
        Self { syntax, root: Some(root), open: Vec::new() }
    }

    pub fn is_done(&self) -> bool {
        self.root.is_none() && self.open.is_empty()
    }

    /// The next piece: `enough` bytes and the rest of an entry, or all that is left. It blocks if
    /// the answer is lazy. After an error it must not be used again.
    pub fn piece(&mut self, enough: usize) -> io::Result<Vec<u8>> {
        let mut out = Vec::with_capacity(enough.min(1024));
        if let Some(root) = self.root.take() {
            self.write(
                &mut out,
                Place { within: Within::Nothing, is_first: true, indent: 0 },
                root,
            )?;
        }
        while let Some(open) = self.open.last_mut() {
            if out.len() >= enough && open.rest.size_hint().1 != Some(0) {
                break;
            }
            let is_first = open.first.is_some();
            let Some((key, value)) =
                open.first.take().map(Ok).or_else(|| open.rest.next()).transpose()?
            else {
                if self.syntax == Syntax::Json {
                    out.push(if open.is_map { b'}' } else { b']' });
                }
                self.open.pop();
                continue;
            };
            let within = if open.is_map { Within::Map { key: &key } } else { Within::List };
            let place = Place { within, is_first, indent: open.indent };
            self.write(&mut out, place, value)?;
        }
        Ok(out)
    }

    fn write(&mut self, out: &mut Vec<u8>, place: Place, value: Returned) -> io::Result<()> {
        let (is_map, mut rest) = match value.into_entries() {
            Ok(parts) => parts,
            Err(whole) => return self.write_whole(out, place, whole),
        };
        let Some(first) = rest.next().transpose()? else {
            return self.write_whole(out, place, if is_map { json!({}) } else { json!([]) }.into());
        };
        let indent = match self.syntax {
            Syntax::Json => {
                place.begin_json(out)?;
                out.push(if is_map { b'{' } else { b'[' });
                0
            }
            Syntax::Yaml => place.open_yaml(out, is_map),
        };
        self.open.push(Open { is_map, first: Some(first), rest, indent });
        Ok(())
    }

    fn write_whole(&self, out: &mut Vec<u8>, place: Place, whole: Returned) -> io::Result<()> {
        if self.syntax == Syntax::Yaml {
            place.indent_yaml(out, &place.yaml_of(whole.into_leaf()));
            return Ok(());
        }
        place.begin_json(out)?;
        match whole {
            Returned::Json(text) => out.extend_from_slice(text.as_bytes()),
            other => python::write_json(out, &other.into_leaf())?,
        }
        Ok(())
    }
}

impl Place<'_> {
    fn begin_json(self, out: &mut Vec<u8>) -> io::Result<()> {
        if !self.is_first {
            out.extend_from_slice(b", ");
        }
        if let Within::Map { key } = self.within {
            python::write_json(out, &key)?;
            out.extend_from_slice(b": ");
        }
        Ok(())
    }

    /// The entry as a document of its own. No scalar of ours spans lines, so in its real place it
    /// differs only by indentation. The emitter itself borrows its output, and cannot be kept.
    fn yaml_of(self, value: Value) -> String {
        yaml::to_string(&match self.within {
            Within::Nothing => value,
            Within::Map { key } => [(key, value)].into_iter().collect(),
            Within::List => Value::Array(vec![value]),
        })
    }

    /// Writes what comes before the first entry of a map or list, and gives that entry's column.
    fn open_yaml(self, out: &mut Vec<u8>, is_map: bool) -> usize {
        let (sample, entry) =
            if is_map { (json!({"a": 0}), "a: 0\n") } else { (json!([0]), "- 0\n") };
        let text = self.yaml_of(sample);
        let opening = text.strip_suffix(entry).expect("a block ends with its last entry");
        self.indent_yaml(out, opening);
        if opening.ends_with('\n') {
            out.resize(out.len() + self.indent, b' ');
        }
        self.indent + opening.rsplit('\n').next().unwrap_or_default().len()
    }

    /// A first entry begins where the opening has left off.
    fn indent_yaml(self, out: &mut Vec<u8>, text: &str) {
        for (number, line) in text.split_inclusive('\n').enumerate() {
            if number > 0 || !self.is_first {
                out.resize(out.len() + self.indent, b' ');
            }
            out.extend_from_slice(line.as_bytes());
        }
    }
}
