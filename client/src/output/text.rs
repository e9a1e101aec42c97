//! Text that is safe to print. Whatever is added is escaped, so no caller can forget to.

use console::Style;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Tone {
    Plain,
    Strong,
    Faint,
    Good,
    Changed,
    Doubtful,
    Bad,
}

impl Tone {
    fn style(self) -> Style {
        match self {
            Self::Plain => Style::new(),
            Self::Strong => Style::new().bold(),
            Self::Faint => Style::new().dim(),
            Self::Good => Style::new().green(),
            Self::Changed => Style::new().cyan(),
            Self::Doubtful => Style::new().yellow(),
            Self::Bad => Style::new().red(),
        }
    }
}

#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Text(String);

impl Text {
    pub fn of(tone: Tone, text: impl AsRef<str>) -> Self {
        let mut made = Self::default();
        made.add(tone, text);
        made
    }

    /// Stays on the line: a line break in `text` is escaped too.
    pub fn add(&mut self, tone: Tone, text: impl AsRef<str>) -> &mut Self {
        self.0 += &tone.style().apply_to(escape(text.as_ref())).to_string();
        self
    }

    pub fn append(&mut self, other: &Self) -> &mut Self {
        self.0 += &other.0;
        self
    }

    pub fn spaces(&mut self, count: usize) -> &mut Self {
        self.0.extend(std::iter::repeat_n(' ', count));
        self
    }

    pub fn end_line(&mut self) -> &mut Self {
        self.0.push('\n');
        self
    }

    /// Whole lines. Each is indented, so that none can pass for a line of saltctl's own.
    pub fn block(&mut self, indent: usize, text: &str) -> &mut Self {
        const TAB: usize = 8;
        for line in text.lines() {
            let mut expanded = String::new();
            let mut parts = line.split('\t').map(escape).peekable();
            while let Some(part) = parts.next() {
                expanded += &part;
                if parts.peek().is_some() {
                    expanded += &" ".repeat(TAB - console::measure_text_width(&part) % TAB);
                }
            }
            self.spaces(if line.is_empty() { 0 } else { indent }).0 += &expanded;
            self.end_line();
        }
        self
    }

    pub fn width(&self) -> usize {
        console::measure_text_width(&self.0)
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }
}

impl<T: AsRef<str>> From<T> for Text {
    fn from(text: T) -> Self {
        Self::of(Tone::Plain, text)
    }
}

/// Control characters (C0, DEL and C1), and those that break a line or reverse its direction.
fn is_unsafe(sign: char) -> bool {
    sign.is_control()
        || matches!(sign, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

fn replace(text: &str, escaped: impl Fn(char) -> String) -> String {
    let mut safe = String::with_capacity(text.len());
    for sign in text.chars() {
        match is_unsafe(sign) {
            true => safe += &escaped(sign),
            false => safe.push(sign),
        }
    }
    safe
}

pub fn escape(text: &str) -> String {
    replace(text, |sign| sign.escape_default().to_string())
}

/// The same value, as JSON that is safe to print. In valid JSON, a raw tab or line break can only be
/// between values, and any other such character only in a string.
pub fn escape_json(json: &str) -> String {
    replace(json, |sign| match sign {
        '\t' | '\n' | '\r' => " ".into(),
        _ => format!("\\u{:04x}", u32::from(sign)),
    })
}
