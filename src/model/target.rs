//! Whom a job is for.

use std::sync::Arc;

use serde_json::Value;

use super::{Bank, DataTest, LONGEST_ID, Matcher, Nodegroups, Style};
use crate::python;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TargetType {
    Glob,
    Pcre,
    List,
    Grain,
    GrainPcre,
    Pillar,
    PillarPcre,
    PillarExact,
    Ipcidr,
    Nodegroup,
    Compound,
    Range,
}

const NAMES: [(TargetType, &str); 12] = [
    (TargetType::Glob, "glob"),
    (TargetType::Pcre, "pcre"),
    (TargetType::List, "list"),
    (TargetType::Grain, "grain"),
    (TargetType::GrainPcre, "grain_pcre"),
    (TargetType::Pillar, "pillar"),
    (TargetType::PillarPcre, "pillar_pcre"),
    (TargetType::PillarExact, "pillar_exact"),
    (TargetType::Ipcidr, "ipcidr"),
    (TargetType::Nodegroup, "nodegroup"),
    (TargetType::Compound, "compound"),
    (TargetType::Range, "range"),
];

impl TargetType {
    pub fn parse(name: &str) -> Result<Self, TargetError> {
        let found = NAMES.iter().find(|(_, known)| *known == name);
        found.map(|(kind, _)| *kind).ok_or_else(|| TargetError::UnknownType(name.into()))
    }

    pub fn name(self) -> &'static str {
        NAMES.iter().find(|(kind, _)| *kind == self).map_or("", |(_, name)| name)
    }
}

#[derive(Clone, Debug, thiserror::Error)]
pub(crate) enum TargetError {
    #[error("unknown target type `{0}`; the types are {names}", names = NAMES.map(|(_, name)| name).join(", "))]
    UnknownType(String),
    #[error("a target must be text, or a list of texts for the types list and compound")]
    Shape,
    #[error("the delimiter must not be empty")]
    Delimiter,
    #[error("unknown node group `{0}`")]
    UnknownGroup(String),
    #[error("the node group `{0}` contains itself")]
    CircularGroup(String),
    #[error("`{0}` is not a regular expression, or is too large a one")]
    Regex(String),
    #[error("`{0}` is neither an address nor a network")]
    Subnet(String),
    #[error("the compound target has `{0}` out of place; brackets need spaces around them")]
    Unexpected(String),
    #[error("the compound target ends too early; brackets need spaces around them")]
    Unfinished,
    #[error("the target is too large, or nested too deeply")]
    TooLarge,
    #[error("a listed id is longer than {LONGEST_ID} bytes")]
    LongId,
}

/// A well-formed target, with its nodegroups expanded: minions do not know them.
#[derive(Clone, Debug)]
pub(crate) struct Target {
    kind: TargetType,
    expression: Value,
    /// The one expression, the ids of a list, or the words of a compound target.
    words: Vec<String>,
    delimiter: String,
    matcher: Arc<Matcher>,
}

pub(super) const DEFAULT_DELIMITER: &str = ":";

impl Target {
    /// A caller's target. Salt's client joins a compound target's words, so one with spaces is several.
    pub fn parse(
        kind: TargetType,
        expression: &Value,
        delimiter: Option<&str>,
        groups: &Nodegroups,
    ) -> Result<Self, TargetError> {
        let target = match kind {
            TargetType::Compound | TargetType::Nodegroup => {
                let words = groups.expand(&words_of(kind, expression)?)?;
                let words: Vec<_> = words.iter().flat_map(|word| python::words(word)).collect();
                // Expanding with no groups rejects an `N@` word that only this split exposed, since
                // Salt would not expand it.
                Self::compound(Nodegroups::default().expand(&words)?)?
            }
            _ => Self::as_published(kind, expression, delimiter, groups)?,
        };
        target
            .listed()
            .iter()
            .all(|id| id.len() <= LONGEST_ID)
            .then_some(target)
            .ok_or(TargetError::LongId)
    }

