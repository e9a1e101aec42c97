//! `saltctl rollout`.

use std::time::Duration;

use clap::{ArgGroup, Args, Subcommand, value_parser};
use saltgate_api::Map;
use saltgate_api::rollout_plans::{
    CheckRequest, HoldAfter, ResumeRequest, RetryCheck, RetryRequest,
};
use saltgate_api::rollouts::{BatchSize, Rollout, RolloutRequest, RolloutState, RolloutSummary};
use serde_json::Value;

use super::Context;
use super::call::{ArgumentFlags, MinionCall, WIDE};
use super::list::List;
use super::task_inputs::{self, InputFiles};
use crate::exit::{Error, Exit, Result};
use crate::flags::{self, StartFlags, WaitFlags};
use crate::follow::rollout::{detach, follow};
use crate::follow::{Stop, start_rollout};
use crate::gateway::{Query, if_visible};
use crate::output::table::Table;
use crate::output::{Text, Tone, words};
use crate::prompt;

#[derive(Subcommand)]
pub enum Command {
    /// Start a rollout, and follow it
    Start(Box<Start>),
    /// List rollouts, newest first
    List {
        /// The maximum number of rollouts to list
        #[arg(long, default_value_t = 20, value_parser = value_parser!(u32).range(1..))]
        limit: u32,
    },
    /// Show a rollout's results so far. The exit status reflects the rollout's outcome
    Show { id: String },
    /// Print a rollout's results until it ends or pauses. The exit status reflects its outcome
    Follow {
        id: String,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Send no further batch until the rollout is resumed
    Pause { id: String },
    /// Resume a rollout that is paused or on hold, and follow it
    Resume {
        id: String,
        /// Resume only if this batch was the last one sent, so that repeating the command cannot
        /// release a later hold
        #[arg(long, value_name = "NUMBER")]
        after_batch: Option<u64>,
        /// Exit without waiting for results
        #[arg(long = "async", visible_alias = "detach", conflicts_with = "timeout")]
        detach: bool,
        #[command(flatten)]
        wait: WaitFlags,
    },
    /// Send no further batch. A batch that is already running finishes
    Cancel { id: String },
    /// Start a new rollout on the minions that failed or were not sent the job, and follow it
    Retry(Box<Retry>),
}

#[derive(Args)]
#[command(group = ArgGroup::new("batches").required(true).multiple(true), after_help = "\
Examples:
  saltctl rollout start 'web*' state.apply app --stages 1,25% --check 'service.status app'
  saltctl rollout start '*' state.apply --batch-size 10% --max-failures 5")]
pub struct Start {
    #[command(flatten)]
    call: MinionCall,
    /// Minions in each batch: a count, or a percentage such as 25%
    #[arg(short, long, value_name = "SIZE", value_parser = batch_size, group = "batches")]
    batch_size: Option<BatchSize>,
    /// The size of each batch in turn, such as 1,10%,50%. The last size repeats
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = batch_size)]
    #[arg(group = "batches", conflicts_with = "batch_size")]
    stages: Vec<BatchSize>,
    /// Batch together only minions that have the same value of this grain, such as rack
    #[arg(long, value_name = "GRAIN", group = "batches")]
    group_by: Option<String>,
    /// Pause after these stages, counted from 1, until someone resumes
    #[arg(long, value_name = "STAGES", value_delimiter = ',')]
    hold_after: Vec<u32>,
    /// The pause after each batch
    #[arg(long, value_name = "TIME", value_parser = flags::duration)]
    batch_wait: Option<Duration>,
    /// Halt once more minions than this have failed or not answered
    #[arg(long, value_name = "COUNT", default_value_t = 0)]
    max_failures: u32,
    #[command(flatten)]
    check: CheckFlags,
    /// How long to keep trying the check [default: 60s]
    #[arg(long, value_name = "TIME", value_parser = flags::duration, requires = "check")]
    check_timeout: Option<Duration>,
    #[command(flatten)]
    start: StartFlags,
}

#[derive(Args)]
struct CheckFlags {
    /// A function and its arguments, which must pass on each batch before the next is sent
    #[arg(long, value_name = "CALL")]
    check: Option<String>,
    /// The value that the check must return to pass, as YAML [default: anything but false]
    #[arg(long, value_name = "VALUE", requires = "check", allow_negative_numbers = true)]
    expect: Option<String>,
}

