//! Sends the outbox's notices to the destinations in the config.
//!
//! A notice is stored with its change, in a queue for each destination and topic. `pace` says when
//! a queue is due, `gather` and `message` turn its notices into one message, and `post` sends that.
//! `dispatcher` runs these steps. A message keeps its id and body in the store until it is taken,
//! so it is delivered at least once, and twice only if a gateway could not record the answer.

mod dispatcher;
mod filter;
mod gather;
mod message;
mod pace;
mod pending_keys;
mod post;
mod registry;
#[cfg(test)]
mod tests;

pub(crate) use dispatcher::Notifier;
pub(crate) use pending_keys::watch_pending_keys;
pub(crate) use post::{reach, send_test};