    /// A target from a load or an event, whose words the minions take as they are.
    pub fn as_published(
        kind: TargetType,
        expression: &Value,
        delimiter: Option<&str>,
        groups: &Nodegroups,
    ) -> Result<Self, TargetError> {
        let delimiter = delimiter.unwrap_or(DEFAULT_DELIMITER);
        if delimiter.is_empty() {
            return Err(TargetError::Delimiter);
        }
        let words = words_of(kind, expression)?;
        let text = words.first().map_or("", String::as_str);
        let data = |bank, style| {
            Matcher::data(DataTest {
                bank,
                style,
                expression: text.into(),
                delimiter: delimiter.into(),
            })
        };
        let matcher = match kind {
            TargetType::Compound | TargetType::Nodegroup => {
                return Self::compound(groups.expand(&words)?);
            }
            TargetType::Glob => Matcher::glob(text),
            TargetType::Pcre => Matcher::regex(text)?,
            TargetType::List => Matcher::List(words.iter().cloned().collect()),
            TargetType::Grain => data(Bank::Grains, Style::Glob)?,
            TargetType::GrainPcre => data(Bank::Grains, Style::Regex)?,
            TargetType::Pillar => data(Bank::Pillar, Style::Glob)?,
            TargetType::PillarPcre => data(Bank::Pillar, Style::Regex)?,
            TargetType::PillarExact => data(Bank::Pillar, Style::Exact)?,
            TargetType::Ipcidr => Matcher::subnet(text)?,
            TargetType::Range => Matcher::Opaque,
        };
        let expression = match expression {
            Value::Array(_) => words.clone().into(),
            single => scalar(single)?.into(),
        };
        Ok(Self { kind, expression, words, delimiter: delimiter.into(), matcher: matcher.into() })
    }

    pub fn glob(pattern: &str) -> Self {
        Self::simple(TargetType::Glob, pattern.into(), vec![pattern.into()], Matcher::glob(pattern))
    }

    pub fn list(ids: Vec<String>) -> Self {
        let matcher = Matcher::List(ids.iter().cloned().collect());
        Self::simple(TargetType::List, ids.clone().into(), ids, matcher)
    }

    fn compound(words: Vec<String>) -> Result<Self, TargetError> {
        let matcher = Matcher::compound(&words)?;
        // Text is what Salt's tools show, but only a list keeps a word with a space whole.
        let splits_back = words.iter().all(|word| is_one_word(word));
        let expression = if splits_back { words.join(" ").into() } else { words.clone().into() };
        Ok(Self::simple(TargetType::Compound, expression, words, matcher))
    }

    fn simple(kind: TargetType, expression: Value, words: Vec<String>, matcher: Matcher) -> Self {
        Self {
            kind,
            expression,
            words,
            delimiter: DEFAULT_DELIMITER.into(),
            matcher: matcher.into(),
        }
    }

    pub fn kind(&self) -> TargetType {
        self.kind
    }

    /// The `tgt` field of a load.
    pub fn expression(&self) -> &Value {
        &self.expression
    }

    /// The delimiter, unless it is the usual colon.
    pub fn delimiter(&self) -> Option<&str> {
        Some(self.delimiter.as_str()).filter(|delimiter| *delimiter != DEFAULT_DELIMITER)
    }

    pub fn matcher(&self) -> &Matcher {
        &self.matcher
    }

    /// The ids of a list target.
    pub fn listed(&self) -> &[String] {
        if self.kind == TargetType::List { &self.words } else { &[] }
    }

    /// The same target, confined to `ids`. Where it reads data, each minion still matches itself.
    ///
    /// For a target that reads only ids, the caller has already matched them.
    pub fn within(&self, ids: Vec<String>) -> Result<Self, TargetError> {
        if self.matcher.reads_ids_only() {
            return Ok(Self::list(ids));
        }
        self.after(vec![id_word(&ids)])
    }

    /// The same target, which none of `ids` will match.
    pub fn without(&self, ids: &[String]) -> Result<Self, TargetError> {
        if ids.is_empty() || self.matcher.reads_ids_only() {
            return Ok(self.clone());
        }
        self.after(vec!["not".into(), id_word(ids)])
    }

