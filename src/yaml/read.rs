//! Builds a value from libyaml's events.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use base64::prelude::{BASE64_STANDARD, Engine};
use libyaml_safer::{Encoding, Event, EventData, Mark, Parser, ScalarStyle};
use serde_json::{Map, Value};

use super::scalar;

const MAX_DEPTH: usize = 64;
/// What aliases may add to a document, in bytes: a few lines can otherwise fill the memory.
const MAX_ALIASED: usize = 8 << 20;
/// The parser panics where the text ends inside an escape or a block scalar's line, so the last
/// line is given an end. This one stays itself in a block scalar, and can be taken off again.
const LAST_BREAK: char = '\u{2028}';
const CORE_TAG: &str = "tag:yaml.org,2002:";

#[derive(Debug, thiserror::Error)]
#[error("line {line}: {problem}")]
pub(crate) struct YamlError {
    pub line: u64,
    pub problem: String,
}

pub(crate) struct Document {
    pub value: Value,
    /// The line of each key, by its path.
    pub lines: HashMap<Vec<String>, u64>,
}

pub(crate) fn parse(text: &str) -> Result<Value, YamlError> {
    read(text, false).map(|document| document.value)
}

pub(crate) fn parse_document(text: &str) -> Result<Document, YamlError> {
    read(text, true)
}

fn read(text: &str, with_lines: bool) -> Result<Document, YamlError> {
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    let ended = if text.ends_with('\n') { text } else { &format!("{text}{LAST_BREAK}") };
    let mut parser = Parser::new();
    // Left to guess, it takes any first character from U+F000 to U+FFFF for a broken byte order mark.
    parser.set_encoding(Encoding::Utf8);
    parser.set_input(ended.as_bytes());
    let mut reader = Reader {
        parser,
        added_at: (ended.len() > text.len()).then_some(text.len() as u64),
        line: 1,
        anchors: HashMap::new(),
        lines: HashMap::new(),
        with_lines,
        path: Vec::new(),
        weight: 0,
        copied: 0,
        deepest: 0,
    };
    let mut value = None;
    loop {
        let event = reader.next()?;
        match event.data {
            EventData::StreamEnd => break,
            EventData::DocumentStart { .. } if value.is_some() => {
                return Err(fault(&event, "a second document starts here"));
            }
            EventData::DocumentStart { .. } => {
                let first = reader.next()?;
                value = Some(reader.value(first, 0)?);
            }
            _ => {}
        }
    }
    Ok(Document { value: value.unwrap_or_default(), lines: reader.lines })
}

struct Anchored {
    value: Value,
    weight: usize,
    height: usize,
}

struct Reader<'a> {
    parser: Parser<&'a [u8]>,
    /// Where [`LAST_BREAK`] was added, if it was.
    added_at: Option<u64>,
    /// Of the last event.
    line: u64,
    anchors: HashMap<String, Anchored>,
    lines: HashMap<Vec<String>, u64>,
    with_lines: bool,
    path: Vec<String>,
    /// Roughly the memory that the values read so far take.
    weight: usize,
    /// The part of it that anchors and aliases have copied.
    copied: usize,
    deepest: usize,
}

fn fault(event: &Event, problem: impl Into<String>) -> YamlError {
    YamlError { line: event.start_mark.line + 1, problem: problem.into() }
}

