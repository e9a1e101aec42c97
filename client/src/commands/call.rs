//! `TARGET FUNCTION [ARGUMENT]...`, which `run` and `rollout start` share.

use clap::Args;
use saltgate_api::arguments::{ArgumentsRequest, ParsedArguments};
use saltgate_api::minions::{Preview, PreviewRequest};
use saltgate_api::targets::{Target, TargetType};

use super::Context;
use crate::exit::{Error, Result};
use crate::flags::{MasterFlags, TargetFlags};
use crate::output::words;
use crate::prompt;

/// On more minions than this, a change is wide.
pub const WIDE: usize = 10;
/// Each state of each minion is an event on the master's bus, so larger runs count only minions.
const MOST_WITH_PROGRESS: usize = 200;
const WITH_PROGRESS: [&str; 4] = ["state.apply", "state.highstate", "state.sls", "state.test"];
/// These honour `test=True`.
const WITH_DRY_RUN: [&str; 6] =
    ["state.apply", "state.highstate", "state.single", "state.sls", "state.sls_id", "state.top"];
/// Everyday functions that change nothing, by the start of their names. Any other may.
const READ_ONLY: [&str; 20] = [
    "config.get",
    "disk.usage",
    "grains.get",
    "grains.item",
    "grains.ls",
    "network.interfaces",
    "network.ip_addrs",
    "pillar.get",
    "pillar.item",
    "pillar.ls",
    "pkg.list_",
    "pkg.version",
    "service.status",
    "state.show_",
    "state.test",
    "status.",
    "sys.doc",
    "test.echo",
    "test.ping",
    "test.version",
];

#[derive(Args)]
pub struct ArgumentFlags {
    /// Positional arguments, and keyword arguments as NAME=VALUE. Each is read as YAML, as the salt
    /// command reads it. Put -- before an argument that starts with a dash
    #[arg(value_name = "ARGUMENT", allow_negative_numbers = true)]
    pub words: Vec<String>,
    /// Keyword arguments whose values stay text, so that version=1.10 does not become 1.1
    #[arg(long, value_name = "NAMES", value_delimiter = ',')]
    no_parse: Vec<String>,
}

impl ArgumentFlags {
    pub async fn parse(&self, context: &Context<'_>) -> Result<ParsedArguments> {
        if self.words.is_empty() {
            return Ok(ParsedArguments::default());
        }
        self.ask(context, None, Some(self.words.clone())).await
    }

    /// Another call's arguments, under the same `--no-parse`.
    pub async fn ask(
        &self,
        context: &Context<'_>,
        line: Option<String>,
        words: Option<Vec<String>>,
    ) -> Result<ParsedArguments> {
        let request = ArgumentsRequest { line, words, no_parse: self.no_parse.clone() };
        context.gateway.ask(&["arguments"], &request).await
    }
}

#[derive(Args)]
pub struct MinionCall {
    /// The minions: a glob such as 'web*', unless a flag says otherwise
    pub target: String,
    /// The function, such as state.apply
    pub function: String,
    #[command(flatten)]
    pub arguments: ArgumentFlags,
    #[command(flatten)]
    pub masters: MasterFlags,
    #[command(flatten)]
    pub target_flags: TargetFlags,
}

pub struct Prepared {
    pub arguments: ParsedArguments,
    /// Whether the progress bar can count states.
    pub has_progress: bool,
}

impl MinionCall {
    /// Types the arguments, and asks before a wide change.
    pub async fn prepare(&self, context: &Context<'_>) -> Result<Prepared> {
        let function = self.function.as_str();
        if function.contains(',') {
            return Err(Error::usage("saltctl runs one function at a time"));
        }
        let arguments = self.arguments.parse(context).await?;
        let should_ask = context.may_ask() && may_change(function, &arguments);
        let could_count = context.out.has_bar()
            && WITH_PROGRESS.contains(&function)
            && arguments.args.len() <= 1
            && !arguments.kwargs.contains_key("state_events");
        if !should_ask && !could_count {
            return Ok(Prepared { arguments, has_progress: false });
        }
        let request = PreviewRequest {
            target: self.target_flags.target(&self.target),
            target_type: Some(self.target_flags.kind()),
            masters: self.masters.choice.clone(),
            function: None,
            args: Vec::new(),
            kwargs: Default::default(),
        };
        let minions = reach(context, &request).await?;
        if should_ask {
            confirm_if_wide(context, function, minions.as_deref(), self.target == "*")?;
        }
        let is_small = minions.is_some_and(|ids| ids.len() <= MOST_WITH_PROGRESS);
        Ok(Prepared { arguments, has_progress: could_count && is_small })
    }
}

fn may_change(function: &str, arguments: &ParsedArguments) -> bool {
    let is_dry_run = WITH_DRY_RUN.contains(&function)
        && arguments.kwargs.get("test").is_some_and(|test| *test == true);
    !is_dry_run && !READ_ONLY.iter().any(|start| function.starts_with(start))
}

/// The minions that a target may reach. `None` if the gateway cannot tell.
pub async fn reach(context: &Context<'_>, request: &PreviewRequest) -> Result<Option<Vec<String>>> {
    let is_glob = matches!(request.target_type, None | Some(TargetType::Glob));
    match context.gateway.ask::<Preview>(&["preview"], request).await {
        // As behind a syndic. A target that names its minions still says how many they are.
        Ok(preview) if !preview.complete => Ok(match &request.target {
            Target::Ids(ids) => Some(ids.clone()),
            Target::Expression(id) if is_glob && !id.contains(['*', '?', '[']) => {
                Some(vec![id.clone()])
            }
            Target::Expression(_) => None,
        }),
        Ok(preview) => Ok(Some([preview.minions, preview.undecided].concat())),
        Err(Error { status: Some(403 | 409), .. }) => Ok(None),
        Err(error) => Err(error),
    }
}

pub fn confirm_if_wide(
    context: &Context<'_>,
    what: &str,
    minions: Option<&[String]>,
    is_everyone: bool,
) -> Result<()> {
    let whom = match minions {
        Some(ids) if ids.len() > WIDE || (is_everyone && ids.len() > 1) => {
            format!("{} ({})", words::count(ids.len(), "minion"), words::names(ids, false))
        }
        Some(_) => return Ok(()),
        None => "an unknown number of minions".into(),
    };
    prompt::confirm(context.out, &format!("Run {what} on {whom}?"))
}

#[test]
fn only_a_known_read_or_a_true_dry_run_changes_nothing() {
    let changes = |function, test: serde_json::Value| {
        let kwargs = [("test".into(), test)].into_iter().collect();
        may_change(function, &ParsedArguments { args: Vec::new(), kwargs })
    };
    assert!(!changes("state.apply", true.into()) && !changes("grains.items", false.into()));
    assert!(changes("state.apply", false.into()) && changes("cmd.run", true.into()));
}
