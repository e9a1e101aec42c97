//! Compound target expressions, and the nodegroups that they may name.

use std::collections::{HashMap, HashSet};
use std::net::IpAddr;

use ipnet::{IpNet, Ipv4Net};
use serde::{Deserialize, Serialize};

use super::TargetError;
use crate::python::{Glob, PyRegex};

const MAX_NESTING: usize = 32;
const MAX_WORDS: usize = 50_000;
/// Each `*:` searches every branch of the data again, one call deeper.
const MAX_WILD_KEYS: usize = 8;
/// A `P@` or `J@` word is compiled only when it is matched, so it pays a flat share.
const DATA_REGEX_COST: usize = PyRegex::BUDGET / 256;
/// In characters of patterns.
const PLAIN_SIZE: usize = 1024;
const OPERATORS: [&str; 5] = ["and", "or", "not", "(", ")"];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Bank {
    Grains,
    Pillar,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) enum Style {
    Glob,
    Regex,
    Exact,
}

/// A test of `path:pattern` against a minion's grains or pillar.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(crate) struct DataTest {
    pub bank: Bank,
    pub style: Style,
    pub expression: String,
    pub delimiter: String,
}

/// A parsed target.
#[derive(Clone, Debug)]
pub(crate) enum Matcher {
    /// The pattern, and its parts between commas: a 3008 master tries those instead.
    Glob(Glob, Vec<Glob>),
    Regex(Box<PyRegex>),
    List(HashSet<String>),
    Data(DataTest),
    Subnet(IpNet),
    /// Range clusters and managed resources, which only Salt can resolve.
    Opaque,
    Not(Box<Matcher>),
    All(Vec<Matcher>),
    Any(Vec<Matcher>),
}

impl Matcher {
    pub(super) fn glob(pattern: &str) -> Self {
        Self::Glob(Glob::new(pattern), pattern.split(',').map(Glob::new).collect())
    }

    pub(super) fn data(test: DataTest) -> Result<Self, TargetError> {
        let is_small = test.expression.matches("*:").count() <= MAX_WILD_KEYS;
        is_small.then_some(Self::Data(test)).ok_or(TargetError::TooLarge)
    }

    pub(super) fn regex(pattern: &str) -> Result<Self, TargetError> {
        let regex = PyRegex::new(pattern).ok_or_else(|| TargetError::Regex(pattern.into()))?;
        Ok(Self::Regex(Box::new(regex)))
    }

    pub(super) fn subnet(text: &str) -> Result<Self, TargetError> {
        let dotted = || {
            let (address, mask) = text.split_once('/')?;
            Ipv4Net::with_netmask(address.parse().ok()?, mask.parse().ok()?).ok().map(IpNet::V4)
        };
        let network = text
            .parse::<IpNet>()
            .ok()
            .or_else(dotted)
            .filter(|network| *network == network.trunc());
        (network.or_else(|| text.parse::<IpAddr>().ok().map(IpNet::from)))
            .map(Self::Subnet)
            .ok_or_else(|| TargetError::Subnet(text.into()))
    }

    /// Parses words whose nodegroups are already expanded.
    pub fn compound(words: &[String]) -> Result<Self, TargetError> {
        let mut parser = Parser { words, spent: 0 };
        let matcher = parser.any(0)?;
        match parser.words.first() {
            None => Ok(matcher),
            Some(word) => Err(TargetError::Unexpected(word.clone())),
        }
    }

    /// Whether a minion's id is all that it looks at.
    pub fn reads_ids_only(&self) -> bool {
        match self {
            Self::Glob(..) | Self::Regex(_) | Self::List(_) => true,
            Self::Data(_) | Self::Subnet(_) | Self::Opaque => false,
            Self::Not(inner) => inner.reads_ids_only(),
            Self::All(parts) | Self::Any(parts) => parts.iter().all(Self::reads_ids_only),
        }
    }

