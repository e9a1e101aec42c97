//! `saltctl task`.

use clap::{Args, Subcommand};
use saltgate_api::masters::MasterChoice;
use saltgate_api::minions::PreviewRequest;
use saltgate_api::tasks::{Task, TaskDetail, TaskInput, TaskList, TaskRequest};

use super::task_inputs::{self, InputFiles};
use super::{Context, call, task_plan};
use crate::exit::{Exit, Result};
use crate::flags::{self, MasterFlags, StartFlags};
use crate::follow::{first_wait, start_job, start_rollout};
use crate::gateway::Query;
use crate::output::table::Table;
use crate::output::{Text, Tone, words};
use crate::prompt;

#[derive(Subcommand)]
pub enum Command {
    /// List the tasks that you may run
    List,
    /// Show what a task does, its rollout's stages and check, and its inputs
    Show { name: String },
    /// Run a task, and follow its job or rollout
    Run(Box<Run>),
}

#[derive(Args)]
#[command(after_help = "\
Examples:
  saltctl task run deploy version=1.4.2
  saltctl task run restart service=nginx --minions web1,web2")]
pub struct Run {
    name: String,
    /// The task's inputs, each as NAME=VALUE. Write a list as a,b or as JSON
    #[arg(value_name = "INPUT")]
    inputs: Vec<String>,
    #[command(flatten)]
    input_files: InputFiles,
    /// Run only on these of the task's minions. The task must have narrow_target set
    #[arg(long, value_name = "IDS", value_delimiter = ',')]
    minions: Vec<String>,
    /// Show what would change, and change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    masters: MasterFlags,
    #[command(flatten)]
    start: StartFlags,
}

pub async fn read(context: &Context<'_>, name: &str) -> Result<TaskDetail> {
    context.gateway.get(&["tasks", name], &Query::default()).await
}

impl Command {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        match self {
            Self::List => list(context).await?,
            Self::Show { name } => show(context, &read(context, &name).await?),
            Self::Run(run) => return run.run(context).await,
        }
        Ok(Exit::Ok)
    }
}

impl Run {
    async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let TaskDetail { task, minions: all_minions, .. } = read(context, &self.name).await?;
        let mut inputs = task_inputs::read(&task, &self.inputs, &self.input_files)?;
        let minions = Some(self.minions).filter(|ids| !ids.is_empty());
        if context.may_ask() {
            for input in task.inputs.iter().filter(|it| it.secret && it.required) {
                if !inputs.contains_key(&input.name) {
                    let text = prompt::secret(context.out, &format!("{}:", input.name))?;
                    inputs.insert(input.name.clone(), task_inputs::typed(input, &text));
                }
            }
            if !self.dry_run {
                confirm(context, &task, minions.clone(), all_minions, &self.masters).await?;
            }
        }
        let request = TaskRequest {
            inputs,
            minions,
            masters: self.masters.choice,
            dry_run: self.dry_run,
            // What runs must be what the user confirmed.
            digest: context.may_ask().then_some(task.digest),
            wait_seconds: first_wait(&self.start).filter(|_| !task.rollout),
        };
        let path = ["tasks", &self.name, "run"];
        match task.rollout {
            true => start_rollout(context, &path, &request, &self.start, &[]).await,
            false => start_job(context, &path, &request, &self.start).await,
        }
    }
}

async fn confirm(
    context: &Context<'_>,
    task: &Task,
    chosen: Option<Vec<String>>,
    all_minions: Option<Vec<String>>,
    masters: &MasterFlags,
) -> Result<()> {
    let Some(target) = task.target.clone() else { return Ok(()) };
    let is_everyone = chosen.is_none() && words::target(Some(&target)) == "*";
    let request = PreviewRequest {
        target,
        target_type: task.target_type.as_deref().and_then(|kind| flags::by_name(kind).ok()),
        masters: masters.choice.clone().or(task.masters.clone()),
        function: None,
        args: Vec::new(),
        kwargs: Default::default(),
    };
    let minions = match chosen.or(all_minions) {
        Some(ids) => Some(ids),
        // A preview shows no minion to someone who has only tasks.
        None => call::reach(context, &request).await?.filter(|ids| !ids.is_empty()),
    };
    call::confirm_if_wide(
        context,
        &format!("the task {}", task.name),
        minions.as_deref(),
        is_everyone,
    )
}

async fn list(context: &Context<'_>) -> Result<()> {
    let tasks: TaskList = context.gateway.get(&["tasks"], &Query::default()).await?;
    if context.out.is_json {
        context.out.json(&tasks);
        return Ok(());
    }
    let mut table = Table::new(["NAME", "INPUTS", "DESCRIPTION"]);
    for task in tasks.items {
        table.add([
            Text::of(Tone::Strong, &task.name),
            Vec::from_iter(task.inputs.iter().map(|it| it.name.as_str())).join(", ").into(),
            words::excerpt(&task.description.unwrap_or_default()).into(),
        ]);
    }
    table.print(context.out, "There is no task that you may run.");
    Ok(())
}

fn show(context: &Context<'_>, detail: &TaskDetail) {
    detail.warnings.iter().for_each(|warning| context.out.warn(warning));
    if context.out.is_json {
        return context.out.json(detail);
    }
    let task = &detail.task;
    let mut text = Text::of(Tone::Strong, &task.name);
    text.end_line().block(2, task.description.as_deref().unwrap_or_default());
    let place = task.target.as_ref().map_or("the master".into(), |it| words::target(Some(it)));
    let how = if task.rollout { ", as a rollout" } else { "" };
    text.block(2, &format!("Runs {} on {place}{how}.", task.function));
    if let Some(plan) = &detail.rollout_plan {
        text.append(&task_plan::describe(plan));
    }
    if let Some(masters) = &task.masters {
        let names = match masters {
            MasterChoice::All => "all".to_owned(),
            MasterChoice::Named(names) => names.join(", "),
        };
        text.block(2, &format!("Masters: {names}. --masters can choose among them."));
    }
    if let Some(ids) = &detail.minions {
        text.block(
            2,
            &format!("--minions can choose among: {}", words::names(ids, context.global.verbose)),
        );
    }
    if task.supports_dry_run {
        text.block(2, "--dry-run shows what would change.");
    }
    context.out.print(text.end_line());
    let mut table = Table::new(["INPUT", "TYPE", "ALLOWED", "DEFAULT", "DESCRIPTION"]);
    for input in &task.inputs {
        let items = input.item_type.map(|kind| format!(" of {}s", words::name(&kind)));
        let secret = if input.secret { ", secret" } else { "" };
        let default = input.default.as_ref().map_or("(hidden)".into(), words::plain);
        table.add([
            (&input.name).into(),
            format!("{}{}{secret}", words::name(&input.r#type), items.unwrap_or_default()).into(),
            allowed(input).into(),
            if input.required { "(required)".into() } else { default.into() },
            input.description.as_deref().unwrap_or_default().trim_end().into(),
        ]);
    }
    table.print(context.out, "It has no inputs.");
}

fn allowed(input: &TaskInput) -> String {
    let choices =
        input.r#enum.as_ref().map(|all| Vec::from_iter(all.iter().map(words::plain)).join(" | "));
    let limits = [
        choices,
        input.pattern.clone(),
        input.minimum.map(|least| format!("at least {least}")),
        input.maximum.map(|most| format!("at most {most}")),
    ];
    Vec::from_iter(limits.into_iter().flatten()).join(", ")
}
