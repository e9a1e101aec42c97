//! Jobs that go to their minions in batches, and outlive the process.
//!
//! `start` plans each minion's batch and master. From then on one gateway at a time holds the
//! rollout's lease and runs its `driver`, which sends a `batch`, tries its `check`, and then halts,
//! holds or waits. A job never spans masters, and only a gateway beside its master sends and follows
//! it, so the lease moves on whenever the next job is for another master.

mod access;
mod batch;
mod budget;
mod check;
mod driver;
mod durable;
mod error;
mod keys;
mod leases;
mod limit;
mod of_tasks;
mod reading;
mod refusals;
mod retry;
mod secrets;
mod selection;
mod start;
mod summary;
mod supervisor;
mod survey;
mod takeover;
mod waiting;

pub(crate) use durable::Rollouts;
pub(crate) use error::RolloutError;
pub(crate) use reading::MinionPage;
pub(crate) use saltgate_api::events::RolloutEventData;
pub(crate) use secrets::forget_secrets;
pub(crate) use start::{Check, NewRollout};
pub(crate) use summary::Rollout;

#[cfg(test)]
mod tests;
