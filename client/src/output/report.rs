//! Prints minions' results, with the worst first and identical ones grouped.

use std::collections::HashMap;

use saltgate_api::results::{MinionResult, Outcome, Returned, StateCounts};
use sha2::{Digest, Sha256};

use super::states::add_return;
use super::{Output, Text, Tone, words};

/// A longer result is printed once, and referred to afterwards.
const LINES_REPEATED: usize = 3;

/// What a group's minions have in common.
#[derive(PartialEq, Eq, Hash)]
struct Shown {
    tone: Tone,
    headline: String,
    body: Text,
}

pub struct Report<'a> {
    out: &'a Output,
    is_verbose: bool,
    waiting: HashMap<Shown, Vec<String>>,
    /// The first minion that had each long result, by the result's digest.
    printed: HashMap<[u8; 32], String>,
}

pub fn tone_of(outcome: Outcome) -> Tone {
    match outcome {
        Outcome::Succeeded => Tone::Good,
        Outcome::Failed | Outcome::Lost => Tone::Bad,
        Outcome::NotTargeted => Tone::Faint,
        _ => Tone::Doubtful,
    }
}

impl<'a> Report<'a> {
    pub fn new(out: &'a Output, is_verbose: bool) -> Self {
        Self { out, is_verbose, waiting: HashMap::new(), printed: HashMap::new() }
    }

    pub fn add_result(&mut self, minion: String, result: &MinionResult) {
        if result.outcome == Outcome::NotTargeted && !self.is_verbose {
            return;
        }
        let mut headline = words::name(&result.outcome);
        match (result.states, result.retcode) {
            (Some(states), _) => headline += &format!(" ({})", state_counts(states)),
            (None, Some(retcode)) if retcode != 0 => headline += &format!(" (retcode {retcode})"),
            _ => {}
        }
        let shown = Shown { tone: tone_of(result.outcome), headline, body: self.body(result) };
        self.waiting.entry(shown).or_default().push(minion);
    }

    /// For what has no return, such as a check's verdict.
    pub fn add(&mut self, minion: String, tone: Tone, headline: &str, reason: Option<&str>) {
        let mut body = Text::default();
        body.block(2, reason.unwrap_or_default());
        self.waiting
            .entry(Shown { tone, headline: headline.into(), body })
            .or_default()
            .push(minion);
    }

    fn body(&self, result: &MinionResult) -> Text {
        let mut body = Text::default();
        body.block(2, result.reason.as_deref().unwrap_or_default());
        match &result.r#return {
            Some(Returned::Parsed(value)) => add_return(&mut body, 2, value, self.is_verbose),
            Some(Returned::Verbatim(json)) => match serde_json::from_str(json.get()) {
                Ok(value) => add_return(&mut body, 2, &value, self.is_verbose),
                // It is nested too deeply to parse.
                Err(_) => {
                    body.block(2, json.get());
                }
            },
            None if result.outcome.is_return() && !result.return_gone && !result.return_hidden => {
                body.block(2, "null");
            }
            None => {}
        }
        let remarks = [
            (result.return_hidden, "(You may not see all of this return.)"),
            (result.return_gone, "(The return is not stored.)"),
            (result.truncated, "(Salt cut this return down to max_event_size.)"),
            (result.thinned && self.is_verbose, "(Its unchanged states are no longer stored.)"),
        ];
        for (_, remark) in remarks.into_iter().filter(|(holds, _)| *holds) {
            body.spaces(2).add(Tone::Faint, remark).end_line();
        }
        body
    }

    /// Prints what was added since the last time.
    pub fn flush(&mut self) {
        let mut groups: Vec<_> = self.waiting.drain().collect();
        let rank =
            |tone| [Tone::Bad, Tone::Doubtful].iter().position(|it| *it == tone).unwrap_or(2);
        groups.sort_by(|(a, of_a), (b, of_b)| (rank(a.tone), of_a).cmp(&(rank(b.tone), of_b)));
        for (Shown { tone, headline, body }, minions) in groups {
            let names = words::names(&minions, self.is_verbose || tone != Tone::Good);
            let mut text = Text::of(Tone::Strong, names);
            text.add(Tone::Plain, ": ").add(tone, headline).end_line();
            let is_long = body.as_str().lines().nth(LINES_REPEATED).is_some();
            let digest: [u8; 32] = Sha256::digest(body.as_str()).into();
            if let Some(first) = self.printed.get(&digest) {
                text.spaces(2).add(Tone::Faint, format!("The same as on {first}.")).end_line();
            } else {
                text.append(&body);
                self.printed
                    .extend(minions.into_iter().next().filter(|_| is_long).map(|it| (digest, it)));
            }
            self.out.print(&text);
        }
    }
}

fn state_counts(states: StateCounts) -> String {
    let parts = [
        (states.failed, "failed"),
        (states.would_change, "would change"),
        (states.changed, "changed"),
        (states.unchanged(), "unchanged"),
    ];
    let parts = parts.iter().filter(|(count, _)| *count > 0).map(|(n, word)| format!("{n} {word}"));
    format!("states: {}", Vec::from_iter(parts).join(", "))
}
