//! Splits a line into words as a POSIX shell does, and refuses what a shell would expand or act on.
//!
//! shlex and its kin pass `$HOME` and `a|b` on as text, which is not what `salt` would be given.

use std::iter::Peekable;
use std::str::Chars;

/// The messages quote no more of the line than one sign, since arguments can be secret.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum SplitError {
    #[error("the quote {0} is not closed")]
    OpenQuote(char),
    #[error("the line ends with a backslash; write two for one")]
    LastBackslash,
    #[error("a shell would act on `{0}`; put the argument in single quotes to pass it as text")]
    Special(char),
    #[error("`{0}` is not closed before the next space; put the whole value in single quotes")]
    OpenBracket(char),
}

type Input<'a> = Peekable<Chars<'a>>;

/// A line break separates words, as it would after a backslash.
pub(crate) fn split_words(line: &str) -> Result<Vec<String>, SplitError> {
    let line = line.strip_prefix('\u{feff}').unwrap_or(line).replace("\r\n", "\n");
    let mut input = line.chars().peekable();
    let mut words = Vec::new();
    while input.peek().is_some() {
        words.extend(next_word(&mut input)?);
    }
    Ok(words)
}

/// Reads through the next separator. `None` if no word came before it.
fn next_word(input: &mut Input) -> Result<Option<String>, SplitError> {
    let mut word: Option<String> = None;
    // An unquoted bracket that starts a value, and how many are open from there on.
    let mut bracket: Option<(char, i32)> = None;
    while let Some(sign) = input.next() {
        match sign {
            ' ' | '\t' | '\n' => break,
            '\'' => read_single_quoted(input, word.get_or_insert_default())?,
            '"' => read_double_quoted(input, word.get_or_insert_default())?,
            '\\' => match input.next().ok_or(SplitError::LastBackslash)? {
                '\n' => {}
                escaped => word.get_or_insert_default().push(escaped),
            },
            '#' | '~' if word.is_none() => return Err(SplitError::Special(sign)),
            '|' | '&' | ';' | '<' | '>' | '(' | ')' | '`' => return Err(SplitError::Special(sign)),
            '$' if input.peek().is_some_and(|next| expands(*next) || "'\"".contains(*next)) => {
                return Err(SplitError::Special(sign));
            }
            _ => {
                let text = word.get_or_insert_default();
                match (sign, &mut bracket) {
                    ('{' | '[', Some((_, open))) => *open += 1,
                    ('}' | ']', Some((_, open))) => *open -= 1,
                    ('{' | '[', None) if text.is_empty() || text.ends_with('=') => {
                        bracket = Some((sign, 1));
                    }
                    _ => {}
                }
                text.push(sign);
            }
        }
    }
    match bracket {
        // A shell would make two arguments of `pillar={a: 1}`, which nobody means.
        Some((sign, 1..)) if input.peek().is_some() => Err(SplitError::OpenBracket(sign)),
        _ => Ok(word),
    }
}

/// Whether a `$` before this sign is replaced.
fn expands(next: char) -> bool {
    next.is_ascii_alphanumeric() || "_{([@*#?-$!".contains(next)
}

fn read_single_quoted(input: &mut Input, word: &mut String) -> Result<(), SplitError> {
    loop {
        match input.next().ok_or(SplitError::OpenQuote('\''))? {
            '\'' => return Ok(()),
            sign => word.push(sign),
        }
    }
}

fn read_double_quoted(input: &mut Input, word: &mut String) -> Result<(), SplitError> {
    loop {
        match input.next().ok_or(SplitError::OpenQuote('"'))? {
            '"' => return Ok(()),
            '\\' => match input.next_if(|next| "$`\"\\\n".contains(*next)) {
                Some('\n') => {}
                escaped => word.push(escaped.unwrap_or('\\')),
            },
            '`' => return Err(SplitError::Special('`')),
            '$' if input.peek().is_some_and(|next| expands(*next)) => {
                return Err(SplitError::Special('$'));
            }
            sign => word.push(sign),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::SplitError::*;
    use super::*;

    #[test]
    fn quotes_and_backslashes_work_as_in_a_shell() {
        let cases: [(&str, &[&str]); 8] = [
            ("  ", &[]),
            (r#"/f '{"debug": true}' '' """#, &["/f", r#"{"debug": true}"#, "", ""]),
            (r#"--opt="a b" a\ b 'it'\''s'"#, &["--opt=a b", "a b", "it's"]),
            (r#""\$a \" \\ \n" '\$a' a$ "5$""#, &[r#"$a " \ \n"#, r"\$a", "a$", "5$"]),
            ("a#b a~ web* x=[1,2]", &["a#b", "a~", "web*", "x=[1,2]"]),
            ("\u{feff}a \\\r\n b\r\nc\r\n", &["a", "b", "c"]),
            ("'a\nb' \"c\\\nd\"", &["a\nb", "cd"]),
            ("x='[a' b", &["x=[a", "b"]),
        ];
        for (line, words) in cases {
            assert_eq!(split_words(line).unwrap(), words, "{line}");
        }
    }

    #[test]
    fn what_a_shell_would_change_is_refused() {
        for (line, error) in [
            ("'a", OpenQuote('\'')),
            ("\"a\\\"", OpenQuote('"')),
            ("a\\", LastBackslash),
            ("ls | wc", Special('|')),
            ("$HOME", Special('$')),
            ("\"${a}\"", Special('$')),
            ("$'\\n'", Special('$')),
            ("\"`id`\"", Special('`')),
            ("a #b", Special('#')),
            ("~/a", Special('~')),
            (r#"pillar={"v": 1.10}"#, OpenBracket('{')),
            ("[[1], 2]", OpenBracket('[')),
        ] {
            assert_eq!(split_words(line), Err(error), "{line}");
        }
    }
}