    /// The data that this single word tests.
    pub fn bank(&self) -> Option<Bank> {
        match self {
            Self::Data(test) => Some(test.bank),
            Self::Subnet(_) => Some(Bank::Grains),
            _ => None,
        }
    }

    /// Visits each word that is no operator.
    pub fn each_word<'a>(&'a self, visit: &mut impl FnMut(&'a Self)) {
        match self {
            Self::Not(inner) => inner.each_word(visit),
            Self::All(parts) | Self::Any(parts) => {
                parts.iter().for_each(|part| part.each_word(visit))
            }
            word => visit(word),
        }
    }

    pub fn each_word_mut(&mut self, visit: &mut impl FnMut(&mut Self)) {
        match self {
            Self::Not(inner) => inner.each_word_mut(visit),
            Self::All(parts) | Self::Any(parts) => {
                parts.iter_mut().for_each(|part| part.each_word_mut(visit))
            }
            word => visit(word),
        }
    }

    /// Whether it is sure to be quick to match: it is short, and has no regular expression.
    pub fn is_plain(&self) -> bool {
        let mut size = 0_usize;
        self.each_word(&mut |word| {
            size = size.saturating_add(match word {
                Self::Regex(_) | Self::Data(DataTest { style: Style::Regex, .. }) => usize::MAX,
                Self::Glob(glob, _) => glob.size(),
                Self::Data(test) => test.expression.len(),
                _ => 1,
            })
        });
        size <= PLAIN_SIZE
    }

    /// A list outside which it matches no id, as in `L@a,b and G@role:web`.
    pub fn bounding_list(&self) -> Option<&HashSet<String>> {
        match self {
            Self::List(ids) => Some(ids),
            Self::All(parts) => {
                parts.iter().filter_map(Self::bounding_list).min_by_key(|ids| ids.len())
            }
            Self::Any(parts) if parts.len() == 1 => parts[0].bounding_list(),
            _ => None,
        }
    }
}

struct Parser<'a> {
    words: &'a [String],
    /// All the regular expressions of a target share one budget.
    spent: usize,
}

impl Parser<'_> {
    fn peek(&self) -> Option<&str> {
        self.words.first().map(String::as_str)
    }

    fn take(&mut self, word: &str) -> bool {
        self.peek() == Some(word) && self.words.split_off_first().is_some()
    }

    fn any(&mut self, depth: usize) -> Result<Matcher, TargetError> {
        let mut parts = vec![self.all(depth)?];
        while self.take("or") {
            parts.push(self.all(depth)?);
        }
        Ok(Matcher::Any(parts))
    }

    fn all(&mut self, depth: usize) -> Result<Matcher, TargetError> {
        let mut parts = vec![self.operand(depth)?];
        // `a not b` means `a and not b`.
        while self.take("and") || self.peek() == Some("not") {
            parts.push(self.operand(depth)?);
        }
        Ok(Matcher::All(parts))
    }

    fn operand(&mut self, depth: usize) -> Result<Matcher, TargetError> {
        if depth > MAX_NESTING {
            return Err(TargetError::TooLarge);
        }
        let word = self.words.split_off_first().ok_or(TargetError::Unfinished)?;
        match word.as_str() {
            // Salt turns `not not` into a syntax error.
            "not" if self.peek() == Some("not") => Err(TargetError::Unexpected(word.clone())),
            "not" => Ok(Matcher::Not(Box::new(self.operand(depth + 1)?))),
            "(" => {
                let inner = self.any(depth + 1)?;
                self.take(")").then_some(inner).ok_or(TargetError::Unfinished)
            }
            "and" | "or" | ")" => Err(TargetError::Unexpected(word.clone())),
            word => {
                let leaf = leaf(word)?;
                self.spent += match &leaf {
                    Matcher::Regex(regex) => regex.cost,
                    Matcher::Data(test) if test.style == Style::Regex => DATA_REGEX_COST,
                    _ => 0,
                };
                (self.spent <= PyRegex::BUDGET).then_some(leaf).ok_or(TargetError::TooLarge)
            }
        }
    }
}

