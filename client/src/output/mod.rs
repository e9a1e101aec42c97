//! All that saltctl prints. Results go to standard output; notes and progress to standard error.

pub mod report;
mod states;
pub mod table;
mod text;
pub mod value;
pub mod words;

use std::cell::{Cell, RefCell};
use std::io::{self, IsTerminal, Write};

use indicatif::{ProgressBar, ProgressStyle};
use serde::Serialize;
pub use text::{Text, Tone};

use crate::credentials::variable;

const BAR_STEPS: u64 = 1000;

pub struct Output {
    pub is_json: bool,
    bar: RefCell<Option<ProgressBar>>,
    failure: Cell<Option<io::ErrorKind>>,
}

impl Output {
    pub fn new(is_json: bool) -> Self {
        // The `console` crate would let CLICOLOR_FORCE outrank it.
        if variable("NO_COLOR").is_some() {
            console::set_colors_enabled(false);
        }
        Self { is_json, bar: RefCell::default(), failure: Cell::default() }
    }

    pub fn print(&self, text: &Text) {
        self.write(text.as_str().as_bytes());
    }

    /// One document on one line.
    pub fn json(&self, value: &impl Serialize) {
        let json = serde_json::to_string(value).expect("an answer's maps have only text as keys");
        self.write(format!("{}\n", text::escape_json(&json)).as_bytes());
    }

    /// Writes without escaping, so not for anything that came from the gateway.
    pub fn write(&self, bytes: &[u8]) {
        let mut stdout = io::stdout().lock();
        let written = self.above_bar(|| stdout.write_all(bytes).and_then(|()| stdout.flush()));
        // A job's exit status matters more than its output, so following goes on.
        self.failure.set(self.failure.get().or(written.err().map(|error| error.kind())));
    }

    pub fn is_closed(&self) -> bool {
        self.failure.get().is_some()
    }

    /// A reader that has seen enough, such as `head`, is no error.
    pub fn write_error(&self) -> Option<io::ErrorKind> {
        self.failure.get().filter(|kind| *kind != io::ErrorKind::BrokenPipe)
    }

    pub fn note(&self, line: impl AsRef<str>) {
        let _ = self.above_bar(|| writeln!(io::stderr(), "{}", text::escape(line.as_ref())));
    }

    pub fn warn(&self, line: impl AsRef<str>) {
        let line = line.as_ref();
        // The gateway names the API's field, or else one of a task's definition, which no flag sets.
        let is_flag = line.contains("`masters`") && !line.contains("task's definition");
        let hint = if is_flag { " In saltctl, that is --masters." } else { "" };
        self.note(format!("Warning: {line}{hint}"));
    }

    pub fn prompt(&self, question: &str) {
        let _ = write!(io::stderr(), "{} ", text::escape(question));
    }

    pub fn has_bar(&self) -> bool {
        !self.is_json && io::stderr().is_terminal()
    }

    /// `share` is from 0 to 1.
    pub fn show_progress(&self, share: f64, message: &str) {
        if !self.has_bar() {
            return;
        }
        let mut bar = self.bar.borrow_mut();
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("[{bar:24}] {elapsed:>3} {wide_msg}");
            let style = style.expect("a constant template is valid").progress_chars("=> ");
            ProgressBar::new(BAR_STEPS).with_style(style)
        });
        bar.set_position((share * BAR_STEPS as f64) as u64);
        bar.set_message(text::escape(message));
    }

    pub fn end_progress(&self) {
        if let Some(bar) = self.bar.take() {
            bar.finish_and_clear();
        }
    }

    fn above_bar<T>(&self, write: impl FnOnce() -> T) -> T {
        match &*self.bar.borrow() {
            Some(bar) => bar.suspend(write),
            None => write(),
        }
    }
}
