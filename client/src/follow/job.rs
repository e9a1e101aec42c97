//! Follows a job, and fetches each minion's return once.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use saltgate_api::jobs::{Job, JobMasterState, JobState, Summary};
use saltgate_api::results::{Counts, MinionResult, Outcome, Progress};

use super::{Host, Pace, Stop, label, verdict};
use crate::commands::Context;
use crate::exit::{Exit, Result};
use crate::gateway::Query;
use crate::output::report::{Report, tone_of};
use crate::output::{Text, Tone, words};

struct Seen {
    outcome: Outcome,
    /// Only its reason tells this `pending` from the usual one, which is not worth a line.
    is_queued: bool,
    progress: Option<Progress>,
}

struct Follower<'a> {
    context: &'a Context<'a>,
    job: Summary,
    seen: BTreeMap<Host, Seen>,
    report: Report<'a>,
    /// For `--json`, which prints them at the end.
    kept: BTreeMap<Host, MinionResult>,
    warned: HashSet<String>,
}

/// Prints what there is to follow it by.
pub fn detach(context: &Context<'_>, job: &Job) -> Exit {
    let summary = &job.summary;
    summary.warnings.iter().for_each(|warning| context.out.warn(warning));
    match context.out.is_json {
        true => context.out.json(job),
        false => context.out.print(Text::from(&summary.jid).end_line()),
    }
    let is_whole = summary
        .masters
        .iter()
        .all(|it| matches!(it.state, JobMasterState::Sent | JobMasterState::Pending));
    verdict::of_start(verdict::of_job(summary), summary.state == JobState::Running && is_whole)
}

/// `first` is the job's first page. Without `stop`, it shows the job as it is now.
pub async fn follow(context: &Context<'_>, first: Job, stop: Option<Stop>) -> Exit {
    let job = &first.summary;
    let target = job.call.target.as_ref().map(|it| format!(" on {}", words::target(Some(it))));
    context.out.note(format!(
        "Job {}: {}{}{}",
        job.jid,
        job.call.function,
        target.unwrap_or_default(),
        words::from_task(&job.call)
    ));
    let mut follower = Follower {
        context,
        job: job.clone(),
        seen: BTreeMap::new(),
        report: Report::new(context.out, context.global.verbose),
        kept: BTreeMap::new(),
        warned: HashSet::new(),
    };
    let cursor = follower.take(first, &mut BTreeSet::new());
    let stopped = match stop {
        Some(mut stop) => stop.follow(follower.until_done(cursor)).await,
        None => follower.read_rest(cursor).await.err().map(|error| error.message),
    };
    follower.finish(stopped)
}

