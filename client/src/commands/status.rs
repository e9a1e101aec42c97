//! `saltctl status`.

use clap::Args;
use saltgate_api::status::{
    FleetState, MinionStatus, MinionStatusItem, StateKind, StateLabel, StateStatus,
};

use super::Context;
use super::list::List;
use crate::exit::{Exit, Result};
use crate::flags::{self, MasterFlags, TargetFlags};
use crate::output::table::Table;
use crate::output::{Text, Tone, words};

#[derive(Args)]
pub struct Status {
    /// Only these minions
    target: Option<String>,
    /// Only minions with one of these statuses: failed, stale, drifted, changed, clean, unknown
    #[arg(long, value_delimiter = ',', value_parser = flags::by_name::<MinionStatus>)]
    status: Vec<MinionStatus>,
    /// List the failing and drifting states, in place of the minions
    #[arg(long, conflicts_with = "status")]
    states: bool,
    /// Exit with 1 if a minion has failed, or else with 3 if one is stale
    #[arg(long, conflicts_with = "states")]
    exit_status: bool,
    #[command(flatten)]
    masters: MasterFlags,
    #[command(flatten)]
    target_flags: TargetFlags,
}

pub fn state_name(label: &StateLabel) -> String {
    let id = label.id.as_deref().unwrap_or("?");
    match (label.kind, &label.function) {
        (StateKind::RenderError, _) => format!("{id} (did not render)"),
        (StateKind::State, Some(function)) => format!("{id} ({function})"),
        _ => "(not stored)".into(),
    }
}

fn comment(label: &StateLabel) -> Text {
    words::excerpt(label.comment.as_deref().unwrap_or_default()).into()
}

impl Status {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let query =
            self.target_flags.query(self.target.as_deref()).with("masters", self.masters.query());
        if self.states {
            let states = List::read(context, &["status", "states"], &query, None).await?;
            return Ok(states.print(context, |states| print_states(context, states)));
        }
        let query = query.with("status", &self.status);
        let list =
            List::<MinionStatusItem>::read(context, &["status", "minions"], &query, None).await?;
        let worst = list.items.iter().map(|item| item.status).min().filter(|_| self.exit_status);
        let exit = list.print(context, |minions| print_minions(context, minions));
        Ok(match worst {
            Some(MinionStatus::Failed) => Exit::Failed,
            Some(MinionStatus::Stale) => Exit::Unfinished,
            _ => exit,
        })
    }
}

fn print_minions(context: &Context<'_>, mut minions: Vec<MinionStatusItem>) {
    minions.sort_by_key(|item| item.status);
    let mut table = Table::new(["MINION", "MASTERS", "STATUS", "SINCE", "STATE", "COMMENT"]);
    for item in &minions {
        let tone = match item.status {
            MinionStatus::Failed => Tone::Bad,
            MinionStatus::Stale | MinionStatus::Drifted => Tone::Doubtful,
            MinionStatus::Changed => Tone::Changed,
            MinionStatus::Clean => Tone::Good,
            MinionStatus::Unknown => Tone::Faint,
        };
        let first =
            item.failed_states.iter().chain(&item.drifted_states).next().map(|it| &it.label);
        let more = match (item.failed_count + item.drifted_count).saturating_sub(1) {
            0 => String::new(),
            others => format!(" and {others} more"),
        };
        table.add([
            (&item.minion).into(),
            words::masters(&item.masters).into(),
            Text::of(tone, words::name(&item.status)),
            words::time(item.since).into(),
            first.map(|label| state_name(label) + &more).unwrap_or_default().into(),
            first.map(comment).unwrap_or_default(),
        ]);
    }
    table.print(context.out, words::NO_MINIONS);
    let groups = minions.chunk_by(|a, b| a.status == b.status);
    let counts: Vec<_> =
        groups.map(|it| format!("{} {}", it.len(), words::name(&it[0].status))).collect();
    if !counts.is_empty() {
        context.out.note(counts.join(", "));
    }
}

fn print_states(context: &Context<'_>, states: Vec<FleetState>) {
    let mut table = Table::new(["STATE", "SLS", "STATUS", "MINIONS", "SINCE", "COMMENT"]);
    for state in states {
        let tone = if state.status == StateStatus::Failed { Tone::Bad } else { Tone::Doubtful };
        table.add([
            state_name(&state.label).into(),
            state.label.sls.as_deref().unwrap_or_default().into(),
            Text::of(tone, words::name(&state.status)),
            state.count.to_string().into(),
            words::time(state.since).into(),
            comment(&state.label),
        ]);
    }
    table.print(context.out, "No state fails or drifts.");
}
