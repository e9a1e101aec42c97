//! Python's two pattern languages, as Salt uses them.

use fancy_regex::{Assertion, Expr, Regex, RegexBuilder};

use super::regex_limits;

/// A pattern of Python's `fnmatch`: `*` crosses `/`, `[!x]` negates, and nothing escapes.
#[derive(Clone, Debug)]
pub(crate) struct Glob {
    pieces: Vec<Piece>,
    size: usize,
}

#[derive(Clone, Debug)]
enum Piece {
    Star,
    Any,
    Char(char),
    Class { negated: bool, ranges: Vec<(char, char)> },
}

impl Glob {
    /// The pattern that matches this text and no other.
    pub fn escape(text: &str) -> String {
        text.replace('[', "[[]").replace('*', "[*]").replace('?', "[?]")
    }

    pub fn new(pattern: &str) -> Self {
        let chars: Vec<char> = pattern.chars().collect();
        let last_bracket = chars.iter().rposition(|c| *c == ']').unwrap_or(0);
        let (mut pieces, mut at) = (Vec::new(), 0);
        while let Some(&c) = chars.get(at) {
            at += 1;
            pieces.push(match c {
                '*' => Piece::Star,
                '?' => Piece::Any,
                '[' if at < last_bracket => {
                    class(&chars[at..]).map_or(Piece::Char('['), |(class, used)| {
                        at += used;
                        class
                    })
                }
                c => Piece::Char(c),
            });
        }
        Self { pieces, size: chars.len() }
    }

    /// The pattern's length, with which the time of a match grows.
    pub fn size(&self) -> usize {
        self.size
    }

    /// The longest text that every match contains.
    pub fn longest_literal(&self) -> String {
        let literal = |piece: &Piece| if let Piece::Char(c) = piece { Some(*c) } else { None };
        let runs = self.pieces.split(|piece| literal(piece).is_none());
        runs.max_by_key(|run| run.len()).into_iter().flatten().filter_map(literal).collect()
    }

    pub fn matches(&self, text: &str) -> bool {
        let (mut pieces, mut text) = (self.pieces.as_slice(), text.chars());
        // Only the last star ever needs to take more, so there is no exponential case.
        let mut retry = None;
        loop {
            if let [Piece::Star, rest @ ..] = pieces {
                pieces = rest;
                retry = Some((rest, text.clone()));
                continue;
            }
            match (pieces, text.next(), &mut retry) {
                ([], None, _) => return true,
                ([piece, rest @ ..], Some(c), _) if piece.admits(c) => pieces = rest,
                (_, Some(_), Some((after_star, from))) => {
                    from.next();
                    (pieces, text) = (*after_star, from.clone());
                }
                _ => return false,
            }
        }
    }
}

/// Reads what follows a `[`; returns the class and how many characters it took.
fn class(chars: &[char]) -> Option<(Piece, usize)> {
    let negated = chars.first() == Some(&'!');
    let first = usize::from(negated);
    let end = first + 1 + chars.get(first + 1..)?.iter().position(|c| *c == ']')?;
    let (mut ranges, mut rest) = (Vec::new(), &chars[first..end]);
    loop {
        (rest, _) = match rest {
            [low, '-', high, rest @ ..] => (rest, ranges.push((*low, *high))),
            [single, rest @ ..] => (rest, ranges.push((*single, *single))),
            [] => return Some((Piece::Class { negated, ranges }, end + 1)),
        };
    }
}

impl Piece {
    fn admits(&self, c: char) -> bool {
        match self {
            Self::Star | Self::Any => true,
            Self::Char(own) => *own == c,
            Self::Class { negated, ranges } => {
                *negated != ranges.iter().any(|(low, high)| (*low..=*high).contains(&c))
            }
        }
    }
}

/// A regex gave up on a text, so whether it matches is not known.
#[derive(Clone, Copy, Debug, PartialEq, thiserror::Error)]
#[error("a regular expression backtracks more than its limit of {0} times on one text")]
pub(crate) struct TooManySteps(usize);