impl Follower<'_> {
    /// Takes in a page, adds its minions to `listed`, and gives the next page's cursor.
    fn take(&mut self, page: Job, listed: &mut BTreeSet<Host>) -> Option<String> {
        self.job = page.summary;
        for result in page.results {
            let host = (result.minion.clone(), result.master.clone());
            let outcome = result.outcome;
            let is_queued = outcome == Outcome::Pending
                && result.reason.as_ref().is_some_and(|reason| reason.contains("queued"));
            let seen = Seen { outcome, is_queued, progress: result.progress.clone() };
            let before = self.seen.insert(host.clone(), seen);
            let is_news =
                before.is_none_or(|it| (it.outcome, it.is_queued) != (outcome, is_queued));
            listed.insert(host.clone());
            if self.context.out.is_json {
                // A return that is not stored is given only while the job runs.
                if is_news || !result.return_gone {
                    self.kept.insert(host, result);
                }
            } else if is_news && (is_queued || !outcome.is_open()) {
                self.report.add_result(self.label(&host), &result);
            }
        }
        page.next_cursor
    }

    fn label(&self, host: &Host) -> String {
        label(host, self.job.masters.len() > 1)
    }

    /// Reads every page of the results that fit `filter`, and tells whose they are.
    async fn read(&mut self, filter: Query, mut wait: Option<u64>) -> Result<BTreeSet<Host>> {
        let (mut listed, mut cursor) = (BTreeSet::new(), None);
        loop {
            let query = filter.clone().with("wait_seconds", wait.take()).with("cursor", cursor);
            let page = self.context.gateway.get(&["jobs", &self.job.jid], &query).await?;
            cursor = self.take(page, &mut listed);
            if cursor.is_none() {
                return Ok(listed);
            }
        }
    }

    async fn read_rest(&mut self, mut cursor: Option<String>) -> Result<()> {
        while cursor.is_some() {
            let query = Query::default().with("cursor", cursor);
            let page = self.context.gateway.get(&["jobs", &self.job.jid], &query).await?;
            cursor = self.take(page, &mut BTreeSet::new());
        }
        Ok(())
    }

    /// Queries for the minions that had no outcome when they were last read, but for `except`.
    fn open_minions(&self, except: &BTreeSet<Host>) -> Vec<Query> {
        let open =
            self.seen.iter().filter(|(host, it)| it.outcome.is_open() && !except.contains(*host));
        Query::of_minions(open.map(|((minion, _), _)| minion))
    }

    async fn read_each(&mut self, queries: Vec<Query>) -> Result<()> {
        for query in queries {
            self.read(query, None).await?;
            self.show();
        }
        Ok(())
    }

    async fn until_done(&mut self, cursor: Option<String>) -> Result<()> {
        self.read_rest(cursor).await?;
        let (mut pace, mut total_read) = (Pace::new(), self.total());
        loop {
            self.show();
            if self.job.state == JobState::Running {
                self.poll(pace.next_wait().await).await?;
            }
            let is_done = self.job.state == JobState::Done;
            if is_done {
                self.read_each(self.open_minions(&BTreeSet::new())).await?;
            }
            // A syndic can announce more minions, and a late return can replace a silence.
            let has_grown = self.total() != total_read && self.total() > self.seen.len() as u64;
            if has_grown || (is_done && self.counts_seen() != self.job.counts) {
                self.read(Query::default(), None).await?;
                total_read = self.total();
            }
            if is_done && self.job.state == JobState::Done {
                return Ok(());
            }
        }
    }

    async fn poll(&mut self, wait: u64) -> Result<()> {
        if let [few] = &self.open_minions(&BTreeSet::new())[..] {
            return self.read(few.clone(), Some(wait)).await.map(drop);
        }
        // Too many to name. Results without a return are small, so list those, and fetch the rest.
        let with = |outcome| Query::default().with("outcome", outcome);
        let mut still_open = self.read(with(Outcome::Pending), Some(wait)).await?;
        still_open.extend(self.read(with(Outcome::Running), None).await?);
        self.read_each(self.open_minions(&still_open)).await
    }

    fn total(&self) -> u64 {
        self.job.counts.values().sum()
    }

    fn counts_seen(&self) -> Counts {
        let mut counts = Counts::new();
        self.seen.values().for_each(|seen| *counts.entry(seen.outcome).or_default() += 1);
        counts
    }

    fn show(&mut self) {
        self.report.flush();
        for warning in &self.job.warnings {
            if self.warned.insert(warning.clone()) {
                self.context.out.warn(warning);
            }
        }
        let mut message = words::counts(&self.counts_seen());
        let share_of = |seen: &Seen| match &seen.progress {
            _ if !seen.outcome.is_open() => 1.0,
            Some(Progress { done, total: Some(total @ 1..), .. }) => {
                f64::from(*done) / f64::from(*total)
            }
            _ => 0.0,
        };
        let running = self.seen.iter().filter(|(_, seen)| seen.outcome.is_open());
        let reporting = running.filter_map(|(host, seen)| Some((host, seen.progress.as_ref()?)));
        if let Some((host, Progress { done, total: Some(total), last, .. })) =
            reporting.filter(|(_, it)| it.total.is_some()).min_by_key(|(_, it)| it.done)
        {
            let last = last.as_deref().unwrap_or_default();
            message += &format!("; {}: {done}/{total} states {last}", self.label(host));
        }
        let share = self.seen.values().map(share_of).sum::<f64>() / self.seen.len().max(1) as f64;
        self.context.out.show_progress(share, &message);
    }

    fn print_summary(&self, exit: Exit) {
        let mut by_outcome = BTreeMap::<_, Vec<_>>::new();
        for (host, seen) in &self.seen {
            by_outcome.entry(seen.outcome).or_default().push(self.label(host));
        }
        by_outcome.retain(|outcome, _| outcome.is_open() || outcome.is_failure());
        let mut text = Text::default();
        let tone = if exit == Exit::Ok { Tone::Good } else { Tone::Strong };
        let dry_run = if self.job.dry_run { "Dry run: " } else { "" };
        let (counts, gaps) = (words::counts(&self.job.counts), words::job_gaps(&self.job));
        let is_incomplete = words::is_job_incomplete(&self.job);
        let state = if is_incomplete { "Job incomplete: " } else { "" };
        text.end_line().add(tone, format!("{dry_run}{state}{counts}{gaps}")).end_line();
        if is_incomplete && gaps.is_empty() {
            // Only they tell why, and they may have scrolled away.
            text.block(2, &self.job.warnings.join("\n"));
        }
        for (outcome, minions) in by_outcome {
            text.spaces(2).add(tone_of(outcome), words::name(&outcome)).add(Tone::Plain, ": ");
            text.add(Tone::Plain, words::names(&minions, self.context.global.verbose)).end_line();
        }
        self.context.out.print(&text);
    }

    fn finish(mut self, stopped: Option<String>) -> Exit {
        let (out, jid) = (self.context.out, self.job.jid.clone());
        self.show();
        out.end_progress();
        let exit = match verdict::of_job(&self.job) {
            // Some of its results are missing from the output.
            Exit::Ok if stopped.is_some() => Exit::Unfinished,
            exit => exit,
        };
        let may_still_run = self.job.state == JobState::Running
            || self.job.counts.keys().any(|outcome| outcome.may_still_run());
        if out.is_json {
            let results = self.kept.into_values().collect();
            out.json(&Job { summary: self.job, results, next_cursor: None });
        } else {
            self.print_summary(exit);
        }
        if let Some(why) = &stopped {
            out.note(format!("saltctl: stopped following the job: {why}"));
        }
        if may_still_run {
            out.note("The job may still run.");
            out.note(format!("  To follow it: saltctl job follow {jid}"));
            out.note(format!("  To cancel it: saltctl job cancel {jid}"));
        } else if stopped.is_some() {
            out.note(format!("To see all of its results: saltctl job show {jid}"));
        }
        exit
    }
}
