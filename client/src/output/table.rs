//! Lists as aligned columns.

use super::{Output, Text, Tone};

/// A longer cell pushes the rest of its own row aside, and widens no other.
const WIDEST_COLUMN: usize = 60;

pub struct Table<const N: usize> {
    headings: [&'static str; N],
    rows: Vec<[Text; N]>,
}

impl<const N: usize> Table<N> {
    pub fn new(headings: [&'static str; N]) -> Self {
        Self { headings, rows: Vec::new() }
    }

    pub fn add(&mut self, row: [Text; N]) {
        self.rows.push(row);
    }

    /// A column that is empty in every row is left out. Without rows, it notes `if_empty`.
    pub fn print(self, out: &Output, if_empty: &str) {
        if self.rows.is_empty() {
            return out.note(if_empty);
        }
        let columns = (0..N).filter_map(|at| {
            let widest = self.rows.iter().map(|row| row[at].width()).max().filter(|it| *it > 0)?;
            Some((at, widest.min(WIDEST_COLUMN).max(self.headings[at].len())))
        });
        let columns: Vec<_> = columns.collect();
        let headings = self.headings.map(|heading| Text::of(Tone::Faint, heading));
        let mut text = Text::default();
        for row in [&headings].into_iter().chain(&self.rows) {
            let mut gap = 0;
            for &(at, width) in &columns {
                if row[at].width() > 0 {
                    text.spaces(std::mem::take(&mut gap)).append(&row[at]);
                }
                gap += width.saturating_sub(row[at].width()) + 2;
            }
            text.end_line();
        }
        out.print(&text);
    }
}