    /// The same target as a compound one, which none of these resources or minions will match.
    ///
    /// Most other types of target reach every resource on 3008, whatever their expression.
    pub fn without_resources(&self, ids: &[String]) -> Result<Self, TargetError> {
        let text = self.words.concat();
        let own = match self.kind {
            TargetType::List => Self::compound(vec![id_word(&self.words)])?,
            TargetType::Pcre => Self::compound(vec![format!("E@{text}")])?,
            // In a compound target, a glob with `@` would be read as another type of matcher.
            TargetType::Glob if text.contains('@') => return Err(TargetError::Unexpected(text)),
            TargetType::Glob => Self::compound(vec![text])?,
            _ => self.clone(),
        };
        own.after(vec!["not".into(), id_word(ids)])
    }

    /// Whether it is `whole`, or was made from it by the methods above that add a condition. It then
    /// matches no minion that `whole` does not.
    pub fn is_cut_from(&self, whole: &Self) -> bool {
        if (self.kind, &self.words, &self.delimiter) == (whole.kind, &whole.words, &whole.delimiter)
        {
            return true;
        }
        let Ok(inner) = whole.data_words() else { return false };
        let is_id_word = |word: &str| word.starts_with("L@") || word.starts_with("E@");
        let words: Vec<_> = self.words.iter().map(String::as_str).collect();
        let mut rest = &words[..];
        while self.kind == TargetType::Compound
            && let [ids, "and", "(", within @ .., ")"] | ["not", ids, "and", "(", within @ .., ")"] =
                rest
            && is_id_word(ids)
        {
            if within == inner {
                return true;
            }
            rest = within;
        }
        false
    }

    /// `words and ( self )`. The words were parsed whole, so none can close the bracket.
    fn after(&self, mut words: Vec<String>) -> Result<Self, TargetError> {
        words.extend(["and".into(), "(".into()]);
        words.extend(self.data_words()?);
        words.push(")".into());
        Self::compound(words)
    }

    /// The compound spelling of a target that reads more than ids.
    pub fn data_words(&self) -> Result<Vec<String>, TargetError> {
        Ok(match (self.kind, &*self.matcher) {
            (TargetType::Compound, _) => self.words.clone(),
            (_, Matcher::Data(test)) => vec![data_word(test)?],
            (TargetType::Ipcidr, _) => vec![format!("S@{}", self.words.concat())],
            (TargetType::Range, _) => vec![format!("R@{}", self.words.concat())],
            _ => return Err(TargetError::Shape),
        })
    }
}

fn scalar(value: &Value) -> Result<String, TargetError> {
    match value {
        Value::String(_) | Value::Number(_) => Ok(python::text(value).into_owned()),
        _ => Err(TargetError::Shape),
    }
}

fn words_of(kind: TargetType, expression: &Value) -> Result<Vec<String>, TargetError> {
    Ok(match (kind, expression) {
        (TargetType::List | TargetType::Compound, Value::Array(items)) => {
            items.iter().map(scalar).collect::<Result<_, _>>()?
        }
        (TargetType::List, _) => {
            scalar(expression)?.split(',').filter(|id| !id.is_empty()).map(Into::into).collect()
        }
        (TargetType::Compound, _) => python::words(&scalar(expression)?),
        (TargetType::Nodegroup, _) => vec![format!("N@{}", scalar(expression)?)],
        _ => vec![scalar(expression)?],
    })
}

fn is_one_word(word: &str) -> bool {
    // Python also splits at the four separator controls.
    !word.is_empty() && !word.contains(|c: char| c.is_whitespace() || c.is_control())
}

/// A compound word that matches exactly these ids.
fn id_word(ids: &[String]) -> String {
    if !ids.is_empty() && !ids.iter().any(|id| id.contains([',', '\n'])) {
        return format!("L@{}", ids.join(","));
    }
    // `L@` would read the id `a,b` as two others.
    let escaped: Vec<_> =
        ids.iter().map(|id| fancy_regex::escape(id).replace('\n', r"\n")).collect();
    format!(r"E@(?:{})\Z", escaped.join("|"))
}