/// A pattern of Python's `re.match`: tied to the start of the text and not to its end.
#[derive(Clone, Debug)]
pub(crate) struct PyRegex {
    /// `$` is the very end.
    strict: Regex,
    /// `$` also matches before a final newline, as in Python.
    lenient: Regex,
    /// What it took to compile; at most [`Self::BUDGET`].
    pub cost: usize,
    /// How often it may backtrack on one text.
    steps: usize,
}

impl PyRegex {
    /// A few bytes such as `\w{200}` compile to megabytes. This much is about 500 `\w`.
    pub const BUDGET: usize = 1_000_000;
    /// About 8 ms.
    const STEPS: usize = 100_000;

    /// `None` if Python would not compile it, or if it is over the budget.
    pub fn new(pattern: &str) -> Option<Self> {
        // Parsed alone first, so that `a)|(b` cannot leave the anchoring group.
        let tree = Expr::parse_tree(&translate(pattern, "(?=$)")?).ok()?;
        let cost = cost(&tree.expr).saturating_add(OVERHEAD);
        if cost > Self::BUDGET || !regex_limits::compiles(pattern, &tree.expr) {
            return None;
        }
        let compile = |end| build(&format!(r"\A(?:{})", translate(pattern, end)?), Self::STEPS);
        let (strict, lenient) = (compile("$")?, compile(r"(?:$|(?=\n\z))")?);
        Some(Self { strict, lenient, cost, steps: Self::STEPS })
    }

    /// As Python's `re.fullmatch`: it must match to the last character, be that a newline.
    pub fn whole(pattern: &str) -> Option<Self> {
        let Self { cost, steps, .. } = Self::new(pattern)?;
        let strict = build(&format!(r"\A(?:{})\z", translate(pattern, "$")?), steps)?;
        Some(Self { lenient: strict.clone(), strict, cost, steps })
    }

    /// Whether a match may be followed by any text, though the pattern does not show that by `.*`.
    pub fn admits_longer_text(pattern: &str) -> bool {
        fn shows_its_end(expr: &Expr) -> bool {
            match expr {
                Expr::Assertion(Assertion::EndText) => true,
                Expr::Repeat { child, hi: usize::MAX, .. } => matches!(**child, Expr::Any { .. }),
                Expr::Alt(branches) => branches.iter().all(shows_its_end),
                Expr::Concat(_) | Expr::Group(_) => {
                    expr.children_iter().last().is_some_and(shows_its_end)
                }
                _ => false,
            }
        }
        let tree = translate(pattern, "$").and_then(|text| Expr::parse_tree(&text).ok());
        tree.is_some_and(|tree| !shows_its_end(&tree.expr))
    }

    /// Makes it give up on a text after backtracking this often.
    pub fn limit_steps(&mut self, steps: usize) {
        let again = |regex: &Regex| build(regex.as_str(), steps);
        if let Some((strict, lenient)) = again(&self.strict).zip(again(&self.lenient)) {
            *self = Self { strict, lenient, steps, cost: self.cost };
        }
    }

    /// What compiling would take; `None` if Python would not compile it.
    pub fn cost_of(pattern: &str) -> Option<usize> {
        let tree = Expr::parse_tree(&translate(pattern, "(?=$)")?).ok()?;
        Some(cost(&tree.expr).saturating_add(OVERHEAD))
    }

    /// Python's verdict.
    pub fn try_match(&self, text: &str) -> Result<bool, TooManySteps> {
        let regex = if text.ends_with('\n') { &self.lenient } else { &self.strict };
        regex.is_match(text).map_err(|_| TooManySteps(self.steps))
    }

    /// False also if it gives up, so use it only where no match is the safe answer.
    pub fn matches(&self, text: &str) -> bool {
        self.try_match(text) == Ok(true)
    }

    /// Python's verdict, except that a final newline cannot slip past `$`.
    pub fn admits(&self, text: &str) -> bool {
        self.matches(text) && (!text.ends_with('\n') || self.strict.is_match(text).unwrap_or(false))
    }
}

fn build(translated: &str, steps: usize) -> Option<Regex> {
    RegexBuilder::new(translated).backtrack_limit(steps).build().ok()
}

/// The cost of any expression that is compiled by itself.
const OVERHEAD: usize = 500;

