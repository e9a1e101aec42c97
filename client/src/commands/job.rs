//! `saltctl job`.

use clap::{Args, Subcommand, value_parser};
use jiff::Timestamp;
use saltgate_api::Map;
use saltgate_api::jobs::{Job, JobState, Source, Summary};
use saltgate_api::results::Outcome;

use super::Context;
use super::list::List;
use crate::exit::{Exit, Result};
use crate::flags::{self, MasterFlags, WaitFlags};
use crate::follow::{self, Stop};
use crate::gateway::Query;
use crate::output::table::Table;
use crate::output::{Text, Tone, words};

#[derive(Subcommand)]
pub enum Command {
    /// List jobs, newest first
    List(Filter),
    /// Show a job's results so far. The exit status reflects the job's outcome
    Show { jid: String },
    /// Print a job's results as they arrive. The exit status reflects the job's outcome
    Follow {
        jid: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Kill a job wherever it may still run
    Cancel { jid: String },
}

#[derive(Args)]
pub struct Filter {
    /// Only this function, or those that a glob such as 'state.*' matches
    #[arg(long)]
    function: Option<String>,
    /// Only jobs of this minion
    #[arg(long, value_name = "ID")]
    minion: Option<String>,
    /// Only jobs of this user
    #[arg(long)]
    user: Option<String>,
    /// Only jobs in which a minion has this outcome, such as failed or offline
    #[arg(long, value_parser = flags::by_name::<Outcome>)]
    outcome: Option<Outcome>,
    /// Only jobs from these sources: api, cli, schedule, salt-call, orchestration, other
    #[arg(long, value_delimiter = ',', value_parser = flags::by_name::<Source>)]
    source: Vec<Source>,
    /// Only runs of this task
    #[arg(long, value_name = "NAME")]
    task: Option<String>,
    /// Only the batches and checks of this rollout
    #[arg(long, value_name = "ID")]
    rollout: Option<String>,
    /// Only jobs since this time, such as 2h or 2026-12-24
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    since: Option<Timestamp>,
    /// The maximum number of jobs to list
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    masters: MasterFlags,
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let read = async |jid: &str| context.gateway.get(&["jobs", jid], &Query::default()).await;
        match self {
            Self::List(filter) => list(context, filter).await,
            Self::Show { jid } => Ok(follow::job::follow(context, read(&jid).await?, None).await),
            Self::Follow { jid, wait } => {
                let first = read(&jid).await?;
                Ok(follow::job::follow(context, first, Some(Stop::listen(wait.timeout)?)).await)
            }
            Self::Cancel { jid } => cancel(context, &jid).await,
        }
    }
}

async fn cancel(context: &Context<'_>, jid: &str) -> Result<Exit> {
    let job: Job = context.gateway.change(&["jobs", jid, "cancel"], &Map::new()).await?;
    let counts = &job.summary.counts;
    job.summary.warnings.iter().for_each(|warning| context.out.warn(warning));
    match context.out.is_json {
        true => context.out.json(&job),
        false => context
            .out
            .print(Text::from(format!("Job {jid}: {}", words::counts(counts))).end_line()),
    }
    if counts.keys().any(|outcome| outcome.may_still_run()) {
        context
            .out
            .note("The job has not stopped everywhere yet. The gateway keeps trying to kill it.");
        return Ok(Exit::Unfinished);
    }
    Ok(Exit::Ok)
}

async fn list(context: &Context<'_>, filter: Filter) -> Result<Exit> {
    let query = Query::default()
        .with("function", filter.function)
        .with("minion", filter.minion)
        .with("user", filter.user)
        .with("outcome", filter.outcome)
        .with("source", filter.source)
        .with("task", filter.task)
        .with("rollout", filter.rollout)
        .with("since", filter.since)
        .with("masters", filter.masters.query());
    let jobs = List::<Summary>::read(context, &["jobs"], &query, Some(filter.limit)).await?;
    Ok(jobs.print(context, |jobs| {
        let mut names = jobs.iter().flat_map(|job| &job.masters).map(|part| &part.master);
        let has_several = names.next().is_some_and(|first| names.any(|name| name != first));
        let mut table = Table::new([
            "JID", "STARTED", "USER", "TASK", "FUNCTION", "TARGET", "MASTERS", "RESULT",
        ]);
        for job in &jobs {
            let tone = match (job.state, job.ok) {
                (JobState::Running, _) => Tone::Doubtful,
                (_, Some(true)) => Tone::Good,
                _ => Tone::Bad,
            };
            let masters = job.masters.iter().filter(|_| has_several).map(|it| it.master.as_str());
            let state = if words::is_job_incomplete(job) { "incomplete: " } else { "" };
            let result = format!("{state}{}{}", words::counts(&job.counts), words::job_gaps(job));
            table.add([
                (&job.jid).into(),
                words::time(job.started_at).into(),
                (&job.user).into(),
                words::excerpt(&words::task(&job.call)).into(),
                (&job.call.function).into(),
                words::excerpt(&words::target(job.call.target.as_ref())).into(),
                Vec::from_iter(masters).join(",").into(),
                Text::of(tone, result),
            ]);
        }
        table.print(context.out, "No jobs were found.");
    }))
}