#[derive(Args)]
#[command(after_help = "\
Secret arguments are not stored once a rollout has ended. If it had any, give its arguments,
--check or a task's secret inputs again.")]
pub struct Retry {
    id: String,
    #[command(flatten)]
    arguments: ArgumentFlags,
    /// Also retry the minions that did not answer. They may then run the job twice
    #[arg(long)]
    include_may_still_run: bool,
    /// Halt once more minions than this have failed [default: as before]
    #[arg(long, value_name = "COUNT")]
    max_failures: Option<u32>,
    #[command(flatten)]
    check: CheckFlags,
    #[command(flatten)]
    input_files: InputFiles,
    #[command(flatten)]
    start: StartFlags,
}

fn batch_size(text: &str) -> Result<BatchSize, &'static str> {
    match text.parse() {
        Ok(count) => Ok(BatchSize::Count(count)),
        Err(_) if text.ends_with('%') => Ok(BatchSize::Share(text.into())),
        Err(_) => Err("expected a count, or a share such as 25%"),
    }
}

async fn read(context: &Context<'_>, id: &str) -> Result<RolloutSummary> {
    let query = Query::default().with("limit", 1);
    Ok(context.gateway.get::<Rollout>(&["rollouts", id], &query).await?.summary)
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        match self {
            Self::Start(start) => start.run(context).await,
            Self::List { limit } => list(context, limit).await,
            Self::Show { id } => Ok(follow(context, read(context, &id).await?, None).await),
            Self::Follow { id, wait } => {
                let rollout = read(context, &id).await?;
                Ok(follow(context, rollout, Some(Stop::listen(wait.timeout)?)).await)
            }
            Self::Pause { id } => stop(context, &id, "pause").await,
            Self::Cancel { id } => stop(context, &id, "cancel").await,
            Self::Resume { id, after_batch, detach: is_detached, wait } => {
                let request = ResumeRequest { expected_batch: after_batch };
                let rollout: Rollout =
                    context.gateway.change(&["rollouts", &id, "resume"], &request).await?;
                Ok(match is_detached {
                    true => detach(context, &rollout),
                    false => {
                        follow(context, rollout.summary, Some(Stop::listen(wait.timeout)?)).await
                    }
                })
            }
            Self::Retry(retry) => retry.run(context).await,
        }
    }
}

async fn stop(context: &Context<'_>, id: &str, action: &str) -> Result<Exit> {
    let rollout: Rollout = context.gateway.change(&["rollouts", id, action], &Map::new()).await?;
    let line = format!("Rollout {id} is {}.", words::name(&rollout.summary.state));
    match context.out.is_json {
        true => context.out.json(&rollout),
        false => context.out.print(Text::from(line).end_line()),
    }
    if let Some(jid) = rollout.summary.batch_jid {
        context.out.note(format!("A batch is still running. To kill it: saltctl job cancel {jid}"));
    }
    Ok(Exit::Ok)
}

impl CheckFlags {
    async fn parse(
        &self,
        context: &Context<'_>,
        flags: &ArgumentFlags,
    ) -> Result<Option<CheckRequest>> {
        let Some(line) = &self.check else { return Ok(None) };
        let of_flag = |flag: &str, error: Error| Error {
            message: format!("{flag}: {}", error.message),
            ..error
        };
        let mut call = flags
            .ask(context, Some(line.clone()), None)
            .await
            .map_err(|it| of_flag("--check", it))?;
        let Some(Value::String(function)) = (!call.args.is_empty()).then(|| call.args.remove(0))
        else {
            return Err(Error::usage(
                "--check must start with a function, as in 'service.status app'",
            ));
        };
        let expect = match &self.expect {
            // Salt leaves text with a line break as it is.
            Some(text) if text.contains('\n') || text.starts_with('=') => {
                Some(text.as_str().into())
            }
            Some(text) => {
                let typed = flags.ask(context, None, Some(vec![format!("expect={text}")])).await;
                typed.map_err(|it| of_flag("--expect", it))?.kwargs.remove("expect")
            }
            None => None,
        };
        Ok(Some(CheckRequest {
            function,
            args: call.args,
            kwargs: call.kwargs,
            expect,
            timeout_seconds: None,
        }))
    }
}

impl Start {
    async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let call = self.call;
        let timeout_seconds = self.check_timeout.map(|time| time.as_secs_f64());
        let check = self.check.parse(context, &call.arguments).await?;
        let arguments = call.prepare(context).await?.arguments;
        let request = RolloutRequest {
            target: call.target_flags.target(&call.target),
            target_type: Some(call.target_flags.kind()),
            masters: call.masters.choice,
            function: call.function,
            args: arguments.args,
            kwargs: arguments.kwargs,
            progress: false,
            batch_size: self.batch_size,
            stages: Some(self.stages).filter(|stages| !stages.is_empty()),
            hold_after: (!self.hold_after.is_empty())
                .then_some(HoldAfter::Several(self.hold_after)),
            group_by: self.group_by,
            check: check.map(|check| CheckRequest { timeout_seconds, ..check }),
            batch_wait_seconds: self.batch_wait.unwrap_or_default().as_secs_f64(),
            max_failures: self.max_failures,
            wait_seconds: None,
        };
        start_rollout(context, &["rollouts"], &request, &self.start, &[]).await
    }
}

