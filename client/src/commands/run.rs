//! `saltctl run`, `runner` and `wheel`.

use clap::Args;
use saltgate_api::jobs::{JobKind, JobRequest};

use super::Context;
use super::call::{ArgumentFlags, MinionCall, Prepared};
use crate::exit::{Exit, Result};
use crate::flags::{MasterFlags, StartFlags};
use crate::follow::{first_wait, start_job};
use crate::prompt;

#[derive(Args)]
#[command(after_help = "\
Examples:
  saltctl run 'web*' state.apply app test=True
  saltctl run -G os:Debian cmd.run 'uptime -p'
  saltctl run --json -L web1,db1 grains.get osrelease")]
pub struct Run {
    #[command(flatten)]
    call: MinionCall,
    #[command(flatten)]
    start: StartFlags,
}

impl Run {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let Self { call, start } = self;
        let Prepared { arguments, has_progress } = call.prepare(context).await?;
        let request = JobRequest {
            kind: JobKind::Minion,
            target: Some(call.target_flags.target(&call.target)),
            target_type: Some(call.target_flags.kind()),
            masters: call.masters.choice,
            function: call.function,
            args: arguments.args,
            kwargs: arguments.kwargs,
            progress: has_progress && !start.detach,
            wait_seconds: first_wait(&start),
        };
        start_job(context, &["jobs"], &request, &start).await
    }
}

#[derive(Args)]
pub struct OnMaster {
    /// The function, such as the runner manage.up or the wheel function key.list_all
    function: String,
    #[command(flatten)]
    arguments: ArgumentFlags,
    #[command(flatten)]
    masters: MasterFlags,
    #[command(flatten)]
    start: StartFlags,
}

impl OnMaster {
    pub async fn run(self, kind: JobKind, context: &Context<'_>) -> Result<Exit> {
        let arguments = self.arguments.parse(context).await?;
        let changes_keys = ["key.accept", "key.delete", "key.reject"];
        if context.may_ask() && changes_keys.iter().any(|it| self.function.starts_with(it)) {
            let question = format!("Call {} on every minion key that it matches?", self.function);
            prompt::confirm(context.out, &question)?;
        }
        let request = JobRequest {
            kind,
            masters: self.masters.choice,
            function: self.function,
            args: arguments.args,
            kwargs: arguments.kwargs,
            wait_seconds: first_wait(&self.start),
            ..JobRequest::default()
        };
        start_job(context, &["jobs"], &request, &self.start).await
    }
}
