//! Follows a rollout, batch by batch.

use std::collections::{BTreeMap, HashSet};

use saltgate_api::jobs::Job;
use saltgate_api::results::Outcome;
use saltgate_api::rollout_plans::{CheckState, RolloutMasterState};
use saltgate_api::rollouts::{Rollout, RolloutResult, RolloutState, RolloutSummary};
use serde_json::{Value, json};

use super::{Host, Pace, Stop, label, verdict};
use crate::commands::Context;
use crate::exit::{Exit, Result};
use crate::gateway::{Query, if_visible};
use crate::output::report::{Report, tone_of};
use crate::output::{Text, Tone, words};

struct Follower<'a> {
    context: &'a Context<'a>,
    rollout: RolloutSummary,
    /// As they were last reported.
    minions: BTreeMap<Host, RolloutResult>,
    last_batch_shown: Option<u64>,
    report: Report<'a>,
    noted: HashSet<String>,
}

/// Prints what there is to follow it by.
pub fn detach(context: &Context<'_>, rollout: &Rollout) -> Exit {
    let summary = &rollout.summary;
    summary.warnings.iter().for_each(|warning| context.out.warn(warning));
    match context.out.is_json {
        true => context.out.json(rollout),
        false => context.out.print(Text::from(&summary.id).end_line()),
    }
    note_retries(context, summary);
    let is_whole = summary.masters.iter().all(|it| it.state == RolloutMasterState::Planned);
    let is_running = summary.state == RolloutState::Running;
    verdict::of_start(verdict::of_rollout(summary), is_running && is_whole)
}

/// Without `stop`, it shows the rollout as it is now.
pub async fn follow(context: &Context<'_>, rollout: RolloutSummary, stop: Option<Stop>) -> Exit {
    let (id, call) = (&rollout.id, &rollout.call);
    let target = words::target(call.target.as_ref());
    let task = words::from_task(call);
    context.out.note(format!("Rollout {id}: {} on {target}{task}", call.function));
    let mut follower = Follower {
        context,
        rollout,
        minions: BTreeMap::new(),
        last_batch_shown: None,
        report: Report::new(context.out, context.global.verbose),
        noted: HashSet::new(),
    };
    let stopped = match stop {
        Some(mut stop) => stop.follow(follower.until_stopped()).await,
        None => follower.read().await.err().map(|error| error.message),
    };
    follower.finish(stopped)
}

fn note_retries(context: &Context<'_>, rollout: &RolloutSummary) {
    for id in &rollout.retried_by {
        context.out.note(format!("Retried as {id}. To see it: saltctl rollout show {id}"));
    }
}

fn host_of(row: &RolloutResult) -> Host {
    (row.minion.clone(), row.master.clone())
}

fn check_of(row: &RolloutResult) -> Option<CheckState> {
    row.check.as_ref().map(|check| check.state)
}

/// Changes whenever one of its minions does.
fn fingerprint(rollout: &RolloutSummary) -> Value {
    json!([rollout.state, rollout.batch, rollout.unsent, rollout.counts, rollout.check_counts])
}

