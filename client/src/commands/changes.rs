//! `saltctl changes`.

use clap::{Args, value_parser};
use jiff::Timestamp;
use saltgate_api::changes::Change;

use super::Context;
use super::list::List;
use super::status::state_name;
use crate::exit::{Exit, Result};
use crate::flags::{self, MasterFlags};
use crate::gateway::Query;
use crate::output::table::Table;
use crate::output::value::add_value;
use crate::output::{Text, Tone, words};

#[derive(Args)]
pub struct Changes {
    /// Only on this minion
    #[arg(long, value_name = "ID")]
    minion: Option<String>,
    /// Only this state id, file or package
    #[arg(long)]
    name: Option<String>,
    /// Only changes since this time, such as 2h or 2026-12-24
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    since: Option<Timestamp>,
    /// Only changes before this time
    #[arg(long, value_name = "TIME", value_parser = flags::time)]
    until: Option<Timestamp>,
    /// Also show what each state changed
    #[arg(long)]
    diff: bool,
    /// The maximum number of changes to list
    #[arg(long, default_value_t = 50, value_parser = value_parser!(u32).range(1..))]
    limit: u32,
    #[command(flatten)]
    masters: MasterFlags,
}

impl Changes {
    pub async fn run(self, context: &Context<'_>) -> Result<Exit> {
        let query = Query::default()
            .with("minion", self.minion)
            .with("name", self.name)
            .with("since", self.since)
            .with("until", self.until)
            .with("masters", self.masters.query());
        let changes = List::<Change>::read(context, &["changes"], &query, Some(self.limit)).await?;
        Ok(changes.print(context, |changes| match self.diff && !changes.is_empty() {
            true => changes.iter().for_each(|change| context.out.print(&with_diff(change))),
            false => {
                let mut table = Table::new(["TIME", "MINION", "MASTERS", "STATE", "BY", "JID"]);
                changes.iter().for_each(|change| table.add(cells(change)));
                table.print(context.out, "No changes were found.");
            }
        }))
    }
}

fn cells(change: &Change) -> [Text; 6] {
    let by = &change.started_by;
    let by = match &by.schedule {
        Some(name) => format!("schedule {name}"),
        None if by.user.is_empty() => words::name(&by.source),
        None => by.user.clone(),
    };
    let state = match change.failed {
        true => Text::of(Tone::Bad, state_name(&change.label) + ", failed"),
        false => Text::of(Tone::Changed, state_name(&change.label)),
    };
    let (time, masters) = (words::time(change.time), words::masters(&change.masters));
    [time.into(), (&change.minion).into(), masters.into(), state, by.into(), (&change.jid).into()]
}

fn with_diff(change: &Change) -> Text {
    let mut text = Text::default();
    for (at, cell) in cells(change).iter().filter(|cell| cell.width() > 0).enumerate() {
        text.spaces(if at == 0 { 0 } else { 2 }).append(cell);
    }
    text.end_line();
    if change.changes.is_null() {
        text.block(2, "(The changes are hidden from you, or are not stored.)");
    } else {
        add_value(&mut text, 2, &change.changes);
    }
    if change.changes_truncated {
        text.block(2, "(The changes are cut short here. `saltctl job show` prints them in full.)");
    }
    text
}