/// Roughly the number of states, with repeats written out.
fn cost(expr: &Expr) -> usize {
    let children = expr.children_iter().map(cost).fold(0, usize::saturating_add);
    match expr {
        Expr::Repeat { lo, hi, .. } => {
            children.saturating_mul(if *hi == usize::MAX { lo.saturating_add(1) } else { *hi })
        }
        Expr::Delegate { inner, .. } if inner.contains(r"\w") || inner.contains(r"\W") => 2000,
        Expr::Delegate { .. } | Expr::Any { .. } => 200,
        Expr::Literal { val, .. } => val.len(),
        Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) => children,
        _ => children.saturating_add(OVERHEAD),
    }
}

/// Respells what the two dialects read differently, and refuses escapes that Python lacks.
fn translate(pattern: &str, end: &str) -> Option<String> {
    let (mut out, mut chars) = (String::new(), pattern.chars().peekable());
    let mut in_class = false;
    while let Some(c) = chars.next() {
        match c {
            '\\' => match chars.next()? {
                'Z' if !in_class => out += r"\z",
                'b' if in_class => out += r"\x08",
                c if c.is_ascii_digit() || "AbBdDsSwWafnrtvxuU".contains(c) => {
                    out.extend(['\\', c])
                }
                c if c.is_ascii_alphabetic() => return None,
                c => out += &format!(r"\x{{{:x}}}", u32::from(c)),
            },
            '[' | '&' | '~' if in_class => out.extend(['\\', c]),
            '-' if in_class && out.ends_with('-') => out += r"\-",
            '[' => {
                in_class = true;
                out.push('[');
                out.extend(chars.next_if_eq(&'^'));
                out += chars.next_if_eq(&']').map_or("", |_| r"\]");
            }
            ']' if in_class => {
                in_class = false;
                out.push(']');
            }
            '$' if !in_class => out += end,
            c => out.push(c),
        }
    }
    Some(out)
}

#[cfg(test)]
mod tests {
    use super::{Glob, PyRegex};

    #[test]
    fn globs_follow_fnmatch() {
        for (pattern, text, verdict) in [
            ("a*c", "a/b/c", true),
            ("a*c", "abcd", false),
            ("*a*b", "aab", true),
            ("web[!1]", "web2", true),
            ("web[^1]", "web2", false),
            ("web[0-9]", "web7", true),
            ("[]]", "]", true),
            ("a[", "a[", true),
            ("{a,b}", "a", false),
            ("w?b", "wéb", true),
            ("", "a", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(text), verdict, "{pattern} on {text}");
        }
    }

    #[test]
    fn regexes_follow_re_match() {
        for (pattern, text, verdict) in [
            ("a|b", "xb", false),
            ("a", "ab", true),
            ("a$", "a\n", true),
            (r"a\Z", "a\n", false),
            (r"\<a", "<a", true),
            ("[[a]", "[", true),
            ("[a&&b]", "&", true),
            ("(?i)WEB", "web1", true),
            ("(?P<n>a)(?P=n)", "aa", true),
            ("(?s)(?i)a(?-i:b)", "AB", false),
            (r"[(?U^*]+?\$?a{,2}{x}", "^a{x}", true),
            ("..(?<=ab|cd)(?:e)*", "cd", true),
        ] {
            assert_eq!(
                PyRegex::new(pattern).unwrap().matches(text),
                verdict,
                "{pattern} on {text}"
            );
        }
        for invalid in [
            "*",
            "(",
            "a)|(b",
            r"\p{L}",
            "(?<n>a)",
            "(?-i)a",
            "(?U)a",
            "a(?i)",
            r"\x{61}",
            "^?",
            r"\b+",
            "a|{1}",
            "a{1}{2}",
            "a{2,1}",
            "(?<=a+)b",
            "(?<!a|bc)d",
        ] {
            assert!(PyRegex::new(invalid).is_none(), "{invalid}");
        }
    }

    #[test]
    fn a_final_newline_passes_no_rule_either_way() {
        assert!(!PyRegex::new("uptime$").unwrap().admits("uptime\n"));
        assert!(!PyRegex::new("(?!reboot$)").unwrap().admits("reboot\n"));
    }
}
