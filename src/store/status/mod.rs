//! The fleet's status: each minion's log of state runs, what is derived from it, and the changes.
//!
//! Every writer takes its locks in one order: the job's row, dictionaries, the minions' rows by id,
//! and last the queues of notices. So two gateways cannot deadlock.

mod building;
mod changes;
mod deriving;
mod erasing;
mod findings;
mod hosts;
mod minions;
mod recording;
mod watches;

pub(crate) use changes::{ChangeFilter, ChangeHead, ChangeKey, ChangeRow, ChangeScope};
pub(super) use erasing::RunsOf;
pub(crate) use findings::{FindingGroup, FindingRow};
pub(crate) use minions::{StatusGroup, StatusRow};
pub(crate) use recording::MinionRuns;

use crate::model::status::{Micros, SECOND};

/// Joins ids and numbers in one column, since a row for each would cost twenty times as much. No
/// minion with a status has it in its id.
const SEPARATOR: char = '/';
/// In SQL, the rows of every host with the id `?`: see `model::status::host_key`.
const ANY_HOST_OF: &str = r" AND (minion = ? OR (minion > ? || '\' AND minion < ? || ']'))";
/// Rows in one statement, and minions whose logs are in memory at once.
const CHUNK: usize = 100;

fn micros(seconds: f64) -> Micros {
    (seconds * SECOND as f64) as Micros
}

pub(crate) fn now_in_micros() -> Micros {
    micros(super::now())
}