impl Retry {
    async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let first = read(context, &self.id).await?;
        let check = self.check.parse(context, &self.arguments).await?;
        let mut request = RetryRequest {
            include_may_still_run: self.include_may_still_run,
            max_failures: self.max_failures,
            check: check.map(|it| RetryCheck {
                args: Some(it.args),
                kwargs: Some(it.kwargs),
                expect: it.expect,
            }),
            ..RetryRequest::default()
        };
        if let Some(name) = &first.call.task {
            let task = super::task::read(context, name).await?.task;
            let inputs = task_inputs::read(&task, &self.arguments.words, &self.input_files)?;
            request.inputs = Some(inputs).filter(|inputs| !inputs.is_empty());
        } else if !self.input_files.is_empty() {
            return Err(Error::usage("--input-file is only for the rollout of a task"));
        } else if !self.arguments.words.is_empty() {
            let arguments = self.arguments.parse(context).await?;
            (request.args, request.kwargs) = (Some(arguments.args), Some(arguments.kwargs));
        }
        let left_out = first.retryable.may_still_run as usize;
        if left_out > 0 && !self.include_may_still_run {
            let minions = words::count(left_out, "silent minion");
            context.out.warn(format!("{minions} may still run the first job. The retry includes them only with --include-may-still-run."));
        }
        let taken = first.retryable.minions as usize
            + if self.include_may_still_run { left_out } else { 0 };
        let later = if taken > 0 { later_run(context, &first).await? } else { None };
        if let Some(later) = &later {
            context.out.warn(format!(
                "The task has been run since, as {} at {} ({}). This retry runs {}, and may undo that.",
                later.id,
                words::time(later.started_at),
                words::task(&later.call),
                words::task(&first.call)
            ));
        }
        if context.may_ask() && (taken > WIDE || later.is_some()) {
            prompt::confirm(context.out, &format!("Retry on {}?", words::count(taken, "minion")))?;
        }
        let path = ["rollouts", self.id.as_str(), "retry"];
        start_rollout(context, &path, &request, &self.start, &first.retried_by).await
    }
}

/// The newest run of the same task since `first`, apart from dry runs and retries with its inputs.
async fn later_run(
    context: &Context<'_>,
    first: &RolloutSummary,
) -> Result<Option<RolloutSummary>> {
    let Some(task) = &first.call.task else { return Ok(None) };
    let query = Query::default().with("task", task);
    let runs = List::<RolloutSummary>::read(context, &["rollouts"], &query, Some(50)).await;
    let Some(runs) = if_visible(runs)? else { return Ok(None) };
    Ok(runs.items.into_iter().find(|run| {
        let is_dry = run.call.kwargs.get("test") == Some(&Value::Bool(true));
        let is_same = run.retry_of.is_some() && run.call.task_inputs == first.call.task_inputs;
        run.started_at > first.started_at && !is_dry && !is_same
    }))
}

async fn list(context: &Context<'_>, limit: u32) -> Result<Exit> {
    let query = Query::default();
    let rollouts =
        List::<RolloutSummary>::read(context, &["rollouts"], &query, Some(limit)).await?;
    Ok(rollouts.print(context, |rollouts| {
        let mut table =
            Table::new(["ID", "STARTED", "USER", "TASK", "FUNCTION", "TARGET", "STATE", "RESULT"]);
        for rollout in rollouts {
            let tone = match (rollout.state, rollout.ok) {
                (RolloutState::Running | RolloutState::Paused, _) => Tone::Doubtful,
                (_, Some(true)) => Tone::Good,
                _ => Tone::Bad,
            };
            table.add([
                (&rollout.id).into(),
                words::time(rollout.started_at).into(),
                (&rollout.user).into(),
                words::excerpt(&words::task(&rollout.call)).into(),
                (&rollout.call.function).into(),
                words::excerpt(&words::target(rollout.call.target.as_ref())).into(),
                Text::of(tone, words::rollout_state(&rollout)),
                format!("{}{}", words::rollout_counts(&rollout), words::rollout_gaps(&rollout))
                    .into(),
            ]);
        }
        table.print(context.out, "There are no rollouts.");
    }))
}
