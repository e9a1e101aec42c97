//! Questions to the user, and secrets from standard input or a file.

use std::io::{self, IsTerminal, Read};
use std::{env, fs};

use console::Term;

use crate::exit::{Error, Exit, Result};
use crate::output::Output;

const LONGEST_SECRET: u64 = 1 << 20;

/// Whether a person is there to answer. Some CI systems give their jobs a terminal.
pub fn is_interactive() -> bool {
    io::stdin().is_terminal()
        && io::stdout().is_terminal()
        && io::stderr().is_terminal()
        && env::var_os("CI").is_none_or(|value| value.is_empty())
}

fn unreadable(error: io::Error) -> Error {
    Error::usage(format!("the answer cannot be read: {error}"))
}

pub fn line(out: &Output, question: &str) -> Result<String> {
    out.prompt(question);
    let mut answer = String::new();
    io::stdin().read_line(&mut answer).map_err(unreadable)?;
    Ok(answer.trim().into())
}

/// What is typed is not shown.
pub fn secret(out: &Output, question: &str) -> Result<String> {
    out.prompt(question);
    Term::stderr().read_secure_line().map_err(unreadable)
}

pub fn confirm(out: &Output, question: &str) -> Result<()> {
    match line(out, &format!("{question} [y/N]"))?.to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(Error::new(Exit::NotSent, "nothing was sent")),
    }
}

/// A file's text, or for `-` that of standard input, without a byte order mark or last line break.
pub fn read_value(path: &str) -> Result<String> {
    let read = || {
        let source: Box<dyn Read> =
            if path == "-" { Box::new(io::stdin()) } else { Box::new(fs::File::open(path)?) };
        let text = io::read_to_string(source.take(LONGEST_SECRET + 1))?;
        let fits = text.len() as u64 <= LONGEST_SECRET;
        fits.then_some(text).ok_or_else(|| io::Error::other("it is larger than 1 MiB"))
    };
    let name = if path == "-" { "standard input" } else { path };
    let text = read().map_err(|error| Error::usage(format!("{name} cannot be read: {error}")))?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(&text);
    Ok(text.strip_suffix("\r\n").or(text.strip_suffix('\n')).unwrap_or(text).into())
}