fn data_word(test: &DataTest) -> Result<String, TargetError> {
    let engine = match (test.bank, test.style) {
        (Bank::Grains, Style::Regex) => 'P',
        (Bank::Grains, _) => 'G',
        (Bank::Pillar, Style::Regex) => 'J',
        (Bank::Pillar, _) => 'I',
    };
    // A compound word allows only a one-character delimiter, so a longer one is replaced by U+0001.
    let (delimiter, mut expression) = match test.delimiter.chars().count() {
        1 => (test.delimiter.as_str(), test.expression.clone()),
        _ => ("\u{1}", test.expression.replace(&test.delimiter, "\u{1}")),
    };
    if test.style == Style::Exact {
        expression = crate::python::Glob::escape(&expression);
    }
    if expression.is_empty() || expression.contains('\n') || delimiter == "\n" {
        return Err(TargetError::Shape);
    }
    let usual = delimiter == DEFAULT_DELIMITER && !expression.starts_with('@');
    Ok(format!("{engine}{}@{expression}", if usual { "" } else { delimiter }))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn target(kind: TargetType, text: &str) -> Result<Target, TargetError> {
        let group = |words: &str| words.split(' ').map(String::from).collect();
        let groups = [("pair", "a b"), ("either", "a* or b*"), ("loop", "N@loop")];
        let groups = Nodegroups(groups.map(|(name, words)| (name.into(), group(words))).into());
        Target::parse(kind, &text.into(), None, &groups)
    }

    #[test]
    fn nodegroups_are_expanded() {
        let expanded = target(TargetType::Compound, "N@either and not N@pair").unwrap();
        assert_eq!(expanded.expression(), "a* or b* and not L@a,b");
        assert!(matches!(
            target(TargetType::Nodegroup, "loop"),
            Err(TargetError::CircularGroup(_))
        ));
        assert!(matches!(target(TargetType::Nodegroup, "none"), Err(TargetError::UnknownGroup(_))));
    }

    #[test]
    fn a_listed_word_with_spaces_is_several_as_in_salt() {
        let (words, none) =
            (json!(["web*", "and", "not", "( web1 or web2 )"]), Nodegroups::default());
        let target = Target::parse(TargetType::Compound, &words, None, &none).unwrap();
        assert_eq!(target.expression(), "web* and not ( web1 or web2 )");
    }

    #[test]
    fn a_network_may_have_a_dotted_mask() {
        let dotted = target(TargetType::Ipcidr, "10.0.0.0/255.255.255.0").unwrap();
        assert!(
            matches!(dotted.matcher(), Matcher::Subnet(net) if net.to_string() == "10.0.0.0/24")
        );
        assert!(target(TargetType::Ipcidr, "10.0.0.0/255.0.255.0").is_err());
    }

    #[test]
    fn no_text_escapes_a_confined_target() {
        assert!(target(TargetType::Compound, "G@a:b ) or ( *").is_err());
        let confined =
            target(TargetType::Grain, "a:b ) or ( *").unwrap().within(vec!["web1".into()]);
        assert_eq!(
            confined.unwrap().expression(),
            &json!(["L@web1", "and", "(", "G@a:b ) or ( *", ")"])
        );
    }

    #[test]
    fn only_a_target_with_added_conditions_is_cut_from_another() {
        let whole = target(TargetType::Compound, "G@a:b or G@c:d").unwrap();
        let part = whole.within(vec!["web1".into(), "web2".into()]).unwrap();
        let smaller = part.without(&["web1".into()]).unwrap();
        assert!([&whole, &part, &smaller].iter().all(|cut| cut.is_cut_from(&whole)));
        for other in [
            "*",
            "L@web1 and ( G@a:b )",
            "L@web1 or ( G@a:b or G@c:d )",
            "L@web1 and ( * ) or ( G@a:b or G@c:d )",
            "L@web1 and ( G@a:b or G@c:d ) or ( * )",
        ] {
            assert!(!target(TargetType::Compound, other).unwrap().is_cut_from(&whole), "{other}");
        }
    }

    #[test]
    fn an_id_with_a_comma_names_no_other_minion() {
        let confined = target(TargetType::Grain, "a:b").unwrap().within(vec!["web,db1".into()]);
        assert_eq!(confined.unwrap().expression(), r"E@(?:web,db1)\Z and ( G@a:b )");
    }
}