impl Reader<'_> {
    fn next(&mut self) -> Result<Event, YamlError> {
        // It also panics at a tag that a comma follows, as in `[!a, b]`, which only parsing can tell.
        let parsed =
            catch_unwind(AssertUnwindSafe(|| self.parser.parse())).map_err(|_| YamlError {
                line: self.line,
                problem: "a tag here or below needs a space after it".into(),
            })?;
        let is_added = |mark: Mark| self.added_at.is_some_and(|at| mark.index > at);
        let mut event = parsed.map_err(|error| YamlError {
            line: error.problem_mark().map_or(1, |mark| mark.line + u64::from(!is_added(mark))),
            problem: match self.path.last() {
                Some(key) => format!("{}, under the key `{key}`", error.problem()),
                None => error.problem().to_owned(),
            },
        })?;
        self.line = event.end_mark.line + 1;
        if let EventData::Scalar { value, style, .. } = &mut event.data
            && is_added(event.end_mark)
            && matches!(style, ScalarStyle::Literal | ScalarStyle::Folded)
            && value.ends_with(LAST_BREAK)
        {
            value.pop();
        }
        Ok(event)
    }

    /// Any node but a key.
    fn value(&mut self, event: Event, depth: usize) -> Result<Value, YamlError> {
        if let EventData::Scalar { value, tag, style: ScalarStyle::Plain, .. } = &event.data
            && matches!((value.as_str(), tag.as_deref()), ("<<" | "=", None | Some("!")))
        {
            return Err(fault(&event, format!("as a value, `{value}` needs quotes")));
        }
        self.node(event, depth)
    }

    fn node(&mut self, event: Event, depth: usize) -> Result<Value, YamlError> {
        let too_deep = || fault(&event, format!("nested deeper than {MAX_DEPTH} levels"));
        if depth > MAX_DEPTH {
            return Err(too_deep());
        }
        let weight_before = self.weight;
        let deepest_before = std::mem::replace(&mut self.deepest, depth);
        self.weight += size_of::<Value>();
        let (anchor, value) = match &event.data {
            EventData::Alias { anchor } => {
                let known = (self.anchors.get(anchor))
                    .ok_or_else(|| fault(&event, "this alias names no earlier anchor"))?;
                self.weight += known.weight;
                self.copied += known.weight;
                self.deepest = depth + known.height;
                (&None, known.value.clone())
            }
            EventData::Scalar { anchor, tag, value, style, .. } => {
                self.weight += value.len();
                let typed = typed(value, tag.as_deref(), *style);
                (anchor, typed.ok_or_else(|| fault(&event, "the value does not fit its tag"))?)
            }
            EventData::SequenceStart { anchor, tag, .. } if is_plain(tag.as_deref()) => {
                (anchor, self.sequence(depth)?)
            }
            EventData::MappingStart { anchor, tag, .. } if is_plain(tag.as_deref()) => {
                (anchor, self.mapping(depth)?)
            }
            _ => return Err(fault(&event, "Salt knows no such tag")),
        };
        if self.deepest > MAX_DEPTH {
            return Err(too_deep());
        }
        if let Some(name) = anchor {
            let (weight, height) = (self.weight - weight_before, self.deepest - depth);
            self.copied += weight;
            self.anchors.insert(name.clone(), Anchored { value: value.clone(), weight, height });
        }
        if self.copied > MAX_ALIASED {
            return Err(fault(&event, "aliases expand to more than 8 MiB"));
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(value)
    }

    fn sequence(&mut self, depth: usize) -> Result<Value, YamlError> {
        let mut items = Vec::new();
        loop {
            let event = self.next()?;
            if event.data == EventData::SequenceEnd {
                return Ok(Value::Array(items));
            }
            items.push(self.value(event, depth + 1)?);
        }
    }

    fn mapping(&mut self, depth: usize) -> Result<Value, YamlError> {
        let (mut own, mut merged) = (Map::new(), Vec::new());
        loop {
            let event = self.next()?;
            if event.data == EventData::MappingEnd {
                return merge(own, merged);
            }
            let line = event.start_mark.line + 1;
            let merges = matches!(&event.data,
                EventData::Scalar { value, style: ScalarStyle::Plain, .. } if value == "<<");
            let key = match self.node(event, depth + 1)? {
                Value::String(key) => key,
                Value::Array(_) | Value::Object(_) => {
                    return Err(YamlError { line, problem: "a key must be a scalar".into() });
                }
                scalar => scalar.to_string(),
            };
            self.path.push(key.clone());
            if self.with_lines {
                self.lines.insert(self.path.clone(), line);
            }
            let first = self.next()?;
            let value = self.value(first, depth + 1)?;
            self.path.pop();
            match value {
                Value::Array(maps) if merges => {
                    merged.extend(maps.into_iter().rev().map(|map| (line, map)))
                }
                map if merges => merged.push((line, map)),
                _ if own.contains_key(&key) => return Err(duplicate(line, &key)),
                value => drop(own.insert(key, value)),
            }
        }
    }
}

fn duplicate(line: u64, key: &str) -> YamlError {
    YamlError { line, problem: format!("the key `{key}` appears twice") }
}

/// Applies `<<`. Unlike PyYAML, Salt refuses a key that two merged maps share.
fn merge(own: Map<String, Value>, merged: Vec<(u64, Value)>) -> Result<Value, YamlError> {
    if merged.is_empty() {
        return Ok(Value::Object(own));
    }
    let mut all = Map::new();
    for (line, map) in merged {
        let Value::Object(map) = map else {
            return Err(YamlError { line, problem: "`<<` takes a map or a list of maps".into() });
        };
        for (key, value) in map.into_iter().filter(|(key, _)| !own.contains_key(key)) {
            if all.insert(key.clone(), value).is_some() {
                return Err(duplicate(line, &key));
            }
        }
    }
    all.extend(own);
    Ok(Value::Object(all))
}

fn is_plain(tag: Option<&str>) -> bool {
    tag.is_none_or(|tag| {
        tag == "!" || matches!(tag.strip_prefix(CORE_TAG), Some("map" | "seq" | "omap"))
    })
}

fn typed(text: &str, tag: Option<&str>, style: ScalarStyle) -> Option<Value> {
    let tag = match tag {
        None if style != ScalarStyle::Plain => return Some(text.into()),
        Some("!") if text.is_empty() => return Some(text.into()),
        None | Some("!") => return Some(scalar::resolve(text)),
        Some(tag) => tag.strip_prefix(CORE_TAG)?,
    };
    match tag {
        "str" | "python/unicode" | "timestamp" => Some(text.into()),
        "null" => Some(Value::Null),
        "int" => scalar::integer(text),
        "float" => scalar::float(text),
        "bool" => Some(scalar::resolve(&text.to_lowercase())).filter(Value::is_boolean),
        "binary" => {
            let bytes = BASE64_STANDARD.decode(text.split_whitespace().collect::<String>()).ok()?;
            String::from_utf8(bytes).ok().map(Value::from)
        }
        _ => None,
    }
}