impl Follower<'_> {
    async fn page(&self, query: Query) -> Result<Rollout> {
        self.context.gateway.get(&["rollouts", &self.rollout.id], &query).await
    }

    async fn until_stopped(&mut self) -> Result<()> {
        let mut pace = Pace::new();
        self.read().await?;
        while self.rollout.state == RolloutState::Running {
            self.show_progress();
            let query = Query::default().with("wait_seconds", pace.next_wait().await);
            let now = self.page(query.with("limit", 1)).await?.summary;
            match fingerprint(&now) == fingerprint(&self.rollout) {
                true => self.rollout = now,
                false => self.read().await?,
            }
        }
        Ok(())
    }

    /// Reads all of its minions, and reports those that have changed.
    async fn read(&mut self) -> Result<()> {
        // The first page's summary is kept, so that no minion is older than it.
        let Rollout { summary, results: mut rows, next_cursor: mut cursor, .. } =
            self.page(Query::default()).await?;
        while cursor.is_some() {
            let page = self.page(Query::default().with("cursor", cursor)).await?;
            rows.extend(page.results);
            cursor = page.next_cursor;
        }
        self.rollout = summary;
        let mut batches = BTreeMap::<u64, Vec<_>>::new();
        rows.into_iter().for_each(|row| batches.entry(row.batch).or_default().push(row));
        for (batch, rows) in batches {
            if !self.context.out.is_json {
                self.report_batch(batch, &rows).await?;
            }
            self.minions.extend(rows.into_iter().map(|row| (host_of(&row), row)));
        }
        Ok(())
    }

    fn label(&self, row: &RolloutResult) -> String {
        label(&host_of(row), self.rollout.masters.len() > 1)
    }

    async fn report_batch(&mut self, batch: u64, rows: &[RolloutResult]) -> Result<()> {
        if rows.iter().any(|row| row.jid.is_some()) && self.last_batch_shown < Some(batch) {
            self.last_batch_shown = Some(batch);
            let size = words::count(rows.len(), "minion");
            let heading = format!("Batch {batch} of {}: {size}", self.rollout.batches);
            self.context.out.print(Text::of(Tone::Faint, heading).end_line());
        }
        let mut ended_by_job = BTreeMap::<_, Vec<_>>::new();
        for row in rows.iter().filter(|row| !row.outcome.is_open()) {
            if self.minions.get(&host_of(row)).is_none_or(|before| before.outcome != row.outcome) {
                ended_by_job.entry(row.jid.as_deref()).or_default().push(row);
            }
        }
        for (jid, ended) in ended_by_job {
            self.report_returns(jid, ended).await?;
        }
        self.report.flush();
        for row in rows {
            let is_news = self.minions.get(&host_of(row)).and_then(check_of) != check_of(row);
            let (tone, headline, reason) = match row.check.as_ref().filter(|_| is_news) {
                Some(it) if it.state == CheckState::Passed => (Tone::Good, "check passed", None),
                Some(it) if it.state == CheckState::Failed => {
                    (Tone::Bad, "check failed", it.reason.as_deref())
                }
                _ => continue,
            };
            self.report.add(self.label(row), tone, headline, reason);
        }
        self.report.flush();
        Ok(())
    }

    /// The returns are in the batch's job. Where that cannot be read, the outcome stands alone.
    async fn report_returns(&mut self, jid: Option<&str>, rows: Vec<&RolloutResult>) -> Result<()> {
        let mut left: BTreeMap<_, _> = rows.into_iter().map(|row| (&row.minion, row)).collect();
        let returned = left.iter().filter(|(_, row)| row.outcome.is_return()).map(|(id, _)| *id);
        let queries = Query::of_minions(returned);
        for (jid, query) in queries.into_iter().filter_map(|query| Some((jid?, query))) {
            let mut cursor = None;
            loop {
                let query = query.clone().with("cursor", cursor);
                let answer = self.context.gateway.get::<Job>(&["jobs", jid], &query).await;
                let Some(page) = if_visible(answer)? else { break };
                for result in &page.results {
                    let row = left.get(&result.minion).copied();
                    if let Some(row) = row.filter(|row| row.outcome == result.outcome) {
                        left.remove(&result.minion);
                        self.report.add_result(self.label(row), result);
                    }
                }
                cursor = page.next_cursor;
                if cursor.is_none() {
                    break;
                }
            }
        }
        for row in left.into_values().filter(|row| row.outcome != Outcome::NotTargeted) {
            let headline = words::name(&row.outcome);
            self.report.add(
                self.label(row),
                tone_of(row.outcome),
                &headline,
                row.reason.as_deref(),
            );
        }
        Ok(())
    }

    fn note_warnings(&mut self) {
        let rollout = &self.rollout;
        let obstacle = rollout.reason.iter().filter(|_| rollout.state == RolloutState::Running);
        for warning in rollout.warnings.iter().chain(obstacle) {
            if self.noted.insert(warning.clone()) {
                self.context.out.warn(warning);
            }
        }
    }

    fn show_progress(&mut self) {
        self.note_warnings();
        let rollout = &self.rollout;
        let total: u64 = rollout.counts.values().sum();
        let ended: u64 = rollout.counts.iter().filter(|(it, _)| !it.is_open()).map(|it| it.1).sum();
        let phase = rollout.phase.as_ref().map(|it| format!(" ({})", words::name(it)));
        let (batch, batches, phase) = (rollout.batch, rollout.batches, phase.unwrap_or_default());
        let message =
            format!("batch {batch} of {batches}{phase}: {}", words::rollout_counts(rollout));
        self.context.out.show_progress(ended as f64 / total.max(1) as f64, &message);
    }

    fn print_summary(&self, exit: Exit) {
        let rollout = &self.rollout;
        let (state, counts) = (words::rollout_state(rollout), words::rollout_counts(rollout));
        let tone = if exit == Exit::Ok { Tone::Good } else { Tone::Strong };
        let mut text = Text::default();
        let gaps = words::rollout_gaps(rollout);
        text.end_line().add(tone, format!("Rollout {state}: {counts}{gaps}")).end_line();
        if words::is_rollout_incomplete(rollout) && gaps.is_empty() {
            // Only they tell why, and they may have scrolled away.
            text.block(2, &rollout.warnings.join("\n"));
        }
        text.block(2, rollout.reason.as_deref().unwrap_or_default());
        let mut by_failure = BTreeMap::<_, Vec<_>>::new();
        for (failure, row) in self.minions.values().filter_map(|row| Some((row.failure?, row))) {
            by_failure.entry(words::name(&failure)).or_default().push(self.label(row));
        }
        for (failure, minions) in by_failure {
            text.spaces(2).add(Tone::Bad, failure).add(Tone::Plain, ": ");
            text.add(Tone::Plain, words::names(&minions, self.context.global.verbose)).end_line();
        }
        self.context.out.print(&text);
    }

    fn finish(mut self, stopped: Option<String>) -> Exit {
        let out = self.context.out;
        self.report.flush();
        out.end_progress();
        self.note_warnings();
        let exit = match verdict::of_rollout(&self.rollout) {
            // Some of its results are missing from the output.
            Exit::Ok if stopped.is_some() => Exit::Unfinished,
            exit => exit,
        };
        if out.is_json {
            let results = std::mem::take(&mut self.minions).into_values().collect();
            out.json(&Rollout { summary: self.rollout.clone(), results, next_cursor: None });
        } else {
            self.print_summary(exit);
        }
        if let Some(why) = &stopped {
            out.note(format!("saltctl: stopped following the rollout: {why}"));
        }
        note_retries(self.context, &self.rollout);
        let retryable = &self.rollout.retryable;
        let next_steps: &[_] = match self.rollout.state {
            RolloutState::Running => &["follow", "cancel"],
            RolloutState::Paused => &["resume", "cancel"],
            _ if retryable.minions > 0 || retryable.may_still_run > 0 => &["retry"],
            _ if stopped.is_some() => &["show"],
            _ => &[],
        };
        for step in next_steps {
            let RolloutSummary { id, batch, .. } = &self.rollout;
            let guard =
                if *step == "resume" { format!(" --after-batch {batch}") } else { String::new() };
            out.note(format!("To {step} it: saltctl rollout {step} {id}{guard}"));
        }
        exit
    }
}