fn leaf(word: &str) -> Result<Matcher, TargetError> {
    let mut chars = word.chars();
    let engine = chars.next().unwrap_or_default();
    let after = chars.as_str();
    let data = match engine {
        'G' => Some((Bank::Grains, Style::Glob)),
        'P' => Some((Bank::Grains, Style::Regex)),
        'I' => Some((Bank::Pillar, Style::Glob)),
        'J' => Some((Bank::Pillar, Style::Regex)),
        _ => None,
    };
    fn after_at(text: &str) -> Option<&str> {
        text.strip_prefix('@').filter(|pattern| !pattern.is_empty())
    }
    if let Some((bank, style)) = data {
        let own = chars.next().zip(after_at(chars.as_str()));
        if let Some((delimiter, expression)) = own.or(after_at(after).map(|pattern| (':', pattern)))
        {
            let (expression, delimiter) = (expression.into(), delimiter.into());
            return Matcher::data(DataTest { bank, style, expression, delimiter });
        }
    }
    match (engine, after_at(after)) {
        ('L', Some(ids)) => Ok(Matcher::List(ids.split(',').map(String::from).collect())),
        ('E', Some(pattern)) => Matcher::regex(pattern),
        ('S', Some(network)) => Matcher::subnet(network),
        ('R' | 'T' | 'M', Some(_)) => Ok(Matcher::Opaque),
        _ => Ok(Matcher::glob(word)),
    }
}

/// The master's `nodegroups`, each as its words.
#[derive(Clone, Debug, Default)]
pub(crate) struct Nodegroups(pub HashMap<String, Vec<String>>);

impl Nodegroups {
    /// Replaces each `N@name` with that group's expression.
    pub fn expand(&self, words: &[String]) -> Result<Vec<String>, TargetError> {
        let mut out = Vec::new();
        self.expand_into(words, &mut Vec::new(), &mut out)?;
        Ok(out)
    }

    fn expand_into<'a>(
        &'a self,
        words: &'a [String],
        within: &mut Vec<&'a str>,
        out: &mut Vec<String>,
    ) -> Result<(), TargetError> {
        for word in words {
            if out.len() > MAX_WORDS {
                return Err(TargetError::TooLarge);
            }
            let Some(name) = word.strip_prefix("N@").filter(|name| !name.is_empty()) else {
                out.push(word.clone());
                continue;
            };
            let group = self.0.get(name).ok_or_else(|| TargetError::UnknownGroup(name.into()))?;
            if within.contains(&name) {
                return Err(TargetError::CircularGroup(name.into()));
            }
            if let Some(single) = as_one_word(group) {
                out.push(single);
                continue;
            }
            // Salt brackets only nested groups, so `N@a and b` can mean `x or y and b`.
            // A target must reach the same minions here as on Salt's command line.
            let bracketed = !within.is_empty() || group.iter().any(|word| word.starts_with("N@"));
            out.extend(bracketed.then(|| "(".to_owned()));
            within.push(name);
            self.expand_into(group, within, out)?;
            within.pop();
            out.extend(bracketed.then(|| ")".to_owned()));
        }
        Ok(())
    }
}

/// A group of bare ids is a list, or a regex if it looks like one.
fn as_one_word(group: &[String]) -> Option<String> {
    let is_bare = |word: &String| {
        let has_engine = matches!(word.as_bytes(), [b'A'..=b'Z', b'@', ..]);
        !OPERATORS.contains(&word.as_str()) && !word.contains('*') && !has_engine
    };
    let is_regex =
        group.iter().any(|word| word.contains(['(', ')', '[', ']', '{', '}', '\\', '?']));
    let engine = if is_regex { 'E' } else { 'L' };
    group.iter().all(is_bare).then(|| format!("{engine}@{}", group.join(",")))
}
