//! The command line.

use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, CommandFactory, Parser, Subcommand};

use crate::commands::{
    Context, changes, events, job, keys, login, masters, minions, rollout, run, status, task,
};
use crate::credentials::Connection;
use crate::exit::{Error, Exit, Result};
use crate::flags;
use crate::gateway::Gateway;
use crate::output::Output;

const AFTER_HELP: &str = "\
Examples:
  saltctl login https://salt.example.org:8000
  saltctl run 'web*' state.apply app test=True
  saltctl task run deploy version=1.4.2
  saltctl rollout start 'web*' state.apply --stages 1,25% --check 'service.status app'

Environment:
  SALTGATE_URL      The gateway's address
  SALTGATE_TOKEN    An API key, a login's token or a CI job's identity token
  SALTGATE_CA_FILE  As --ca-file
  NO_COLOR          Print no colours
  CI                Ask no questions

Exit status:
  0  All went well
  1  Something failed
  2  Bad usage
  3  Nothing failed, but some minions are silent or still running
  4  Refused, or not logged in
  5  Nothing was sent";

/// Run Salt jobs, tasks and rollouts through a saltgate gateway
#[derive(Parser)]
#[command(name = "saltctl", version, after_help = AFTER_HELP)]
pub struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    pub global: Global,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Global {
    /// The gateway's address [default: $SALTGATE_URL, else that of the last login]
    #[arg(long, global = true)]
    pub url: Option<String>,
    /// Trust the certificates in this PEM file, in place of the system's
    #[arg(long, global = true, value_name = "FILE")]
    pub ca_file: Option<PathBuf>,
    /// Print JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
    /// Also show unchanged states, and every minion's name
    #[arg(short, long, global = true)]
    pub verbose: bool,
    /// Ask no questions
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// How long to keep trying while the gateway is unreachable or busy
    #[arg(long, global = true, value_name = "TIME", default_value = "60s", value_parser = flags::duration)]
    pub retry_for: Duration,
}

#[derive(Subcommand)]
enum Command {
    #[command(flatten)]
    Remote(Box<Remote>),
    /// Log in with a password or single sign-on, and save the token
    Login(login::Login),
    /// End the saved login, and delete its token
    Logout,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Write the man pages into a folder
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

// The commands that need a token.
#[derive(Subcommand)]
enum Remote {
    /// Run a function on minions, as the salt command does
    Run(run::Run),
    /// Call a runner function on the master, as salt-run does
    Runner(run::OnMaster),
    /// Call a wheel function on the master
    Wheel(run::OnMaster),
    /// List and run the tasks that the gateway's config defines
    #[command(subcommand, visible_alias = "tasks")]
    Task(task::Command),
    /// Run a function in batches, with a canary and health checks
    #[command(subcommand, visible_alias = "rollouts")]
    Rollout(rollout::Command),
    /// List, show, follow and cancel jobs
    #[command(subcommand, visible_alias = "jobs")]
    Job(job::Command),
    /// Show which minions and states fail or drift
    Status(status::Status),
    /// List what state runs have changed
    Changes(changes::Changes),
    /// List minions, from the master's cache
    Minions(minions::Minions),
    /// List, accept, reject and delete minion keys
    Keys(keys::Keys),
    /// Print events as they happen
    Events(events::Events),
    /// List the Salt masters behind the gateway
    Masters,
    /// Show which user you are logged in as
    Whoami,
}

impl Cli {
    pub async fn run(self, out: &Output) -> Result<Exit> {
        let global = &self.global;
        match self.command {
            Command::Remote(command) => {
                let connection = Connection::find(global)?.require_token()?;
                let gateway = Gateway::new(&connection, global.retry_for, out)?;
                command.run(&Context { gateway, out, global }).await
            }
            Command::Login(login) => login.run(global, out).await,
            Command::Logout => login::log_out(global, out).await,
            Command::Completions { shell } => {
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut Self::command(), "saltctl", &mut script);
                out.write(&script);
                Ok(Exit::Ok)
            }
            Command::ManPages { folder } => clap_mangen::generate_to(Self::command(), folder)
                .map(|()| Exit::Ok)
                .map_err(|error| Error::new(Exit::Failed, error)),
        }
    }
}

impl Remote {
    async fn run(self, context: &Context<'_>) -> Result<Exit> {
        use saltgate_api::jobs::JobKind;
        match self {
            Self::Run(command) => command.run(context).await,
            Self::Runner(command) => command.run(JobKind::Runner, context).await,
            Self::Wheel(command) => command.run(JobKind::Wheel, context).await,
            Self::Task(command) => command.run(context).await,
            Self::Rollout(command) => command.run(context).await,
            Self::Job(command) => command.run(context).await,
            Self::Status(command) => command.run(context).await,
            Self::Changes(command) => command.run(context).await,
            Self::Minions(command) => command.run(context).await,
            Self::Keys(command) => command.run(context).await,
            Self::Events(command) => command.run(context).await,
            Self::Masters => masters::list(context).await,
            Self::Whoami => login::who_am_i(context).await,
        }
    }
}

#[test]
fn no_flags_clash() {
    Cli::command().debug_assert();
}
